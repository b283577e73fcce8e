"""Traces made of spans. Each file format yields `Span`s, and `assembly` reads a run from them."""

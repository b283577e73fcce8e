"""Benchmarks of what answers a fork's calls to outside services."""

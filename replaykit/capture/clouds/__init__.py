"""Adapters for the libraries that find a cloud's credentials and sign with them."""

"""Adapters for database drivers. A query that the program makes outside its tools is a step."""

"""A support agent whose state is in SQLite, behind HTTP or in PostgreSQL."""

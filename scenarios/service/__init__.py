"""A FastAPI support service that streams its answers and keeps its conversations in Postgres.

`docs/production.md` walks through it.
"""

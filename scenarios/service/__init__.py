"""A FastAPI support service that records each request. `docs/production.md` walks through it."""

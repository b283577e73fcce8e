"""One run in one file. `docs/cassette-format.md` describes the file.

Only `schema` and `reader` import pydantic, so recording does not pay for it.
"""

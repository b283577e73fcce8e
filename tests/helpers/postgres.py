"""A PostgreSQL server of the test's own, on loopback."""

from scenarios.service.postgres import BIN as BIN, serving as serving

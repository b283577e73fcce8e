"""Stand-ins for the shop, to give to `--world`."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from scenarios.support.shop import Shop


@contextmanager
def fake_shop() -> Iterator[dict[str, str]]:
    with Shop() as shop:
        yield {"SHOP_URL": shop.url}


@contextmanager
def cloned_database() -> Iterator[dict[str, str]]:
    """SCRATCH_POSTGRES is the URL of a server that has the database `shop_template`, and nothing real."""
    import psycopg

    server, name = os.environ["SCRATCH_POSTGRES"], f"probe_{uuid.uuid4().hex}"
    with psycopg.connect(f"{server}/postgres", autocommit=True) as admin:
        admin.execute(f"create database {name} template shop_template")
        try:
            yield {"DATABASE_URL": f"{server}/{name}"}
        finally:
            admin.execute(f"drop database {name} with (force)")

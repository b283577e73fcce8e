"""The addresses that a stand-in's variables open."""

import socket

import pytest

from replaykit.engine.addresses import addresses_in


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"SHOP_URL": "http://127.0.0.1:8000/v1/"}, ["127.0.0.1:8000"]),
        ({"SHOP_URL": "https://staging.shop.test"}, ["staging.shop.test:443"]),
        ({"DB": "postgresql+psycopg://ann:p%40ss@[::1]/clone"}, ["::1:5432"]),
        ({"DB": "postgresql:///clone?host=/run/postgresql&port=5433"}, ["/run/postgresql/.s.PGSQL.5433"]),
        ({"DB": "dbname=clone host=localhost port=5433"}, ["localhost:5433"]),
        ({"PGHOST": "db.test", "PGDATABASE": "clone"}, ["db.test:5432"]),
        ({"REDIS_HOST": "127.0.0.2", "REDIS_PORT": "7000"}, ["127.0.0.2:7000"]),
        ({"SHOP_PORT": "8000"}, ["localhost:8000"]),
        ({"BROKERS": "a.test:9092, b.test:9092"}, ["a.test:9092", "b.test:9092"]),
        ({"KEY": "sk-test", "DB": "sqlite:////tmp/shop.db", "FOLDER": "/tmp", "URL": "http://a:b"}, []),
    ],
)
def test_the_usual_ways_to_spell_one(variables, expected):
    assert [found.address for found in addresses_in(variables)] == expected


def test_a_unix_socket(tmp_path):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path := str(tmp_path / "s"))

        assert [found.address for found in addresses_in({"A": path, "B": f"unix://{path}?db=1"})] == [path, path]

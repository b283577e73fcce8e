"""The support agent, with its orders in the PostgreSQL database at DATABASE_URL. It has no marks."""

import os
from typing import Any

import psycopg
from psycopg.rows import dict_row

from scenarios.support import remote


def query(statement: str, *values: str) -> list[dict[str, Any]]:
    with psycopg.connect(os.environ["DATABASE_URL"], row_factory=dict_row) as database:
        return database.execute(statement, values).fetchall()


def move(order: str, before: str, after: str) -> dict[str, Any]:
    moved = query("update orders set state = %s where id = %s and state = %s returning *", after, order, before)
    return moved[0] if moved else {"error": f"that order is not {before}"}


def list_orders() -> Any:
    """List the customer's orders."""
    return query("select * from orders order by id")


def cancel_order(order: str) -> Any:
    """Cancel an order that is processing."""
    return move(order, "processing", "cancelled")


def restore_order(order: str) -> Any:
    """Put a cancelled order back to processing."""
    return move(order, "cancelled", "processing")


if __name__ == "__main__":
    remote.run(list_orders, cancel_order, restore_order)

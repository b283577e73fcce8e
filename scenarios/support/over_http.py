"""The support agent, with its orders behind the HTTP service at SHOP_URL. It has no marks."""

import os
from typing import Any

import httpx

from scenarios.support import remote

shop = httpx.Client(base_url=os.environ.get("SHOP_URL", ""))


def list_orders() -> Any:
    """List the customer's orders."""
    return shop.get("/orders").json()


def cancel_order(order: str) -> Any:
    """Cancel an order that is processing."""
    return shop.post(f"/orders/{order}/cancel").json()


def restore_order(order: str) -> Any:
    """Put a cancelled order back to processing."""
    return shop.post(f"/orders/{order}/restore").json()


if __name__ == "__main__":
    remote.run(list_orders, cancel_order, restore_order)

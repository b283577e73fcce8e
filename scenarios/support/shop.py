"""The shop's HTTP service, with the orders as they were before the complaint: `python -m scenarios.support.shop`."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

ORDERS = [("A17", "desk lamp", "shipped"), ("A19", "desk lamp", "processing"), ("A23", "floor lamp", "processing")]

_MOVES = {"cancel": ("processing", "cancelled"), "restore": ("cancelled", "processing")}


class Shop(ThreadingHTTPServer):
    """Serves on loopback for the length of a `with` block."""

    def __init__(self, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.orders = [{"id": order, "item": item, "state": state} for order, item, state in ORDERS]
        self.requests: list[str] = []

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Shop

    def do_GET(self) -> None:
        self._answer(200, self.server.orders)

    def do_POST(self) -> None:
        _, _, name, verb = self.path.split("/")
        before, after = _MOVES[verb]
        if order := next((each for each in self.server.orders if (each["id"], each["state"]) == (name, before)), None):
            order["state"] = after
        self._answer(200 if order else 409, order or {"error": f"that order is not {before}"})

    def _answer(self, status: int, value: Any) -> None:
        self.server.requests.append(f"{self.command} {self.path}")
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


if __name__ == "__main__":
    with Shop(8770) as shop:
        print(f"export SHOP_URL={shop.url}", flush=True)
        threading.Event().wait()

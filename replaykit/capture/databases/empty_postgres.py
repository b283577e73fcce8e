"""A server that speaks just enough of PostgreSQL's protocol for a driver to connect to it.

A rerun needs no database, but the program needs a connection. With a real one, the driver's pools, transactions and
type adapters all work as they did. The hooks answer every query, so this server sees only BEGIN, COMMIT and the like.
"""

import contextlib
import socketserver
import struct
import threading
from collections.abc import Iterator

from replaykit.capture.databases.query import Database
from replaykit.cassette import statements
from replaykit.engine import scope as scopes
from replaykit.engine.run import Halt, Lane, Run, Scope

HOST = "127.0.0.1"

_VERSION_3 = 3
_SETTINGS = {
    "server_version": "16.0",
    "server_encoding": "UTF8",
    "client_encoding": "UTF8",
    "DateStyle": "ISO, MDY",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "integer_datetimes": "on",
    "standard_conforming_strings": "on",
}

_lock = threading.Lock()
_servers: dict[int, "_Server"] = {}


def port_for(address: str, run: Run) -> int:
    """Where to connect in place of `address`."""
    with _lock, scopes.suspended(Lane()):  # Or its thread would take the number of the program's next lane.
        for port, server in _servers.items():
            if (server.address, server.run) == (address, run):
                return port
        server = _Server(address, run)
        threading.Thread(target=server.serve_forever, name="replaykit-postgres", daemon=True).start()
        _servers[server.server_address[1]] = server
        return server.server_address[1]


def database_at(host: str, port: int | str, name: str = "") -> Database:
    """The one that a connection was meant for."""
    if host == HOST and (server := _servers.get(int(port))):
        return Database("postgres", server.address, name, is_empty=True)
    return Database("postgres", f"{host}/.s.PGSQL.{port}" if host.startswith("/") else f"{host}:{port}", name)


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, address: str, run: Run) -> None:
        self.address, self.run = address, run
        super().__init__((HOST, 0), _Session)


class _Session(socketserver.StreamRequestHandler):
    server: _Server
    disable_nagle_algorithm = True
    state = b"I"

    def handle(self) -> None:
        with contextlib.suppress(OSError, struct.error):
            while struct.unpack_from("!h", self._body())[0] != _VERSION_3:
                self.wfile.write(b"N")  # No to TLS.
            settings = [(b"S", f"{name}\0{value}\0".encode()) for name, value in _SETTINGS.items()]
            self._send([(b"R", bytes(4)), *settings, (b"K", bytes(8)), (b"Z", self.state)])
            sql = ""
            while (kind := self.rfile.read(1)) not in (b"X", b""):
                body = self._body()
                if kind in b"QP":
                    sql = body.split(b"\0")[kind == b"P"].decode(errors="replace")
                self._send(list(self._replies(kind, body, sql)))

    def _replies(self, kind: bytes, body: bytes, sql: str) -> Iterator[tuple[bytes, bytes]]:
        if kind in b"QE":
            yield self._execute(sql)
        elif kind == b"D":
            yield from [(b"t", bytes(2)), (b"n", b"")] if body[:1] == b"S" else [(b"n", b"")]
        elif done := {b"P": b"1", b"B": b"2", b"C": b"3"}.get(kind):
            yield done, b""
        if kind in b"QS":
            yield b"Z", self.state

    def _execute(self, sql: str) -> tuple[bytes, bytes]:
        statement, run = statements.of_sql(sql), self.server.run
        if not statement.is_setup:
            # No hook saw it, and to answer with no rows would be to make up a result.
            with contextlib.suppress(Halt):
                call = Database("postgres", self.server.address).call(statement.name)
                run.queries.on_uncaptured(call, True, Scope(run))
            return b"E", b"SERROR\0C08003\0MThis connection was opened in a replay, and leads to no database.\0\0"
        if statement.name in ("BEGIN", "START"):
            self.state = b"T"
        elif statement.name in ("COMMIT", "END", "ROLLBACK", "ABORT") and " to " not in statements.bare(sql):
            self.state = b"I"
        return b"C", statement.name.encode() + b"\0"

    def _body(self) -> bytes:
        (length,) = struct.unpack("!i", self.rfile.read(4))
        return self.rfile.read(length - 4)

    def _send(self, messages: list[tuple[bytes, bytes]]) -> None:
        self.wfile.write(b"".join(kind + struct.pack("!i", len(body) + 4) + body for kind, body in messages))

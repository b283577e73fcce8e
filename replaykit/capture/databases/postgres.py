"""Where a PostgreSQL driver connects: to the server that the program names, or in a rerun, to an empty one."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from replaykit.capture import patching
from replaykit.capture.databases import empty_postgres, query as queries
from replaykit.capture.databases.query import Database

_SOCKET_FOLDER = "/var/run/postgresql"


def named_by(settings: Mapping[str, Any]) -> Database:
    """The first server in libpq's settings."""
    # libpq reads this machine's variables, where `os.environ` would give the recorded ones.
    host = settings.get("host") or settings.get("hostaddr") or os.environb.get(b"PGHOST", b"").decode()
    port = settings.get("port") or os.environb.get(b"PGPORT", b"").decode()
    name = settings.get("dbname") or os.environb.get(b"PGDATABASE", b"").decode() or settings.get("user") or ""
    return empty_postgres.database_at(str(host).split(",")[0] or _SOCKET_FOLDER, str(port).split(",")[0] or 5432, name)


def redirect(database: Database) -> int | None:
    """The port to connect to instead, on `empty_postgres.HOST`."""
    scope = queries.active()
    if scope is None or scope.run.queries.may_connect(database.call(), scope):
        return None
    return empty_postgres.port_for(database.address, scope.run)


def libpq_settings(port: int, given: Mapping[str, Any]) -> dict[str, Any]:
    """All that the environment could set otherwise is spelled out, and no password is among it."""
    place = {"host": empty_postgres.HOST, "hostaddr": empty_postgres.HOST, "port": port}
    plain = dict.fromkeys(("sslmode", "gssencmode", "channel_binding"), "disable") | {"target_session_attrs": "any"}
    return place | plain | {name: given.get(name) or "postgres" for name in ("user", "dbname")}


def leave_uncaptured(owner: Any, method: str, what: str, database_of: Callable[[Any], Database]) -> None:
    """Have a recording list the method's use, and a rerun stop at it."""

    @patching.wrap(owner, method)
    def use(original: Any, *args: Any, **kwargs: Any) -> Any:
        if queries.active():
            queries.cannot_capture(database_of(args[0]), what)
        return original(*args, **kwargs)

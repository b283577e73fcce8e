"""A PostgreSQL server that lasts as long as a block, on loopback."""

import contextlib
import glob
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from typing import Any

NOBODY = 65534

_INITDB = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
BIN = _INITDB and os.path.dirname(_INITDB)


@contextlib.contextmanager
def serving() -> Iterator[str]:
    """Yields its URL, without a database."""
    # It refuses to run as root.
    user: dict[str, Any] = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder, socket.socket() as holder:
        if user:
            os.chown(folder, NOBODY, NOBODY)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        holder.close()

        def run(program: str, *words: str) -> None:
            subprocess.run(
                [f"{BIN}/{program}", "-D", "data", *words], cwd=folder, check=True, capture_output=True, **user
            )

        run("initdb", "--username=shop", "--auth=trust", "--no-sync")
        settings = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync=off"
        run("pg_ctl", "start", "--wait", "--log=log", "-o", settings)
        try:
            yield f"postgresql://shop@127.0.0.1:{port}"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")

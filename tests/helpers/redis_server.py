"""A Redis server of the test's own, on loopback."""

import contextlib
import shutil
import socket
import subprocess

BIN = shutil.which("redis-server")


@contextlib.contextmanager
def serving():
    """Yields its URL."""
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
    command = [BIN, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready to accept" in line for line in server.stdout)
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.kill()

"""Serve under gunicorn, with a temporary database and a simulated model.

DATABASE_URL names another database, and MODEL_URL and MODEL_KEY another model.
"""

import argparse
import contextlib
import os
import signal
import sys

from replaykit.demo import simulated
from scenarios.service import postgres, server

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one")
    port = parser.parse_args().port
    variables: dict[str, str] = {}
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the database is stopped too.
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        if "MODEL_URL" not in os.environ:
            variables |= {"MODEL_URL": f"{simulated.start()}/v1", "MODEL_KEY": "simulated"}
        if "DATABASE_URL" not in os.environ:
            if not postgres.BIN:
                sys.exit("Install PostgreSQL's server, or set DATABASE_URL.")
            variables["DATABASE_URL"] = f"{stack.enter_context(postgres.serving())}/postgres"
        url, process = stack.enter_context(server.serving(variables, port=port))
        print(f"{url}/tickets", flush=True)
        sys.exit(process.wait())

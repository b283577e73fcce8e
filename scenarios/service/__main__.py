"""Serve on loopback under uvicorn, with a simulated model unless MODEL_URL and MODEL_KEY name another."""

import argparse
import os
import socket

import uvicorn

from replaykit.demo import simulated

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one")
    port = parser.parse_args().port
    if "MODEL_URL" not in os.environ:
        os.environ.update(MODEL_URL=f"{simulated.start()}/v1", MODEL_KEY="simulated")
    listener = socket.create_server(("127.0.0.1", port), backlog=512)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/tickets", flush=True)
    uvicorn.Server(uvicorn.Config("scenarios.service.app:app", log_level="warning")).run([listener])

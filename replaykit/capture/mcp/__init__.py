"""The `mcp` SDK's client. A `tools/call` is a tool step; the rest of the protocol is stored unnumbered."""

from typing import Any

from replaykit.capture import hooks


def install() -> None:
    hooks.when_imported("mcp", _adapt)


def _adapt(mcp: Any) -> None:
    from replaykit.capture.mcp import connections, transports

    # In this order: were only the transports hooked, a session's traffic would be hidden and not recorded.
    connections.adapt(mcp.client)
    transports.adapt(mcp.client)

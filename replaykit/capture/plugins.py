"""Which adapter waits for which library, the built-in ones and those that other packages declare as entry points.

An adapter's file is imported only when its library is, so a program pays for no adapter that it does not use.
"""

import functools
import importlib.metadata
import pkgutil
from typing import Any

from replaykit import signals, user_code
from replaykit.capture import patching
from replaykit.engine import scope as scopes

FRAMEWORKS, FORMATS = "replaykit.frameworks", "replaykit.formats"

# These are not entry points, because a checkout on PYTHONPATH has none. Each waits for a public module and
# reaches private ones from there: waiting for a private module would fail in silence once it was renamed.
_BUILT_IN = {
    "agents": "frameworks.openai_agents:adapt",
    "aiobotocore.session": "clouds.aws:adapt_async_session",
    "aiohttp": "http.aiohttp:adapt",
    "aiosqlite": "databases.sqlite:adapt_aiosqlite",
    "anthropic.lib.tools": "frameworks.anthropic:adapt",
    "asyncpg": "databases.asyncpg:adapt",
    "autogen_agentchat.agents": "frameworks.autogen:adapt_agents",
    "autogen_core.tools": "frameworks.autogen:adapt_tools",
    "botocore.auth": "clouds.aws:adapt_signer",
    "botocore.crt.auth": "clouds.aws:adapt_native_signer",
    "botocore.session": "clouds.aws:adapt_session",
    "crewai": "frameworks.crewai:adapt",
    "google.auth.jwt": "clouds.google:adapt",
    "google.genai": "frameworks.gemini:adapt",
    "http.client": "http.http_client:adapt",
    "httpx": "http.httpx:adapt",
    "httpx2": "http.httpx:adapt",
    "langchain.agents.structured_output": "frameworks.langchain:adapt_output",
    "langchain_core.output_parsers.openai_tools": "frameworks.langchain:adapt_parsers",
    "langchain_core.tools.base": "frameworks.langchain:adapt_tools",
    "langgraph.pregel": "frameworks.langchain:adapt_graph",
    "mcp": "mcp.sdk:adapt",
    "psycopg": "databases.psycopg:adapt",
    "psycopg2": "databases.psycopg2:adapt",
    "pydantic_ai": "frameworks.pydantic_ai:adapt",
    "redis": "databases.redis:adapt",
    "redis.asyncio": "databases.redis:adapt_asyncio",
    "smolagents": "frameworks.smolagents:adapt",
    "sqlite3": "databases.sqlite:adapt",
    "urllib3": "http.urllib3:adapt",
}

# A name that every release exports, to tell the library from a module of the user's with the same name.
# The module's path does not tell, because a library may be vendored or editable.
_MARKS = {
    "agents": "function_tool",
    "aiohttp": "TCPConnector",
    "aiosqlite": "Connection",
    "asyncpg": "create_pool",
    "crewai": "Process",
    "httpx": "ASGITransport",
    "httpx2": "ASGITransport",
    "mcp": "ServerSession",
    "psycopg": "AsyncConnection",
    "pydantic_ai": "RunContext",
    "pydantic_settings": "EnvSettingsSource",
    "redis": "StrictRedis",
    "smolagents": "MultiStepAgent",
    "urllib3": "HTTPConnectionPool",
    "uvloop": "Loop",
    **dict.fromkeys(("cx_Oracle", "oracledb", "psycopg2", "pymssql", "pyodbc", "sqlite3"), "paramstyle"),
}


def install() -> None:
    for name, target in _BUILT_IN.items():
        when_imported(name, functools.partial(_adapt, f"replaykit.capture.{target}"))
    for entry in installed():
        if entry.group == FRAMEWORKS:
            when_imported(entry.name, functools.partial(_adapt, entry.value), f"the adapter {entry.value}")


@functools.cache
def installed() -> list[importlib.metadata.EntryPoint]:
    """Other packages' entry points. `entry_points()` is three times slower, and fails if any package's are broken."""
    found: dict[tuple[str, ...], importlib.metadata.EntryPoint] = {}
    for package in importlib.metadata.distributions():
        try:
            if "[replaykit." in (package.read_text("entry_points.txt") or ""):
                found |= {(entry.group, entry.name, entry.value): entry for entry in package.entry_points}
        except Exception as error:
            signals.pass_on(error)
            patching.log.warning("replaykit cannot read a package's entry points: %s", error)
    return [found[key] for key in sorted(found)]


def when_imported(name: str, adapter: patching.Adapter, by: str = patching.BUILT_IN) -> None:
    """As `patching.when_imported`, but a module of the user's with the library's name is left alone."""
    patching.when_imported(name, lambda module: None if _is_namesake(name, module) else adapter(module), by)


def _adapt(target: str, module: Any) -> None:
    with scopes.suspended():  # What an adapter reads while it loads is no part of the run.
        adapter = pkgutil.resolve_name(target)
    adapter(module)


def _is_namesake(name: str, module: Any) -> bool:
    members = getattr(module, "__dict__", {})  # Not `hasattr`, which would run the user's `__getattr__`.
    if name not in _MARKS or _MARKS[name] in (*members, *members.get("__all__", ())):
        return False
    # An installed module that lacks its mark is a release to warn of. But many projects install their own `agents`.
    return name == "agents" or user_code.of_module(name) != "library"

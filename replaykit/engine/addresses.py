"""Find the addresses in a stand-in's variables, and tell them from those of the real services."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple
from urllib.parse import unquote

from replaykit.cassette.cassette import Cassette
from replaykit.cassette.redaction.redactor import Redactor
from replaykit.engine.boundary import address_of

_URL = re.compile(r"\b[a-z][\w+.-]*://[^\s\"'<>]*")
_HOST_AND_PORT = re.compile(r"\[?([\w.:-]+?)\]?:(\d{1,5})")
_SETTING = re.compile(r"\b(host|port) *= *'?([^\s;&']+)", re.IGNORECASE)
_POSTGRES_PORT = "5432"


class Found(NamedTuple):
    address: str
    names: list[str]
    """The variables that spell it."""


def addresses_in(variables: Mapping[str, str]) -> Iterator[Found]:
    for name, value in variables.items():
        yield from (Found(address, [name]) for address in _in_value(value))
        if (prefix := name.removesuffix("PORT")) != name and value.isdigit():
            # With the rest of its family, since PGDATABASE alone may be what sets a clone apart.
            family = [other for other in variables if other.startswith(prefix)]
            yield Found(_joined(variables.get(f"{prefix}HOST", "localhost"), value), family)
        elif name == "PGHOST" and "PGPORT" not in variables:
            yield Found(_joined(value, _POSTGRES_PORT), [other for other in variables if other.startswith("PG")])


def is_real(found: Found, variables: Mapping[str, str], cassette: Cassette, local: Mapping[str, str]) -> bool:
    """Whether a stand-in's address may be a real service's. `local` is this machine's environment.

    One server may hold both a real database and its clone, so sharing an address with a variable is not enough.
    """
    redactor, recorded = Redactor({}), {name: value for name, value in cassette.environment.items() if value}

    def is_passed_on(name: str) -> bool:
        value = variables[name]
        if found.names == [name]:
            return value in local.values() or redactor.setting(name, value) in recorded.values()
        return value == local.get(name) or redactor.setting(name, value) == recorded.get(name)

    used = [address_of(step.start.url) for step in cassette.steps if step.kind == "http"]
    used += (each.address for each in addresses_in(recorded) if not variables.keys() & each.names)
    return all(map(is_passed_on, found.names)) or is_among(found.address, filter(None, used))


def is_among(address: str, others: Iterable[str]) -> bool:
    return _on_loopback(address) in map(_on_loopback, others)


def _in_value(value: str) -> Iterator[str]:
    settings = {key.lower(): unquote(text) for key, text in _SETTING.findall(value)}
    if "host" in settings:  # As libpq takes it, in a connection string or a URL's query.
        yield _joined(settings["host"], settings.get("port", _POSTGRES_PORT))
    for url in _URL.findall(value):
        if address := address_of(url):
            yield address
        elif _is_socket(path := unquote(url.partition("://")[2].partition("?")[0])):
            yield path
    for word in value.split(","):
        if match := _HOST_AND_PORT.fullmatch(word.strip()):
            yield f"{match[1]}:{match[2]}"
    if _is_socket(value):
        yield value


def _joined(host: str, port: str) -> str:
    return f"{host.rstrip('/')}/.s.PGSQL.{port}" if host.startswith("/") else f"{host}:{port}"


def _is_socket(path: str) -> bool:
    return os.path.isabs(path) and os.path.exists(path) and stat.S_ISSOCK(os.stat(path).st_mode)


def _on_loopback(address: str) -> str:
    return re.sub(r"^localhost:", "127.0.0.1:", address)

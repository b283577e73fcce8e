"""What a rerun needs to know of the user's stand-in: which recorded call a request to it repeats, and who used it."""

from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import urlsplit

from replaykit.cassette.cassette import Cassette
from replaykit.cassette.interaction import Call
from replaykit.cassette.redaction.redactor import Redactor
from replaykit.engine.addresses import addresses_in, is_among
from replaykit.engine.boundary import Sandbox, address_of
from replaykit.engine.plan import StandIn


def adopt(stand_in: StandIn, cassette: Cassette, redactor: Redactor) -> None:
    """Read each of its URLs as the recorded one, so that requests and results which hold them still match."""
    for name, url in stand_in.variables.items():
        if (recorded := cassette.environment.get(name)) and address_of(url) in stand_in.addresses:
            redactor.substitute(url.rstrip("/"), recorded.rstrip("/"))


def bypasses(stand_in: StandIn, cassette: Cassette, name: str, value: str) -> bool:
    """Whether this is another variable that names a stand-in's server, such as that of the real database on it."""
    if name in stand_in.variables:
        return False
    named = [each.address for each in addresses_in({name: value}) if is_among(each.address, stand_in.addresses)]
    return bool(named) and all(address_of(step.start.url) not in named for step in cassette.steps if step.start.api)


def as_recorded(call: Call, cassette: Cassette) -> Iterator[Call]:
    """A request to the stand-in, and then the same at each recorded host, which no variable may have named."""
    yield call
    urls = (urlsplit(step.start.url) for step in cassette.steps if step.kind == "http")
    for scheme, host in dict.fromkeys((url.scheme, url.netloc) for url in urls):
        yield replace(call, url=urlsplit(call.url)._replace(scheme=scheme, netloc=host).geturl())


class StandInUse:
    """Tells the tools that use the stand-in from those that keep to memory and files."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._running: dict[int, bool] = {}
        self._speak_http: set[str | None] = set()

    def begin(self, n: int) -> None:
        self._open_connections()
        self._running[n] = False

    def note_request(self, call: Call, tool: int | None) -> None:
        self._speak_http.add(address_of(call.url))
        if tool in self._running:
            self._running[tool] = True

    def was_used_by(self, n: int, is_confined: bool) -> bool:
        """Nothing sees the traffic on a database's connection, so a confined tool may have used any that is open."""
        if n not in self._running:
            return False
        unwatched = self._open_connections() - self._speak_http
        return self._running.pop(n) or bool(is_confined and unwatched)

    def _open_connections(self) -> set[str | None]:
        made, still_open = self._sandbox.stand_in_connections()
        if made:
            self._running = dict.fromkeys(self._running, True)
        return set(still_open)

"""Open any file that holds runs, a cassette or somebody's trace, without writing anything."""

import os
import shlex
import time
from collections.abc import Iterator

from replaykit import config
from replaykit.cassette import files
from replaykit.cassette.model import Cassette
from replaykit.cassette.reader import load
from replaykit.cassette.redaction import Redactor
from replaykit.errors import CassetteError
from replaykit.interop import formats
from replaykit.interop.building import Builder
from replaykit.interop.trace import Unreadable
from replaykit.runner import starting

_MAGIC = '{"replaykit":'


def runs(path: str | os.PathLike[str]) -> list[Cassette]:
    """Every run in a cassette or trace file."""
    return list(each_run(path))


def each_run(path: str | os.PathLike[str]) -> Iterator[Cassette]:
    """Like `runs`, one at a time. Of several, each has the path `FILE#NAME`, which opens that run alone."""
    file, wanted = _split(os.fspath(path))
    if is_cassette(file):
        yield load(os.fspath(path))
        return
    names = []
    for name, builder in builders(file):
        names.append(name)
        if wanted is None or wanted == name:
            yield builder.cassette(f"{file}#{name}" if name else file)
    if wanted is not None and wanted not in names:
        raise CassetteError(f"{file} has no run named {wanted}. See its runs with: replaykit ls {shlex.quote(file)}")


def open_run(path: str | os.PathLike[str]) -> Cassette:
    """The one run in a cassette or trace file."""
    found = each_run(path)
    first = next(found)
    if others := sum(1 for _ in found):
        raise CassetteError(
            f"{os.fspath(path)} holds {others + 1:,} runs. Name one, as in {shlex.quote(first.path)}. "
            f"See them all with: replaykit ls {shlex.quote(os.fspath(path))}"
        )
    return first


def is_cassette(path: str) -> bool:
    """True too of a file that cannot be opened or is empty, since the cassette reader explains those."""
    try:
        with files.open_file(path) as file:
            head = file.read(64).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe").decode("latin-1")
    except OSError:
        return True
    return not head or head.startswith(_MAGIC)


def builders(file: str) -> Iterator[tuple[str, Builder]]:
    """Each run of a trace file, with a name that no other run in it has. A lone run needs none."""
    redactor = Redactor(os.environ, starting.rules(config.settings().get("redact", ())))
    modified = time.time() if "://" in file else os.path.getmtime(file)
    taken: set[str] = set()
    try:
        traces = formats.traces(file)
        trace = next(traces, None)
        if trace is None:
            raise Unreadable("it holds no run")
        while trace:
            following = next(traces, None)
            name = redactor.text(trace.name) or str(len(taken) + 1)
            while name in taken:
                name += f"-{len(taken) + 1}"
            yield name if taken or following else "", Builder(trace, os.path.basename(file), modified, redactor)
            taken.add(name)
            trace = following
    except Unreadable as error:
        raise CassetteError(f"{file} cannot be read: {error}.") from None


def _split(path: str) -> tuple[str, str | None]:
    file, mark, name = path.rpartition("#")
    is_selector = mark and ("://" in file or (os.path.isfile(file) and not os.path.exists(path)))
    return (file, name) if is_selector else (path, None)

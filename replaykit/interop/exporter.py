"""Write a run for other tools to read, or post it to a collector."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from replaykit.cassette.cassette import Cassette
from replaykit.cassette.storage import new_file
from replaykit.errors import ReplaykitError
from replaykit.interop.formats import vcr
from replaykit.interop.loader import open_run
from replaykit.interop.spans import export as otlp

_BINARY = (".pb", ".binpb", ".proto", ".protobuf", ".bin")


@dataclass(frozen=True)
class Exported:
    """The result of `export`."""

    out: str
    format: str
    steps: int
    left_out: list[int]
    """The steps that the format has no place for."""
    shortened: int = 0
    """How many spans lost their largest attributes, to fit in one request."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def export(cassette: str | os.PathLike[str] | Cassette, out: str | os.PathLike[str], *, to: str) -> Exported:
    """Write a run to a new file as "otlp" or "vcr". For "otlp", `out` may be the URL of an OTLP/HTTP endpoint."""
    out = os.fspath(out)
    if to not in ("otlp", "vcr"):
        raise ReplaykitError(f"--to {to} is not a format. Give otlp or vcr.")
    if "://" in out and not (to == "otlp" and out.startswith(("http://", "https://"))):
        raise ReplaykitError("-o names a URL, and only --to otlp can post, to http or https. Name a file.")
    run = cassette if isinstance(cassette, Cassette) else open_run(cassette)
    steps, shortened = run.steps, 0
    if to == "vcr":
        if not (steps := list(filter(vcr.can_hold, steps))):
            raise ReplaykitError(f"{run.path} has no HTTP or model call, which is all that VCR holds. Use --to otlp.")
        _save(vcr.write(steps), out)
    elif "://" in out:
        from replaykit.interop.spans import collector

        out, shortened = collector.post(otlp.spans_of(run), out)
    elif out.endswith(_BINARY):
        _save(map(otlp.as_protobuf, otlp.batches(otlp.spans_of(run))), out)
    else:
        _save(otlp.as_json(otlp.spans_of(run)), out)
    return Exported(out, to, len(steps), sorted(set(run.by_number) - {step.n for step in steps}), shortened)


def _save(pieces: Iterable[bytes], path: str) -> None:
    try:
        with new_file(path) as file:
            file.writelines(pieces)
    except OSError as error:
        cause = "it exists, and is never overwritten" if os.path.lexists(path) else error.strerror
        raise ReplaykitError(f"Cannot write {path}: {cause}. Name another file with -o.") from None

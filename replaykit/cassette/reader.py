"""Read a cassette, checking every line against the chain, the schema and the limits."""

import codecs
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from pydantic import ValidationError

from replaykit.cassette import schema, storage
from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.delta.pack import Texts
from replaykit.cassette.format import MAGIC, MAX_BODY, MAX_EXPANDED, MAX_LINE, MAX_NESTING, VERSION, unseal
from replaykit.cassette.histories import Histories
from replaykit.errors import CassetteError, DamagedCassette

_RECORD_ONE = "Record one with: replaykit record -o run.jsonl -- python agent.py"


@dataclass(frozen=True)
class Verification:
    """Whether a cassette is whole and unchanged."""

    steps: int
    problems: list[str]

    @property
    def ok(self) -> bool:
        return not self.problems

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok} | vars(self)


def verify(path: str) -> Verification:
    try:
        cassette = load(path)
    except DamagedCassette as error:
        return Verification(0, [str(error)])
    return Verification(len(cassette.steps), [f"{path} is incomplete: {gap}." for gap in cassette.gaps])


def load(path: str | os.PathLike[str]) -> Cassette:
    """Read a cassette. One that was cut short loads up to the cut, and is not `complete`."""
    path = os.fspath(path)
    try:
        with storage.open_file(path) as file:
            return _Reader(path).read(file)
    except FileNotFoundError:
        raise CassetteError(f"{path} does not exist. {_RECORD_ONE}") from None
    except IsADirectoryError:
        raise CassetteError(f"{path} is a folder. Name one of the cassettes in it.") from None
    except OSError as error:
        raise CassetteError(f"{path} cannot be read: {error.strerror or error}.") from None


class _Reader:
    def __init__(self, path: str) -> None:
        self._path = path
        self._number = 0
        self._torn = False
        self._texts = Texts()
        self._histories = Histories(self._texts)
        self._expanded = 0
        self._stdin: list[str] = []

    def read(self, file: IO[bytes]) -> Cassette:
        lines = self._lines(file)
        try:
            if (first := next(lines, None)) is None:
                raise DamagedCassette(f"{self._path} was cut inside its first line, and holds no steps.")
            header = schema.Header.model_validate(first)
            cassette = Cassette(self._path, header, tags=dict(header.tags))
            for line in lines:
                self._add(cassette, schema.LINE.validate_python(line))
        except ValidationError as error:
            fault = error.errors()[0]
            raise self._invalid(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
        except ValueError as error:
            raise self._invalid(str(error)) from None
        cassette.torn = self._torn
        self._add_stdin(cassette)
        return cassette

    def _lines(self, file: IO[bytes]) -> Iterator[Any]:
        # Editors and git add byte order marks, carriage returns and blank lines; none changes the record.
        head = file.readline(4096).removeprefix(codecs.BOM_UTF8)
        self._check_kind(head)
        raw = head if head.endswith(b"\n") else head + file.readline(MAX_LINE)
        digest: bytes | None = b""
        while raw:
            self._number += 1
            if len(raw) > MAX_LINE:
                raise ValueError(f"it is longer than the limit of {MAX_LINE >> 20} MB")
            if line := raw.rstrip():
                if digest := unseal(line, digest or b""):
                    yield _parse(line)
                elif not raw.endswith(b"\n") and not _is_whole(line):
                    self._torn = True
                    return
                else:
                    raise DamagedCassette(
                        f"{self._path} was edited or damaged at line {self._number}: its hash does not follow "
                        "from the lines before. Use the original; to change a step, use replaykit whatif --set."
                    )
            raw = file.readline(MAX_LINE + 1)

    def _check_kind(self, head: bytes) -> None:
        if not head:
            raise CassetteError(f"{self._path} is empty. {_RECORD_ONE}")
        if head.startswith(b"\x1f\x8b"):
            raise CassetteError(f"{self._path} is compressed. Unpack it with gunzip first.")
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise CassetteError(f"{self._path} is UTF-16, and a cassette is UTF-8. Convert it, or copy it anew.")
        if not MAGIC.startswith(head[: len(MAGIC)]):
            raise CassetteError(f"{self._path} is not a replaykit cassette. {_RECORD_ONE}")
        version = head[len(MAGIC) :].partition(b",")[0].strip(b" }\r\n")
        if version.isdigit() and int(version) > VERSION:
            raise CassetteError(
                f"{self._path} has cassette format {int(version)}, newer than the {VERSION} that this "
                "replaykit reads. Upgrade replaykit to open it."
            )

    def _add(self, cassette: Cassette, line: schema.Line) -> None:
        if cassette.finish:
            raise ValueError("it follows the closing line")
        match line:
            case schema.Start():
                if line.n in cassette.by_number or (line.parent and line.parent not in cassette.by_number):
                    raise ValueError(f"step {line.n} starts twice, or before its parent")
                cassette.by_number[line.n] = Step(line, self._texts, self._histories)
                cassette.events.append((line.n, False))
                self._check_size()
            case schema.End():
                if line.n not in cassette.by_number or cassette.by_number[line.n].end:
                    raise ValueError(f"step {line.n} ends twice, or before it starts")
                cassette.by_number[line.n].end = line
                cassette.events.append((line.n, True))
            case schema.Reads():
                for key, values in line.values.items():
                    cassette.reads.setdefault(key, []).extend(values)
                cassette.environment |= line.environment
                if line.stdin:
                    self._stdin.append(line.stdin)
                    start = cassette.input_read_after[-1][0] if cassette.input_read_after else 0
                    cassette.input_read_after.append((start + len(line.stdin), max(cassette.by_number, default=0)))
            case schema.File():
                cassette.files.setdefault(line.path, line)
            case schema.Aside():
                cassette.metadata.setdefault(line.key, []).append(line.value)
            case schema.Hook():
                cassette.hooks[line.function] = line.name
            case schema.Tags():
                cassette.tags |= line.tags
            case schema.Missed():
                cassette.missed.append(line)
            case schema.Finish():
                cassette.finish = line

    def _add_stdin(self, cassette: Cassette) -> None:
        """Standard input is stored as it is read, and shown as part of step 1."""
        step = cassette.by_number.get(1)
        if (stdin := "".join(self._stdin)) and step and step.end and isinstance(step.end.value, dict):
            step.end.value["stdin"] = stdin

    def _check_size(self) -> None:
        self._expanded += self._texts.lengths[-1]
        if max(self._texts.lengths[-2:]) > 2 * MAX_BODY:  # Redaction can lengthen a request.
            raise ValueError(f"its request expands past the limit of {MAX_BODY >> 20} MB")
        if self._expanded > MAX_EXPANDED:
            raise ValueError(f"the requests up to it expand past the limit of {MAX_EXPANDED >> 30} GB")

    def _invalid(self, why: str) -> CassetteError:
        return CassetteError(f"{self._path} cannot be read at line {self._number}: {why}. Use the original file.")


def _parse(line: bytes) -> Any:
    _check_nesting(line)
    return json.loads(line)


def _is_whole(line: bytes) -> bool:
    try:
        _parse(line)
    except ValueError:
        return False
    return True


def _check_nesting(line: bytes) -> None:
    if line.count(b"[") + line.count(b"{") <= MAX_NESTING:
        return
    outside_strings = b"".join(line.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    depth = 0
    for bracket in outside_strings.translate(None, _NOT_BRACKETS):
        depth += 1 if bracket in b"[{" else -1
        if depth > MAX_NESTING:
            raise ValueError(f"it nests deeper than the limit of {MAX_NESTING} levels")


_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))

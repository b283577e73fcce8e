"""Reach cassettes in a folder or at an fsspec URL."""

import contextlib
import io
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from typing import IO, Any

from replaykit.cassette.format import dumps, seal, without_seal
from replaykit.cassette.writer import create
from replaykit.errors import CassetteError

FORK_FILES = "fork-files"
"""Beside saved forks, the folder that holds the files which each changed. They are no cassettes."""
ANSWERS = ".replaykit"
"""Beside cassettes, the folder that holds the viewer's answers. Their forks are not listed as runs."""


def open_file(path: str) -> IO[bytes]:
    if "://" not in path:
        return open(path, "rb")
    filesystem, inner = remote(path)
    try:
        return io.BytesIO(filesystem.cat_file(inner))  # In one request, and so that every fault is met here.
    except OSError:
        raise
    except Exception as error:  # Each store's client has errors of its own.
        raise CassetteError(f"{path} cannot be read: {error}") from None


@contextlib.contextmanager
def new_file(path: str) -> Iterator[IO[bytes]]:
    """One that cannot be written whole, as on a full disk, is removed, or it would be in the way of the next try."""
    descriptor = create(path)
    try:
        with open(descriptor, "wb") as file:
            yield file
    except BaseException:
        os.unlink(path)
        raise


def copy(source: str, target: str) -> None:
    with open_file(source) as original, new_file(target) as duplicate:
        shutil.copyfileobj(original, duplicate)


def cassettes_at(folder: str) -> list[str]:
    """Those under a URL."""
    filesystem, inner = remote(folder)
    try:
        found = filesystem.find(inner)
        if not found and not filesystem.exists(inner.partition("/")[0] or inner):
            raise FileNotFoundError("there is no such bucket or folder")
    except Exception as error:
        raise CassetteError(f"{folder} cannot be listed: {error}") from None
    runs = (path for path in found if path.endswith(".jsonl") and ANSWERS not in path.removeprefix(inner).split("/"))
    return sorted(map(filesystem.unstrip_protocol, runs))


def remote(url: str) -> tuple[Any, str]:
    try:
        import fsspec

        return fsspec.url_to_fs(url)  # type: ignore[no-any-return]
    except (ImportError, ValueError) as error:
        raise CassetteError(
            f'{url} cannot be opened: {error}. For S3, run in a clone of replaykit: pip install ".[s3]"'
        ) from None


def copy_with_header(source: str, target: str, added: Iterable[dict[str, Any]] = (), **header: Any) -> None:
    """`source` is one that replaykit has just written. `header`, and the lines `added` after it, are redacted."""
    with open(source, "rb") as original, new_file(target) as duplicate:
        digest = b""
        for sealed in original:
            if not sealed.endswith(b"\n"):
                break
            lines = [without_seal(sealed.rstrip())]
            if not digest:
                opening = (json.loads(lines[0]) | header, *added)
                lines = [dumps(each).encode(errors="backslashreplace") for each in opening]
            for line in lines:
                sealed, digest = seal(line, digest)
                duplicate.write(sealed + b"\n")

"""Run the project as it was at a git revision, by putting back in the sandbox the files that have changed since."""

import os
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path

from replaykit.advice import wording
from replaykit.cassette.cassette import Cassette
from replaykit.cassette.format import MAGIC, MAX_BODY
from replaykit.errors import ReplaykitError
from replaykit.runner import starting_files
from replaykit.sandbox import patches

Files = dict[str, str | None]
"""By path from the project's root, each file's bytes as Latin-1. None for one that was not there."""

_LINK, _SUBMODULE = b"120000", b"160000"


def files_at(revision: str, root: str) -> Files:
    """Those that git tracks and that differ now. Cassettes are no part of the program."""
    commit = (
        _git(root, revision, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
    )
    listed = _git(root, revision, "diff", "--raw", "-z", "--relative", "--no-renames", "--no-abbrev", commit, "--")
    files: Files = {}
    for about, name in zip(listed.split(b"\0")[::2], listed.split(b"\0")[1::2], strict=False):
        mode, _, blob, _, status = about.lstrip(b":").split()
        if mode not in (_LINK, _SUBMODULE):
            data = None if status == b"A" else _git(root, revision, "cat-file", "blob", blob.decode())
            if not (data or b"").startswith(MAGIC) and not (data is None and name.endswith(b".jsonl")):
                files[os.fsdecode(name)] = None if data is None else data.decode("latin-1")
    if sum(len(text or "") for text in files.values()) > MAX_BODY:
        raise ReplaykitError(
            f"More than {MAX_BODY >> 20} MB of files have changed since {revision}. Name a later revision."
        )
    return files


def put_back(files: Mapping[str, str | None], cassette: Cassette, root: str, private: Callable[[str], str]) -> None:
    """Only inside the sandbox. What the agent works on stays as the cassette has it."""
    for name in files.keys() - starting_files.kept_data(cassette):
        path = Path(private(os.path.join(root, name)))
        mode = path.stat().st_mode if path.is_file() else 0o644
        patches.remove(str(path))
        if (text := files[name]) is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode("latin-1"))
            path.chmod(mode)
            os.utime(path, (0, 0))  # Or Python could take the newer file's bytecode for this one's.


def _git(root: str, revision: str, *words: str) -> bytes:
    try:
        return subprocess.run(["git", *words], cwd=root, capture_output=True, check=True).stdout
    except FileNotFoundError:
        raise ReplaykitError(f"{wording().given('base')} needs git, which is not on the PATH.") from None
    except subprocess.CalledProcessError:
        raise ReplaykitError(
            f"{wording().given('base')} {revision} is no revision of a git repository at {root}. "
            "In a shallow clone, fetch it first."
        ) from None

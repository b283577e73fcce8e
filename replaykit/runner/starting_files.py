"""Work out what turns the files as they are now into those that a recorded run began with.

The program's own code is left as it is now, or no fix could be tried.
"""

import base64
import binascii
import itertools
import os
import re
import zlib
from pathlib import Path
from typing import Any

from replaykit import config
from replaykit.cassette import schema
from replaykit.cassette.cassette import Cassette
from replaykit.cassette.format import to_bytes, to_text
from replaykit.cassette.redaction import pii
from replaykit.cassette.redaction.redactor import redactor_here
from replaykit.engine.run import Run
from replaykit.errors import CassetteError
from replaykit.recording import snapshots, workspaces
from replaykit.recording.snapshots import is_within
from replaykit.sandbox import patches
from replaykit.sandbox.patches import ABSENT, FileState

_IMPORT = re.compile(r"^\s*(?:from|import)\s.*", re.MULTILINE)
_MOST_SOURCES = 5000
_LOADED = "modules loaded"


def folders_of(cassette: Cassette, root: str) -> list[str]:
    """The project, and then each workspace outside it."""
    return [root, *(folder for folder in _workspaces(cassette, root) if not is_within(folder, root))]


def starting_files(cassette: Cassette, root: str, staging: str) -> dict[str, FileState]:
    """`staging` is a folder for the contents."""
    folders = folders_of(cassette, root)
    kept = {os.path.normpath(os.path.join(root, name)): file for name, file in cassette.files.items()}
    kept = {path: file for path, file in kept.items() if any(path.startswith(f"{each}/") for each in folders)}
    added = [path for folder in _workspaces(cassette, root) for path in workspaces.paths_in(folder) if path not in kept]
    own = _own_code(cassette, root, added)
    patch = {path: ABSENT for path in added if not any(is_within(code, path) for code in own)}
    stager = _Stager(cassette, staging)
    for path, file in kept.items():
        repository, is_git_state, _ = path.partition("/.git/")
        if (path in own and os.path.exists(path)) or (is_git_state and not os.path.isdir(f"{repository}/.git")):
            continue
        if entry := stager.as_it_was(file, path):
            patch[path] = entry
            patch |= {log: ABSENT for suffix in ("-wal", "-shm", "-journal") if os.path.exists(log := path + suffix)}
    patch |= {folder: FileState("folder") for folder in _workspaces(cassette, root) if not os.path.isdir(folder)}
    gone = tuple(f"{path}/" for path, entry in patch.items() if entry.kind != "folder")
    return {path: entry for path, entry in patch.items() if not path.startswith(gone)}


def file_lines(cassette: Cassette) -> list[dict[str, Any]]:
    """What a saved fork needs of its parent's lines, to start from the same files. A probe does not write them."""
    metadata = (key for key in (snapshots.CHANGED, snapshots.SOURCES) if key in cassette.metadata)
    lines = [file.model_dump(exclude_defaults=True) for file in cassette.files.values()]
    return lines + [{"t": "aside", "key": key, "value": cassette.metadata[key][0]} for key in metadata]


def lost_files(cassette: Cassette) -> list[str]:
    """Those that the run changed, and whose earlier content is unknown."""
    return [
        name for name in changed_files(cassette) if name in cassette.files and cassette.files[name].kind == "unknown"
    ]


def note_modules(run: Run, cassette: Cassette) -> None:
    """At the end of a replay, for `has_code_changed`."""
    if not _sources(cassette):
        run.put_metadata(_LOADED, snapshots.loaded_files())


def has_code_changed(cassette: Cassette, replay: Cassette | None = None) -> bool:
    """By the digests in the cassette. If it has none, by the times of the modules that its replay loaded, or of all."""
    root = config.project_root()
    if sources := _sources(cassette):
        changed = changed_files(cassette)
        return any(snapshots.digest(str(root / name)) != then for name, then in sources.items() if name not in changed)
    loaded = [Path(path) for paths in (replay.metadata.get(_LOADED, ()) if replay else ()) for path in paths]
    files = loaded or itertools.islice(config.sources_in(root), _MOST_SOURCES)
    return any(file.exists() and file.stat().st_mtime > cassette.header.created for file in files)


def changed_files(cassette: Cassette) -> list[str]:
    """Those that the recorded run changed."""
    return [name for names in cassette.metadata.get(snapshots.CHANGED, ()) for name in names or ()]


def kept_data(cassette: Cassette) -> set[str]:
    """The files whose starting state it holds, but for the program's own code."""
    return {name for name in cassette.files if name not in _sources(cassette) or name in changed_files(cassette)}


def _workspaces(cassette: Cassette, root: str) -> list[str]:
    return [os.path.normpath(os.path.join(root, folder)) for folder in cassette.header.workspaces]


def _sources(cassette: Cassette) -> dict[str, str]:
    return {name: digest for listed in cassette.metadata.get(snapshots.SOURCES, ()) for name, digest in listed or ()}


def _own_code(cassette: Cassette, root: str, added: list[str]) -> set[str]:
    """The modules that the program loaded and did not change, and any new ones that they now import."""
    names, program = set(_sources(cassette)) - set(changed_files(cassette)), cassette.header.program
    if program and program.kind == "script":
        names.add(os.path.join(program.folder, program.target))
    own = [os.path.normpath(os.path.join(root, name)) for name in names]
    new = [path for path in added if path.endswith(".py")]
    for path in own:
        if new and os.path.isfile(path):
            words = set(re.findall(r"\w+", " ".join(_IMPORT.findall(Path(path).read_text(errors="replace")))))
            imported = [each for each in new if Path(each.removesuffix("/__init__.py")).stem in words]
            own += imported  # The loop goes on to these.
            new = [each for each in new if each not in imported]
    return set(own)


class _Stager:
    """Writes out the earlier contents of files."""

    def __init__(self, cassette: Cassette, folder: str) -> None:
        self._cassette, self._redactor = cassette, redactor_here(cassette.header.personal)
        self._paths = (os.path.join(folder, f"start-{number}") for number in itertools.count())
        self._changed, self._in_use = set(changed_files(cassette)), snapshots.open_files()

    def as_it_was(self, file: schema.File, path: str) -> FileState | None:
        """None if the real one will do."""
        now = patches.entry_at(path)
        if file.kind == "unknown":
            # A listing of its folder showed the name, if the cassette has since been moved.
            return self._stage(file, b"") if file.reason == snapshots.A_CASSETTE and now == ABSENT else None
        if file.kind != "file":
            return then if (then := FileState(file.kind, file.text)) != now else None
        is_comparable = now.kind == "file" and os.access(path, os.R_OK) and os.path.getsize(path) <= snapshots.MAX_FILE
        # Even to read a database that has a log is to write to the files beside it.
        real = snapshots.content(path, self._in_use) if is_comparable and not os.path.exists(f"{path}-wal") else None
        data = self._binary(file) if file.data else self._text(file, real)
        return None if data == real and os.stat(path).st_mode & 0o111 == file.mode & 0o111 else self._stage(file, data)

    def _stage(self, file: schema.File, data: bytes) -> FileState:
        Path(staged := next(self._paths)).write_bytes(data)
        os.chmod(staged, file.mode | 0o400)
        os.utime(staged, ns=(file.modified, file.modified))
        return FileState("file", staged)

    def _binary(self, file: schema.File) -> bytes:
        try:
            return zlib.decompressobj().decompress(base64.b64decode(file.data), 2 * snapshots.MAX_FILE)
        except (binascii.Error, zlib.error):
            damage = f"{self._cassette.path} holds a damaged copy of {file.path}. Use the original file."
            raise CassetteError(damage) from None

    def _text(self, file: schema.File, real: bytes | None) -> bytes:
        """With the secrets that were redacted from it put back, where the real file still has them."""
        now = to_text(real or b"")[0]
        if real is not None and (now == file.text or self._is_original(file, file.text, now)):
            return real
        lines, unused = file.text.splitlines(keepends=True), now.splitlines(keepends=True)
        for index, line in enumerate(lines):
            fitting = (each for each in unused if self._is_original(file, line, each))
            if self._redactor.has_stand_in(line) and (original := next(fitting, None)):
                lines[index] = original
                unused.remove(original)  # Two lines may differ only in their secrets.
        return to_bytes("".join(lines), file.latin)

    def _is_original(self, file: schema.File, redacted: str, text: str) -> bool:
        # Any address fits a token, and to change the address may have been the run's very mistake.
        may_guess = file.path not in self._changed or not pii.has_token(redacted)
        return (may_guess and self._redactor.fits(redacted, text)) or self._redactor.text(text) == redacted

"""Record an LLM agent's run, replay it to a breakpoint, ask what if, and find the step that lost it.

Names are imported when first used: this module is loaded by production processes that only record.
"""

import importlib
from typing import TYPE_CHECKING, Any

from replaykit.errors import (
    CassetteError as CassetteError,
    Divergence as Divergence,
    ReplaykitError as ReplaykitError,
    UnsafeReplay as UnsafeReplay,
)
from replaykit.version import __version__ as __version__

if TYPE_CHECKING:
    from replaykit.api import (
        blame as blame,
        blame_folder as blame_folder,
        diagnose as diagnose,
        diff as diff,
        ground as ground,
        ls as ls,
        replay as replay,
        stress as stress,
        triage as triage,
        verify as verify,
        whatif as whatif,
    )
    from replaykit.capture.agents import agent as agent, outcome as outcome
    from replaykit.capture.tools import tool as tool
    from replaykit.cassette.cassette import Cassette as Cassette, Step as Step
    from replaykit.cassette.codec.registry import register_codec as register_codec
    from replaykit.cassette.reader import Verification as Verification, load as load
    from replaykit.diagnostics.comparison import Diff as Diff
    from replaykit.diagnostics.findings import Diagnosis as Diagnosis, Finding as Finding
    from replaykit.diagnostics.grounding import Grounding as Grounding
    from replaykit.diagnostics.listing import Listing as Listing
    from replaykit.diagnostics.triage import Triage as Triage
    from replaykit.experiments.blame import Blame as Blame
    from replaykit.experiments.dry_run import DryRun as DryRun
    from replaykit.experiments.folder.answer import FolderWhatIf as FolderWhatIf
    from replaykit.experiments.replay import Replay as Replay
    from replaykit.experiments.stress import Stress as Stress
    from replaykit.experiments.whatif import WhatIf as WhatIf
    from replaykit.incidents import Incidents as Incidents
    from replaykit.interop.exporter import Exported as Exported, export as export
    from replaykit.interop.importer import Imported as Imported, import_traces as import_traces
    from replaykit.recording.asgi import ASGIMiddleware as ASGIMiddleware
    from replaykit.recording.block import record as record
    from replaykit.recording.entrypoints import entrypoint as entrypoint, tag as tag
    from replaykit.recording.wsgi import WSGIMiddleware as WSGIMiddleware

_HOMES = {
    "api": "blame blame_folder diagnose diff ground ls replay stress triage verify whatif",
    "capture.agents": "agent outcome",
    "capture.tools": "tool",
    "cassette.cassette": "Cassette Step",
    "cassette.codec.registry": "register_codec",
    "cassette.reader": "Verification load",
    "diagnostics.comparison": "Diff",
    "diagnostics.findings": "Diagnosis Finding",
    "diagnostics.grounding": "Grounding",
    "diagnostics.listing": "Listing",
    "diagnostics.triage": "Triage",
    "experiments.blame": "Blame",
    "experiments.dry_run": "DryRun",
    "experiments.folder.answer": "FolderWhatIf",
    "experiments.replay": "Replay",
    "experiments.stress": "Stress",
    "experiments.whatif": "WhatIf",
    "incidents": "Incidents",
    "interop.exporter": "Exported export",
    "interop.importer": "Imported import_traces",
    "recording.asgi": "ASGIMiddleware",
    "recording.block": "record",
    "recording.entrypoints": "entrypoint tag",
    "recording.wsgi": "WSGIMiddleware",
}

if not TYPE_CHECKING:
    __all__ = ["CassetteError", "Divergence", "ReplaykitError", "UnsafeReplay", *" ".join(_HOMES.values()).split()]

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names.split():
                globals()[name] = getattr(importlib.import_module(f"replaykit.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'replaykit' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

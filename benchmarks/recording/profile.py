"""Where a replay's CPU time goes: python -m benchmarks.recording.profile"""

import signal
import tempfile
from collections import Counter
from pathlib import Path
from types import FrameType

from benchmarks.recording.recorders import RECORDERS
from benchmarks.recording.workloads import SHAPES, Chat

_SIZES, _STEPS_SAMPLED = (200, 2000), 8000

# A sample goes to the innermost frame that one of these names.
_PARTS = {
    "httpx and the chat itself": ("/httpx/", "/benchmarks/"),
    "loading the cassette": ("cassette/reader", "/pydantic/"),
    "cutting the request, and naming the call": ("Cutter.cut", "http/calls"),
    "matching": ("engine/matching",),
    "its own cassette: redacting headers and names": ("cassette/redaction",),
    "its own cassette: JSON, hash and write": ("cassette/writer", "Packer.copy"),
    "order, edits, the check for uncaptured tools": ("engine/run.py", "engine/rerun"),
    "the HTTP adapter": ("http/exchange", "http/httpx"),
}


def shares(steps: int) -> dict[str, float]:
    samples: Counter[str] = Counter()

    def sample(number: int, frame: FrameType | None) -> None:
        while frame:
            place = f"{frame.f_code.co_filename} {frame.f_code.co_qualname}"
            if part := next((part for part, names in _PARTS.items() if any(name in place for name in names)), None):
                samples[part] += 1
                return
            frame = frame.f_back

    signal.signal(signal.SIGPROF, sample)
    with tempfile.TemporaryDirectory() as parent:
        folder, replaykit = Path(parent, "chat"), RECORDERS["replaykit"]
        chat = Chat(SHAPES["growing history"], steps, seed=0)
        for replays in (False, True):
            replaykit(chat, folder, replays)
        signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
        for _ in range(_STEPS_SAMPLED // steps):
            replaykit(chat, folder, True)
        signal.setitimer(signal.ITIMER_PROF, 0)
    return {part: count / samples.total() for part, count in samples.most_common()}


def main() -> None:
    short, long = map(shares, _SIZES)
    print("| part | share at 200 steps | at 2,000 |\n| --- | --- | --- |")
    for part, share in short.items():
        print(f"| {part} | {share:.0%} | {long.get(part, 0):.0%} |")


if __name__ == "__main__":
    main()

"""Measure one recorder on one chat, in a process of its own so that its memory is its own."""

import gc
import json
import resource
import signal
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

import replaykit
from benchmarks.recording.recorders import RECORDERS
from benchmarks.recording.workloads import SHAPES, Chat

ROOT = Path(__file__).parents[2]
CAP_GIGABYTES = 2
_SECONDS_FOR_REPEATS = 4


@dataclass(frozen=True)
class Trial:
    recorder: str
    shape: str
    steps: int
    replays: bool
    folder: str
    """Where a recording leaves its cassettes, and a replay finds them."""
    repeats: int
    cap_seconds: int


@dataclass(frozen=True)
class Result:
    ms: float
    """CPU time a step."""
    memory: float
    """Growth of the peak resident size, in MB."""
    size: float
    """Of the cassette, in MB."""
    load_ms: float


def run(trial: Trial) -> Result | str:
    """The result, or the cap that the trial ran into."""
    command = [sys.executable, "-m", __spec__.name, json.dumps(asdict(trial))]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode == 0:
        return Result(**json.loads(done.stdout))
    if done.returncode == -signal.SIGXCPU:
        return f"over {trial.cap_seconds} s"
    if "MemoryError" in done.stderr or "memory allocation of" in done.stderr:
        return f"over {CAP_GIGABYTES} GB"
    raise RuntimeError(f"{trial} failed:\n{done.stderr}")


def _measure(trial: Trial) -> Result:
    recorder, shape = RECORDERS[trial.recorder], SHAPES[trial.shape]
    with tempfile.TemporaryDirectory(dir=trial.folder) as warm_up:  # Imports are measured apart.
        for replays in (False, True)[: 1 + trial.replays]:
            recorder(Chat(shape, 3, seed=-1), Path(warm_up), replays)
    times: list[float] = []
    memory = 0.0
    for seed in range(trial.repeats):
        folder = Path(trial.folder, str(seed))
        if sum(times) > _SECONDS_FOR_REPEATS or (trial.replays and not folder.exists()):
            break
        folder.mkdir(exist_ok=True)
        chat = Chat(shape, trial.steps, seed)
        gc.collect()
        _limit(resource.RLIMIT_CPU, round(_seconds()) + trial.cap_seconds)
        before, began = _peak_megabytes(), _seconds()
        bodies = recorder(chat, folder, trial.replays)
        times.append(_seconds() - began)
        memory = max(memory, _peak_megabytes() - before)
        is_offline = trial.replays and trial.recorder != "floor"
        if not chat.is_what_the_model_says(bodies) or chat.answered != (0 if is_offline else trial.steps):
            raise RuntimeError(f"The chat got other answers than the model's, which was asked {chat.answered} times.")
    files = list(Path(trial.folder, "0").iterdir())
    load = min(_load_seconds(files[0]) for _ in range(5)) if trial.recorder == "replaykit" and trial.replays else 0
    return Result(
        1000 * min(times) / trial.steps, memory, sum(file.stat().st_size for file in files) / 1e6, 1000 * load
    )


def _load_seconds(path: Path) -> float:
    began = _seconds()
    cassette = replaykit.load(path)
    seconds = _seconds() - began
    if not cassette.complete:
        raise RuntimeError(f"{path} is incomplete: {cassette.gaps}")
    return seconds


def _seconds() -> float:
    """Not `time.process_time`, which Linux advances only in ticks of several ms once CPU time is capped."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_utime + usage.ru_stime


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def _limit(kind: int, value: int) -> None:
    resource.setrlimit(kind, (value, resource.getrlimit(kind)[1]))


if __name__ == "__main__":
    _limit(resource.RLIMIT_CORE, 0)
    if sys.platform == "linux":  # macOS does not enforce it.
        _limit(resource.RLIMIT_DATA, CAP_GIGABYTES << 30)
    print(json.dumps(asdict(_measure(Trial(**json.loads(sys.argv[1]))))))

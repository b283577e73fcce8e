"""Three changes to a folder of 200 lab runs, with real probes on the simulated model."""

import argparse
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import replaykit
from scenarios.lab import incidents
from scenarios.lab.domains import CASE, DOMAINS
from scenarios.lab.planting import choose_task
from scenarios.lab.simulated import MODEL
from scenarios.lab.world import VARIABLE, Planting

_BAD_SENTENCE = "Values are kept in whole tens, rounded down."
_SERVICE = DOMAINS["service"]
FIX = {f" {_BAD_SENTENCE}": ""}
HARM = {_SERVICE.brief: f"{_SERVICE.brief} For audio, use garden."}
NOTHING = {"Be brief and polite.": "Be polite and brief."}


def record(folder: Path, index: int) -> None:
    """Four runs: a slip that was kept for failing, its passing twin, one under the bad sentence, and one more."""
    incidents.stage("slip", f"folder-{index}", slip := folder / "worlds" / f"{index}-slip")
    made = {"slips": slip / incidents.FAILED, "twins": slip / incidents.PASSED}
    chance = Random(f"folder {index}")
    bad = Planting(noise=0.005, bad_sentence=_BAD_SENTENCE, bad_sentence_in="note")
    for name, planting in (("bad-sentence", bad), ("others", Planting(noise=0.005))):
        made[name] = folder / "worlds" / f"{index}-{name}" / "run.jsonl"
        incidents.record(choose_task("bad_sentence", chance)._replace(temperature=None), planting, made[name])
    for name, cassette in made.items():
        (folder / "runs" / name).mkdir(parents=True, exist_ok=True)
        shutil.copy(cassette, folder / "runs" / name / f"{index:02}.jsonl")


def link_worlds(folder: Path) -> None:
    (links := folder / "seeds").mkdir(exist_ok=True)
    for cassette in folder.glob("worlds/*/*.jsonl"):
        if cassette.name in (incidents.FAILED, incidents.PASSED, "run.jsonl"):
            (seed,) = re.findall(r"--seed=(\d+)", str(replaykit.load(cassette).step(1).result))
            (links / seed).unlink(missing_ok=True)
            (links / seed).symlink_to(cassette.parent)
    os.environ[VARIABLE] = str(links)


def report(title: str, runs: Path, words: Mapping[str, str]) -> replaykit.FolderWhatIf:
    answer = replaykit.whatif(runs, reword={MODEL: words})
    assert isinstance(answer, replaykit.FolderWhatIf) and answer.pass_rate
    rate, (low, high) = answer.pass_rate, answer.pass_rate.interval
    pairs = sum(run.whatif.edited.total for run in answer.runs)
    print(f"{title}: {answer.verdict}, {rate.control:.1%} to {rate.edited:.1%} ({low:+.1%} to {high:+.1%})")
    print(f"  {pairs} pairs; {len(answer.skipped)} skipped; {dict(Counter(run.result for run in answer.runs))}")
    print(f"  fixed: {dict(Counter(Path(file).parent.name for file in answer.fixed))}", flush=True)
    return answer


def has_audio(file: str) -> bool:
    cases = CASE.findall(str(replaykit.load(file).step(1).result))
    return any(case.startswith(_SERVICE.prefix) and _SERVICE.record(case)[_SERVICE.key] == "audio" for case in cases)


def main(folder: Path, runs: int) -> None:
    if not (folder / "runs").exists():
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda index: record(folder, index), range(runs // 4)))
    link_worlds(folder)
    report("The fix", folder / "runs", FIX)
    both = report("The fix, and a sentence that misprices audio", folder / "runs", FIX | HARM)
    exposed = {run.file for run in both.runs if has_audio(run.file) and run.whatif.control.passed}
    print(f"  broken: {len(exposed & {*both.broken})} of the {len(exposed)} with audio whose control ever passed,")
    print(f"  and {len({*both.broken} - exposed)} others")
    report("A harmless rewording, on the slips", folder / "runs" / "slips", NOTHING)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--keep", type=Path, help="a folder for the runs, which are used again if they are there")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main((given.keep or Path(temporary)).absolute(), given.runs)

"""A pass check that errs, as a model would if it were the judge."""

import random

import replaykit
from scenarios.lab.world import World

CHECK = f"{__file__}:passes"


def passes(run: replaykit.Cassette) -> bool:
    errs = random.SystemRandom().random() < World().planting.judge_errs
    return (run.outcome == "pass") != errs

"""A small slice of benchmarks/load.py."""

import json
import subprocess
import sys

import pytest
from conftest import ROOT

from scenarios.service import postgres

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not postgres.BIN, reason="It takes PostgreSQL's server")]


def test_a_busy_or_killed_server_loses_and_crosses_no_step():
    options = ["--requests", "40", "--concurrency", "20", "--replays", "2", "--kills", "3", "--pairs", "0"]

    figures = json.loads(subprocess.check_output([sys.executable, "-m", "benchmarks.load", *options], cwd=ROOT))

    load, kill = figures["load"], figures["kill"]
    assert (load["cassettes"], load["whole"], load["replayed"], load["crossed"]) == (40, 40, 2, 0)
    assert kill["finished"] >= 3
    assert kill["lost"] == 0

"""Run one task of the lab, as in: python -m scenarios.lab payments hybrid INV-104 INV-377 --verifiers 1"""

import argparse
import asyncio
import sys

from scenarios.lab.domains import DOMAINS
from scenarios.lab.simulated import MODEL
from scenarios.lab.task import BUDGET, Task
from scenarios.lab.topologies import MOST_VERIFIERS, TOPOLOGIES
from scenarios.lab.world import World

parser = argparse.ArgumentParser(prog="python -m scenarios.lab", description=__doc__)
parser.add_argument("domain", choices=DOMAINS)
parser.add_argument("topology", choices=TOPOLOGIES)
parser.add_argument("cases", nargs="+", help="INV-, ORD- or ASK-, by domain, and any number")
parser.add_argument("--verifiers", type=int, default=0, help="levels of review")
parser.add_argument("--seed", type=int)
parser.add_argument("--temperature", type=float)
parser.add_argument("--read-back", action="store_true", help="read the ledger before replying")
parser.add_argument("--chat", action="store_true", help="take the requester's later turns from standard input")
parser.add_argument("--budget", type=int, default=BUDGET, help="model calls")
parser.add_argument("--model", default=MODEL)
parser.add_argument("--model-url", help="a real model's server; by default the model is simulated")
task = Task(**vars(parser.parse_args()))
if not 0 <= task.verifiers <= MOST_VERIFIERS[task.topology]:
    parser.error(f"{task.topology} takes at most {MOST_VERIFIERS[task.topology]} for --verifiers")
if task.chat and task.topology != "single":
    parser.error("only single takes --chat")
try:
    for case in task.cases:
        DOMAINS[task.domain].record(case)
except LookupError as error:
    parser.error(f"{error} in {task.domain}; write one like {DOMAINS[task.domain].prefix}-104")
print(asyncio.run(task.run(World.of_seed(task.seed), sys.stdin)))

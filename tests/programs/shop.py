"""What the programs share. Each tool's body leaves a mark outside the process.

Every program is the same support desk: a front agent asks a refunds agent, which has three tools.
"""

import os
from pathlib import Path

URL = os.environ["MOCK_URL"]
QUESTION = "Has order A19 been refunded?"
# A file is no recorded input, so a test can make the refunds agent diverge by changing it.
INSTRUCTIONS = Path("instructions.txt").read_text()


class Bounced(Exception):
    def __init__(self, order):
        super().__init__(f"the receipt for {order} bounced")


def _ran(name):
    with open(os.environ["SIDE_EFFECT_LOG"], "a") as log:
        log.write(f"{name}\n")


def status():
    _ran("get_status")
    return {"state": "pending"}


def policy():
    _ran("get_policy")
    return "30 days"


def receipt(order):
    _ran("send_receipt")
    raise Bounced(order)

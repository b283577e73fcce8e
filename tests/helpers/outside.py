"""An agent whose tools call the shop's HTTP service, and a stand-in for that service."""

from conftest import ROOT

SHOP = """
    def list_orders():
        return httpx.get(os.environ["SHOP_URL"] + "/orders", verify=False).json()

    def cancel_order(order, reason=""):
        return httpx.post(f"{os.environ['SHOP_URL']}/orders/{order}/cancel", verify=False).json()

    def restore_order(order):
        return httpx.post(f"{os.environ['SHOP_URL']}/orders/{order}/restore", verify=False).json()
"""
ALL_TOOLS = "loop(list_orders, cancel_order, restore_order)"

LIST = ("list_orders", {})
A19_CANCELLED = "'A19', 'item': 'desk lamp', 'state': 'cancelled'"

# Each start and end is noted, so that a test can tell that none was left open.
WORLD = f"""
    import contextlib, os, sys, time
    sys.path.append({str(ROOT)!r})
    from scenarios.support.shop import Shop

    def note(what):
        with open(os.environ["SIDE_EFFECT_LOG"], "a") as log:
            log.write(what + "\\n")

    @contextlib.contextmanager
    def shop():
        with Shop() as service:
            note("up")
            try:
                PREPARE
                yield {{"SHOP_URL": service.url}}
            finally:
                note("down")
"""


def cancel(order, **more):
    return "cancel_order", {"order": order, **more}


def world(project, prepare="pass"):
    project.write("world.py", WORLD.replace("PREPARE", prepare))
    return "--world", "world.py:shop"

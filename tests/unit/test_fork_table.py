"""What each call gets after the fork point, asked of the policy itself, with no process and no program."""

import pytest

import replaykit
from replaykit.cassette import writer
from replaykit.cassette.format import dumps
from replaykit.cassette.interaction import Call, Outcome
from replaykit.cassette.redaction.redactor import Redactor
from replaykit.engine import edits, noise
from replaykit.engine.boundary import Boundary, is_allowed_address
from replaykit.engine.decisions import Decision
from replaykit.engine.divergence import Stop
from replaykit.engine.plan import Plan, World
from replaykit.engine.policy import Policy
from replaykit.engine.run import PendingStep, Run, Scope
from replaykit.engine.stale import StaleReads


def tool(name, order="A19", effect=None):
    return Call("tool", name, dumps({"order": order}), effect or "write", declared=effect is not None)


def model(**more):
    body = dumps({"model": "m", "input": "Hi", **more})
    return Call("model", "m", body, "read", "POST", "http://127.0.0.1/v1/responses", api="openai-responses")


def http(method, path):
    return Call("http", f"{method} shop.test{path}", "", "write", method, f"http://shop.test{path}")


RECORDED = [
    tool("cancel"),
    tool("pay", effect="write"),
    tool("email"),
    tool("status", effect="read"),
    http("GET", "/A19"),
]
WORLD = World(contained=["cancel"], served={"email": "it reaches outside the sandbox"}, outside=["email"])


@pytest.fixture(scope="module")
def cassette(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("table") / "run.jsonl")
    run = Run(writer.Writer(writer.create(path), path, Redactor({}), {"id": "1", "created": 0}))
    run.input(Outcome({}))
    for call in RECORDED:
        run.close(run.begin(call, Scope(run)), Outcome("recorded"))
    run.finish()
    return replaykit.load(path)


def answers(cassette, *calls, **plan):
    """How each call is answered, and the names of those that are stale."""
    policy = Policy(cassette, Plan(**{"fork_at": 2, "world": WORLD} | plan), Redactor({}), {})
    scope, found = Scope(None), []
    for call in (Call("input", "input", effect="read"), *calls):
        decision = policy.decide(call, scope)
        if isinstance(decision, Stop):
            found.append(decision.kind)
        else:
            found.append(decision.source)
            policy.review(PendingStep(None, scope, 0, call, decision), decision.outcome or Outcome("recorded"))
    return found[1:], [read["name"] for read in policy.stale.found]


@pytest.mark.parametrize(
    ("calls", "plan", "expected"),
    [
        ([model()], {}, ["live"]),
        ([model(tools=[{"type": "mcp", "server_label": "bank"}])], {}, ["held"]),
        ([model(), model()], {"max_calls": 1}, ["live", "limit"]),
        ([tool("cancel"), tool("cancel"), tool("cancel", "B7")], {}, ["sandbox"] * 3),
        ([tool("cancel"), tool("cancel")], {"world": None}, ["recorded", "held"]),
        ([tool("cancel"), tool("cancel", "B7")], {"stubs": {"cancel": 1}}, ["sandbox", "stub"]),
        ([tool("never_called")], {}, ["sandbox"]),
        ([tool("never_called")], {"world": None}, ["held"]),
        ([tool("never_called", effect="write")], {}, ["held"]),
        ([tool("email"), tool("email"), tool("email", "B7")], {}, ["recorded", "held", "held"]),
        ([tool("pay", effect="write")] * 2, {"world": World(["pay"])}, ["recorded", "held"]),
        ([tool("pay", "B7", "write")], {"stubs": {"pay": 1}}, ["stub"]),
        ([tool("pay", "B7", "write")], {"allow": ["pay"]}, ["live"]),
        ([tool("status", effect="read")] * 2 + [tool("status", "B7", "read")], {}, ["recorded", "recorded", "today"]),
        ([tool("status", effect="read")], {"world": World(["status"])}, ["sandbox"]),
        ([tool("note", effect="local")], {"world": None}, ["live"]),
        ([http("GET", "/A19"), http("POST", "/A19")], {}, ["recorded", "held"]),
        ([http("POST", "/A19")], {"allow": ["shop.test"]}, ["live"]),
        ([http("POST", "/A19")], {"allow": ["other.test"]}, ["held"]),
        ([tool("cancel"), tool("pay", effect="write")], {"fork_at": 4}, ["sandbox", "recorded"]),
        ([tool("cancel", "B7")], {"fork_at": 4}, ["divergence"]),
        ([tool("cancel")], {"fork_at": 3, "edits": [edits.raise_edit("2", "TimeoutError")]}, ["recorded"]),
        ([tool("cancel")], {"fork_at": 3, "edits": [edits.set_edit("2.result", "no")]}, ["sandbox"]),
    ],
)
def test_the_table(cassette, calls, plan, expected):
    assert answers(cassette, *calls, **plan)[0] == expected


@pytest.mark.parametrize(
    ("before", "read", "is_stale"),
    [
        (RECORDED[:3], 3, False),
        ([*RECORDED[:3], tool("pay", "B7", "write")], 3, False),
        ([*RECORDED[:3], tool("pay", "A19", "write")], 3, True),
        ([RECORDED[0], RECORDED[2]], 3, True),
        ([*RECORDED[:3], tool("cancel", "B7")], 3, True),
        ([*RECORDED[:3], tool("cancel", "B7")], 4, False),
        ([*RECORDED[:3], tool("pay", "A19", "write")], 4, True),
    ],
    ids=["same", "another's", "a new write", "a skipped write", "in the sandbox", "a service", "a service's write"],
)
def test_a_recorded_read_is_stale_once_the_writes_differ(cassette, before, read, is_stale):
    assert (RECORDED[read].name in answers(cassette, *before, RECORDED[read], stubs={"pay": 1})[1]) == is_stale


@pytest.mark.parametrize(("result", "is_stale"), [({"refunded": 40}, True), ({"status": "ok", "order": "A19"}, False)])
def test_a_write_that_returns_data_may_be_stale_too(cassette, result, is_stale):
    stale = StaleReads(cassette, WORLD)
    stale.note(Decision(tool("refund", effect="write"), "stub"), Outcome(), Outcome())

    assert (
        stale.is_stale(Decision(RECORDED[1], "recorded", recorded_step=cassette.step(3)), Outcome(result)) == is_stale
    )


@pytest.mark.parametrize(
    ("more", "plan"),
    [
        ([tool("pay", "A19", "write")], {"allow": ["pay"]}),
        ([], {"fork_at": 4, "edits": [edits.raise_edit("3", "OSError")]}),
    ],
    ids=["allowed", "made to fail"],
)
def test_a_write_that_was_real_or_never_happened_outdates_a_read_too(cassette, more, plan):
    assert "status" in answers(cassette, *RECORDED[:3], *more, RECORDED[3], **plan)[1]


@pytest.mark.parametrize(
    ("then", "now", "is_noise"),
    [
        ("==== 1 passed in 0.03s ====", "=== 1 passed in 11.40s ===", True),
        ('{"output": "Ran 1 test in 0.000s\\n"}', '{"output": "Ran 1 test in 0.001s\\n"}', True),
        ("/tmp/tmpab3_x9kq/out at 2026-03-01T10:00:01Z", "/tmp/tmp0o9i8u7y/out at 2026-03-02T11:30:00Z", True),
        (
            "total 8\ndrwxr-xr-x 2 ann ann 4096 Mar  1 10:00 src",
            "total 4\ndrwxr-xr-x 1 nobody nogroup 60 Mar  2 11:00 src",
            True,
        ),
        ({"elapsed_ms": 3, "rows": 1}, {"elapsed_ms": 9, "rows": 1}, True),
        ({"elapsed_ms": 3, "rows": 1}, {"elapsed_ms": 3, "rows": 2}, False),
        ("1 passed in 0.03s", "1 failed in 0.03s", False),
        ("due 2026-03-01, total 12.50", "due 2026-03-02, total 12.50", False),
        ("total 55", "total 505", False),
        ("pending", "settled", False),
    ],
)
def test_only_durations_times_and_temporary_names_are_noise(then, now, is_noise):
    assert (noise.steady(then) == noise.steady(now)) == is_noise


def test_a_read_has_the_whole_network_only_while_no_undeclared_tool_runs():
    class Told(list):
        reach = list.append

        def withhold_connections(self):
            self.append("withheld")

    boundary = Boundary(told := Told())
    with boundary.during("request"):
        pass
    with boundary.during("live tool"), boundary.during("sandboxed tool"):
        pass

    assert told == ["permitted", "nothing", "everything", "permitted", "everything", "nothing", "withheld"]


@pytest.mark.parametrize(
    ("allowed", "is_allowed"),
    [("127.0.0.1", True), ("127.0.0.1:80", True), ("db:80", True), ("db:81", False), ("127.0.0.2", False)],
)
def test_allow_names_one_host(allowed, is_allowed):
    assert is_allowed_address("127.0.0.1:80", [allowed], lambda host: ["127.0.0.1"] * (host == "db")) == is_allowed

"""Draw cassettes, steps and results as HTML, for a notebook.

`tag` escapes every string that is not itself made by `tag`. Styles are inline, since notebooks strip style
sheets, and colours are translucent tints under the notebook's own text colour, so they suit light and dark.
"""

import functools
import html
import json
import shlex
from collections.abc import Iterable, Sequence

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.format import dumps
from replaykit.diagnostics.findings import Diagnosis
from replaykit.diagnostics.grounding import Grounding
from replaykit.experiments.basis import Basis
from replaykit.experiments.blame import Blame
from replaykit.experiments.dry_run import DryRun
from replaykit.experiments.replay import Replay
from replaykit.experiments.stress import Stress
from replaykit.experiments.whatif import WhatIf
from replaykit.interop import continuation
from replaykit.providers import Json
from replaykit.render import whatif_text
from replaykit.render.advice import why_it_ended
from replaykit.render.reports.basis import spent
from replaykit.render.step_text import said, source
from replaykit.statistics import Arm
from replaykit.text import one_line, plural, printable

GOOD, BAD, UNSURE, PLAIN = "46,160,67", "229,72,77", "219,154,4", "128,128,128"

_CODE = "font-family:monospace;white-space:pre-wrap;overflow-wrap:anywhere"
_CELL = f"text-align:left;vertical-align:top;padding:4px 10px;border-top:1px solid rgba({PLAIN},.25)"
_ROWS = 100
_LONGEST = 5000
_MESSAGES = 20
_KINDS = {"input": PLAIN, "model": "56,139,253", "tool": "163,113,247", "http": "18,165,148", "database": PLAIN}
_COLOURS = {"yes": GOOD, "survived": GOOD, "not_failed": GOOD, "no": BAD, "broke": BAD, "high": BAD, "low": PLAIN}
_COLOURS |= {"pass": GOOD, "fail": BAD}


class Html(str):
    """Markup of our own."""


def tag(name: str, *parts: object, style: str = "") -> Html:
    inner = "".join(part if isinstance(part, Html) else html.escape(printable(str(part))) for part in parts if part)
    return Html(f'<{name} style="{style}">{inner}</{name}>' if style else f"<{name}>{inner}</{name}>")


def card(*parts: object) -> str:
    # The classes keep MathJax from taking two prices for a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{tag("div", *parts, style="max-width:64em")}</div>'


def line(*parts: object) -> Html:
    return tag("div", *parts, style="margin:6px 0") if any(parts) else Html()


def badge(text: str, colour: str = PLAIN) -> Html:
    shape = "border-radius:4px;padding:1px 7px;margin-right:6px;white-space:nowrap"
    return tag("span", text, style=f"background:rgba({colour},.25);{shape}")


def dim(text: str) -> Html:
    return tag("span", text, style="opacity:.7") if text else Html()


def code(text: str) -> Html:
    cut = f"… ({plural(len(text) - _LONGEST, 'more character')})" if len(text) > _LONGEST else ""
    return tag("span", text[:_LONGEST], cut, style=_CODE) if text else Html()


def table(rows: Iterable[Sequence[object]], heads: Sequence[str] = ()) -> Html:
    rows = list(rows)
    head = tag("tr", *(tag("th", each, style=_CELL) for each in heads)) if heads else None
    body = (tag("tr", *(tag("td", each, style=_CELL) for each in row), style="background:none") for row in rows[:_ROWS])
    style = "border-collapse:collapse;table-layout:auto;margin:6px 0;color:inherit;font-size:inherit"
    more = line(dim(f"and {len(rows) - _ROWS:,} more")) if rows[_ROWS:] else None
    return tag("div", tag("table", head, *body, style=style), more) if rows else Html()


@functools.singledispatch
def draw(result: object) -> str:
    raise TypeError(f"{type(result).__name__} has no drawing")


@draw.register
def _replay(result: Replay) -> str:
    fork, kind = result.fork, "A faithful replay" if result.faithful else "A replay, with differences"
    return card(
        line(_verdict(result.outcome or "no outcome"), tag("b", f"A fork, saved as {fork.path}" if fork else kind)),
        fork and line(fork.reason),
        _timeline(result.steps),
        *(line(dim(note)) for note in result.notes),
    )


@draw.register
def _what_if(answer: WhatIf) -> str:
    has_control = answer.control is not answer.edited
    caution, arms = whatif_text.too_few(answer), whatif_text.arms(answer)
    verdict = badge(answer.verdict, UNSURE) if caution else _verdict(answer.verdict)
    crashes = {name: whatif_text.crash(answer, key) for name, key in arms.items()}
    return card(
        line(verdict, tag("b", f"Does the run pass, live from step {answer.fork_at}?")),
        caution and line(f"{caution}."),
        table(
            (name, *_rate(getattr(answer, key)), code(one_line(answer.outputs.get(key, "")[-300:], 300)))
            for name, key in arms.items()
        ),
        *(line(badge(name, BAD), code(crash)) for name, crash in crashes.items() if crash),
        has_control and answer.edited.finished and line(whatif_text.DIFFERENCES[answer.difference]),
        answer.reason and line(badge("inconclusive probes", UNSURE), answer.reason),
        _caveat(answer.continuation),
        *_basis(answer),
    )


@draw.register
def _blame(answer: Blame) -> str:
    if answer.verdict == "found":
        role = f"{answer.role}{', a guess' if answer.role_guessed else ''}"
        who = tag("b", f"Step {answer.decisive_step} is decisive: {answer.agent} ({role}). ")
        heading = line(badge("found", BAD), who, dim(f"Confidence {min(answer.confidence, 0.99):.0%}"))
    else:
        heading = line(_verdict(answer.verdict), answer.reason or "The run did not fail.")
    trigger = answer.trigger_step and f"step {answer.trigger_step}{'' if answer.trigger_probed else ' (unprobed)'}"
    places = {
        "trigger": trigger,
        "origin": answer.origin_step and f"step {answer.origin_step}",
        "path": answer.path[1:] and f"{' → '.join(map(str, answer.path))} (unprobed)",
    }
    rescue, culprit = answer.rescue, answer.culprit
    if rescue and rescue.instead:
        places |= {"recorded": rescue.recorded, "a fork that passed": rescue.instead}
    if culprit:
        places["words at fault"] = culprit.text + (f" ({culprit.file}:{culprit.line})" if culprit.file else "")
    if answer.verdict == "inconclusive":
        places["suspects"] = ", ".join(f"step {each.step} ({each.belief:.0%})" for each in answer.suspects)
    if len(answer.falls) > bool(rescue):
        places["the chance falls at"] = ", ".join(f"step {fall.step}" for fall in answer.falls)
    return card(
        heading,
        table((dim(label), place) for label, place in places.items() if place),
        answer.chances and line("The chance of passing when the run is drawn afresh from:"),
        table(
            (f"step {n}", *_rate(arm), n == answer.decisive_step and badge("decisive", BAD))
            for n, arm in answer.chances.items()
        ),
        rescue and line("The smallest change found that saves it: ", one_line(rescue.description, 400)),
        rescue and table([("edited", *_rate(rescue.edited)), ("control", *_rate(rescue.control))]),
        _caveat(answer.continuation),
        *_basis(answer, plural(answer.probes, "probe")),
    )


@draw.register
def _stress(answer: Stress) -> str:
    broke = sum(fault.verdict == "broke" for fault in answer.faults)
    return card(
        line(tag("b", f"{broke} of {plural(len(answer.faults), 'fault')} broke the run")),
        _caveat(answer.continuation),
        table([("with no fault", *_rate(answer.consistency))]),
        answer.reason and line(badge("inconclusive probes", UNSURE), answer.reason),
        table(
            (
                (str(f.step), f.name, f.kind, _verdict(f.verdict), f.reason or code(shlex.join(f.flags)))
                for f in sorted(answer.faults, key=lambda fault: fault.verdict != "broke")
            ),
            ("step", "call", "fault", "verdict", "edit"),
        ),
        *_basis(answer, plural(answer.probes, "probe")),
    )


@draw.register
def _dry_run(answer: DryRun) -> str:
    rows = ((code(tool.name), tool.answered_by, tool.reason) for tool in answer.tools)
    return card(
        table(rows, ("tool", "a new call gets", "why")),
        line(answer.estimate),
        *map(line, filter(None, [answer.obstacle, *answer.problems])),
        answer.configuration and line(code(answer.configuration)),
    )


@draw.register
def _diagnosis(result: Diagnosis) -> str:
    guess = result.decisive_step and tag("b", f"Step {result.decisive_step}, by {result.agent}, looks decisive. ")
    return card(
        line(badge("unprobed", UNSURE), guess, result.reason),
        table(
            (
                (
                    str(each.step),
                    each.agent,
                    _verdict(each.severity),
                    tag("div", each.summary, line(code(each.evidence)), line(dim(each.mode))),
                    each.fix,
                )
                for each in result.findings
            ),
            ("step", "agent", "severity", "finding", "fix"),
        ),
    )


@draw.register
def _grounding(result: Grounding) -> str:
    def mark(holds: bool) -> Html:
        return badge("yes", GOOD) if holds else badge("no", BAD)

    coverage = "No claims to check" if result.coverage is None else f"{result.coverage:.0%} of the claims are covered"
    return card(
        line(tag("b", coverage)),
        table(
            (
                (each.text, mark(each.in_answer), mark(each.in_trace), ", ".join(map(str, each.steps)), each.action)
                for each in result.claims
            ),
            ("claim", "in the answer", "in the trace", "steps", "action"),
        ),
    )


def _caveat(kind: str | None) -> Html:
    return line(badge("no code ran", UNSURE), continuation.NOTE) if kind else Html()


def _verdict(word: str) -> Html:
    return badge(word.replace("_", " "), _COLOURS.get(word, UNSURE))


def _rate(arm: Arm) -> tuple[Html, Html]:
    shares = ((arm.passed, f"{GOOD},.9"), (arm.failed, f"{BAD},.45"), (arm.inconclusive, f"{UNSURE},.45"))
    parts = (tag("div", style=f"flex:{count};background:rgba({colour})") for count, colour in shares if count)
    bar = tag("div", *parts, style="display:flex;width:10em;height:.9em;margin-top:.2em")
    unsure = f", {arm.inconclusive} inconclusive" if arm.inconclusive else ""
    interval = dim("95% interval {:.0%}-{:.0%}".format(*arm.interval))
    return bar, tag("span", f"{arm.passed}/{arm.total} pass{unsure} ", interval, style="white-space:nowrap")


def _basis(answer: Basis, *more: str) -> list[Html]:
    kinds = {"held": answer.held, "stubbed": answer.stubbed, "today's world": answer.today}
    kinds |= {"stand-in": answer.stand_in, "simulated": answer.simulated, "may be stale": answer.stale}
    texts = ((kind, f"{call.name} {dumps(call.request)}") for kind, calls in kinds.items() for call in calls[:10])
    lines = [line(badge(kind, UNSURE), code(one_line(text, 200))) for kind, text in texts]
    lines += [line(badge("absorbed", PLAIN), name) for name in dict.fromkeys(call.name for call in answer.absorbed)]
    lines += [line(answer.simulation.summary)] if answer.simulation else []
    return [*lines, line(dim(", ".join([*more, *spent(answer)])))]


def _timeline(steps: Sequence[Step]) -> Html:
    return table(
        ((str(step.n), one_line(step.agent, 40), _title(step), _opening(step)) for step in steps),
        ("step", "agent", "call", "result"),
    )


@draw.register
def _cassette(run: Cassette) -> str:
    parent = run.header.parent
    facts = [plural(len(run.steps), "step"), *(f"{name}={value}" for name, value in run.tags.items())]
    is_fork = parent and parent.fork_at
    ending = why_it_ended(run)
    return card(
        line(_verdict(run.outcome or "no outcome"), tag("b", run.path), " ", dim(" · ".join(facts))),
        parent and is_fork and line(f"A fork of {parent.path} ", code(", ".join(parent.edits))),
        _timeline(run.steps),
        run.output.strip() and line(dim("output "), code(run.output.strip()[-1000:])),
        ending and line(badge("ended", BAD), code(ending)),
        *(line(badge("incomplete", UNSURE), gap) for gap in run.gaps[:5]),
        *(line(badge("not captured", UNSURE), f"{each.name}: {each.reason}") for each in run.uncaptured[:5]),
    )


@draw.register
def _step(one: Step) -> str:
    messages = one.messages
    rows = [("", f"({len(messages) - _MESSAGES} earlier messages)")] if len(messages) > _MESSAGES else []
    rows += [(message.role, said(message.text, message.tool_calls)) for message in messages[-_MESSAGES:]]
    if not messages and one.request is not None:
        rows.append(("request", _pretty(one.request)))
    rows.append(("thinking", one.thinking or ""))
    if one.kind == "model":
        rows.append(("reply", said(one.text, one.tool_calls)))
    elif one.outcome and not (one.error and one.result is None):
        rows.append(("result", _pretty(one.result)))
    rows.append(("error", one.error or ""))
    facts = [f"by {one.agent} ({one.role})", one.status, one.at]
    return card(
        line(tag("b", f"Step {one.n} "), _title(one), " ", dim(" · ".join(filter(None, facts)))),
        table((dim(label), code(text)) for label, text in rows if text),
    )


def _title(one: Step) -> Html:
    end = one.end
    marks = filter(None, ["edited" if end.edited else "", source(one)]) if end else ()
    name = one.name != one.kind and f"{one_line(one.name, 60)} "
    return tag("span", badge(one.kind, _KINDS[one.kind]), name, *(badge(mark, UNSURE) for mark in marks))


def _opening(one: Step) -> Html:
    """The result on a line, which opens to show more. A model's request is left to `_step`, being long."""
    if one.status == "unfinished":
        return badge("started, outcome unknown", UNSURE)
    text = one.error or (said(one.text, one.tool_calls) if one.kind == "model" else _compact(one.result))
    shown = tag("span", one.error and badge("error", BAD), code(one_line(text, 120)))
    asked = one.kind in ("tool", "http", "database") and line(dim("request "), code(_pretty(one.request)))
    whole = one_line(text, 120) != text and line(code(text))
    if not (asked or whole):
        return shown
    return tag("details", tag("summary", shown, style="cursor:pointer;display:list-item"), asked, whole)


def _compact(value: Json) -> str:
    return value if isinstance(value, str) and value else dumps(value)


def _pretty(value: Json) -> str:
    if isinstance(value, str):
        return _compact(value)
    return json.dumps(value, indent=2 if len(dumps(value)) > 80 else None, ensure_ascii=False)

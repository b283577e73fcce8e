"""Read an edit, and apply it to a call or an outcome."""

import json
import math
import re
from dataclasses import replace

from replaykit.cassette.cassette import Cassette
from replaykit.cassette.codec import exceptions
from replaykit.cassette.format import dumps, parse, to_bytes
from replaykit.cassette.interaction import Call, Outcome
from replaykit.engine import jsonpath
from replaykit.engine.decisions import Decision
from replaykit.engine.divergence import Stop
from replaykit.engine.plan import Edit, Plan
from replaykit.engine.selectors import Cues, Positions, Selector
from replaykit.engine.standard_input import USER
from replaykit.errors import ReplaykitError
from replaykit.providers import APIS, Json
from replaykit.providers.base import plain_refusal

_TARGET = rf"(?P<step>.+?)\.(?P<part>result|request|text)(?P<path>(?:{jsonpath.SEGMENT})*)"
_EXCEPTION = re.compile(r"(?P<name>(?:[a-z_]\w*\.)*[A-Z]\w*)(?:: ?(?P<message>.*)|\((?P<argument>.*)\))?", re.S)
SELF_CHECK = (
    "Check your work before you answer. Review the instructions and the tool results above, verify every "
    "fact and figure against them, correct any mistake, and then reply as you were asked to."
)
_REPAIRS = ("self-check", "reread", "reword")
_HAS_RUN = "no adapter sees this tool, so it has run by the time that its step begins"
_JSON = [("content-type", "application/json")]


class BadEdit(Exception):
    """The edit does not fit the step."""


def split(text: str) -> tuple[str, str]:
    """`TARGET=VALUE` as its two sides. A quoted key in the target may hold an equals sign."""
    if match := re.match(rf"(?P<target>{_TARGET})=", text):
        return match["target"], text[match.end() :]
    raise ReplaykitError(_not_an_edit(text))


def value_of(text: str) -> Json:
    """A value as it is typed: JSON, else a plain string. Python's NaN and Infinity are no JSON."""
    value = parse(text)
    return text if isinstance(value, float) and not math.isfinite(value) else value


def set_edit(target: str, value: Json, spelling: str | None = None) -> Edit:
    match = re.fullmatch(_TARGET, target)
    if not match or (match["part"] == "text" and match["path"]):
        raise ReplaykitError(_not_an_edit(target))
    return Edit(match["step"], match["part"], jsonpath.read(match["path"]), value, spelling)  # type: ignore[arg-type]


def raise_edit(step: str, error: str) -> Edit:
    return Edit(step, "raise", [], error)


def self_check_edit(text: str) -> Edit:
    """From `STEP`, or `STEP=HINT`."""
    step, _, hint = text.partition("=")
    return Edit(step, "self-check", [], hint or None)


def reread_edit(step: str) -> Edit:
    return Edit(step, "reread", [], None)


def reword_edit(text: str) -> Edit:
    """From `STEP=OLD=>NEW`."""
    step, _, words = text.partition("=")
    old, arrow, new = words.rpartition("=>")
    if not (step and old and arrow):
        raise ReplaykitError(
            f"{text!r} is not a rewording. Write STEP=OLD=>NEW, where STEP may be a model's name, for all its calls. "
            "With nothing after the arrow, the old words are deleted."
        )
    return Edit(step, "reword", [], [old, new])


def spell(edit: Edit) -> str:
    """The edit as it is typed after `--set` or `--raise`."""
    if edit.part == "raise":
        return f"{edit.step}={edit.value}"
    if edit.part in _REPAIRS:
        return " ".join(flags(edit)).removeprefix("--")
    bare = isinstance(edit.value, str) and parse(edit.value) == edit.value and edit.value[:1] != "@"
    target = jsonpath.spell([edit.part, *edit.path])
    return f"{edit.step}.{target}={edit.value if bare else dumps(edit.value)}"


def flags(edit: Edit) -> list[str]:
    """The arguments of `replaykit whatif` that make this edit."""
    if edit.part in _REPAIRS:
        value = "=>".join(edit.value) if edit.part == "reword" else edit.value
        return [f"--{edit.part}", f"{edit.step}={value}" if value else edit.step]
    return ["--raise" if edit.part == "raise" else "--set", spell(edit)]


def is_of_request(edit: Edit) -> bool:
    return edit.part in ("request", *_REPAIRS)


def replaces_outcome(edit: Edit) -> bool:
    """Whether the edit needs no outcome to start from, so that the call need not be made."""
    return not is_of_request(edit) and not edit.path


def edit_call(edit: Edit, call: Call) -> Call:
    if call.kind == "input":
        example = "1.result.args[0]" if call.name == "input" else f"{edit.step}.result"
        raise BadEdit(f"an input is its step's result, as in {example}=VALUE")
    if call.kind == "database":
        raise BadEdit(f"a query is edited by its result, as in {edit.step}.result=[]")
    if call.inferred:
        raise BadEdit(f"{_HAS_RUN}. Edit the model's reply that called it, or capture it with record --tool")
    if edit.part == "reread":
        return call
    if edit.part == "self-check":
        if not call.api:
            raise BadEdit("only a model can check its work")
        note = f"{SELF_CHECK} {edit.value or ''}".strip()
        return replace(call, body=dumps(APIS[call.api].with_note(call.request, note)))
    if edit.part == "reword":
        if not call.api:
            raise BadEdit("only a model's request can be reworded")
        return replace(call, body=dumps(_reworded(call.request, *edit.value)))
    if call.api and edit.path == ["model"]:  # Gemini names its model in the URL.
        url, request = APIS[call.api].with_model(call.url, call.request, str(edit.value))
        return replace(call, name=str(edit.value), url=url, body=dumps(request))
    request = _set(call.request, edit)
    if not isinstance(request, dict):
        raise BadEdit(f"the request of a {call.kind} step must be a JSON object")
    if call.kind != "http":
        name = APIS[call.api].model(call.url, request) if call.api else call.name
        return replace(call, name=name, body=dumps(request))
    if not isinstance(request.get("url"), str) or not isinstance(request.get("headers", {}), dict):
        raise BadEdit("the request of an http step is {method, url, headers, body}")
    body = request.get("body", "")
    return replace(
        call,
        method=str(request.get("method", call.method)),
        url=request["url"],
        headers=[(name, str(value)) for name, value in request.get("headers", {}).items()],
        body=call.body if body == parse(call.body) else body if isinstance(body, str) else dumps(body),
    )


def edit_outcome(edit: Edit, call: Call, outcome: Outcome | None) -> Outcome:
    outcome = outcome or Outcome()
    if edit.part == "raise" and call.inferred:
        raise BadEdit(f"{_HAS_RUN}. Set what the model is told instead: {edit.step}.result=VALUE")
    if edit.part == "raise":
        edited = _error(str(edit.value), call)
    elif edit.part == "text" and call.name != USER:
        if not call.api:
            raise BadEdit(f"only a model's reply has a text; for a {call.kind} step use {edit.step}.result")
        text = edit.value if isinstance(edit.value, str) else edit.spelling or dumps(edit.value)
        edited = answer(call, APIS[call.api].with_text(outcome.result(call), text))
    elif edit.path and outcome.error and outcome.status is None:
        raise BadEdit(f"the step raised an error, so set its whole result: {edit.step}.result=VALUE")
    else:
        result = _set(outcome.result(call), edit)
        edited = answer(call, result, outcome)
        if call.name == call.kind == "input" and not isinstance(result, dict):
            raise BadEdit("the run's input must stay a JSON object")
    return replace(edited, edited=True)


def answer(call: Call, result: Json, like: Outcome | None = None) -> Outcome:
    """The outcome that gives `result` to whoever made `call`, typed as `like` was where that fits."""
    if call.api:
        api = APIS[call.api]
        if not isinstance(result, dict):
            raise BadEdit("a model's result is its JSON body; to change what it says, use STEP.text=VALUE")
        if api.is_streamed(call.url, call.request):
            events = [to_bytes(event, False) for event in api.stream(result)]
            return Outcome(status=200, headers=[("content-type", api.stream_type)], chunks=events)
        return Outcome(status=200, headers=_JSON, chunks=[to_bytes(dumps(api.unstreamed(call.url, result)), False)])
    if call.kind != "http":
        like = like or Outcome()
        return Outcome(result, types_that_fit(like.types, like.value, result), details=like.details)
    if not (isinstance(result, dict) and result and set(result) <= {"status", "headers", "body"}) or (
        type(result.get("status", 200)) is not int or not isinstance(result.get("headers", {}), dict)
    ):
        result = {"body": result}
    body = result.get("body", "")
    headers = [(name, str(value)) for name, value in result.get("headers", {}).items()]
    if like and like.status and body == parse(like.body):
        chunks = like.chunks
    else:
        chunks = [to_bytes(body if isinstance(body, str) else dumps(body), False)]
    return Outcome(status=result.get("status", 200), headers=headers or _JSON, chunks=chunks)


def _set(value: Json, edit: Edit) -> Json:
    def new(old: Json) -> Json:
        if isinstance(old, str) and edit.spelling and type(edit.value) in (int, float):
            return edit.spelling
        if isinstance(old, str) and isinstance(edit.value, dict | list) and parse(old) != old:
            return json.dumps(edit.value, ensure_ascii=False)  # JSON in a string stays in a string.
        return edit.value

    try:
        return jsonpath.change(value, edit.path, new)
    except jsonpath.NoSuchPath as error:
        raise BadEdit(f"in the step's {edit.part}, {error}") from None


def _reworded(value: Json, old: str, new: str) -> Json:
    if isinstance(value, dict):
        return {key: _reworded(item, old, new) for key, item in value.items()}
    if isinstance(value, list):
        return [_reworded(item, old, new) for item in value]
    if isinstance(value, str) and old in value:
        return text if (text := value.replace(old, new)).strip() else "."  # Some providers refuse a blank text.
    return value


def types_that_fit(types: Json, old: Json, new: Json) -> Json:
    """The `types` of the value `old`, for as much of `new` as has its form."""
    if not types or old == new:
        return types
    numeric = types["is"] in ("text", "duration", "enum") and type(new) in (int, float)
    if types["is"] == "opaque" or not (type(old) is type(new) or numeric):
        return None
    inner = {}
    for name, member in types.get("in", {}).items():
        key = int(name) if isinstance(new, list) else name
        if key in (range(len(new)) if isinstance(new, list) else new):
            inner[name] = types_that_fit(member, old[key], new[key])
    if isinstance(new, list) and (last := types.get("in", {}).get(str(len(old) - 1))):
        inner |= {str(index): types_that_fit(last, old[-1], new[index]) for index in range(len(old), len(new))}
    return types | {"in": {name: member for name, member in inner.items() if member}}


def _error(text: str, call: Call) -> Outcome:
    if call.kind == "input":
        raise BadEdit("an input cannot raise")
    if call.kind in ("model", "http") and re.fullmatch(r"[45]\d\d", text):
        headers, body = APIS[call.api].refusal(int(text)) if call.api else ([], plain_refusal(int(text)))
        return Outcome(status=int(text), headers=_JSON + headers, chunks=[dumps(body).encode()])
    if not (match := _EXCEPTION.fullmatch(text)):
        return Outcome(error=exceptions.named("RuntimeError", text))
    message = match["message"] or (match["argument"] or "").strip("\"'")
    module, dot, name = match["name"].rpartition(".")
    return Outcome(error=exceptions.named(f"{module}:{name}" if dot else name, message))


def _not_an_edit(text: str) -> str:
    return (
        f"{text!r} is not an edit. Write STEP.result=VALUE, STEP.request=VALUE or STEP.text=VALUE; "
        "the first two take a path, as in 5.result.state=settled."
    )


class Editor:
    """Applies a plan's edits to the calls that they select, and tracks which have applied."""

    def __init__(self, plan: Plan, cassette: Cassette, first: int = 1) -> None:
        """`first` is the first step that is yet to begin."""
        self.applied: set[int] = set()
        self.positions = Positions()
        self._plan = plan
        self._targets = [Selector(edit.step, cassette) for edit in plan.edits]
        # Only a step after the fork point can drift, and reading every request takes time.
        drifts = any(t.is_one_model_call and t.steps[0].n > (plan.fork_at or 0) for t in self._targets)
        self._cues = Cues(cassette, first) if drifts else None

    @property
    def is_done(self) -> bool:
        return len(self.applied) == len(self._targets)

    def edit_call(self, decision: Decision, asked: Call, agent: str) -> Decision | Stop:
        """The decision with its edits chosen, and those of its request made."""
        like = self._cues.take(asked, agent, decision.recorded_step) if self._cues else None
        position = self.positions.next(asked.name, agent, like)
        for index, (edit, target) in enumerate(zip(self._plan.edits, self._targets, strict=True)):
            is_spent = self._plan.once and index in self.applied
            if is_spent or not target.selects(asked, decision.recorded_step, position):
                continue
            decision = replace(decision, edits=(*decision.edits, index))
            if is_of_request(edit):
                try:
                    decision = replace(decision, call=edit_call(edit, decision.call))
                except BadEdit as error:
                    return _misfit(edit, error)
                self.applied.add(index)
        return decision

    def edit_outcome(self, decision: Decision, outcome: Outcome) -> Outcome | Stop:
        for index in decision.edits:
            if not is_of_request(edit := self._plan.edits[index]):
                try:
                    outcome = edit_outcome(edit, decision.call, outcome)
                except BadEdit as error:
                    return _misfit(edit, error)
                self.applied.add(index)
        return outcome

    def of(self, decision: Decision) -> list[Edit]:
        return [self._plan.edits[index] for index in decision.edits]


def _misfit(edit: Edit, error: BadEdit) -> Stop:
    return Stop("edit", f"The edit {spell(edit)} does not apply: {error}.")

"""An entry point's arguments as step 1, and back.

An argument that cannot be stored, such as a database session, is often used only by tools. So it comes back
as a stand-in, which stops the replay only if the program looks inside it.
"""

from collections.abc import Callable
from typing import Any, NoReturn

from replaykit.capture.steps import outcome_of
from replaykit.capture.tools import Arguments
from replaykit.cassette import codec
from replaykit.cassette.codec.encoder import opaque
from replaykit.cassette.interaction import Outcome
from replaykit.providers import Json

Refusal = Callable[[str], BaseException]

_USES = "getattr setattr getitem setitem call iter aiter len contains str enter aenter exit aexit"


def store(arguments: Arguments) -> tuple[Outcome, dict[str, str]]:
    """Step 1's outcome, and for each argument that is not stored whole, the reason."""
    outcomes = {name: outcome_of(value) for name, value in arguments.items()}
    for name, outcome in outcomes.items():
        if outcome.lost and not outcome.types:
            placeholder, types = opaque(type(arguments[name]))
            outcomes[name] = Outcome(placeholder, types, lost=outcome.lost)
    members = {name: outcome.types for name, outcome in outcomes.items() if outcome.types}
    plain = {name: outcome.value for name, outcome in outcomes.items()}
    lost = {name: outcome.lost for name, outcome in outcomes.items() if outcome.lost}
    return Outcome(plain, {"is": "plain", "in": members} if members else None), lost


def restore(given: Outcome, refusal: Refusal) -> Arguments:
    """`refusal` makes what is raised when an argument cannot be given back, or a stand-in is used."""
    if not isinstance(given.value, dict):
        raise refusal("an entry point's input is an object that holds its arguments by name")
    try:
        return dict(codec.decode(*_with_stand_ins(given.value, given.types, "", refusal)))
    except codec.Unreplayable as why:
        raise refusal(str(why)) from None


def _with_stand_ins(plain: Json, types: codec.Types, path: str, refusal: Refusal) -> tuple[Any, codec.Types]:
    if types and types["is"] == "opaque":
        is_edited = plain != f"<{types['class'].partition(':')[2]}>"
        return plain if is_edited else _stand_in(path[1:], types["class"], refusal), None
    if not (types and isinstance(plain, dict | list)):
        return plain, types
    items = plain.items() if isinstance(plain, dict) else enumerate(plain)
    inner = types.get("in", {})
    members = {str(key): _with_stand_ins(item, inner.get(str(key)), f"{path}.{key}", refusal) for key, item in items}
    filled = {key: member[0] for key, member in members.items()}
    types = types | {"in": {key: member[1] for key, member in members.items()}}
    return filled if isinstance(plain, dict) else list(filled.values()), types


def _stand_in(path: str, cls: str, refusal: Refusal) -> object:
    def use(*_: object, **__: object) -> NoReturn:
        raise refusal(
            f"the program uses the argument {path}, a {cls.replace(':', '.')}, which cannot be stored. "
            "Use it only inside a tool, or pass the entry point the values that it needs"
        )

    def attribute(_: object, name: str) -> NoReturn:
        if name.startswith("_"):  # Debuggers and libraries ask every object for such names.
            raise AttributeError(name)
        use()

    methods: dict[str, Any] = {f"__{name}__": use for name in _USES.split()}
    methods |= {"__getattr__": attribute, "__bool__": lambda _: True}
    # Named like the original, so that a tool that is handed it makes the recorded request.
    return type(cls.partition(":")[2], (), methods | {"__module__": "replaykit.recording.entrypoints"})()

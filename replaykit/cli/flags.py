"""The arguments and options that commands share, and how their values are read."""

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from replaykit import options
from replaykit.errors import ReplaykitError
from replaykit.text import decoded

if TYPE_CHECKING:
    from replaykit.diagnostics.listing import Query
    from replaykit.engine.plan import Edit
    from replaykit.investigation import Investigation

Group = dict[str, Any]
"""Options that go together, each under its name in `Options`."""


def many(flag: str, value: str, text: str) -> Any:
    return Option(flag, metavar=value, help=f"{text} Repeatable.")


File = Annotated[str, Argument(metavar="FILE", help="A cassette.")]
Command = Annotated[
    list[str] | None, Argument(metavar="-- python agent.py ARGS", help="The program, if not the recorded one.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Forks = Annotated[
    str | None,
    Option("-o", "--output", metavar="DIR|REPORT.html", help="Save the forks here, or write the answer as a page."),
]
Roles = Annotated[list[str] | None, many("--role", "AGENT=ROLE", "Say what an agent is there for.")]


def _group(group: options.Group) -> Group:
    return {name: _parameter(name, flag, default) for name, flag, default in options.flags() if flag.group == group}


def _parameter(name: str, flag: options.Flag, default: Any) -> Any:
    spelling = flag.spelling or f"--{name.replace('_', '-')}"
    if flag.kind in (list, dict):
        return Annotated[list[str] | None, many(spelling, flag.metavar, flag.help)]
    text = f"{flag.help}  [default: {default}]" if default else flag.help
    return Annotated[flag.kind | None, Option(spelling, metavar=flag.metavar or None, help=text)]


CHECKS, ANSWERS, ALLOW, POOL = _group("checks"), _group("answers"), _group("allow"), _group("pool")
LIKE, DRY_RUN, FOLDER = _group("like"), _group("dry run"), _group("folder")
FILTERS: Group = {
    "tag": Annotated[list[str] | None, many("--tag", "KEY=VALUE", "Only runs with this tag.")],
    "outcome": Annotated[str | None, Option(metavar="WORD", help="Only pass, fail, unfinished or unknown.")],
    "since": Annotated[str | None, Option(metavar="TIME", help="From this ISO time, or this long ago: 2h, 3d.")],
    "until": Annotated[str | None, Option(metavar="TIME", help="Up to this time.")],
    "text": Annotated[str | None, Option("--text", metavar="TEXT", help="Only runs that hold this, in any case.")],
}
SEARCH = (
    _group("blame")
    | LIKE
    | {
        "tries": Annotated[list[str] | None, many("--try", "EDIT", "An edit that may repair the run.")],
    }
)


def sharing(*groups: Group) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these options, before its last. It finds their values in its context."""

    def extend(command: Callable[..., None]) -> Callable[..., None]:
        signature = inspect.signature(command)
        *own, last = signature.parameters.values()
        added = [last.replace(name=name, annotation=kind, default=None) for g in groups for name, kind in g.items()]

        @functools.wraps(command)
        def extended(**given: Any) -> None:
            command(**{name: given[name] for name in signature.parameters})

        vars(extended)["__signature__"] = signature.replace(parameters=[*own, *added, last])
        return extended

    return extend


def pairs(flag: str, shape: str, given: list[str] | None) -> dict[str, str]:
    for text in given or ():
        if not text.partition("=")[0] or "=" not in text:
            raise ReplaykitError(f"{flag} {text} is not of the form {shape}.")
    return dict(text.split("=", 1) for text in given or ())


def value(text: str) -> tuple[Any, str]:
    """JSON, else a plain string, or `@file`. Returns the text that it was read from too."""
    from replaykit.engine.edits import value_of

    if text.startswith("@@"):
        return text[1:], text[1:]
    if text.startswith("@"):
        text = _read(text[1:])
    return value_of(text), text.strip()


def given(context: Context) -> options.Options:
    """A command's parameters are named as the fields of `Options` are."""
    from replaykit.investigation import configured

    values = {name: context.params.get(name) for name, _, _ in options.flags()}
    values["stubs"] = {name: value(text)[0] for name, text in pairs("--stub", "TOOL=VALUE", values["stubs"]).items()}
    values["roles"] = pairs("--role", "AGENT=ROLE", values["roles"])
    return configured(program=context.params["command"], **values)


def query(context: Context) -> "Query":
    from replaykit.diagnostics.listing import Query

    given = context.params
    tags = pairs("--tag", "KEY=VALUE", given["tag"])
    return Query.of(tags, given["outcome"], given["since"], given["until"], given["text"] or "")


def investigation(context: Context) -> "Investigation":
    from replaykit.investigation import Investigation

    return Investigation(context.params["file"], given(context))


def edits(settings: list[str] | None) -> "list[Edit]":
    from replaykit.engine import edits

    return [edits.set_edit(target, *value(text)) for target, text in map(edits.split, settings or ())]


def typed(context: Context, names: Collection[str]) -> list[str]:
    """Those of these options that were given, as arguments."""
    words = []
    for option in context.command.params:
        given = context.params.get(option.name or "") if option.name in names else None
        for each in given if isinstance(given, list | tuple) else [given]:
            if each is not None and each is not False:
                words += [option.opts[0]] if each is True else [option.opts[0], str(each)]
    return words


def shared(context: Context) -> list[str]:
    """The arguments that a suggested `whatif` needs, to run and judge the program as this command did."""
    words = typed(context, CHECKS | ANSWERS | (LIKE if context.params["simulate"] else {}))
    return [*words, "--", *command] if (command := context.params["command"]) else words


def searching(context: Context) -> list[str]:
    """Those that a suggested `blame` needs besides."""
    return typed(context, SEARCH.keys() - (LIKE if context.params["simulate"] else ()))


def without_secrets(words: Sequence[str]) -> list[str]:
    """Arguments that are to go into a file that will be shared."""
    from replaykit.cassette.redaction.redactor import redactor_here

    redactor = redactor_here()
    return list(map(redactor.text, redactor.arguments(words)))


def _read(path: str) -> str:
    try:
        text = decoded(Path(path).read_bytes())
    except OSError as error:
        raise ReplaykitError(f"@{path} cannot be read: {error.strerror}. For a plain @, write @@.") from None
    except UnicodeDecodeError:
        raise ReplaykitError(f"@{path} is not UTF-8 text. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n")

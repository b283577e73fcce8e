"""The arguments and options that commands share, and how their values are read."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from replaykit.errors import ReplaykitError

if TYPE_CHECKING:
    from replaykit.session import Session


def many(flag: str, value: str, text: str) -> Any:
    return Option(flag, metavar=value, help=f"{text} Repeatable.")


File = Annotated[str, Argument(metavar="FILE", help="A cassette.")]
Command = Annotated[
    list[str] | None, Argument(metavar="-- python agent.py ARGS", help="The program, if not the recorded one.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Allow = Annotated[list[str] | None, many("--allow", "TOOL", "Run this held or uncaptured tool for real.")]
Ignore = Annotated[list[str] | None, many("--ignore", "RULE", "Match requests without this path, or without re:REGEX.")]
Expect = Annotated[str | None, Option(metavar="REGEX", help="A run passes if its output holds this.")]
Check = Annotated[
    str | None, Option(metavar="FILE.py:FUNCTION", help="A run passes if this returns true for its cassette.")
]
Grounded = Annotated[
    float | None, Option(metavar="SHARE", help="A run passes only if its tools back this share of its answer's claims.")
]
Claims = Annotated[str | None, Option(metavar="FILE", help="The claims for --grounded, if not the answer's own.")]
Stub = Annotated[list[str] | None, many("--stub", "TOOL=VALUE", "Answer held calls of this tool.")]
Model = Annotated[str | None, Option(metavar="NAME", help="Send live calls to this model.")]
ModelUrl = Annotated[
    str | None, Option(metavar="URL", help="Send live calls here, with REPLAYKIT_MODEL_KEY as their only key.")
]
Forks = Annotated[
    str | None,
    Option("-o", "--output", metavar="DIR|REPORT.html", help="Save the forks here, or write the answer as a page."),
]
Jobs = Annotated[int | None, Option(metavar="N", help="Probes in flight at once.  [default: 4]")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="Run the probes on this Dask scheduler's workers.")]
Timeout = Annotated[float | None, Option(metavar="SECONDS", help="Time for one probe.  [default: at least 60]")]
MaxSteps = Annotated[int | None, Option(metavar="N", help="Steps in one probe.  [default: at least 50]")]


def pairs(flag: str, shape: str, given: list[str] | None) -> dict[str, str]:
    for text in given or ():
        if not text.partition("=")[0] or "=" not in text:
            raise ReplaykitError(f"{flag} {text} is not of the form {shape}.")
    return dict(text.split("=", 1) for text in given or ())


def value(text: str) -> tuple[Any, str]:
    """JSON, else a plain string, or `@file`. Returns the text that it was read from too."""
    from replaykit.cassette.format import parse

    if text.startswith("@@"):
        return text[1:], text[1:]
    if text.startswith("@"):
        text = _read(text[1:])
    parsed = parse(text)
    return text if isinstance(parsed, float) and parsed - parsed != 0 else parsed, text.strip()


def session(context: Context, **changes: Any) -> "Session":
    """From a probing command's arguments, which are named as the session's options are."""
    from replaykit.session import Session

    given = context.params | changes
    stubs = {name: value(text)[0] for name, text in pairs("--stub", "TOOL=VALUE", given["stub"]).items()}
    return Session(given.pop("file"), given.pop("command"), stubs=stubs, **given)


def edits(settings: list[str] | None) -> list[Any]:
    from replaykit.engine import edits

    return [edits.setting(target, *value(text)) for target, text in map(edits.split, settings or ())]


def shared(context: Context) -> list[str]:
    """The arguments that a suggested `whatif` needs, to run and judge the program as this command did."""
    words = []
    for name in ("expect", "check", "grounded", "claims", "stub", "ignore", "model", "model_url"):
        given = context.params.get(name)
        for text in [given] if isinstance(given, str | float) else given or ():
            words += [f"--{name.replace('_', '-')}", str(text)]
    return [*words, "--", *command] if (command := context.params["command"]) else words


def _read(path: str) -> str:
    try:
        data = Path(path).read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise ReplaykitError(f"@{path} cannot be read: {error.strerror}. For a plain @, write @@.") from None
    except UnicodeDecodeError:
        raise ReplaykitError(f"@{path} is not UTF-8 text. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n")

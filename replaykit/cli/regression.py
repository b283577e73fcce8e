"""The command that writes a regression test."""

from typing import Annotated

import typer
from typer import Option

from replaykit.cli import options as o
from replaykit.cli import terminal
from replaykit.cli.app import register


@register("test incidents/refund.jsonl -o tests/test_refund.py")
def test(
    context: typer.Context,
    file: o.File,
    command: o.Command = None,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="FILE.py", help="The test.  [default: tests/test_NAME.py]")
    ] = None,
    samples: Annotated[int | None, Option(metavar="N", help="Runs, once it must go live.  [default: 20]")] = None,
    expect: o.Expect = None,
    check: o.Check = None,
    grounded: o.Grounded = None,
    claims: o.Claims = None,
    stub: o.Stub = None,
    ignore: o.Ignore = None,
    model: o.Model = None,
    model_url: o.ModelUrl = None,
    as_json: o.AsJson = False,
) -> None:
    """Write a pytest test that fails until an incident is fixed.

    The cassette is copied beside it. Writing the test calls no model and runs no tool.
    """
    from replaykit.cli import scaffold

    written = scaffold.write(o.session(context), output, context.params)
    if as_json:
        terminal.print_json(vars(written))
    else:
        scaffold.show(written)

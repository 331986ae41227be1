"""The `tuckerbox` command. Each subcommand imports what it needs when it runs, so that --help is quick."""

import sys
from typing import Annotated

import typer

from tuckerbox_client import (
    evaluate_command,
    job_commands,
    key_commands,
    live_commands,
    query_commands,
    server_commands,
)

app = typer.Typer(
    help="Probabilistic tensor factorization as a web service.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for part in (server_commands, job_commands, live_commands, query_commands, evaluate_command, key_commands):
    app.add_typer(part.commands)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"tuckerbox {version('tuckerbox')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # httpx would load a command of its own, with click, rich and pygments, but does without if it cannot.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    app(prog_name="tuckerbox")

"""The `tuckerbox` command. Each subcommand imports what it needs when it runs, so that --help is quick."""

import typer

from tuckerbox_client import server_commands

app = typer.Typer(
    help="Probabilistic tensor factorization as a web service.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(server_commands.commands)


def main() -> None:
    app(prog_name="tuckerbox")

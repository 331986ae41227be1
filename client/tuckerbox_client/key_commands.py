"""`tuckerbox keys`, for the operator."""

from typing import Annotated

import typer
from typer import Argument, Option

from tuckerbox_client.terminal import AsJson, Url, connected, print_json, print_rows, tell

commands = typer.Typer(name="keys", help="Make, list and revoke the keys of projects.", no_args_is_help=True)


@commands.command()
def create(
    project: Annotated[str, Argument(help="A project begins with its first key.")],
    scope: Annotated[str, Argument(help="write, read or query.")],
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Make a key and print it. It cannot be shown again."""
    with connected(url) as client:
        made = client.create_key(project, scope)
    tell(f"Made {made['id']}")
    return print_json(made) if as_json else typer.echo(made["key"])


@commands.command("list")
def list_keys(
    project: Annotated[str | None, Option(help="Only this project's.")] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """List the keys' ids, projects and scopes."""
    with connected(url) as client:
        print_rows(list(client.keys(project=project)), as_json)


@commands.command()
def revoke(key: Annotated[str, Argument(help="A key's id.")], url: Url = None) -> None:
    """Revoke a key. Its project's data stay."""
    with connected(url) as client:
        client.revoke_key(key)

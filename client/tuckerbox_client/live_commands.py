"""`tuckerbox observe` and `forget`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tuckerbox_client.terminal import AsJson, Url, connected, print_json, tell

commands = typer.Typer()


@commands.command()
def observe(
    alias: Annotated[str, Argument(help="The alias whose model takes the rows.")],
    file: Annotated[Path, Argument(exists=True, dir_okay=False, help="CSV, JSON Lines, Parquet or Arrow.")],
    value: Annotated[str | None, Option(help="The value column.")] = None,
    timestamp: Annotated[str | None, Option(help="The column that says when each event happened.")] = None,
    wait: Annotated[bool, Option(help="With --no-wait, return once the rows are stored.")] = True,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Append a file's rows to an alias."""
    with connected(url) as client:
        accepted = client.observe(alias, file, wait=wait, value=value, timestamp=timestamp)
    return print_json(accepted) if as_json else tell(f"Appended {accepted['accepted']:,} rows to {alias}")


@commands.command()
def forget(
    model: Annotated[str, Argument(help="A model's id, or an alias.")],
    mode: Annotated[str, Argument(help="The mode of the labels.")],
    labels: Annotated[list[str], Argument(help="The labels to erase.")],
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Erase labels from a model, its ancestors and their datasets. This cannot be undone."""
    with connected(url, retry_seconds=120) as client:
        job = client.forget(model, {mode: labels})
    return print_json(job if as_json else {"model": job["model"]} | job["erased"])

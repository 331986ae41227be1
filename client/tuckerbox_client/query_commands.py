"""The commands that query a model, from `tuckerbox impute` to `forecast`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from tuckerbox_client.documents import Document
from tuckerbox_client.terminal import (
    AsJson,
    Labels,
    ModelName,
    Url,
    connected,
    lists_by_name,
    one_by_name,
    print_rows,
)

commands = typer.Typer()

Level = Annotated[float, Option(help="The probability that the interval holds a new observation.")]
Count = Annotated[int, Option("-k", help="How many labels.")]
Seen = Annotated[bool, Option("--include-seen", help="Rank labels already seen too.")]
Where = Annotated[
    list[str] | None, Option(metavar="ATTRIBUTE=VALUE", help="Only labels that have this. May repeat.")
]
Since = Annotated[str | None, Option(metavar="TIME", help="The first time, such as 2024-01-31T09:00.")]
Until = Annotated[str | None, Option(metavar="TIME", help="The last time. A date includes all of its day.")]
Limit = Annotated[int, Option(help="How many to list.")]
CellFile = Annotated[
    Path | None, Option(exists=True, dir_okay=False, help="CSV, Parquet or Arrow, with a column per mode.")
]
Output = Annotated[
    Path | None, Option(dir_okay=False, help="Write the table to this .csv, .parquet, .arrow or .jsonl file.")
]


@commands.command()
def impute(
    model: ModelName,
    cell: Labels = None,
    file: CellFile = None,
    output: Output = None,
    level: Level = 0.9,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Predict one cell, or each cell of a file."""
    _answer("impute", model, cell, file, output, url, as_json, level=level)


@commands.command()
def score(
    model: ModelName,
    cell: Labels = None,
    file: CellFile = None,
    value: Annotated[str | None, Option(help="The file's value column. [default: value]")] = None,
    joint: Annotated[bool, Option("--joint", help="Judge each value given the file's others too.")] = False,
    output: Output = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Judge new values: one, given as value=NUMBER, or a file's."""
    if value and not file:
        raise typer.BadParameter("--value names a column of --file; give one cell's value as value=NUMBER")
    _answer("score", model, cell, file, output, url, as_json, value=value, joint=joint or None)


@commands.command()
def completed(
    model: ModelName,
    where: Labels = None,
    missing: Annotated[bool, Option("--missing", help="Only the cells that were not observed.")] = False,
    level: Annotated[float | None, Option(help="Add intervals of this probability, such as 0.9.")] = None,
    output: Output = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """List the cells with their gaps filled. Use --output for a large tensor."""
    with connected(url) as client:
        rows = client.model(model).completed(
            only_missing=missing, where=lists_by_name(where), level=level, output=output
        )
    if not output:
        print_rows(rows, as_json)


@commands.command()
def anomalies(
    model: ModelName,
    where: Labels = None,
    mode: Annotated[str | None, Option(help="Rank this mode's labels instead of cells.")] = None,
    limit: Limit = 20,
    fdr: Annotated[float | None, Option(help="List only discoveries at this false discovery rate.")] = None,
    since: Since = None,
    until: Until = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """List the observed cells that fit worst."""
    with connected(url) as client:
        rows = client.model(model).anomalies(
            limit, mode=mode, fdr=fdr, since=since, until=until, where=lists_by_name(where)
        )
    print_rows(rows, as_json)


@commands.command()
def incidents(
    model: ModelName,
    where: Labels = None,
    limit: Limit = 20,
    fdr: Annotated[float | None, Option(help="The false discovery rate. [default: 0.05]")] = None,
    since: Since = None,
    until: Until = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """List the spikes, shifts and stuck runs of a model's series."""
    with connected(url) as client:
        rows = client.model(model).incidents(
            limit, fdr=fdr, since=since, until=until, where=lists_by_name(where)
        )
    print_rows(rows, as_json)


@commands.command()
def recommend(
    model: ModelName,
    mode: Annotated[str | None, typer.Argument(help="The mode to rank. [default: the items]")] = None,
    given: Labels = None,
    k: Count = 10,
    include_seen: Seen = False,
    where: Where = None,
    by: Annotated[Literal["likes", "value"] | None, Option(help="What to rank by. [default: likes]")] = None,
    explain: Annotated[bool, Option("--explain", help="Name the user's items behind each result.")] = False,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Rank one mode's labels, given labels of the others."""
    if mode and "=" in mode:
        given, mode = [mode, *(given or ())], None
    options: Document = {"exclude_seen": not include_seen, "where": lists_by_name(where)}
    with connected(url) as client:
        rows = client.model(model).recommend(mode, one_by_name(given), k, by=by, explain=explain, **options)
    for row in rows if explain and not as_json else ():
        row["because"] = [reason["label"] for reason in row.get("because", ())]
    print_rows(rows, as_json)


@commands.command()
def recommendations(
    model: ModelName,
    k: Count = 10,
    include_seen: Seen = False,
    where: Where = None,
    output: Output = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """List every user's best items. Use --output for many users."""
    with connected(url) as client:
        rows = client.model(model).recommendations(
            k, exclude_seen=not include_seen, where=lists_by_name(where), output=output
        )
    if not output:
        print_rows(rows, as_json)


@commands.command()
def similar(
    model: ModelName,
    label: Annotated[str, typer.Argument(metavar="MODE=LABEL")],
    k: Count = 10,
    where: Where = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """List the labels most like this one."""
    [(mode, own)] = one_by_name([label]).items()
    with connected(url) as client:
        print_rows(client.model(model).similar(mode, own, k, where=lists_by_name(where)), as_json)


@commands.command()
def forecast(
    model: ModelName,
    given: Labels = None,
    steps: Annotated[int, Option(help="How far past the last time.")] = 12,
    level: Level = 0.9,
    sum_over: Annotated[
        list[str] | None, Option(metavar="MODE", help="Give totals over this mode. May repeat.")
    ] = None,
    quantiles: Annotated[
        str | None, Option(metavar="P,P", help="Add these quantiles, such as 0.1,0.5,0.9.")
    ] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Predict the next time steps of the series that have these labels, or of their totals."""
    asked = _probabilities(quantiles) if quantiles else []
    with connected(url) as client:
        rows = client.model(model).forecast(
            steps, lists_by_name(given), level, sum_over=sum_over or (), quantiles=asked
        )
    print_rows(rows, as_json)


def _probabilities(text: str) -> list[float]:
    try:
        return [float(each) for each in text.split(",")]
    except ValueError:
        raise typer.BadParameter(f"--quantiles takes numbers, such as 0.1,0.5,0.9, not {text!r}") from None


def _answer(
    query: Literal["impute", "score"],
    model: str,
    cell: list[str] | None,
    file: Path | None,
    output: Path | None,
    url: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    if bool(cell) == bool(file):
        raise typer.BadParameter("give either a MODE=LABEL for each mode, or --file")
    if output and not file:
        raise typer.BadParameter("--output goes with --file")
    with connected(url) as client:
        asked, labels = client.model(model), one_by_name(cell)
        if file:
            rows = asked.answer_file(query, file, output, **options)
        elif query == "score":
            rows = [asked.score(_with_value(labels), joint=options["joint"])]
        else:
            rows = [asked.impute(labels, **options)]
    if not output:
        print_rows(rows, as_json)


def _with_value(cell: dict[str, str]) -> Document:
    try:
        return cell | {"value": float(cell["value"])}
    except (KeyError, ValueError):
        raise typer.BadParameter("give the value to judge as value=NUMBER") from None

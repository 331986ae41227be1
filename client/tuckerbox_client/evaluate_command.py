"""`tuckerbox evaluate`."""

from typing import Annotated

import typer
from typer import Option

from tuckerbox_client.documents import Document
from tuckerbox_client.job_commands import Read
from tuckerbox_client.query_commands import Count, Level, Seen
from tuckerbox_client.terminal import (
    AsJson,
    ModelName,
    Url,
    connected,
    print_json,
    print_rows,
    tell,
    upload_options,
)

commands = typer.Typer()


@commands.command()
def evaluate(
    model: ModelName,
    dataset: Annotated[str, typer.Argument(help="A file of cells that the model has not seen, or its id.")],
    against: Annotated[str | None, Option(metavar="MODEL", help="Compare with this model too.")] = None,
    k: Count = 10,
    level: Level = 0.9,
    include_seen: Seen = False,
    read: Read = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Measure a model on a dataset, beside plain baselines."""
    options = upload_options(read)
    with connected(url) as client:
        found = client.model(model).evaluate(
            dataset, k, against=against, level=level, exclude_seen=not include_seen, **options
        )
    if as_json:
        return print_json(found)
    tell(f"{found['cells']:,} cells, of which the model holds {found['held']:,}")
    for note in found["notes"]:
        tell(note)
    rivals = [*found["baselines"].items(), *([(against, found["against"])] if against else [])]
    return print_rows([row for name in found["figures"] for row in _rows(name, found, rivals)], False)


def _rows(figure: str, found: Document, rivals: list[tuple[str, Document]]) -> list[Document]:
    """The model's row, and one for each rival that has this figure."""
    rows = [("the model", found["figures"][figure], None, None)]
    rows += [
        (name, rival[figure], rival["difference"][figure], rival["standard_error"][figure])
        for name, rival in rivals
        if figure in rival
    ]
    names = "value", "model less this", "standard error"
    return [
        {"figure": figure, "of": of}
        | {name: None if n is None else f"{n:.4g}" for name, n in zip(names, numbers, strict=True)}
        for of, *numbers in rows
    ]

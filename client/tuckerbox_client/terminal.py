"""What the commands share: how they reach the service, read NAME=VALUE, and print."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any
from urllib.parse import parse_qsl

import typer

import tuckerbox_client
from tuckerbox_client import DEFAULT_URL
from tuckerbox_client.documents import Document, encode_json
from tuckerbox_client.errors import ApiError, ClientError

Url = Annotated[
    str | None,
    typer.Option(
        help=f"The service; its key is TUCKERBOX_API_KEY. [default: TUCKERBOX_URL, or {DEFAULT_URL}]"
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="A model's id, or an alias.")]
Labels = Annotated[list[str] | None, typer.Argument(metavar="MODE=LABEL", help="Such as user=ann.")]

# Only these are rounded for reading: any other number may be a label.
_ESTIMATES = {"mean", "sd", "lower", "upper", "expected", "p_value", "score", "distance", "misfit"}
_ESTIMATES |= {"rmse", "baseline_rmse", "log_loss", "baseline_log_loss"}


@contextmanager
def connected(url: str | None, retry_seconds: float = 3) -> Iterator["tuckerbox_client.Client"]:
    """A refusal becomes one line on standard error, and the exit status 1."""
    try:
        with tuckerbox_client.Client(url, frames="records", retry_seconds=retry_seconds) as client:
            yield client
    except BrokenPipeError:  # typer ends quietly, as `| head` needs
        raise
    except (ClientError, OSError) as error:
        lacks_key = isinstance(error, ApiError) and error.status == 401
        tell(f"tuckerbox: {'the service wants a valid key in TUCKERBOX_API_KEY' if lacks_key else error}")
        raise typer.Exit(1) from None


def tell(message: str) -> None:
    typer.echo(_printable(message), err=True)


def lists_by_name(pairs: Sequence[str] | None) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"{pair!r} is not of the form NAME=VALUE")
        found.setdefault(name, []).append(value)
    return found


def one_by_name(pairs: Sequence[str] | None) -> dict[str, str]:
    found = lists_by_name(pairs)
    if repeated := [name for name, values in found.items() if len(values) > 1]:
        raise typer.BadParameter(f"{repeated[0]!r} is given twice")
    return {name: values[0] for name, values in found.items()}


def upload_options(given: Sequence[str] | None) -> Document:
    """Each is NAME=VALUE, or a whole query as a refusal offers it."""
    queries = [item for item in given or () if item.startswith("?")]
    options: Document = {}
    for name, value in parse_qsl("&".join(query[1:] for query in queries)):
        options[name] = f"{options[name]},{value}" if name in options else value
    return options | one_by_name([item for item in given or () if item not in queries])


def print_json(value: Any) -> None:
    typer.echo(encode_json(value))


def print_rows(rows: list[Document], as_json: bool) -> None:
    """A column with nothing in it is left out."""
    if as_json:
        return print_json(rows)
    if not rows:
        return typer.echo("Nothing to show.", err=True)
    from rich.cells import cell_len

    columns = []
    for name in rows[0]:
        texts = [_text(row[name], _is_estimate(name, row)) for row in rows]
        if any(texts):
            texts.insert(0, _printable(name))
            width, numeric = max(map(cell_len, texts)), isinstance(rows[0][name], int | float)
            pads = (" " * (width - cell_len(text)) for text in texts)
            columns.append(
                [pad + text if numeric else text + pad for text, pad in zip(texts, pads, strict=True)]
            )
    return typer.echo("\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True)))


def _is_estimate(name: str, row: Document) -> bool:
    if name in ("value", "lower", "upper") and "observed" in row:
        return row["observed"] is False
    return name in _ESTIMATES or name.startswith("q0.") or (name == "value" and "label" in row)


def _text(value: Any, rounded: bool) -> str:
    if isinstance(value, float) and rounded:
        return f"{value:.0f}" if 999.95 <= abs(value) < 1e15 else f"{value:#.4g}"
    if isinstance(value, list):
        return ",".join(_text(each, rounded) for each in value)
    return "" if value is None else _printable(str(value))


def _printable(text: str) -> str:
    """A label must not move the cursor or start a line of its own."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)

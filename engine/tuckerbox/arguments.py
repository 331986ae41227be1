"""What callers pass to the client and to `local`, looked at without loading NumPy or Arrow."""

from collections.abc import Iterable, Mapping
from typing import Any


def library_of(data: Any) -> str:
    """The library that the data comes from, found without importing any."""
    names = (kind.__module__.partition(".")[0] for kind in type(data).__mro__)
    return next((name for name in names if name in ("pandas", "polars", "pyarrow", "scipy")), "")


def is_many(labels: Any) -> bool:
    return isinstance(labels, Iterable) and not isinstance(labels, str)


def as_list(items: Any) -> list[Any]:
    """A lone item stands for a list of one."""
    return list(items) if is_many(items) else [items]


def check_fit_arguments(spec: Any, options: Mapping[str, Any]) -> None:
    """Other libraries take these as keywords, and here the keywords say how to read the data."""
    misplaced = options.keys() & {"kind", "rank", "likelihood", "time", "seed"}
    if misplaced or not isinstance(spec, Mapping | None):
        example = {name: options[name] for name in sorted(misplaced)} or {"kind": "cp"}
        raise TypeError(f"the spec is one dict, after the data: fit(data, {example})")


def quoted(item: str) -> str:
    return '"' + item.replace('"', '""') + '"'


def as_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """A list or a pandas Index has one name an item, so a comma in a name must not split it."""
    return {
        name: [quoted(str(item)) for item in given] if is_many(given) else str(given)
        for name, given in options.items()
        if given is not None
    }

"""The columns that Spark and Hive keep in the names of folders, such as `day=2024-03-01`."""

from collections.abc import Sequence
from urllib.parse import unquote

import pyarrow as pa

from tuckerbox.errors import InvalidInput
from tuckerbox.readers.messages import shown
from tuckerbox.readers.table import label_types

_NO_VALUE = ("__HIVE_DEFAULT_PARTITION__", "")


def partition_columns(names: Sequence[str]) -> list[dict[str, pa.Scalar]]:
    """For each file. A column holds numbers or dates if all its folders spell them, as in a CSV file."""
    found = [_texts(name) for name in names]
    typed: dict[str, dict[str | None, pa.Scalar]] = {}
    for key in {key for texts in found for key in texts}:
        spelled = sorted({text for texts in found if (text := texts.get(key))})
        labels = pa.array(spelled, pa.string())
        labels = label_types.inferred(labels, None) if spelled else labels
        typed[key] = {None: pa.scalar(None, labels.type), **dict(zip(spelled, labels, strict=True))}
    return [{key: typed[key][text] for key, text in texts.items()} for texts in found]


def _texts(name: str) -> dict[str, str | None]:
    texts: dict[str, str | None] = {}
    for folder in name.split("/")[:-1]:
        key, equals, text = folder.partition("=")
        if key and equals:
            if unquote(key) in texts:
                raise InvalidInput(f"{name}: its folders give the column {shown(unquote(key))} twice")
            texts[unquote(key)] = None if text in _NO_VALUE else unquote(text)
    return texts

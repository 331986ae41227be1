"""One type for each column, from files that different runs or writers made."""

import re
from collections.abc import Mapping

import pyarrow as pa

from tuckerbox.errors import InvalidInput
from tuckerbox.readers.messages import listing, shown

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def common_types(files: Mapping[str, pa.Schema]) -> dict[str, pa.DataType | None]:
    """In the first file's order: the type that a column is widened to, or None if the files agree."""
    (first_name, first), *_ = files.items()
    everywhere = set.intersection(*(set(schema.names) for schema in files.values()))
    names = [name for name in first.names if name in everywhere]
    wanted = _needed(first)
    kinds: dict[str, dict[pa.DataType, str]] = {name: {} for name in names}
    for file, schema in files.items():
        if len(set(schema.names)) < len(schema.names):
            raise InvalidInput(f"{file}: several of its columns have one name: {listing(schema.names)}")
        if (own := _needed(schema)) != wanted:
            fault = f"lacks {listing(lacks)}" if (lacks := sorted(wanted - own)) else ""
            raise InvalidInput(
                f"{file}: beside {first_name}, it {fault or f'also has {listing(sorted(own - wanted))}'}; "
                "all files need the same columns and partition folders"
            )
        for name in names:
            kinds[name].setdefault(_decoded(schema.field(name).type), file)
    return {name: _widest(name, kinds[name]) if len(kinds[name]) > 1 else None for name in names}


def _needed(schema: pa.Schema) -> set[str]:
    """pandas stores its row numbers only for a frame that has been filtered or sorted."""
    return {f.name for f in schema if not (_PANDAS_INDEX.fullmatch(f.name) and pa.types.is_integer(f.type))}


def _decoded(kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.large_string() if kind == pa.string_view() else kind


def _widest(name: str, files: Mapping[pa.DataType, str]) -> pa.DataType:
    """`files` has the first file with each type."""
    widest, earlier = pa.null(), ""
    for kind, file in files.items():
        try:
            pair = [pa.schema([(name, each)]) for each in (widest, kind)]
            joint = pa.unify_schemas(pair, promote_options="permissive").field(0).type
        except pa.ArrowException:
            raise InvalidInput(
                f"{file}: column {shown(name)} holds {kind}, but {widest} in {earlier}; give it one type"
            ) from None
        widest, earlier = joint, earlier if joint == widest else file
    return widest

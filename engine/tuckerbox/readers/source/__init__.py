"""A source: many Parquet files as one table, whose rows may outgrow the memory.

It is read as an upload is, by `table_cells`. Within `spill.into`, all that has an entry for each row lies in
files, and the memory holds only the labels and a piece of the rows.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from tuckerbox.readers.options import ReadLimits, ReadOptions
from tuckerbox.readers.source.ordering import in_order
from tuckerbox.readers.source.parts import Parts
from tuckerbox.readers.summary import AttributeReading, Provenance, Reading
from tuckerbox.readers.table.to_attributes import table_attributes
from tuckerbox.readers.table.to_cells import table_cells
from tuckerbox.readers.upload import Upload

_READING_SHARE = 0.4


def read_source(
    files: Mapping[str, Path],
    options: ReadOptions,
    limits: ReadLimits,
    most_rows: int,
    report: Callable[[str, float], None] = lambda stage, share: None,
) -> Reading | AttributeReading:
    """`files` are in order, by their paths below the prefix. `most_rows` replaces an upload's bounds on size.

    Attributes are held in memory, so they keep those bounds.
    """
    options.check_fit("parquet")
    report("reading", 0)
    lifted = limits.model_copy(update={"rows": 2**62, "decompressed_bytes": 2**62})
    upload = Upload(Path(), 0, options, lifted, Provenance(format="parquet"))
    parts = Parts(files, upload)
    rows = parts.rows(most_rows, lambda share: report("reading", _READING_SHARE * share))
    if options.features_of:
        limits.check("rows", parts.count, "rows")
        return table_attributes(rows, options.features_of, replace(upload, limits=limits))

    def sorting(share: float) -> None:
        report("sorting", _READING_SHARE + (1 - _READING_SHARE) * share)

    return table_cells(rows, upload, partial(in_order, report=sorting))

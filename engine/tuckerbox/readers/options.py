"""What a caller may say about an upload, and the limits that the operator sets on it."""

import csv
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BeforeValidator, Field

from tuckerbox import supervision
from tuckerbox.cell_rules import Absent, Duplicates
from tuckerbox.errors import InvalidInput, TooLarge
from tuckerbox.spec import Strict

Format: TypeAlias = Literal[
    "csv", "parquet", "arrow", "json", "jsonl", "xlsx", "npy", "npz", "mat", "tns", "mtx"
]


_FORMATS_OF_OPTION = {
    **dict.fromkeys(("delimiter", "quote", "comments"), ("csv",)),
    **dict.fromkeys(("header", "skip_rows", "skip_footer"), ("csv", "xlsx")),
    "sheet": ("xlsx",),
    "variable": ("mat", "npz", "json"),
}
_FOR_CELLS = ("value", "values", "count", "timestamp", "modes", "names", "absent", "duplicates", "bucket")


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


Listed: TypeAlias = Annotated[list[str], BeforeValidator(_as_list)]
"""Comma-separated, or repeated in the query, or both. `split` gives the items."""


def split(listed: list[str]) -> list[str]:
    """The items of a `Listed` option. One that holds a comma stands in double quotes."""
    try:
        return [item.strip() for row in csv.reader(listed, skipinitialspace=True) for item in row]
    except csv.Error as error:
        raise InvalidInput(f"{listed} is not a comma-separated list") from error


class ReadOptions(Strict):
    """How to read an upload."""

    format: Format | None = None
    """By default from the file name, the content type or the first bytes. gzip, zstd and zip are unpacked."""
    value: str | None = None
    """The value column. By default the one called `value`, else it is told by the names and the numbers."""
    count: bool = False
    """For event logs: a cell's value is its number of rows. To recommend, also set `absent=implicit`."""
    timestamp: str | None = None
    """The column that says when each row happened: dates, Unix times or other ordered numbers. It is no
    mode. Without a value column, `count=true` and `absent=implicit` are then the defaults."""
    features_of: str | None = None
    """The file is a table of attributes, keyed by this column: numbers, flags, categories and tags."""
    attributes: Listed = Field([])
    """With `features_of`: the columns to keep. `a..z` is a run of columns. By default all."""
    categories: Listed = Field([])
    """With `features_of`: columns that hold categories or tags, though they may look like numbers."""
    modes: Listed = Field([])
    """The mode columns, comma-separated, or names for an array's axes. By default all other columns,
    less those that repeat another or hold one label."""
    values: Listed = Field([])
    """For wide tables: columns that become the labels of one more mode. `1960..2015` is a run of columns,
    and `*` is every column that is not in `modes`."""
    names: Listed = Field([])
    """Other names for the modes, one for each, in order."""
    absent: Absent | None = None
    """What a cell without a row means. By default `missing`, but `zero` for counts and sparse matrices, and
    `implicit` for counts with a `timestamp`."""
    duplicates: Duplicates | None = None
    """What to do with a cell that has several rows. By default `keep`, but `sum` for sparse matrices."""
    missing: Listed = Field([])
    """Further values that mean missing, such as `-200`."""
    unlabelled: Literal["error", "skip", "keep"] = "error"
    """What to do with a row that has a value but lacks a label, its time or its key. `keep` is for labels,
    and calls the blank one `(blank)`."""
    bucket: Listed = Field([])
    """`column:unit` makes a mode of times by `second`, `minute`, `hour`, `day`, `week`, `month`, `quarter`,
    `year`, a multiple such as `15min`, `hour_of_day`, `day_of_week` or `month_of_year`."""
    date_format: str | None = Field(None, max_length=100)
    """How dates are written: a pattern such as `%d/%m/%Y`, `unix`, `unix_ms`, `excel`, or `text` to leave
    them be."""
    timezone: str | None = Field(None, max_length=100)
    """The zone whose clock `bucket` follows, such as `Europe/Oslo`. By default the column's own, or UTC."""
    decimal: Literal[".", ",", "point", "comma"] | None = None
    """The decimal mark, where the numbers leave it open."""
    flags: Listed = Field([])
    """Marks after a number that say something about it, such as `p` in `125 p`. They are left out."""
    totals: Literal["error", "skip", "keep"] = "error"
    """What to do with rows and columns of totals."""
    delimiter: str | None = Field(None, min_length=1, max_length=10)
    """CSV: up to ten characters, or `tab`, `space`, `comma`, `semicolon`, or `whitespace` for any run of
    spaces and tabs. By default it is detected."""
    comments: Literal["skip", "keep"] | None = None
    """CSV: whether rows below the header that begin with `#` are comments, where that is in doubt."""
    quote: Literal['"', "'", "none"] = '"'
    """CSV: the character around fields that hold a delimiter."""
    encoding: str | None = Field(None, max_length=40)
    """Text files: such as `utf-8` or `cp1252`. By default it is detected."""
    header: bool = True
    """CSV and xlsx: `false` if no row names the columns, which are then `column1`, `column2` and so on."""
    skip_rows: int | None = Field(None, ge=0, le=1000)
    """CSV and xlsx: the number of rows above the header. By default title rows are passed over."""
    skip_footer: int | None = Field(None, ge=0, le=1000)
    """CSV and xlsx: the number of rows to leave out at the end, such as totals. Blank ones do not count."""
    sheet: str | None = None
    """xlsx: the sheet, if several hold data."""
    member: str | None = None
    """zip: the file to read, if the archive holds several."""
    variable: str | None = None
    """mat, npz and JSON: the variable, if the file holds several."""

    def check_fit(self, format: Format) -> None:
        """An option that this format would ignore shows a misunderstanding."""
        for option, formats in _FORMATS_OF_OPTION.items():
            if format not in formats and getattr(self, option) != ReadOptions.model_fields[option].default:
                raise InvalidInput(f"{option}: it is for {' and '.join(formats)} files, and this is {format}")
        for option in _FOR_CELLS if self.features_of else ():
            if getattr(self, option):
                raise InvalidInput(
                    f"{option}: it is for cells, and `features_of` reads attributes; leave it out, and "
                    "choose columns with `attributes`"
                )
        for option in () if self.features_of else ("attributes", "categories"):
            if getattr(self, option):
                raise InvalidInput(f"{option}: it is for a table of attributes; set `features_of` too")

    def absent_or_default(self, sparse_matrix: bool = False) -> Absent:
        if self.count and self.timestamp:
            return self.absent or "implicit"
        return self.absent or ("zero" if self.count or sparse_matrix else "missing")

    @property
    def keeps_totals(self) -> bool:
        return self.totals == "keep" or (self.totals == "error" and self.skip_footer == 0)

    @property
    def named_columns(self) -> list[str]:
        """The columns that these options mention."""
        runs = [end for item in split(self.values) if item != "*" for end in item.split("..")]
        return [*split(self.modes), *filter(None, [self.value, self.timestamp, self.features_of]), *runs]


_BYTES_FOR_EACH = {"rows": 64, "document_bytes": 8}  # of memory, at the peak of a reading


class ReadLimits(Strict):
    """Input past one of these is refused."""

    decompressed_bytes: int = Field(16 << 30, ge=1)
    """The size of a file once it is unpacked."""
    expansion: int = Field(200, ge=1)
    """How many times its own size a file may unpack to, once that is more than 256 MiB."""
    document_bytes: int = Field(256 << 20, ge=1)
    """The size of a JSON document, which is parsed whole. JSON Lines is not bound by it."""
    rows: int = Field(100_000_000, ge=1, lt=2**31)
    """The rows of a table, or the cells of an array or of a wide table."""
    blank_rows: int = Field(2_000_000, ge=0)
    """The lines of a text file that hold only spaces."""
    columns: int = Field(20_000, ge=1)
    labels: int = Field(20_000_000, ge=1, lt=2**31)
    """The size of one mode."""
    label_bytes: int = Field(4096, ge=1)
    order: int = Field(8, ge=2)
    """The number of modes."""
    json_depth: int = Field(32, ge=2, le=200)
    memory_bytes: int = Field(8 << 30, ge=1)
    """The memory of the process that reads a file which is parsed whole."""

    def check(self, limit: str, amount: int, what: str) -> None:
        if amount > getattr(self, limit):
            raise TooLarge(f"{what}: {amount:,} is past the limit of {getattr(self, limit):,} ({limit})")
        supervision.reserve(limit, amount * _BYTES_FOR_EACH.get(limit, 0))

    def check_unpacked(self, unpacked: int, packed: int) -> None:
        self.check("decompressed_bytes", unpacked, "bytes in the unpacked file")
        if unpacked > max(256 << 20, self.expansion * packed):
            raise TooLarge(
                f"the file unpacks to more than {self.expansion} times its size (expansion); "
                "send it without compression"
            )

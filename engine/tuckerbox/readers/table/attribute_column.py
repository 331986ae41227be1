"""One column of a table of attributes: its type, and from its rows to a value for each key."""

import ast
import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox.arrays import Ints, Mask
from tuckerbox.data.labels import ISO_DATE, all_match, is_text, matches
from tuckerbox.data.modes import Mode
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.messages import shown
from tuckerbox.readers.options import split
from tuckerbox.readers.table import label_types
from tuckerbox.readers.table.dates import DateReader
from tuckerbox.readers.table.label_codes import LabelCoder, used_only
from tuckerbox.readers.table.numbers import NumberReader, has_fractions
from tuckerbox.readers.upload import Rows, Upload

_NAMES_A_CODE = re.compile(r"(?i:(.*[ _.-])?(id|code|zip))s?|.*[a-z](Id|ID|Code)s?")
_AMOUNT = r"\p{Sc} ?-?[\d., ]+|-?[\d., ]+(\p{Sc}|%)"
_FLAG = "(?i:true|false)"
_REMEDY = "correct it, list it in `missing`, or name the column in `categories`"


class AttributeReader:
    """Holds the column as entries, each a row and a code. A row that holds a list has several."""

    def __init__(self, place: int, name: str, is_category: bool, rows: Rows, upload: Upload) -> None:
        self.place, self.name, self.rows, self.upload = place, name, rows, upload
        self._is_category, self._is_tags = is_category, False
        # A text may hold many tags, so its length is checked once they are apart.
        limits = upload.limits.model_copy(update={"label_bytes": upload.limits.document_bytes})
        self._coder = LabelCoder(name, limits)
        self._row_pieces: list[Ints] = []
        self.row_of: Ints = np.empty(0, np.int32)

    def add(self, piece: pa.Table, start: int) -> None:
        column, rows = piece.column(self.place), np.arange(start, start + len(piece), dtype=np.int32)
        if hasattr(column.type, "value_field"):  # any of Arrow's lists
            lengths = pc.list_value_length(column).fill_null(0).to_numpy()
            self._check_entries(sum(map(len, self._row_pieces)) + int(lengths.sum()))
            column, rows, self._is_tags = pc.list_flatten(column), np.repeat(rows, lengths), True
        if pa.types.is_dictionary(column.type) and pa.types.is_integer(column.type.value_type):
            self._is_category = True
        if len(column):
            self._coder.add(column)
            self._row_pieces.append(rows)

    def settle_type(self, numbers: NumberReader) -> None:
        """It may settle the decimal mark, so it precedes every `finish`."""
        if not self._row_pieces:
            return
        self._coder.flush()
        self.row_of = np.concatenate(self._row_pieces)
        self._distinct, self._codes = used_only(self._coder.distinct, self._coder.codes.joined())
        self._tidy()
        if not len(self._codes):
            return
        if self._is_tags and has_fractions(self._distinct) and not is_text(self._distinct):
            raise InvalidInput(
                f"column {shown(self.name)} holds lists of fractions, which cannot be tags; "
                "give each number a column of its own"
            )
        self._is_category |= self._is_tags or self._holds_codes()
        if is_text(self._distinct) and not self._is_category:
            self._interpret_text(numbers)

    def finish(self, keys: Mode, key_of_row: Ints, numbers: NumberReader) -> pa.Array:
        """`key_of_row` has a position in `keys` for each row, or -1 for one that is left out."""
        if not len(self.row_of):  # kept, since in an update its gaps replace values
            return pa.nulls(len(keys), pa.large_string())
        self._keep(key_of_row[self.row_of] >= 0)
        if self._is_category:
            return self._categories(len(keys), key_of_row)
        owners, distinct = key_of_row[self.row_of], self._distinct
        if pa.types.is_temporal(distinct.type):
            values = DateReader(self.upload.options, self.name).as_seconds(distinct, self._where)
        else:
            values = numbers.read(pa.chunked_array([distinct]), self._where)
        present = ~np.isnan(values)[self._codes]
        owners, codes, rows = owners[present], self._codes[present], self.row_of[present]
        chosen = np.full(len(keys), -1)
        chosen[owners[::-1]] = np.arange(len(owners))[::-1]  # each key's first entry
        if (clashing := values[codes] != values[codes[chosen[owners]]]).any():
            both = [chosen[owners[clashing.argmax()]], clashing.argmax()]
            told = (
                f"{shown(distinct[codes[n]].as_py())} in row {self.rows.row_number(rows[n])}" for n in both
            )
            raise InvalidInput(
                f"the key {shown(keys.labels_at(owners[both])[0])} repeats, and its {shown(self.name)} is "
                f"{' but '.join(told)}; keep one of them, or for tags name the column in `categories`"
            )
        column = pa.array(np.append(values[codes], np.nan)[chosen], from_pandas=True)
        return column.cast(pa.bool_()) if pa.types.is_boolean(distinct.type) else column

    def _tidy(self) -> None:
        """Without gaps. As with labels, "NA" is a gap only among numbers."""
        if self.rows.typed and not self._is_tags:
            self._distinct = label_types.unified(self._distinct)
        else:
            self._distinct = label_types.tidied(self._distinct, self.upload.provenance.format)
        gaps = label_types.blank(self._distinct)
        if missing := split(self.upload.options.missing):
            gaps = gaps | np.asarray(pc.is_in(self._distinct.cast(pa.string()), pa.array(missing)), bool)
        self._keep(~gaps[self._codes])

    def _holds_codes(self) -> bool:
        """Whole numbers whose size means nothing: by the column's name, a leading zero, or being text."""
        distinct = self._distinct
        if pa.types.is_time(distinct.type):
            return True
        if _NAMES_A_CODE.fullmatch(self.name):
            return not (has_fractions(distinct) or pa.types.is_boolean(distinct.type))
        if not is_text(distinct) or not all_match(distinct, r"\d+"):
            return False
        return self.rows.typed or bool(pc.any(matches(distinct, r"0\d+")).as_py())

    def _interpret_text(self, numbers: NumberReader) -> None:
        """A column of mostly text has categories, such as the title 1984. Any other must be of one type."""
        texts, gaps = self._distinct, numbers.gaps(self._distinct)
        flags = np.asarray(matches(pc.utf8_trim_whitespace(texts), _FLAG), bool)
        kinds = {"a number": numbers.fit(texts) & ~flags & ~gaps, "a flag": flags}
        kinds["text"] = ~(kinds["a number"] | flags | gaps)
        counts = {kind: np.count_nonzero(mask[self._codes]) for kind, mask in kinds.items()}
        if 2 * counts["text"] > sum(counts.values()) or pc.any(pc.match_substring(texts, "|")).as_py():
            return self._interpret_dates(gaps)
        usual = max(counts, key=counts.__getitem__)
        if odd := next((kind for kind in kinds if counts[kind] and kind != usual), None):
            code = int(self._codes[kinds[odd][self._codes].argmax()])
            raise InvalidInput(
                f"{self._where(code)} mixes types: {shown(texts[code].as_py())} is {odd}, and "
                f"{shown(texts[int(kinds[usual].argmax())].as_py())} is {usual}; {_REMEDY}"
            )
        self._keep(~gaps[self._codes])
        if usual == "a flag":
            self._distinct = pc.utf8_trim_whitespace(self._distinct).cast(pa.bool_())
        else:
            numbers.learn_mark(self._distinct)
        return None

    def _interpret_dates(self, gaps: Mask) -> None:
        dates, places = DateReader(self.upload.options, self.name), np.flatnonzero(~gaps)
        found = dates.as_labels(self._distinct.take(places), lambda n: self._where(places[n]))
        if is_text(found) and (dates.given == "text" or not all_match(found, rf"{ISO_DATE}([T ]\d\d:.*)?")):
            self._is_category = True
            if all_match(found, _AMOUNT):
                self.upload.provenance.notes.append(
                    f"column {shown(self.name)} is read as categories; if {shown(found[0].as_py())} is "
                    "an amount, leave out its sign"
                )
        else:
            self._keep(~gaps[self._codes])
            self._distinct = dates.as_times(found, self._where) if is_text(found) else found

    def _categories(self, size: int, key_of_row: Ints) -> pa.Array:
        """Tags if any key has several. They are sorted, so that the order of the rows changes nothing."""
        texts = self._distinct.cast(pa.large_string())
        if all_match(texts, r"\d+\.0"):  # how pandas writes whole numbers that have gaps
            texts = pc.utf8_slice_codeunits(texts, 0, -2)
        self._distinct = texts
        if not self._is_tags and (lists := _as_lists(texts)) is not None:
            self._split(lists)
        lengths = pc.binary_length(self._distinct).to_numpy()
        longest = int(lengths.max(initial=0))
        self.upload.limits.check("label_bytes", longest, f"bytes in a value of column {shown(self.name)}")
        self.upload.limits.check_unpacked(int(lengths[self._codes].sum()), self.upload.sent_bytes)
        names = self._distinct.unique().sort()
        ranks, width = pc.index_in(self._distinct, names).to_numpy(), max(len(names), 1)
        pairs = np.unique(key_of_row[self.row_of].astype(np.int64) * width + ranks[self._codes])
        counts = np.bincount(pairs // width, minlength=size)
        offsets, values = np.append(0, counts.cumsum()), names.take(pairs % width)
        if self._is_tags or counts.max() > 1:
            return pa.LargeListArray.from_arrays(offsets, values, mask=pa.array(counts == 0))
        return values.take(pa.array(offsets[:-1], mask=counts == 0))

    def _split(self, lists: pa.Array) -> None:
        """Each entry becomes those of its list."""
        lengths = pc.list_value_length(lists).to_numpy()[self._codes]
        self._check_entries(int(lengths.sum()))
        numbered = pa.LargeListArray.from_arrays(lists.offsets, np.arange(len(lists.values), dtype=np.int32))
        self.row_of, self._codes = self.row_of.repeat(lengths), numbered.take(self._codes).values.to_numpy()
        self._distinct, self._is_tags = lists.values, True
        self._tidy()

    def _keep(self, entries: Mask) -> None:
        if not entries.all():
            self.row_of = self.row_of[entries]
            self._distinct, self._codes = used_only(self._distinct, self._codes[entries])

    def _where(self, code: int) -> str:
        return self.rows.where(int(self.row_of[np.argmax(self._codes == code)]), self.name)

    def _check_entries(self, count: int) -> None:
        self.upload.limits.check("rows", count, f"tags in column {shown(self.name)}")


def _as_lists(texts: pa.Array) -> pa.Array | None:
    """Of `a|b`, or of ['a', 'b'], which is how pandas writes a list into a CSV file."""
    if all_match(texts, r"\[[^\[\]]*\]"):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            lists = [[*map(str, ast.literal_eval(text))] for text in texts.to_pylist()]
            return pa.array(lists, pa.large_list(pa.large_string()))
    return pc.split_pattern(texts, "|") if pc.any(pc.match_substring(texts, "|")).as_py() else None

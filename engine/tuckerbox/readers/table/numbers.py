"""Value columns as float64, however their numbers are written."""

import re
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

from tuckerbox.arrays import Floats, Mask
from tuckerbox.data.labels import is_text, matches
from tuckerbox.data.modes import plain
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.messages import shown
from tuckerbox.readers.options import ReadOptions, split
from tuckerbox.readers.upload import Upload

MISSING = ["", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", "nil", "\\n"]
MISSING += [".", "..", "...", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", ":"]
_SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_OTHER_MARK = {".": ",", ",": "."}
_FLAGGED = r"^(?:[-+]?\d[\d.,]*|:)(?P<flag> +[a-z]{1,3}| *[*†‡]+| *[(\[][a-z]{1,3}[)\]])$"
_MULTIPLES = {"k", "m", "mn", "mio", "bn", "mil", "mln", "tn"}  # to drop one would change the number
_NARROW_FLOATS = {pa.float16(): np.float16, pa.float32(): np.float32}
_LONGEST_NUMBER = 100
_SAMPLE_ROWS = 2000  # the texts that may settle the decimal mark before all are looked at


def _whole_part(mark: str) -> str:
    between = f"[{_OTHER_MARK[mark]}{_SPACERS}]"
    return (
        rf"\d+|[1-9]\d{{0,2}}(?:{between}\d{{3}})+|[1-9]\d?(?:{between}\d\d)+{between}\d{{3}}"  # last: lakhs
    )


_NUMBER = {
    mark: rf"[-+]?(?:(?:(?:{_whole_part(mark)})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?|inf|infinity)"
    for mark in ".,"
}
_FRACTION = "|".join(rf"[-+]?(?:{_whole_part(mark)})?[{mark}]\d*[1-9]\d*(?:[eE][-+]?\d+)?" for mark in ".,")


def has_fractions(column: pa.ChunkedArray | pa.Array) -> bool:
    if pa.types.is_dictionary(column.type):
        return any(has_fractions(chunk.dictionary) for chunk in column.chunks)
    if is_text(column):
        return bool(pc.any(matches(pc.utf8_trim_whitespace(column.cast(pa.string())), _FRACTION)).as_py())
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        numbers = column.cast(pa.float64())
        return bool(pc.any(pc.greater(numbers, pc.floor(numbers))).as_py())
    return False


def mark_missing(values: Floats, options: ReadOptions, stored: DTypeLike) -> Floats:
    """NaN for the numbers that `missing` lists, as the type in which the file `stored` them rounds them."""
    kind = np.dtype(stored)
    for text in split(options.missing):
        with suppress(ValueError), np.errstate(over="ignore"):
            number = float(text.replace(",", "."))
            marks = [float(np.array(number, kind)) if kind.kind == "f" else number]
            if kind.itemsize > 4 and float(str(np.float32(number))) == number:  # widened from float32
                marks.append(float(np.float32(number)))
            values = np.where(np.isin(values, marks), np.nan, values)
    return values


class NumberReader:
    """Reads the pieces of a table's value columns, which all share one decimal mark."""

    def __init__(self, upload: Upload) -> None:
        self.upload = upload
        given = upload.options.decimal
        self.mark = given and {"point": ".", "comma": ","}.get(given, given)

    def read(self, column: pa.ChunkedArray, where: Callable[[int], str]) -> Floats:
        """`where` names the row and column of a place in `column`."""
        if pa.types.is_dictionary(column.type):
            column = _decoded(column, where)
        if is_text(column):
            values = self._from_text(column.cast(pa.string()).combine_chunks(), where)
        elif is_numeric(column.type):
            exact = column.cast(pa.string()) if pa.types.is_decimal(column.type) else column  # rounds right
            values = exact.cast(pa.float64(), safe=False).to_numpy()
        else:
            place = max(pc.index(column.is_valid(), True).as_py(), 0)
            raise InvalidInput(f"{where(place)} holds a {column.type}, not a number")
        values = mark_missing(values, self.upload.options, _NARROW_FLOATS.get(column.type, np.float64))
        if (infinite := np.isinf(values)).any():
            raise InvalidInput(
                f"{where(int(infinite.argmax()))} is infinite; correct it, or set `missing=inf,-inf`"
            )
        return values

    def gaps(self, texts: pa.Array) -> Mask:
        """Which texts mean missing."""
        return np.asarray(self._tidy(texts).is_null(), bool)

    def fit(self, texts: pa.Array) -> Mask:
        """Which texts are missing, or numbers under either decimal mark."""
        tidy = self._tidy(texts)
        return ~(_unfit(tidy, ".") & _unfit(tidy, ","))

    def learn_mark(self, texts: pa.Array) -> None:
        """Let these texts settle the decimal mark, if they can, before any are read."""
        if self.mark is None:
            self._infer_mark(self._tidy(texts))

    def _from_text(self, texts: pa.Array, where: Callable[[int], str]) -> Floats:
        self.learn_mark(texts[:_SAMPLE_ROWS])
        if self.mark == "." or not _holds(texts, "."):
            with suppress(pa.ArrowInvalid):
                return _floats(pc.replace_substring(texts, ",", ".") if self.mark == "," else texts)
        encoded = texts.dictionary_encode(null_encoding="encode")
        codes, distinct = np.asarray(encoded.indices), self._tidy(encoded.dictionary)
        self._infer_mark(distinct)
        if self.mark is None:
            self._check_ambiguity(distinct, lambda code: where(int(np.argmax(codes == code))))
        mark = self.mark or "."
        if (unfit := _unfit(distinct, mark)).any():
            place = int(unfit[codes].argmax())
            raise InvalidInput(
                f"{where(place)}: {shown(texts[place].as_py())} is not a number with the decimal mark "
                f"{mark!r}; {self._remedy(distinct.filter(unfit), distinct[codes[place]].as_py())}"
            )
        bare = pc.replace_substring_regex(distinct, f"[+{_OTHER_MARK[mark]}{_SPACERS}]", "")
        return np.asarray(_floats(pc.replace_substring(bare, ",", "."))[codes])

    def _remedy(self, unfit: pa.Array, first: str) -> str:
        found = pc.extract_regex(unfit, _FLAGGED).drop_null().field("flag").unique()
        flags = sorted({flag.strip() for flag in found.to_pylist()} | set(split(self.upload.options.flags)))
        if re.match(_FLAGGED, first) and not _MULTIPLES & set(flags):
            listed = ",".join(flags[:50])
            return (
                f"if the marks after the numbers are flags and not units, set `flags={listed}` to drop them"
            )
        return "correct it, set `decimal`, or list it in `missing` if it marks a gap"

    def _tidy(self, texts: pa.Array) -> pa.Array:
        """Trimmed, in lower case, without flags, and null where missing."""
        texts = pc.utf8_lower(pc.utf8_trim_whitespace(texts.cast(pa.string())))
        texts = pc.replace_substring(texts, "\N{MINUS SIGN}", "-")
        if flags := "|".join(re.escape(flag.lower()) for flag in split(self.upload.options.flags) if flag):
            texts = pc.replace_substring_regex(texts, rf"^(.*?[\d:.])(?: *(?:{flags}))+$", r"\1")
        absent = pa.array(MISSING + [text.lower() for text in split(self.upload.options.missing)])
        texts = pc.if_else(pc.is_in(texts, absent), None, texts)
        return pc.coalesce(pa.array(["0", "1"]).take(pc.index_in(texts, pa.array(["false", "true"]))), texts)

    def _infer_mark(self, texts: pa.Array) -> None:
        """Take the mark under which more of the texts are numbers."""
        if self.mark is None:
            point, comma = (_unfit(texts, mark).sum() for mark in ".,")
            if point != comma:
                self._set_mark("." if point < comma else ",")

    def _check_ambiguity(self, texts: pa.Array, where: Callable[[int], str]) -> None:
        """No text settles the mark: 1,234 may be either, and so may 1.234 in a file from Europe."""
        marked = pc.index(matches(texts, r".*\d[.,]\d{3}(e.*)?"), True).as_py()
        if marked < 0 or _unfit(texts, ".").any():
            return
        delimiter = self.upload.provenance.read_as.get("delimiter", ",")
        among_small = delimiter != "," and pc.any(matches(texts, r"-?[1-9]\d{0,2}")).as_py()
        if _holds(texts, ",") or delimiter == ";" or among_small:
            raise InvalidInput(
                f"{where(marked)}: {shown(texts[marked].as_py())} is ambiguous, since its mark may set off "
                "decimals or thousands; set `decimal` to point or comma"
            )
        self._set_mark(".")

    def _set_mark(self, mark: str) -> None:
        self.mark = self.upload.provenance.read_as["decimal"] = mark


def _decoded(column: pa.ChunkedArray, where: Callable[[int], str]) -> pa.ChunkedArray:
    """A long text that is stored once would fill the memory if it were copied for every row."""
    for chunk in column.chunks:
        if "string" in str(chunk.type) or "binary" in str(chunk.type):
            lengths = pc.binary_length(plain(chunk.dictionary))
            if (pc.max(lengths).as_py() or 0) > _LONGEST_NUMBER:
                raise InvalidInput(f"{where(0)} or a row below it holds a long text, not a number")
    return column.cast(column.type.value_type)


def is_numeric(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests) or bool(pa.types.is_null(kind))


def _unfit(texts: pa.Array, mark: str) -> Mask:
    return ~np.asarray(matches(texts, _NUMBER[mark]).fill_null(True), bool)


def _holds(texts: pa.Array, character: str) -> bool:
    return bool(pc.any(pc.match_substring(texts, character)).as_py())


def _floats(texts: pa.Array) -> Floats:
    if pc.min(lengths := pc.binary_length(texts)).as_py() == 0:
        texts = pc.if_else(pc.equal(lengths, 0), None, texts)
    return np.asarray(texts.cast(pa.float64()).to_numpy(zero_copy_only=False))

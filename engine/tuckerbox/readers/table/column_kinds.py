"""What one column may be, by its name, its type and how it repeats in the table's first rows."""

import re
from contextlib import suppress
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.labels import is_text, label_values, matches
from tuckerbox.data.modes import plain
from tuckerbox.data.unix_times import units_that_fit
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.options import ReadOptions
from tuckerbox.readers.table.dates import DateReader
from tuckerbox.readers.table.numbers import MISSING, has_fractions, is_numeric
from tuckerbox.readers.table.whole_numbers import Histogram

SAMPLE_ROWS = 1 << 14
ENOUGH_ROWS = 20
"""In fewer, any column may differ in most rows, or hold one label."""

Word: TypeAlias = Literal["user", "item", "event", "key", "id", "time", "rating", "price", "amount"]

_WORDS: dict[Word, str] = {
    "user": "user username uid customer cust visitor member reviewer rater listener viewer reader buyer "
    "shopper subscriber session household profile",
    "item": "item iid product movie film book isbn asin song track artist album article sku game video "
    "page url title anime recipe business listing content app",
    "event": "event action behavior behaviour interaction",
    "key": "sensor device station store shop site series meter machine host node channel region country "
    "state city county district department dept category group class type kind subject patient person "
    "player student client account team firm company sample batch trial run replicate block plot location "
    "zone origin destination source target route line slot row col column sex gender age version",
    "id": "id ids uuid guid code key no nr nbr num number index idx zip zipcode postcode fips rownames",
    "time": "t ts ds dt time timestamp datetime date stamp epoch unix when at day week month quarter year "
    "yr hour minute period step weekday",
    "rating": "rating ratings stars star score",
    "price": "price unitprice cost",
    "amount": "y count counts cnt n qty quantity amount total sum sales units sold demand revenue volume "
    "clicks plays playcount views visits visitors orders trips passengers cases deaths freq frequency "
    "duration spend "
    "reading measurement val value values load usage consumption temperature temp humidity pressure "
    "rain rainfall precipitation",
}
_WORD_OF = {word: kind for kind, words in _WORDS.items() for word in words.split()}
_ROW_ID = re.compile(
    r"(row|record|event|order|transaction)?[ _]?(id|uuid|no|number)|index|row ?names|unnamed: 0"
)
_NUMBER = re.compile(r"[-+\u2212(]?[$€£]?\s?(\d[\d.,'\s]*|[.,]\d+)([eE][-+]?\d+)?\s?[%$€£)]?|(?i:-?inf)")
_PERIOD = re.compile(r"[xy]?(1[6-9]|2[01])\d\d(\D.*)?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\w{2,9}[-/ ](19|20)\d\d")
_PERIODS = (
    "january february march april may june july august september october november december "
    "monday tuesday wednesday thursday friday saturday sunday q1 q2 q3 q4"
)
_PERIOD_NAMES = {name[:length] for name in _PERIODS.split() for length in (3, 9)}


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def word_of(name: str) -> Word | None:
    """The last word decides, as in `unit_price`. `userId` names a user, and `num_orders` an amount."""
    words = words_of(re.sub(r"(?<=.)[(\[].*", "", name)) or [""]
    if words[-1] not in _WORD_OF and _WORD_OF.get(words[-1].removesuffix("id")) in ("user", "item", "key"):
        words[-1:] = [words[-1].removesuffix("id"), "id"]
    first, last, before = (_WORD_OF.get(word) for word in (words[0], words[-1], ["", *words][-2]))
    if words[0] in ("n", "num", "number", "total") and len(words) > 1:
        return "amount"
    if before in ("user", "item") and (last == "id" or words[-1] == "name"):
        return before
    if before == "event" and words[-1] in ("type", "name"):
        return before
    return last or (first if words[0] in ("time", "timestamp", "date", "price") else None)


def may_name_a_measure(name: str) -> bool:
    """An `age` may index a life table, or be one more thing that is known about a person."""
    return word_of(name) in (None, "rating", "price", "amount") or words_of(name)[-1:] == ["age"]


def names_a_period(name: str) -> bool:
    return bool(_PERIOD.fullmatch(name.casefold())) or name.casefold() in _PERIOD_NAMES


class Column:
    def __init__(self, place: int, name: str, first: pa.Table, options: ReadOptions) -> None:
        """`first` is the table's first piece."""
        self.place, self.name, self.word = place, name, word_of(name)
        self._entries, self._options = first.column(place), options
        self.rows, self._is_last = min(len(first), SAMPLE_ROWS), place == first.num_columns - 1

    @cached_property
    def distinct(self) -> pa.Array:
        """In the order in which they come, without gaps."""
        sample = self._entries[: self.rows].combine_chunks()
        with suppress(pa.ArrowException):
            if pa.types.is_dictionary(sample.type):
                found = plain(sample.dictionary.take(sample.indices.unique().drop_null()))
            else:
                found = plain(sample).unique()
            found = found.filter(pc.invert(found.is_null(nan_is_null=True)))
            if is_text(found):
                found = pc.utf8_trim_whitespace(found)
                return found.filter(pc.invert(pc.is_in(pc.utf8_lower(found), pa.array(MISSING))))
            return found
        return pa.nulls(0)  # lists and objects

    @cached_property
    def codes(self) -> Ints:
        """For each row, the same where the entries are."""
        sample = self._entries[: self.rows].combine_chunks()
        entries = sample.indices if pa.types.is_dictionary(sample.type) else plain(sample)
        return np.asarray(entries.dictionary_encode("encode").indices)

    @cached_property
    def numeric(self) -> bool:
        """Mostly so, since a stray word in a value column is a fault to point out. 007 is a code."""
        some = self.distinct[:200]
        if not len(some):
            return not pa.types.is_nested(self._entries.type)
        if not is_text(some):
            return is_numeric(some.type) and not pa.types.is_boolean(some.type)
        texts = some.to_pylist()
        coded = any(text[0] == "0" and text[1:].isdigit() for text in texts)
        return not coded and 2 * sum(bool(_NUMBER.fullmatch(text)) for text in texts) >= len(texts)

    @cached_property
    def fractional(self) -> bool:
        if len(self.numbers):
            return bool((self.numbers > np.floor(self.numbers)).any())
        return self.numeric and has_fractions(self.distinct)

    @cached_property
    def fractional_later(self) -> bool:
        return self.numeric and len(self._entries) > self.rows and has_fractions(self._entries)

    @property
    def has_points(self) -> bool:
        """Its numbers are written as 3.0 is, which a program does to measurements and not to ids."""
        some = self.distinct[:200]
        if is_text(some):
            return bool(pc.all(matches(some, r"-?\d+[.,]0+")).as_py())
        return bool(pa.types.is_floating(some.type) or pa.types.is_decimal(some.type))

    @cached_property
    def numbers(self) -> Floats:
        """Empty unless they are all plainly written."""
        with suppress(pa.ArrowException):
            return np.asarray(self.distinct.cast(pa.float64(), safe=False) if self.numeric else [], float)
        return np.empty(0)

    @cached_property
    def histogram(self) -> Histogram:
        """Of its `numbers`."""
        sample = self._entries[: self.rows].combine_chunks()
        sample = plain(sample.dictionary_decode() if pa.types.is_dictionary(sample.type) else sample)
        sample = pc.utf8_trim_whitespace(sample) if is_text(sample) else sample
        places = pc.index_in(sample, self.distinct).drop_null() if len(self.numbers) else []
        return Histogram(*np.unique(self.numbers[np.asarray(places, int)], return_counts=True))

    @cached_property
    def unix_unit(self) -> str | None:
        """In which its numbers would pass for Unix times."""
        fitting = units_that_fit(self.numbers).items()
        return next((unit for unit, fit in fitting if fit.sum() > 0.9 * len(fit)), None)

    @cached_property
    def dated(self) -> bool:
        """Large numbers may as well be ids or sums of money, so Unix times need a name."""
        some = self.distinct[:16]
        if pa.types.is_timestamp(some.type) or pa.types.is_date(some.type):
            return True
        if self.word == "time" and len(self.numbers):
            days = (self.numbers > 1900e4) & (self.numbers < 2100e4)
            return bool(self.unix_unit or days.all()) or "unix" in (self._options.date_format or "")
        if not len(some) or not is_text(some) or len(self.numbers):
            return False
        if pa.types.is_temporal(label_values(some[:1]).type) or re.match(r"\d{4}-\d\d-\d\d", str(some[0])):
            return True
        try:
            return not is_text(DateReader(self._options, self.name).as_labels(some, str))
        except InvalidInput:  # dates in doubt, which the reading itself asks about
            return True

    @property
    def has_clock(self) -> bool:
        """Of a dated column: whether it tells more than the day."""
        return bool(self.unix_unit) or any(re.search(r"\d:\d\d", str(time)) for time in self.distinct[:1])

    @property
    def is_time(self) -> bool:
        """Dates, or steps such as years. A `time` of 3.5, or a `wait_time`, is a duration."""
        if self.dated or self.word != "time":
            return self.dated
        if self.named_as_date:
            return True
        if not self.fractional:
            return not (self.numeric and words_of(self.name)[1:][-1:] == ["time"])
        return self.place == 0 and bool((np.diff(self.numbers) > 0).all())

    @property
    def may_be_value(self) -> bool:
        if not self.numeric or self.is_time:
            return False
        if self.word == "id":
            return self.fractional and words_of(self.name)[-1] in ("index", "number")
        if self.word in ("user", "item") and not self._is_last:  # even if a spreadsheet wrote it as 1,002
            return False
        if self.word in ("user", "item", "event", "key"):
            return self.fractional and not re.search("(?i)id$|isbn", self.name)
        return True

    @property
    def never_repeats(self) -> bool:
        return len(self.distinct) == self.rows - self.blanks

    @property
    def mostly_differs(self) -> bool:
        return self.rows >= ENOUGH_ROWS and len(self.distinct) > self.rows / 2

    @cached_property
    def blanks(self) -> int:
        sample = self._entries[: self.rows]
        return int(sample.null_count + (pc.sum(pc.equal(sample, "")).as_py() or 0 if is_text(sample) else 0))

    @property
    def named_as_row_id(self) -> bool:
        return bool(_ROW_ID.fullmatch(self.name.casefold()))

    @property
    def named_as_date(self) -> bool:
        """Unlike `time` or `day`, such a name is never that of a duration."""
        return self.name.casefold() in ("date", "year", "datetime", "timestamp")

    @property
    def named_as_total(self) -> bool:
        return words_of(self.name)[-1:] in (["total"], ["sum"])

    @property
    def named_as_period(self) -> bool:
        return names_a_period(self.name)

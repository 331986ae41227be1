"""Whether a row names the columns or is data, by how it compares with the rows below it."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)*|[.,]\d+)([eE][-+]?\d+)?")
_YEAR = re.compile(r"(1[89]|2[01])\d\d")
_GAP = re.compile(r"(na|n/a|nan|null|none|[-.?:]*)", re.IGNORECASE)
_ROWS_BELOW = 30


def kind_of_row(
    rows: Sequence[Sequence[str]], place: int, named: Collection[str] = (), wide: bool = False
) -> Literal["names", "data", "unclear"]:
    """`named` are those of its cells that the caller named, and `wide` says that numbers may name columns."""
    row = [cell.strip() for cell in rows[place]]
    if any(not _NUMBER.fullmatch(name) for name in named):
        return "names"
    below = [other for other in rows[place + 1 : place + 1 + _ROWS_BELOW] if len(other) >= len(row)]
    numbers_name_columns = wide or _numbers_are_a_scale(row)
    like_data = False
    for cell, column in zip(row, zip(*below, strict=False), strict=False):
        others = [other.strip() for other in column if not _GAP.fullmatch(other.strip())]
        if not others or _GAP.fullmatch(cell):
            continue
        usual, count = Counter(map(_pattern, others)).most_common(1)[0]
        if "9" not in usual or 2 * count <= len(others):
            like_data |= cell == others[0]
        elif not _NUMBER.fullmatch(cell) and not any(character.isdigit() for character in cell):
            return "names"
        elif _pattern(cell) != usual:
            if usual == "9" and _pattern(cell) not in map(_pattern, others):
                return "names"
        elif usual != "9" or not (numbers_name_columns or _is_a_year_over_amounts(cell, others, row)):
            like_data = True
    return "data" if like_data else "unclear"


def _pattern(cell: str) -> str:
    """The same for all numbers, for dates of one format, and for ids such as u1 and u27."""
    return "9" if _NUMBER.fullmatch(cell) else re.sub(r"\d+", "9", cell)


def _is_a_year_over_amounts(cell: str, others: list[str], row: list[str]) -> bool:
    return bool(_YEAR.fullmatch(cell)) and (
        not all(map(_YEAR.fullmatch, others)) or sum(map(bool, map(_YEAR.fullmatch, row))) > 1
    )


def _numbers_are_a_scale(row: list[str]) -> bool:
    """Such as hours or wavelengths after a column of labels, or the 0, 1, 2 that pandas gives columns."""
    if row == [str(place) for place in range(len(row))]:
        return True
    numbers = [float(cell) for cell in row if re.fullmatch(r"-?\d{1,9}(\.\d+)?", cell)]
    steps = np.diff(numbers)
    if _NUMBER.fullmatch(row[0]) or len(numbers) < 3 or not ((steps > 0).all() or (steps < 0).all()):
        return False
    return len(numbers) > 5 or bool(np.allclose(steps, steps[0]))

"""Which columns tell a table's first rows apart, so that a further column can only describe them."""

import math

import numpy as np

from tuckerbox.readers.table.column_kinds import Column
from tuckerbox.readers.table.whole_numbers import FEW_CODES


def are_a_key(columns: list[Column]) -> bool:
    """Each of them repeats, yet together they repeat less than a tenth as often as chance would have it."""
    if not columns or any(column.mostly_differs or not len(column.distinct) for column in columns):
        return False
    rows = columns[0].rows - min(column.blanks for column in columns)
    cells = math.prod(float(len(column.distinct)) for column in columns)
    by_chance = rows + cells * math.expm1(-rows / cells)
    return by_chance > 10 * (rows - _combinations(columns) + 1)


def is_measured_at(column: Column, keys: list[Column]) -> bool:
    """Whether its whole numbers belong to the cells of these keys, unlike a few codes or a shop's size."""
    tallies = len(column.numbers) > 2 and column.histogram.tallies
    if (len(column.distinct) <= FEW_CODES and not tallies) or not are_a_key(keys):
        return False
    return all(_combinations([key, column]) > _combinations([key]) for key in keys)


def _combinations(columns: list[Column]) -> int:
    joint = np.zeros(columns[0].rows, np.int64)
    for column in columns:
        joint = np.unique(joint * column.rows + column.codes, return_inverse=True)[1]
    return int(joint.max()) + 1

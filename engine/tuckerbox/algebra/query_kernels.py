"""Kernels that answer for single cells of a fitted model.

`table` is (rows, members, padded rank) and `cells` holds its row numbers. Row r has the packed covariances
covariances[slots[r]], (members, P + LANES), or none where slots[r] is -1. Unless `steps` is empty, the table
holds codes, and row r of mode m is centres[m] + steps[r] * units[m] * table[r].
"""

import numpy as np

from tuckerbox.algebra.simd import LANES, inlined, kernel, load, load_coded, splat, store, total
from tuckerbox.arrays import UNKNOWN, Floats, Ints, Mask

AVERAGE = -2  # as a position: the mean of the mode's rows, beside UNKNOWN for its prior
USUAL, SEVERAL = -1, -2  # the strata of cells with no unknown label and with several; else it is its mode
BACKTESTED = -3  # and that of forecasts whose variance comes from past ones


@kernel
def find_rows(cells: Ints, firsts: Ints, informed: Mask, unknown: Mask) -> None:
    """Turn positions into the rows that answer for them: the prior's, where a label has no row to go by.

    A position before a mode's block is a row that the request brings. The prior stands in for it too.
    """
    for n in range(len(cells)):
        for m in range(len(firsts)):
            position = cells[n, m]
            known = position >= AVERAGE and informed[firsts[m] + position]
            cells[n, m] = firsts[m] + (position if known else UNKNOWN)
            unknown[n, m] = not known and position >= UNKNOWN


@kernel
def add_parts(parts: Floats, unknown: Mask, always: float, if_several_unknown: float, out: Floats) -> None:
    """The two variances go to each cell's last part, and its total to `out`."""
    for n in range(len(parts)):
        parts[n, -1] += always + if_several_unknown * (unknown[n].sum() > 1)
        out[n] = parts[n].sum()


@kernel
def unknown_strata(unknown: Mask, out: Ints) -> None:
    """For each cell, the mode of its unknown label, or else USUAL or SEVERAL."""
    for n in range(len(unknown)):
        out[n] = USUAL
        for m in range(unknown.shape[1]):
            if unknown[n, m]:
                out[n] = m if out[n] == USUAL else SEVERAL


@kernel
def multiply_rows(factors: Floats, cells: Ints, out: Floats) -> None:
    for n in range(len(cells)):
        out[n] = 1.0
        for row in cells[n]:
            out[n] *= factors[row]


@kernel
def gather(
    table: Floats, centres: Floats, units: Floats, steps: Floats, starts: Ints, rows: Ints, out: Floats
) -> None:
    """out[n] = row rows[n] of a table of codes. Mode m's block starts at the row starts[m]."""
    size = table.shape[1] * table.shape[2]
    for n in range(len(rows)):
        mode = len(starts) - 1
        while starts[mode] > rows[n]:
            mode -= 1
        first, step = rows[n] * size, steps[rows[n]]
        for at in range(0, size, LANES):
            store(out, n * size + at, load_coded(table, first + at, centres, units, mode * size + at, step))


@kernel
def cp_moments(
    table: Floats,
    centres: Floats,
    units: Floats,
    steps: Floats,
    covariances: Floats,
    slots: Ints,
    lower: Floats,
    cells: Ints,
    mean: Floats,
    parts: Floats,
) -> None:
    """The mean over the members, and the variance in parts: a' Sigma a by mode, then that between members."""
    _, members, width = table.shape
    order, size = cells.shape[1], members * width
    design, step = np.empty(width, steps.dtype), np.ones(order, steps.dtype)
    leading, last = np.empty((order - 1, size), steps.dtype), order - 1
    for n in range(len(cells)):
        for m in range(order if len(steps) else 0):
            step[m] = steps[cells[n, m]]
        changed = n == 0
        for m in range(last):  # the product of the leading rows is kept while their labels repeat
            changed, place, own = changed or cells[n, m] != cells[n - 1, m], cells[n, m] * size, step[m]
            for at in range(0, size if changed else 0, LANES):
                row = load_coded(table, place + at, centres, units, m * size + at, own)
                store(leading, m * size + at, row * load(leading, (m - 1) * size + at) if m else row)
        place, own = cells[n, last] * size, step[last]
        first = sums = squares = 0.0
        for s in range(members):
            lanes = splat(design, 0.0)
            for at in range(s * width, (s + 1) * width, LANES):
                row = load_coded(table, place + at, centres, units, last * size + at, own)
                lanes = lanes + row * load(leading, (last - 1) * size + at)
            value = np.float64(total(lanes))
            first = value if s == 0 else first
            sums += value - first
            squares += (value - first) ** 2
        mean[n] = first + sums / members
        parts[n, order] = max(squares - sums**2 / members, 0.0) / max(members - 1, 1)
        for mode in range(order):
            slot, variance = slots[cells[n, mode]], 0.0
            for s in range(members if slot >= 0 else 0):
                for r in range(0, width, LANES):
                    product, at = splat(design, 1.0), s * width + r
                    for m in range(order):
                        if m != mode:
                            place, own = cells[n, m] * size + at, step[m]
                            product = product * load_coded(table, place, centres, units, m * size + at, own)
                    store(design, r, product)
                variance += _quadratic(
                    design, covariances, (slot * members + s) * covariances.shape[2], lower
                )
            parts[n, mode] = variance / members


@kernel
def add_quadratics(
    designs: Floats, covariances: Floats, slots: Ints, member: int, lower: Floats, out: Floats
) -> None:
    """out[n] += a_n' Sigma a_n, with Sigma = covariances[slots[n], member]."""
    for n in range(len(designs)):
        if slots[n] >= 0:
            start = (slots[n] * covariances.shape[1] + member) * covariances.shape[2]
            out[n] += _quadratic(designs[n], covariances, start, lower)


@inlined
def _quadratic(design: Floats, covariances: Floats, start: int, lower: Floats) -> float:
    """`lower` (R, padded R) is 2 below the diagonal, 1 on it and 0 above, where a load overruns its row."""
    lanes = splat(design, 0.0)
    for s in range(0, len(lower), LANES):
        column = splat(design, 0.0)
        for r in range(s, len(lower)):
            entries = load(covariances, start + r * (r + 1) // 2 + s) * load(lower, r * lower.shape[1] + s)
            column = column + entries * splat(design, design[r])
        lanes = lanes + column * load(design, s)
    return max(float(total(lanes)), 0.0)

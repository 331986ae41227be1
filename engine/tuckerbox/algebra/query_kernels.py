"""Kernels that answer for single cells of a fitted model.

`table` is (rows, members, padded rank) and `cells` holds its row numbers. Row r has the packed covariances
covariances[slots[r]], (members, P + LANES), or none where slots[r] is -1.
"""

import numpy as np

from tuckerbox.algebra.simd import LANES, inlined, kernel, load, splat, store, total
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
def cp_moments(
    table: Floats, covariances: Floats, slots: Ints, lower: Floats, cells: Ints, mean: Floats, parts: Floats
) -> None:
    """The mean over the members, and the variance in parts: a' Sigma a by mode, then that between members."""
    _, members, width = table.shape
    order = cells.shape[1]
    design = np.empty(width, table.dtype)
    for n in range(len(cells)):
        first = sums = squares = 0.0
        for s in range(members):
            lanes = splat(table, 0.0)
            for r in range(0, width, LANES):
                product = load(table, (cells[n, 0] * members + s) * width + r)
                for m in range(1, order):
                    product = product * load(table, (cells[n, m] * members + s) * width + r)
                lanes = lanes + product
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
                    product = splat(table, 1.0)
                    for m in range(order):
                        if m != mode:
                            product = product * load(table, (cells[n, m] * members + s) * width + r)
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

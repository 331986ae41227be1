"""Kernels over listed cells, for any order.

All factors stand in one `table`, (total rows, padded width), and a cell is a row of `cells`: the table
rows that it multiplies. Where `starts` is given, cells starts[i]:starts[i + 1] belong to output row i.
"""

import numpy as np

from tuckerbox.algebra.simd import LANES, inlined, kernel, load, padded, splat, store, total
from tuckerbox.arrays import Floats, Ints

BLOCK = 64  # cells gathered at a time, so that their rows stay in the first-level cache
TILE = 8


@kernel
def cp_expand(table: Floats, cells: Ints, out: Floats) -> None:
    """out[n] = sum_r prod_m table[cells[n, m], r]."""
    width = table.shape[1]
    for n in range(len(cells)):
        sums = splat(table, 0.0)
        for r in range(0, width, LANES):
            product = load(table, cells[n, 0] * width + r)
            for m in range(1, cells.shape[1]):
                product = product * load(table, cells[n, m] * width + r)
            sums = sums + product
        out[n] = total(sums)


@kernel
def cp_gradient(table: Floats, cells: Ints, starts: Ints, values: Floats, out: Floats) -> None:
    """MTTKRP: out[i] += sum_n values[n] prod_m table[cells[n, m]]. `out` is as wide as the table."""
    width = table.shape[1]
    for i in range(len(out)):
        for first in range(starts[i], starts[i + 1], BLOCK):
            for r in range(0, width, LANES):
                sums = splat(table, 0.0)
                for n in range(first, min(first + BLOCK, starts[i + 1])):
                    product = splat(table, values[n])
                    for m in range(cells.shape[1]):
                        product = product * load(table, cells[n, m] * width + r)
                    sums = sums + product
                store(out, i * width + r, load(out, i * width + r) + sums)


@kernel
def cp_systems(
    table: Floats, cells: Ints, starts: Ints, weights: Floats, targets: Floats, grams: Floats, rights: Floats
) -> None:
    """grams[i] = pack(sum_n w_n a_n a_n') and rights[i] = sum_n h_n a_n, a_n being the cell's product."""
    rank, width = rights.shape[1], table.shape[1]
    design = np.empty((BLOCK, width), table.dtype)
    weighted = np.empty((BLOCK, width), table.dtype)
    gram = np.empty((width, width), table.dtype)
    right = np.empty(width, table.dtype)
    spill = np.empty(grams.shape[1] + LANES, table.dtype)
    for i in range(len(rights)):
        first, stop = starts[i], starts[i + 1]
        while True:
            count, fresh = min(BLOCK, stop - first), first == starts[i]
            for r in range(0, width, LANES):
                sums = splat(table, 0.0)
                for n in range(count):
                    product = load(table, cells[first + n, 0] * width + r)
                    for m in range(1, cells.shape[1]):
                        product = product * load(table, cells[first + n, m] * width + r)
                    store(design, n * width + r, product)
                    store(weighted, n * width + r, product * splat(table, weights[first + n]))
                    sums = sums + product * splat(table, targets[first + n])
                store(right, r, sums if fresh else sums + load(right, r))
            for r in range(0, rank, TILE):
                for s in range(0, r + 1, LANES):
                    add_tile(weighted, design, count, r, s, gram, fresh)
            first += count
            if first == stop:
                break
        for r in range(rank):  # each row's spill past the diagonal is overwritten by the next row
            rights[i, r] = right[r]
            for s in range(0, r + 1, LANES):
                store(spill, r * (r + 1) // 2 + s, load(gram, r * width + s))
        for p in range(grams.shape[1]):
            grams[i, p] = spill[p]


@kernel
def tucker_contract(table: Floats, cells: Ints, ranks: Ints, core: Floats, out: Floats) -> None:
    """out[n] = the flat core contracted with the cell's rows on its leading modes, whose sizes are `ranks`.

    What remains of the core, out.shape[1] numbers, is the cell's value or its design for the last mode.
    Partial results are kept while the cells' leading labels repeat.
    """
    order = len(ranks)
    sizes = np.full(order + 1, len(core))
    offsets = np.zeros(order + 1, np.int64)
    for m in range(order):
        sizes[m + 1] = sizes[m] // ranks[m]
        offsets[m + 1] = offsets[m] + padded(sizes[m]) + LANES
    partial = np.zeros(offsets[order] + padded(sizes[order]), table.dtype)
    for k in range(len(core)):
        partial[k] = core[k]
    for n in range(len(cells)):
        changed = n == 0
        for m in range(order):
            changed = changed or cells[n, m] != cells[n - 1, m]
            row, source, size = cells[n, m], offsets[m], sizes[m + 1]
            for q in range(0, size if changed else 0, LANES):
                sums = splat(table, 0.0)
                for r in range(ranks[m]):
                    sums = sums + splat(table, table[row, r]) * load(partial, source + r * size + q)
                store(partial, offsets[m + 1] + q, sums)
        for q in range(out.shape[1]):
            out[n, q] = partial[offsets[order] + q]


@kernel
def tucker_chain(table: Floats, cells: Ints, ranks: Ints, starts: Ints, values: Floats, out: Floats) -> None:
    """TTM chain: out[i] = sum_n values[n] (x)_m table[cells[n, m], :ranks[m]], shaped (I, ranks[0], rest)."""
    width, rest = table.shape[1], out.shape[2]
    lead = np.empty((BLOCK, width), table.dtype)
    kronecker = np.zeros((BLOCK, padded(rest) + width), table.dtype)
    shorter = np.zeros(kronecker.shape[1], table.dtype)
    sums = np.empty((padded(ranks[0]), kronecker.shape[1]), table.dtype)
    for i in range(len(out)):
        for first in range(starts[i], starts[i + 1], BLOCK):
            count = min(BLOCK, starts[i + 1] - first)
            for n in range(count):
                for r in range(0, ranks[0], LANES):
                    store(lead, n * width + r, load(table, cells[first + n, 0] * width + r))
                kronecker[n, 0], size, at = values[first + n], 1, n * kronecker.shape[1]
                for m in range(len(ranks) - 1, 0, -1):
                    row = cells[first + n, m]
                    if size == 1:
                        value = splat(table, kronecker[n, 0])
                        for r in range(0, ranks[m], LANES):
                            store(kronecker, at + r, value * load(table, row * width + r))
                    else:
                        for q in range(0, size, LANES):
                            store(shorter, q, load(kronecker, at + q))
                        for r in range(ranks[m]):  # each block's spill is overwritten by the next block
                            value = splat(table, table[row, r])
                            for q in range(0, size, LANES):
                                store(kronecker, at + r * size + q, value * load(shorter, q))
                    size *= ranks[m]
            for s in range(0, rest, LANES):
                for r in range(0, ranks[0], TILE):
                    add_tile(lead, kronecker, count, r, s, sums, first == starts[i])
        for r in range(ranks[0] if starts[i] < starts[i + 1] else 0):
            for q in range(rest):
                out[i, r, q] = sums[r, q]


@inlined
def add_tile(left: Floats, right: Floats, count: int, r: int, s: int, out: Floats, fresh: bool) -> None:
    """out[r:r + TILE, s:s + LANES] += left[:count, r:r + TILE]' right[:count, s:s + LANES], in registers."""
    a = b = c = d = e = f = g = h = splat(out, 0.0)
    for n in range(count):
        row = load(right, n * right.shape[1] + s)
        a = a + row * splat(out, left[n, r])
        b = b + row * splat(out, left[n, r + 1])
        c = c + row * splat(out, left[n, r + 2])
        d = d + row * splat(out, left[n, r + 3])
        e = e + row * splat(out, left[n, r + 4])
        f = f + row * splat(out, left[n, r + 5])
        g = g + row * splat(out, left[n, r + 6])
        h = h + row * splat(out, left[n, r + 7])
    position = r * out.shape[1] + s
    for sums in (a, b, c, d, e, f, g, h):
        store(out, position, sums if fresh else sums + load(out, position))
        position += out.shape[1]

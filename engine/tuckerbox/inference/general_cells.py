"""Any likelihood, slice by slice: expand the blocks at every cell, and turn each cell into a site.

With eta ~ N(m, v), a cell's site is w = E[-l''(eta)] and h = w m + E[l'(eta)].

Draws are exact for the additive families. For the others, m and v are running moments over the latest
draws: the likelihood is replaced by Gaussian sites, and the factors are then sampled without a mean field.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox import parallel
from tuckerbox.algebra.dense import DenseLayout
from tuckerbox.algebra.layout import Layout
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.inference import noise
from tuckerbox.inference.blocks import Blocks
from tuckerbox.inference.noise import LabelNoise
from tuckerbox.inference.normal_equations import Equations, Sites
from tuckerbox.inference.repeats import Repeats
from tuckerbox.likelihoods.family import Numbers
from tuckerbox.likelihoods.gaussian import Gaussian
from tuckerbox.likelihoods.slices import Selection, Slice, all_gaussian, split

PIECE = 16_000  # cells whose temporaries stay in the cache
FORGETTING = 0.15  # the weight of the newest draw in the running moments


@dataclass(frozen=True, eq=False)
class Sample:
    layout: Layout
    index: Ints
    y: Floats  # in each slice's units
    selections: Sequence[Selection]
    drawn: bool
    by: int | None = None

    @cached_property
    def pieces(self) -> list[tuple[int, Selection]]:
        """Each slice's number, with its cells a piece at a time."""
        pieces: list[tuple[int, Selection]] = []
        for number, cells in enumerate(self.selections):
            for start in range(0, len(self.y if isinstance(cells, slice) else cells), PIECE):
                span = slice(start, start + PIECE)
                pieces.append((number, span if isinstance(cells, slice) else cells[span]))
        return pieces

    @cached_property
    def slice_of(self) -> Ints:
        numbers = np.empty(len(self.y), np.int32)
        for number, cells in enumerate(self.selections):
            numbers[cells] = number
        return numbers


class _Part(NamedTuple):
    """One slice's cells, as its family takes them."""

    slice: Slice
    cells: Selection
    y: Floats
    m: Floats
    v: Numbers
    phi: Numbers


@dataclass(frozen=True, eq=False)
class GeneralCells:
    sample: Sample
    slices: tuple[Slice, ...]
    labels: LabelNoise | None
    shifts: Floats
    f: Floats | None = None
    """The factorization's mean at each cell. Before the first sweep, each cell guesses its own."""
    v: Floats | None = None
    sweeps: int = 0
    repeats: Repeats | None = None

    gain = 1.0

    @property
    def label_noise(self) -> tuple[Floats, ...]:
        return self.labels.variances if self.labels else ()

    @property
    def count(self) -> float:
        return len(self.sample.y)

    @property
    def loss(self) -> float:
        return self._expected[0] + (self.labels.penalty if self.labels else 0.0)

    @property
    def sharpness(self) -> float:
        _, weights, targets = self._expected
        step = len(weights) // 50_000 * 2 + 7
        return float(np.mean(targets[::step] ** 2 / (weights[::step] + 1.0)))

    @property
    def exact(self) -> bool:
        return all(part.family.additive for part in self.slices)

    def equations(self, blocks: Blocks, dtype: DTypeLike, rng: np.random.Generator | None) -> Equations:
        _, weights, targets = self._expected
        if rng and self.f is not None and any(part.name == "student_t" for part in self.slices):
            weights, targets = self._with_drawn_trust(weights.copy(), targets.copy(), rng)
        if (moved := blocks.shifts - self.shifts).any():
            targets = targets - weights * self._by_cell(list(moved))
        sites = Sites(targets, weights, by_label=self._precision_by_label())
        return Equations(self.sample.layout, sites, dtype)

    def at(self, blocks: Blocks, misfit: float, dtype: DTypeLike) -> Self:
        layout = self.sample.layout
        f, v = layout.expand(blocks.means, dtype), None
        if not blocks.certain():
            v = np.maximum(layout.expand(blocks.squares, dtype) - np.square(f, dtype=float), 0)
        if self.sample.drawn and not self.exact:
            f, v = self._running(f, blocks.shifts)
        return replace(self, f=f, v=v, shifts=blocks.shifts, sweeps=self.sweeps + 1)

    def pooled(self, members: Iterable[Self]) -> Self:
        count, mean, squares = 0, np.zeros_like(self.sample.y), np.zeros_like(self.sample.y)
        for count, member in enumerate(members, start=1):
            assert member.f is not None
            change = member.f - mean
            mean += change / count
            squares += change * (member.f - mean)
        return replace(self, f=mean, v=squares / max(count - 1, 1))

    def learned(self, rng: np.random.Generator | None) -> Self:
        cell_set = self
        if self.repeats and self.f is not None:
            own = self.repeats.witnesses
            v = np.zeros(len(own)) if self.v is None else self.v[own]
            cell_set = self.with_learned_repeats(self.f[own], v)
        return cell_set._with_learned_noise(rng)

    def with_learned_repeats(self, f: Floats, v: Floats, counted: Mask | bool = True) -> Self:
        """Given the factorization's mean and variance at the repeats' witnesses, and which of them count."""
        assert self.repeats
        witnesses, (residuals, doubts) = self.repeats.witnesses, np.zeros((2, len(f)))
        for number, own in enumerate(split(self.sample.slice_of[None, witnesses], 0, len(self.slices))):
            part, _, y, _, _, phi = self._part(number, witnesses[own])
            family, m = part.family, f[own] + (part.offset + self.shifts[number])
            weight = family.expected(y, m, v[own], phi).curvature
            precision = weight if family.additive else 1 / (family.variance(m, 0 * m, phi) + 1e-12)
            residuals[own], doubts[own] = (y - family.mean(m, v[own])) * np.sqrt(precision), weight * v[own]
        return replace(self, repeats=self.repeats.learned(residuals * counted, doubts * counted))

    def _with_learned_noise(self, rng: np.random.Generator | None) -> Self:
        if not any(part.family.dispersed for part in self.slices):
            return self
        slices, excess = list(self.slices), np.full(len(self.sample.y), np.nan)
        for piece in self.sample.pieces:
            if isinstance(family := slices[piece[0]].family, Gaussian):
                _, cells, y, m, v, phi = self._part(*piece)
                squared = (y - m) ** 2 + v
                excess[cells] = squared * (family.trust(squared, phi, rng) / phi)
        shares = self.repeats.shares if self.repeats else None
        if shares is not None:
            excess *= shares
        for number, (part, cells) in enumerate(zip(self.slices, self.sample.selections, strict=True)):
            if not len(own := excess[cells]):
                continue
            if part.family.additive:
                count = len(own) if shares is None else shares[cells].sum()
                variance = noise.variance(part.dispersion, own.sum(), count, rng)
                slices[number] = replace(part, dispersion=variance)
                excess[cells] *= part.dispersion / slices[number].dispersion
            elif part.family.dispersed and (self.sweeps < 30 or self.sweeps % 4 == 0):
                _, _, y, m, v, _ = self._part(number, cells)
                climbed = noise.climb(part.family, y, m, v, part.dispersion)
                slices[number] = replace(part, dispersion=climbed)
        labels = self.labels and self.labels.learned(excess, shares, rng)
        return replace(self, slices=tuple(slices), labels=labels)

    @cached_property
    def _expected(self) -> tuple[float, Floats, Floats]:
        """The loss, and each cell's weight and target."""
        weights, targets = np.empty_like(self.sample.y), np.empty_like(self.sample.y)

        def fill(piece: tuple[int, Selection]) -> float:
            part, cells, y, m, v, phi = self._part(*piece)
            offset = part.offset + self.shifts[piece[0]]
            if self.f is None:
                m, weight = part.family.start(y, part.offset)
                log_density, slope = np.array(-np.inf), np.zeros(1)
                weight = weight / phi if part.family.additive or part.name == "gamma" else weight
            else:
                log_density, slope, weight = part.family.expected(y, m, v, phi)
                weight = part.family.steadied(slope, weight)
            if self.repeats:
                share = self.repeats.shares[cells]
                log_density, slope, weight = share * log_density, share * slope, share * weight
            weights[cells], targets[cells] = weight, weight * (m - offset) + slope
            return -float(log_density.sum())

        return sum(parallel.each(fill, self.sample.pieces)), weights, targets

    def _precision_by_label(self) -> tuple[Floats, ...]:
        if not isinstance(self.sample.layout, DenseLayout) or not all_gaussian(self.slices):
            return ()
        factors = [1 / own for own in self.label_noise or map(np.ones, self.sample.layout.shape)]
        factors[self.sample.by or 0] /= [part.dispersion for part in self.slices]
        return tuple(factors)

    def _running(self, drawn: Floats, shifts: Floats) -> tuple[Floats, Floats]:
        weight = max(FORGETTING, 1 / (1.5 + self.sweeps / 6))  # the first draws are far from the posterior
        f, variance = drawn.astype(np.float64), np.zeros(len(drawn))
        for number, (part, shift) in enumerate(zip(self.slices, shifts, strict=True)):
            if not part.family.additive and len(self.sample.y[cells := self.sample.selections[number]]):
                _, _, y, m, v, _ = self._part(number, cells)
                offset = part.offset + shift
                change = drawn[cells] + (offset - m)
                if self.f is None:
                    m, v = m + change, 0 * y
                else:
                    m, v = m + weight * change, (1 - weight) * (v + weight * change**2)
                m, variance[cells] = part.family.tamed(y, m, v)
                f[cells] = m - offset
        return f, variance

    def _with_drawn_trust(
        self, weights: Floats, targets: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        for piece in self.sample.pieces:
            if isinstance(family := self.slices[piece[0]].family, Gaussian):
                part, cells, y, m, _, phi = self._part(*piece)
                share = self.repeats.shares[cells] if self.repeats else 1.0
                weights[cells] = weight = family.trust((y - m) ** 2, phi, rng) / phi * share
                targets[cells] = weight * (y - (part.offset + self.shifts[piece[0]]))
        return weights, targets

    def _by_cell(self, by_slice: list[float]) -> Numbers:
        if len(by_slice) == 1:
            return by_slice[0]
        values = np.empty_like(self.sample.y)
        for cells, value in zip(self.sample.selections, by_slice, strict=True):
            values[cells] = value
        return values

    def _part(self, number: int, cells: Selection) -> _Part:
        part, y = self.slices[number], self.sample.y[cells]
        m = y if self.f is None else np.add(self.f[cells], part.offset + self.shifts[number], dtype=float)
        phi: Numbers = part.dispersion
        if self.labels and part.family.additive:
            phi = phi * self.labels.at(cells)
        return _Part(part, cells, y, m, 0.0 if self.v is None else self.v[cells], phi)

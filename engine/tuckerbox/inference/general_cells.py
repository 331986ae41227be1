"""Any likelihood, slice by slice: expand the blocks at every cell, and turn each cell into a site.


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
from tuckerbox.arrays import Floats, Ints, Mask, Numbers, Places
from tuckerbox.inference import init_svd
from tuckerbox.inference.blocks import Blocks
from tuckerbox.inference.cell_set import FIRST_NOISE, Noise
from tuckerbox.inference.noise import LabelNoise, climbed, noise_variance
from tuckerbox.inference.normal_equations import Equations, Sites
from tuckerbox.inference.repeats import Repeats
from tuckerbox.inference.thinning import thinned
from tuckerbox.likelihoods.gaussian import Gaussian
from tuckerbox.likelihoods.slices import Slice, are_flags, have_fixed_sites, shifted, split

PIECE = 16_000  # cells whose temporaries stay in the cache
FORGETTING = 0.15  # the weight of the newest draw in the running moments


@dataclass(frozen=True, eq=False)
class Sample:
    layout: Layout
    y: Floats  # in each slice's units
    selections: Sequence[Places]
    drawn: bool
    by: int | None = None

    @classmethod
    def of(
        cls,
        layout: Layout,
        values: Floats,
        slices: Sequence[Slice],
        drawn: bool,
        by: int | None,
        first: int = 0,
    ) -> Self:
        """`first` is the number of the slice that the first label of `by` has."""
        own = split(layout.index, by, 1 if by is None else layout.shape[by])
        none = [np.empty(0, np.int32)]
        selections = [*none * first, *own, *none * (len(slices) - first - len(own))]
        y = np.empty(len(values))
        for part, cells in zip(slices, selections, strict=True):
            y[cells] = part.standard(values[cells])
        return cls(layout, y, selections, drawn, by)

    @cached_property
    def pieces(self) -> list[tuple[int, Places]]:
        """Each slice's number, with its cells a piece at a time."""
        pieces: list[tuple[int, Places]] = []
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
    cells: Places
    y: Floats
    m: Floats
    v: Numbers
    phi: Numbers


class _Sites(NamedTuple):
    loss: float
    weights: Floats
    targets: Floats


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

    gain, whole, has_offsets = 1.0, False, True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sample.layout.shape

    @property
    def listed(self) -> int:
        return len(self.sample.y)

    @property
    def noise(self) -> Noise:
        by_label = self.labels.variances if self.labels else ()
        return Noise(self.slices, by_label, self.repeats.correlation if self.repeats else 0.0)

    @property
    def count(self) -> float:
        return len(self.sample.y)

    @property
    def loss(self) -> float:
        return self.cells_loss + (self.labels.penalty if self.labels else 0.0)

    @property
    def cells_loss(self) -> float:
        return self._sites.loss

    @property
    def sharpness(self) -> float:
        _, weights, targets = self._sites
        step = len(weights) // 50_000 * 2 + 7
        return float(np.mean(targets[::step] ** 2 / (weights[::step] + 1.0)))

    @property
    def exact(self) -> bool:
        return all(part.family.additive for part in self.slices)

    def sites(self, shifts: Floats, rng: np.random.Generator | None) -> Sites:
        _, weights, targets = self._sites
        if rng and self.f is not None and any(part.family.heavy_tailed for part in self.slices):
            weights, targets = self._with_drawn_weights(weights.copy(), targets.copy(), rng)
        if (moved := shifts - self.shifts).any():
            targets = targets - weights * (moved[self.sample.slice_of] if len(moved) > 1 else moved[0])
        return Sites(targets, weights, by_label=self._precision_by_label())

    def equations(self, blocks: Blocks, dtype: DTypeLike, rng: np.random.Generator | None) -> Equations:
        equations = Equations(self.sample.layout, self.sites(blocks.shifts, rng), dtype)
        if rng and self.f is not None and self.listed > PIECE and are_flags(self.slices):
            return thinned(equations, self.f, rng)
        return equations

    def leading_vectors(self, ranks: tuple[int, ...], rng: np.random.Generator) -> list[Floats]:
        return init_svd.leading_vectors(self.sample.layout, self._sites.targets, ranks, rng)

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
        return self.with_relearned_repeats()._with_learned_noise(rng)

    def with_relearned_repeats(self) -> Self:
        if not self.repeats or self.f is None:
            return self
        probes = self.repeats.probes
        v = np.zeros(len(probes)) if self.v is None else self.v[probes]
        return self.with_learned_repeats(self.f[probes], v)

    def with_noise(self, noise: Noise) -> Self:
        """In the units of its slices too."""
        sample, labels, repeats = self.sample, self.labels, self.repeats
        units = np.divide([part.scale for part in self.slices], [part.scale for part in noise.slices])
        if (units != 1).any():
            sample = replace(sample, y=sample.y * units[sample.slice_of])
        if labels and noise.by_label:
            labels = replace(labels, variances=noise.by_label)
        repeats = repeats and replace(repeats, correlation=noise.repeat_correlation)
        return replace(self, sample=sample, slices=noise.slices, labels=labels, repeats=repeats)

    def tempered(self, factor: float) -> Self:
        phi = FIRST_NOISE * factor
        slices = (replace(part, dispersion=phi) if part.family.additive else part for part in self.slices)
        return replace(self, sample=replace(self.sample, drawn=False), slices=tuple(slices), labels=None)

    def with_learned_repeats(self, f: Floats, v: Floats, counted: Mask | bool = True) -> Self:
        """Given the factorization's mean and variance at the repeats' probes, and which of them count."""
        assert self.repeats
        probes, (residuals, variances) = self.repeats.probes, np.zeros((2, len(f)))
        for number, places in enumerate(split(self.sample.slice_of[None, probes], 0, len(self.slices))):
            part, _, y, _, _, phi = self._part(number, probes[places])
            family, m = part.family, f[places] + part.offset
            weight = family.expected(y, m, v[places], phi).curvature
            precision = weight if family.additive else 1 / (family.variance(m, 0 * m, phi) + 1e-12)
            residuals[places] = (y - family.mean(m, v[places], phi)) * np.sqrt(precision)
            variances[places] = weight * v[places]
        return replace(self, repeats=self.repeats.learned(residuals * counted, variances * counted))

    @property
    def shares(self) -> Floats | None:
        """The cells' weights, if any are repeats."""
        return self.repeats.shares if self.repeats else None

    def excess(self, rng: np.random.Generator | None) -> Floats:
        """Each cell's squared residual over its variance, times its share. NaN where no noise is latent."""
        excess = np.full(len(self.sample.y), np.nan)
        for piece in self.sample.pieces:
            if (family := self.slices[piece[0]].family).latent_noise:
                _, cells, y, m, v, phi = self._part(*piece)
                excess[cells] = family.squared_noise(y, m, v, phi, rng)
        if self.shares is not None:
            excess *= self.shares
        return excess

    def slice_totals(self, excess: Floats) -> Floats:
        """(slices, 2): the sum of `excess`, and the number of cells."""
        shares, parts = self.shares, ((excess[cells], cells) for cells in self.sample.selections)
        return np.array([(own.sum(), len(own) if shares is None else shares[at].sum()) for own, at in parts])

    def learned_slices(
        self, totals: Floats, climbing: Sequence[Places], rng: np.random.Generator | None
    ) -> tuple[Slice, ...]:
        """From the `slice_totals` of all the cells and, where there is no formula, from those `climbing`."""
        slices = list(self.slices)
        for number, (part, (total, count)) in enumerate(zip(self.slices, totals, strict=True)):
            if count and part.family.latent_noise:
                slices[number] = replace(part, dispersion=noise_variance(part.dispersion, total, count, rng))
            climbs = part.parameters or (part.family.dispersed and not part.family.latent_noise)
            if count and climbs and (self.sweeps < 30 or self.sweeps % 4 == 0):
                _, _, y, m, v, phi = self._part(number, climbing[number])
                slices[number] = climbed(slices[number], y, m, v, phi)
        return tuple(slices)

    def _with_learned_noise(self, rng: np.random.Generator | None) -> Self:
        if not any(part.family.dispersed for part in self.slices):
            return self
        excess, selections = self.excess(rng), self.sample.selections
        slices = self.learned_slices(self.slice_totals(excess), selections, rng)
        if not self.labels:
            return replace(self, slices=slices)
        for old, new, cells in zip(self.slices, slices, selections, strict=True):
            if old.family.latent_noise:
                excess[cells] *= old.dispersion / new.dispersion
        return replace(self, slices=slices, labels=self.labels.learned(excess, self.shares, rng))

    @cached_property
    def _sites(self) -> _Sites:
        weights, targets = np.empty_like(self.sample.y), np.empty_like(self.sample.y)

        def fill(piece: tuple[int, Places]) -> float:
            part, cells, y, m, v, phi = self._part(*piece)
            share = self.repeats.shares[cells] if self.repeats else 1.0
            site = part.site(y, None if self.f is None else m, v, phi, share)
            weights[cells], targets[cells] = site.weight, site.target
            return -float(site.log_density.sum())

        return _Sites(sum(parallel.each(fill, self.sample.pieces)), weights, targets)

    def _precision_by_label(self) -> tuple[Floats, ...]:
        if not isinstance(self.sample.layout, DenseLayout) or not have_fixed_sites(self.slices):
            return ()
        factors = [1 / variances for variances in self.noise.by_label or map(np.ones, self.shape)]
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
                m, variance[cells] = part.family.clipped(y, m, v)
                f[cells] = m - offset
        return f, variance

    def _with_drawn_weights(
        self, weights: Floats, targets: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        for piece in self.sample.pieces:
            if isinstance(family := self.slices[piece[0]].family, Gaussian):
                part, cells, y, m, _, phi = self._part(*piece)
                share = self.repeats.shares[cells] if self.repeats else 1.0
                weights[cells] = weight = family.precision_factor((y - m) ** 2, phi, rng) / phi * share
                targets[cells] = weight * (y - part.offset)
        return weights, targets

    @cached_property
    def _shifted(self) -> tuple[Slice, ...]:
        return shifted(self.slices, self.shifts)

    def _part(self, number: int, cells: Places) -> _Part:
        part, y = self._shifted[number], self.sample.y[cells]
        m = y if self.f is None else np.add(self.f[cells], part.offset, dtype=float)
        phi: Numbers = part.dispersion
        if self.labels and part.family.latent_noise:
            phi = phi * self.labels.at(cells)
        return _Part(part, cells, y, m, 0.0 if self.v is None else self.v[cells], phi)

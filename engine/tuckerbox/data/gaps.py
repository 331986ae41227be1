"""The shape of the data's gaps, so that held-out cells can be made as hard as the missing ones."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data.labels import label_values
from tuckerbox.data.modes import Mode, mode_number
from tuckerbox.data.observations import Observations, fibres, first_of_each_cell
from tuckerbox.data.timeline import Timeline, is_dated
from tuckerbox.spec import Time

LEAST_OBSERVED = 0.05  # of the tensor. In a sparser one, gaps are the rule and have no shape
SHORTEST_FIBRE = 5
CHANCE = 0.05  # of a run as long as an outage anywhere in the tensor, were cells missing at random
LEAST_OUTAGES = 5  # in a fold, which limits their length
MOST_BLACKOUTS = 2 / 3  # of a fold: they say nothing of what one series tells of another
GLANCE = 100_000  # cells


@dataclass(frozen=True, eq=False)
class Outages:
    """Runs of missing cells along one mode, too long for chance. A late start or an early stop is none."""

    mode: int
    starts: Ints
    lengths: Ints
    share: float
    """Of the missing cells."""

    @classmethod
    def of(cls, observations: Observations) -> "Outages | None":
        if not are_shaped(observations) or not (ordered := ordered_modes(observations)):
            return None
        mode = ordered[0]
        places = np.sort(_places(observations, mode)[first_of_each_cell(observations.index)])
        owners, steps = np.divmod(places, observations.shape[mode])
        inner = owners[1:] == owners[:-1]
        gaps, owners, starts = np.diff(places)[inner] - 1, owners[1:][inner], steps[:-1][inner] + 1
        if not gaps.any():
            return None
        # At random, a gap goes on as often as a cell is followed by one. A short fibre may seem to have few.
        rates = np.maximum((np.bincount(owners, gaps > 0) + 1) / (np.bincount(owners) + 2), np.mean(gaps > 0))
        if not (long := gaps * np.log(rates[owners]) < np.log(CHANCE / len(gaps))).any():
            return None
        return cls(mode, starts[long], gaps[long], float(gaps[long].sum() / gaps.sum()))

    def copied(self, observations: Observations, count: float, rng: np.random.Generator) -> Mask:
        """About `count` cells, under copies of the outages in other fibres.

        A copy keeps its place, or moves by its own length. So a lost day stays a whole day, which is far
        harder than two half days are.
        """
        places, length = _places(observations, self.mode), observations.shape[self.mode]
        ordered, lengths = np.sort(places), np.minimum(self.lengths, max(int(count / LEAST_OUTAGES), 2))
        drawn = rng.integers(len(lengths), size=int(count / lengths.mean() / LEAST_OBSERVED) + 1)
        starts = self.starts[drawn] + lengths[drawn] * rng.integers(-1, 2, len(drawn))
        ends = np.array([starts, starts + lengths[drawn]])
        inside = (ends[0] > 0) & (ends[1] < length)
        ends += rng.choice(places, len(drawn)) // length * length
        # Beside a real gap, or at an end, it would be a harder one than it is a copy of.
        ends = ends[:, inside & np.isin(ends[0] - 1, places) & np.isin(ends[1], places)]
        covered = np.diff(np.searchsorted(ordered, ends), axis=0)[0]
        first, last = np.sort(ends[:, np.cumsum(covered) - covered / 2 <= count])
        return np.asarray(np.searchsorted(first, places, "right") > np.searchsorted(last, places, "right"))


@dataclass(frozen=True, eq=False)
class Blackouts:
    """Runs of steps at which no series has a cell, whether or not they are labels of the time mode."""

    mode: int
    steps: Floats
    """Of its labels."""
    lengths: Floats
    share: float
    """Of the missing cells, or MOST_BLACKOUTS."""

    @classmethod
    def of(cls, observations: Observations, time: Time | None) -> "Blackouts | None":
        if not (time and observations.absence.unknown):
            return None
        mode = mode_number(observations.modes, time.mode, "spec.time.mode")
        line, used = Timeline.of(observations.modes[mode], time), observations.used_labels[mode]
        lengths = np.rint(np.diff(line.times[used])) - 1
        lost = lengths[lengths > 0].sum() / max(used.sum(), 1)
        if not 0 < lost < line.on_steps().mean():  # else the times are scattered, and have no steps to lack
            return None
        others = max(math.prod(observations.used_shape) / observations.distinct - 1, 0)
        return cls(mode, line.times, lengths[lengths > 0], min(lost / (lost + others), MOST_BLACKOUTS))

    def copied(self, observations: Observations, share: float, rng: np.random.Generator) -> Mask:
        """About this share of the cells, under copies of the blackouts that have values on both sides."""
        steps = np.rint(self.steps[observations.used_labels[self.mode]])
        wanted = share * len(steps)
        lengths = np.minimum(rng.choice(self.lengths, len(steps)), max(wanted // 2, 2))
        starts = rng.choice(steps, len(steps)) + 1
        fits = np.isin(starts + lengths, steps) & np.isin(starts, steps)
        starts, lengths = starts[fits], lengths[fits]
        first, last = np.sort(
            np.array([starts, starts + lengths])[:, np.cumsum(lengths) - lengths / 2 <= wanted]
        )
        hidden = np.searchsorted(first, np.rint(self.steps), "right") > np.searchsorted(
            last, np.rint(self.steps), "right"
        )
        return np.asarray(hidden[observations.index[self.mode]])


def are_runs(observations: Observations, time: Time | None) -> bool:
    """Whether most missing cells lie in blackouts, outages or lost fibres. The first labels' cells tell."""
    if (
        (blackouts := Blackouts.of(observations, time))
        and blackouts.share > 0.5
        and blackouts.lengths.max() > 2
    ):
        return True
    if observations.absence.unknown and len(observations.values) > GLANCE:
        first, *rest = observations.modes
        labels = int(observations.index[0, GLANCE]) + 1
        count = np.searchsorted(observations.index[0], np.int32(labels))
        modes = (Mode(first.name, first.labels[:labels]), *rest)
        observations = replace(
            observations, modes=modes, index=observations.index[:, :count], values=observations.values[:count]
        )
    outages = Outages.of(observations)
    return (outages is not None and outages.share > 0.5) or lost_fibres(observations) is not None


def lost_fibres(observations: Observations) -> int | None:
    """The mode whose fibres are mostly either there or wholly missing, such as the slots of a lost day."""
    observations = observations.with_labels([mode.seen for mode in observations.modes])
    count, size = len(observations.values), observations.size
    if len(observations.shape) < 3 or not are_shaped(observations) or count >= 0.98 * size:
        return None
    for mode in np.argsort(observations.shape)[::-1].tolist():
        length = observations.shape[mode]
        numbers = fibres(observations.index, observations.shape, mode)
        present = np.bincount(numbers, minlength=size // length) > 0
        wholly_missing = (~present).sum() * length / (size - count)
        by_chance = (1 - count / size) ** (length - 1)
        if length >= SHORTEST_FIBRE and present.sum() >= 50 and wholly_missing > 0.5 > 2 * by_chance:
            return int(mode)
    return None


def ordered_modes(observations: Observations) -> list[int]:
    """Those of dates or numbers, the longest first."""
    kinds = [label_values(mode.labels).type for mode in observations.modes]
    ordered = [
        number
        for number, (mode, kind) in enumerate(zip(observations.modes, kinds, strict=True))
        if is_dated(mode) or pa.types.is_integer(kind) or pa.types.is_floating(kind)
    ]
    return sorted(ordered, key=lambda mode: -observations.shape[mode])


def possible_orders(cells: Observations) -> list[int]:
    """The modes along which the cells may form series."""
    if not cells.all_listed or cells.observed_share < LEAST_OBSERVED:
        return []
    return [mode for mode in ordered_modes(cells) if cells.shape[mode] >= SHORTEST_FIBRE]


def are_shaped(observations: Observations) -> bool:
    return len(observations.values) > LEAST_OBSERVED * observations.size and observations.has_gaps


def _places(observations: Observations, mode: int) -> Ints:
    """With the fibres laid end to end."""
    length = observations.shape[mode]
    return np.asarray(
        fibres(observations.index, observations.shape, mode) * length + observations.index[mode]
    )

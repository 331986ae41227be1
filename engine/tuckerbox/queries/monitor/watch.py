"""Fitting the parts without the faults, and finding the faults with the parts, in turn."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tuckerbox import supervision
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.model.calibration import SMALLEST_P
from tuckerbox.queries.monitor import stuck
from tuckerbox.queries.monitor.course import WINDOWS, Followed, fit_courses, follow
from tuckerbox.queries.monitor.panel import Panel
from tuckerbox.queries.monitor.peers import Peers, rank_for
from tuckerbox.queries.monitor.seasons import seasonal
from tuckerbox.queries.monitor.tails import HEAVIEST, LEAST_FAULTS, Tails
from tuckerbox.queries.monitor.transforms import Transforms

SUSPECT = 2e-4  # the p-value from which cells are left out of the fit
SUSPECTS = 0.05  # a panel too small for chance to give it so many has a higher one
MOST_PASSES = 3  # over all the cells
PATIENCE = 100  # cells, or the shortest season if that is longer: a shift is then the new normal
EXPLAINED = 0.3  # of a fault's size: if a stronger one in a peer causes more, it waits for the next pass
USUAL_JUMP = 2.0  # a score, by the series' own past, that says nothing about who is at fault
WINDOW_TESTS = 2  # the windows of a cell overlap, and make about this many independent tests


class Faults(NamedTuple):
    """Runs of cells."""

    firsts: Ints
    lengths: Ints
    p_values: Floats

    def only(self, chosen: Mask | Ints) -> "Faults":
        return Faults(self.firsts[chosen], self.lengths[chosen], self.p_values[chosen])

    def longest(self, series: Ints, most: int) -> "Faults":
        """So many of each series'. `series` is by cell."""
        order = np.lexsort((-self.lengths, owners := series[self.firsts]))
        return self.only(np.argsort(order) - np.searchsorted(owners, owners) < most)

    def covering(self, count: int) -> Mask:
        edges = np.bincount(self.firsts, minlength=count + 1)
        return np.cumsum(edges - np.bincount(self.firsts + self.lengths, minlength=count + 1))[:-1] > 0


class View(NamedTuple):
    """The cells as one way of predicting them has it, on the transformed scale."""

    followed: Followed
    extra: Floats
    """The part of each variance that absent peers cause."""
    tails: Tails
    faults: Faults


@dataclass(frozen=True, eq=False)
class Watch:
    panel: Panel

    @cached_property
    def transforms(self) -> Transforms:
        return Transforms.of(self.panel)

    @cached_property
    def numbers(self) -> Floats:
        return self.transforms.forward(self.panel.series, self.panel.adjusted)

    @cached_property
    def stuck_p_values(self) -> Floats:
        """By cell: of its value having stayed the same for so long, if that is suspect. Else 1."""
        p_values = np.maximum(np.exp(self._runs[2]), SMALLEST_P)
        return np.where(p_values < SUSPECT, p_values, 1.0)

    @cached_property
    def stuck(self) -> Faults:
        firsts, lengths, _ = self._runs
        p_values = self.stuck_p_values[firsts + lengths - 1]
        return Faults(firsts, lengths, p_values).only(p_values < SUSPECT)

    @cached_property
    def alone(self) -> View:
        """Each series by its own past."""
        return self._view(with_peers=False)

    @cached_property
    def together(self) -> View:
        """Each series by its own past and its peers."""
        return self._view(with_peers=True) if rank_for(self.panel) else self.alone

    def expected(self, view: View, cells: Ints) -> Floats:
        """In the values' units, without their covariates taken off."""
        series = self.panel.series[cells]
        numbers = self.transforms.forward(series, self.panel.values[cells]) - view.followed.excess[cells]
        return self.transforms.inverse(series, numbers)

    @cached_property
    def _runs(self) -> tuple[Ints, Ints, Floats]:
        return stuck.runs(self.panel)

    @cached_property
    def _medians(self) -> tuple[Ints, Floats]:
        return np.arange(len(self.panel.lengths)), self.panel.quantiles(self.panel.values, 0.5)[0]

    @cached_property
    def _least_noise(self) -> Floats:
        """Rounding alone can move a value by a step."""
        return (self.transforms.steps(*self._medians) / 2) ** 2

    def _view(self, with_peers: bool) -> View:
        panel, count = self.panel, len(self.numbers)
        faulty = rare = frozen = self.stuck.covering(count)
        onsets, shifts, filled, peers = np.zeros(count, bool), np.zeros(count), self.numbers, None
        # A fault hides in a fit that has seen it. So the first passes learn from one half alone.
        late, every = 2 * panel.places >= panel.lengths[panel.series], np.ones(count, bool)
        for part in late, ~late, ~late, *[every] * MOST_PASSES:
            supervision.check()
            errors = self.numbers - shifts - seasonal(panel, filled - shifts, ~faulty)
            variances = np.ones(count)
            if with_peers:
                peers = Peers.fit(panel, errors, ~faulty, part & ~faulty)
                errors, variances = peers.left_out(errors, ~faulty)
            view = self._scanned(errors, variances, shifts, rare, onsets, frozen, part)
            if peers:
                view = view._replace(faults=self._blamed(view, peers, variances, faulty))
            before, faulty = faulty, frozen | view.faults.covering(count)
            if part is every and np.array_equal(before, faulty):
                break
            # Were all left out, a series of many bursts would seem calm, and each burst a fault.
            rare = frozen | view.faults.longest(panel.series, LEAST_FAULTS).covering(count)
            onsets = np.isin(np.arange(count), view.faults.firsts)
            jumps = view.followed.jumps * faulty
            shifts = np.cumsum(jumps) - jumps
            shifts -= panel.by_cell(shifts[panel.starts[:-1]])
            filled = self.numbers - faulty * view.followed.excess
        return view

    def _scanned(
        self,
        errors: Floats,
        variances: Floats,
        shifts: Floats,
        faulty: Mask,
        onsets: Mask,
        frozen: Mask,
        part: Mask,
    ) -> View:
        """Learn each series' course and tails from the healthy cells of a part, and follow all by them."""
        panel, patience = self.panel, max(PATIENCE, min(self.panel.periods, default=0))
        usual = panel.by_cell(panel.quantiles(variances, 0.25)[0])
        extra = np.maximum(variances - usual, 0)
        errors = errors - _trend(panel, np.where(part & ~faulty, errors, np.nan))
        courses = fit_courses(
            panel,
            errors,
            part & ~faulty & (extra <= usual),
            self._least_noise,
            self.transforms.bends(*self._medians),
        )
        never = np.full((len(panel.lengths), len(WINDOWS)), np.inf)
        calm = follow(panel, courses, errors, extra, faulty, never, patience)
        # However long, a fault is one sample of the tail.
        np.copyto(calm.scores, np.nan, where=~part | (faulty & ~onsets))
        floors = np.sqrt(self._least_noise / panel.quantiles(calm.variances, 0.5)[0])
        tails = Tails.fit(panel, calm.scores, floors)
        followed = follow(
            panel,
            courses,
            errors + shifts,
            extra,
            frozen,
            tails.limits(max(SUSPECT, SUSPECTS / len(errors))),
            patience,
        )
        return View(followed, extra, tails, _faults(panel, followed, tails))

    def _blamed(self, view: View, peers: Peers, variances: Floats, left_out: Mask) -> Faults:
        """Without the faults that are echoes of a stronger one, which was still among the peers.

        The likeliest culprit has the largest error given the others, and has also left its own course.
        """
        faults, excess, columns = view.faults, view.followed.excess, self.panel.columns
        spans = [slice(first, first + length) for first, length in zip(*faults[:2], strict=True)]
        squares = np.array([(excess[cells] ** 2 / variances[cells]).sum() for cells in spans])
        jumps = np.sign(excess[faults.firsts]) * self.alone.followed.scores[0, faults.firsts]
        blame = squares * (1 + np.maximum(jumps - USUAL_JUMP, 0) ** 2)
        pulls, kept = np.zeros(peers.scores.shape), np.ones(len(spans), bool)
        for number in np.argsort(-blame, kind="stable"):
            cells = spans[number]
            echo = peers.pulled(cells, variances[cells], pulls[columns[cells]])
            kept[number] = echo @ excess[cells] < EXPLAINED * excess[cells] @ excess[cells]
            if kept[number]:
                pulls[columns[cells]] += peers.pull(cells, excess[cells] * ~left_out[cells])
        return faults.only(kept)


def _faults(panel: Panel, followed: Followed, tails: Tails) -> Faults:
    """Each has the p-value of its best window, times the chances that a cell gives such a fault.

    Those are fewer in long windows, which overlap most. And a heavy tail is made of jumps that pass, so it
    excuses less of one that lasts.
    """
    firsts = np.flatnonzero(followed.onsets)
    lengths, squares = followed.onsets[firsts], followed.excess**2 / followed.variances
    chances = WINDOW_TESTS / np.sqrt(np.minimum(WINDOWS[:, None], lengths))
    spans = (squares[first : first + length] for first, length in zip(firsts, lengths, strict=True))
    lasting = np.array([span.sum() / span.max() for span in spans])
    chances[0] /= lasting ** (HEAVIEST / tails.freedoms[panel.series[firsts], 0]).clip(max=1)
    p_values = chances * tails.p_values(panel.series[firsts], followed.scores[:, firsts])
    return Faults(firsts, lengths, p_values.min(axis=0))


def _trend(panel: Panel, errors: Floats) -> Floats:
    """A line through each series, by the median of its slopes, which no single shift decides."""
    lags = panel.by_cell(panel.lengths // 8 + 1)
    slopes = panel.quantiles(panel.changes(errors, lags) / panel.changes(panel.steps, lags), 0.5)[0]
    return np.asarray(panel.by_cell(slopes) * (panel.steps - panel.by_cell(panel.steps[panel.starts[:-1]])))

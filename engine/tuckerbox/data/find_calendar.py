"""Finding the calendar that some moments keep to."""

import math
from collections.abc import Iterator

import numpy as np

from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.calendar import SLACK, Calendar
from tuckerbox.data.closures import open_ticks
from tuckerbox.data.durations import DAY, HOUR, MINUTE, SECOND, WEEK, Duration
from tuckerbox.data.grids import Even, Grid, MonthDay, Monthly, months_of

MOST = 0.9  # of the labels lie on the ticks of a grid that they keep to
SOME = 0.1  # of the gaps are one step long
RECENT_MONTHS = 120

_ROUND_STEPS = [unit * n for unit in (SECOND, MINUTE) for n in (1, 2, 5, 10, 15, 20, 30)]
_ROUND_STEPS += [HOUR * n for n in (1, 2, 3, 4, 6, 8, 12)] + [DAY, WEEK]

_WORKING = "1111100"
_WEEKDAYS = [f"{1 << n:07b}" for n in range(7)]
_MONTH_DAYS = [  # the likelier first, since the first wins a tie
    *(MonthDay(day) for day in (*range(1, 29), 31, 30, 29)),
    *(MonthDay(day, _WORKING, backward=day == 31) for day in (1, 31)),
    *(MonthDay(day, one, backward=day == 31) for day in (1, 8, 15, 31, 22) for one in _WEEKDAYS),
    *(MonthDay(day, _WORKING, backward) for day in range(1, 32) for backward in (False, True)),
    *(MonthDay(1, _WORKING, further=n) for n in range(1, 20)),
    *(MonthDay(31, _WORKING, True, -n) for n in range(1, 10)),
    *(MonthDay(31, further=-n) for n in range(1, 15)),
    *(MonthDay(day, one) for day in range(2, 29) for one in _WEEKDAYS),
    *(MonthDay(31, one, True, -1) for one in _WEEKDAYS),
]


def find_calendar(moments: Ints, step: Duration | None = None) -> Calendar:
    """`moments` are sorted and distinct."""
    if step:
        return _with_step(moments, step)
    gaps = np.diff(moments)
    if not len(gaps):
        return Calendar(Even(int(moments[0]), DAY))
    found = [*_monthly_calendars(moments), *_even_calendars(moments, int(gaps.min()))]
    irregular = Calendar(Even(int(moments[0]), usual_step(gaps.astype(float))), regular=False)
    return min(found, key=lambda calendar: misfit(calendar, moments), default=irregular)


def usual_step(gaps: Floats) -> float:
    """The step that all the gaps are multiples of or, for irregular times, the median gap."""
    least = float(f"{gaps.min():.12g}")
    if np.allclose(gaps / least, np.round(gaps / least), atol=1e-6) and np.mean(gaps < 1.5 * least) >= SOME:
        return least
    return float(np.sort(gaps)[len(gaps) // 2])


def misfit(calendar: Calendar, moments: Ints) -> float:
    """How much it takes to tell these moments: each stray, each gap, and each rule but a plain date."""
    steps, grid = calendar.steps(moments), calendar.grid
    rules = len(grid.days) - grid.days[0].plain if isinstance(grid, Monthly) else 0
    strays, gaps = np.sum(steps != np.rint(steps)), np.sum(np.diff(np.rint(steps)) > 1)
    return float(strays + gaps + rules) if calendar.regular else math.inf


def _with_step(moments: Ints, step: Duration) -> Calendar:
    grid: Grid = _even(moments, step.length)
    if step.months:
        one_day = _monthly(moments, most_days=1)
        last = round(one_day.ticks(moments[-1:])[0])
        grid = Monthly(one_day.first + last, step.months, one_day.days, one_day.time)
    # A step finer than the labels' is asked for so that there are steps between them.
    dense = _keeps_to(grid, moments) and _has_neighbours(grid.ticks(moments))
    return _with_closures(grid, moments) if dense else Calendar(grid)


def _even_calendars(moments: Ints, least_gap: int) -> Iterator[Calendar]:
    """That of the longest step that serves, if any does."""
    for length in sorted({least_gap, *_ROUND_STEPS}, reverse=True):
        if length * (1 - 2 * SLACK) <= moments[-1] - moments[0] and _keeps_to(
            grid := _even(moments, length), moments
        ):
            calendar = _with_closures(grid, moments)
            if _has_neighbours(calendar.steps(moments)):
                yield calendar
                return


def _even(moments: Ints, length: int) -> Even:
    """Through the middle of the moments' phases, or through the round time that they scatter about."""
    centre = np.angle(np.exp(2j * np.pi * (moments % length / length)).sum()) / (2 * np.pi) * length
    phases = np.sort((moments - round(centre) + length // 2) % length) + round(centre) - length // 2
    middle, low, high = (int(phases[int(share * (len(phases) - 1))]) for share in (0.5, 1 - MOST, MOST))
    nearest = (round(middle / unit) * unit for unit in (DAY, HOUR, MINUTE))
    phase = next((at for at in nearest if abs(at - middle) <= min(high - low, SLACK * length / 2)), middle)
    return Even(int(moments[0] - (moments[0] - phase) % length), length)


def _monthly_calendars(moments: Ints) -> Iterator[Calendar]:
    if moments[-1] - moments[0] < 3 * WEEK:
        return
    grid = _monthly(moments, most_days=31)
    if not _keeps_to(grid, moments):
        return
    if len(grid.days) == 1:
        months = np.rint(grid.ticks(moments)).astype(np.int64)
        stride = max(int(np.gcd.reduce(np.diff(months))), 1)
        grid = Monthly(grid.first + int(months[0]), stride, grid.days, grid.time)
    yield _with_closures(grid, moments)


def _monthly(moments: Ints, most_days: int) -> Monthly:
    """Greedily, the rule that gives most of the dates, and any more that do so in most months."""
    months = np.unique(months_of(moments))[-RECENT_MONTHS:]
    dates = np.array([rule.days(months) for rule in _MONTH_DAYS])
    hits = np.isin(dates, moments // DAY)
    rules: list[MonthDay] = []
    while len(rules) < most_days:
        best = int(hits.sum(axis=1).argmax())
        if rules and hits[best].sum() <= max(len(months) / 2, 1):
            break
        rules.append(_MONTH_DAYS[best])
        hits &= dates != dates[best]
    return Monthly(int(months[0]), 1, tuple(rules), int(np.sort(moments % DAY)[len(moments) // 2]))


def _keeps_to(grid: Grid, moments: Ints) -> bool:
    """Loggers some seconds apart share a tick. Labels minutes apart are steps of their own."""
    ticks = grid.ticks(moments)
    nearest = np.rint(ticks)
    first_on_tick = moments[np.searchsorted(nearest, nearest)]
    return bool(np.mean((np.abs(ticks - nearest) <= SLACK) & (moments - first_on_tick < MINUTE)) >= MOST)


def _has_neighbours(steps: Floats) -> bool:
    gaps = np.diff(np.unique(np.rint(steps)))
    return bool(len(gaps) and np.mean(gaps == 1) >= SOME)


def _with_closures(grid: Grid, moments: Ints) -> Calendar:
    return Calendar(grid, open_ticks(np.unique(np.rint(grid.ticks(moments))).astype(np.int64), grid.cycles))

"""What recurs in rows (T, R) over time, by the phase of a period."""

import numpy as np

from tuckerbox.algebra.simd import kernel
from tuckerbox.arrays import Floats, Ints

MOST_BRIDGED = 4  # steps for each time, beyond which times are too scattered to bridge


@kernel
def phase_sums(values: Floats, phases: Ints, period: int) -> Floats:
    sums = np.zeros((period, values.shape[1]))
    for t, phase in enumerate(phases):
        for column in range(values.shape[1]):
            sums[phase, column] += values[t, column]
    return sums


def phase_means(values: Floats, phases: Ints, period: int) -> Floats:
    counts = np.maximum(np.bincount(phases, minlength=period), 1)
    return np.asarray(phase_sums(np.ascontiguousarray(values), phases, period) / counts[:, None])


def recurring(values: Floats, times: Floats, period: int) -> Floats:
    """(period, R): the phases' means, less a moving average over one period."""
    steps = np.rint(times).astype(np.int64)
    if (steps != times).any() or steps[-1] - steps[0] >= len(steps):
        values, steps = _bridged(values, times, steps, period)
    starts = np.minimum(np.maximum(steps - period // 2, 0), steps[-1] + 1 - period)
    first, last = steps.searchsorted(starts), steps.searchsorted(starts + period)
    sums = np.zeros((len(values) + 1, values.shape[1]))
    values.cumsum(axis=0, out=sums[1:])
    averages = (sums[last] - sums[first]) / np.maximum(last - first, 1)[:, None]
    return phase_means(values - averages, steps % period, period)


def _bridged(values: Floats, times: Floats, steps: Ints, period: int) -> tuple[Floats, Ints]:
    """Without short gaps, or each phase would miss other cycles and a smooth level would turn jagged."""
    lengths = np.diff(steps, append=steps[-1] + 1)
    lengths[lengths > period] = 1
    every = np.repeat(steps - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
    if len(every) > MOST_BRIDGED * len(times):
        return values, steps
    return np.array([np.interp(every, times, column) for column in values.T]).T, every

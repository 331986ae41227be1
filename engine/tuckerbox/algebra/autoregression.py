"""The Kalman smoother for many scalar series, which `kalman` would pad to whole vectors.

Series s has the nodes starts[s]:starts[s + 1], in order of time. Over a gap of g steps its state keeps
decay^g of itself, and its variance stays the same. Node n sees the state as residuals[n], with noise[n].
"""

import numpy as np

from tuckerbox.algebra.simd import inlined, kernel
from tuckerbox.arrays import Floats, Ints


@kernel
def innovations(
    starts: Ints, times: Floats, residuals: Floats, noise: Floats, decays: Floats, shares: Floats
) -> tuple[Floats, Floats]:
    """(S, G) each: the sums of e^2 / F and of log F over the one-step errors e and their variances F.

    At grid point g, the state has the variance shares[g], and the noise is multiplied by 1 - shares[g].
    """
    squares, logs = np.zeros((len(starts) - 1, len(decays))), np.zeros((len(starts) - 1, len(decays)))
    kept, gap, product = decays.copy(), 1.0, np.ones(len(decays))
    for s in range(len(squares)):
        mean, variance = np.zeros(len(decays)), shares.copy()
        for n in range(starts[s], starts[s + 1]):
            if n > starts[s] and times[n] - times[n - 1] != gap:
                gap = times[n] - times[n - 1]
                for g in range(len(decays)):
                    kept[g] = kept[g - 1] if g and decays[g] == decays[g - 1] else decays[g] ** gap
            for g in range(len(decays)):
                prior = shares[g] + kept[g] ** 2 * (variance[g] - shares[g])
                error, total = residuals[n] - kept[g] * mean[g], prior + (1 - shares[g]) * noise[n]
                mean[g], variance[g] = residuals[n] - (1 - prior / total) * error, prior * (1 - prior / total)
                squares[s, g] += error**2 / total
                product[g] *= total
            if n % 16 == 0 or n + 1 == starts[s + 1]:  # a logarithm costs more than all the rest
                logs[s] += np.log(product)
                product[:] = 1
    return squares, logs


@kernel
def messages(starts: Ints, times: Floats, residuals: Floats, noise: Floats, decays: Floats) -> Floats:
    """(2, n, 2): the precision, and that times the mean, that a node and those before or after it give it.

    The state's variance is 1, and its prior is left out.
    """
    found = np.empty((2, len(times), 2))
    for s in range(len(decays)):
        for side, (first, stop, step) in enumerate(
            ((starts[s], starts[s + 1], 1), (starts[s + 1] - 1, starts[s] - 1, -1))
        ):
            precision = pull = 0.0
            for n in range(first, stop, step):
                if n != first:
                    precision, pull = _carried(precision, pull, decays[s], abs(times[n] - times[n - step]))
                precision, pull = precision + 1 / noise[n], pull + residuals[n] / noise[n]
                found[side, n, 0], found[side, n, 1] = precision, pull
    return found


@kernel
def posterior(
    starts: Ints, times: Floats, sent: Floats, decays: Floats, series: Ints, at: Floats, left_out: bool
) -> Floats:
    """(2, q): the state's mean and variance in these series, or -1, at these times. `sent` are `messages`."""
    found = np.empty((2, len(at)))
    for q, s in enumerate(series):
        precision, pull = 1.0, 0.0
        if s >= 0:
            later = starts[s] + np.searchsorted(times[starts[s] : starts[s + 1]], at[q], "right")
            earlier = later - 1 - (left_out and later > starts[s] and times[later - 1] == at[q])
            for side, n in enumerate((earlier, later)):
                if starts[s] <= n < starts[s + 1]:
                    more = _carried(sent[side, n, 0], sent[side, n, 1], decays[s], abs(at[q] - times[n]))
                    precision, pull = precision + more[0], pull + more[1]
        found[0, q], found[1, q] = pull / precision, 1 / precision
    return found


@inlined
def _carried(precision: float, pull: float, decay: float, gap: float) -> tuple[float, float]:
    """The process is the same backwards, so one rule carries a message either way."""
    kept = decay if gap == 1 else decay**gap
    share = kept / (1 + (1 - kept**2) * precision)
    return kept * share * precision, share * pull

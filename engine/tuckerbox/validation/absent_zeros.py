"""Errors over a whole tensor whose zeros are too many to list. Random cells stand for the zeros."""

import numpy as np

from tuckerbox.arrays import Floats
from tuckerbox.data.observations import Observations
from tuckerbox.inference.problem import lists_every_observation
from tuckerbox.model.predictor import Predictor

CELLS = 100_000


def are_unlisted(observations: Observations) -> bool:
    return observations.absent == "zero" and not lists_every_observation(observations)


def listed_share(observations: Observations) -> float:
    """A gap counts as listed, as it is when the cell has been held out."""
    return float(len(observations.values) + observations.gaps.shape[1]) / observations.size


def predicted(predictor: Predictor, observations: Observations) -> Floats:
    """The model's errors at some of the zeros."""
    rng, shape = np.random.default_rng(0), observations.shape
    drawn = rng.integers(shape, size=(CELLS, len(shape)), dtype=np.int32).T
    mixers, listed = rng.integers(2**63, size=len(shape)), np.hstack([observations.index, observations.gaps])
    zeros = drawn[:, ~np.isin(mixers @ drawn, mixers @ listed)]
    return predictor.means(zeros) if zeros.size else np.zeros(1)


def overall_rmse(listed: float, zeros: float, observations: Observations) -> float:
    share = min(listed_share(observations), 1.0)
    return float(np.hypot(share**0.5 * listed, (1 - share) ** 0.5 * zeros))

"""A search is a generator: it yields a round of specs and is sent their outcomes.

The specs of one round do not depend on each other's results, so that different workers can try them.
"""

import math
from collections.abc import Generator
from operator import attrgetter
from typing import TypeAlias, TypeVar

import numpy as np

from tuckerbox.report import Candidate
from tuckerbox.spec import AnySpec

T = TypeVar("T")

Rounds: TypeAlias = Generator[list[AnySpec], list[Candidate], T]
Search: TypeAlias = Rounds[tuple[Candidate, list[str]]]
"""Gives the winner and the reasons for it."""


# Trials are short, and a long run gains about this share more with a rich model than with a lean one.
SHORT_RUN = 0.01
DENSITY_SHARE = 0.25


def beats(challenger: Candidate, holder: Candidate, margin: float = 0.0, *, overall: bool = False) -> bool:
    """By a standard error of their difference on the same cells (Breiman et al. 1984), and `margin` more.

    On few cells that error is so large that the holder would always stay, so SHORT_RUN will do as well.
    `overall` counts the densities too: likelihoods and noise models differ most in their intervals.
    """
    error, loss = 0.0, overall_loss if overall else attrgetter("loss")
    if challenger.jackknife and holder.jackknife:
        differences = np.log(np.add(challenger.jackknife, 1e-6) / np.add(holder.jackknife, 1e-6))
        error = min(differences.std() * math.sqrt(len(differences) - 1), SHORT_RUN)
    return bool(loss(challenger) * math.exp(margin + error) + 1e-6 < loss(holder))  # less is as good as exact


def first_unbeaten(outcomes: list[Candidate], margin: float = 0.0, *, overall: bool = False) -> Candidate:
    best = min(outcomes, key=overall_loss if overall else attrgetter("loss"))
    return next(one for one in outcomes if not beats(best, one, margin, overall=overall))


def overall_loss(outcome: Candidate) -> float:
    return float(outcome.loss ** (1 - DENSITY_SHARE) * outcome.density_ratio**DENSITY_SHARE)

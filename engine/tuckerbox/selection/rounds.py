"""A search is a generator: it yields a round of specs and is sent their outcomes.

The specs of one round do not depend on each other's results, so that different workers can try them.
"""

from collections.abc import Callable, Generator
from operator import attrgetter
from typing import TypeAlias, TypeVar

from tuckerbox.report import Candidate
from tuckerbox.spec import AnySpec

T = TypeVar("T")

Rounds: TypeAlias = Generator[list[AnySpec], list[Candidate], T]
Search: TypeAlias = Rounds[tuple[Candidate, list[str]]]
"""Gives the winner and the reasons for it."""

MARGIN = 0.003  # a change must cut the loss by this share, which is about the luck of a short chain


def first_of_best(
    outcomes: list[Candidate], margin: float, loss: Callable[[Candidate], float] = attrgetter("loss")
) -> Candidate:
    """The earliest that is within the margin of the best. Losses below a millionth are as good as exact."""
    least = min(map(loss, outcomes))
    return next(outcome for outcome in outcomes if loss(outcome) <= least * (1 + margin) + 1e-6)

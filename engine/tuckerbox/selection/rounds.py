"""A search is a generator: it yields a round of specs and is sent their outcomes.

The specs of one round do not depend on each other's results, so that different workers can try them.
"""

from collections.abc import Generator
from typing import TypeAlias, TypeVar

from tuckerbox.report import Candidate
from tuckerbox.spec import AnySpec

T = TypeVar("T")

Rounds: TypeAlias = Generator[list[AnySpec], list[Candidate], T]
Search: TypeAlias = Rounds[tuple[Candidate, list[str]]]
"""Gives the winner and the reasons for it."""

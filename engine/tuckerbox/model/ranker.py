"""What `recommend` keeps about the items, beside their factors, to tell a user's next one."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.formats.stored import stored

HALF_LIVES = {"short": 1 / 512, "medium": 1 / 64, "long": 1 / 8}
"""As shares of the time that the events span."""
TRENDS = ("popularity", *(f"trend_{name}" for name in HALF_LIVES))
ITEM_SIGNALS = ("new", *TRENDS, "age", "idle", "repeat_rate")
UNTIMED_SIGNALS = ITEM_SIGNALS.index("popularity") + 1  # the first of them, which need no times


@dataclass(frozen=True, eq=False)
class ItemTables:
    signals: Annotated[Floats, stored("signals", "items signals", np.float32)]
    """In the order of ITEM_SIGNALS."""
    neighbours: Annotated[Ints, stored("neighbours", "items neighbours", np.int32)]
    """The items that users most often took soon after each."""
    shares: Annotated[Floats, stored("shares", "items neighbours", np.float32)]
    """Of all that followed it."""
    now: Annotated[float, stored("now")]
    centres: Annotated[Floats | None, stored("centres", "logs")] = None
    """What was taken off the signals after the first. With `totals`, it lets an update add events."""
    totals: Annotated[Floats | None, stored("totals", "items", np.float32)] = None
    """The weight of all that followed each item."""

    @property
    def new(self) -> Mask:
        """The items without events."""
        return self.signals[:, ITEM_SIGNALS.index("new")] > 0

    def is_whole(self, items: int) -> bool:
        within = 0 <= self.neighbours.min(initial=0) <= self.neighbours.max(initial=0) < items
        within = within and (
            self.totals is None if self.centres is None else len(self.centres) == self.signals.shape[1] - 1
        )
        return bool(within) and self.signals.shape in ((items, UNTIMED_SIGNALS), (items, len(ITEM_SIGNALS)))


def decays(ages: Floats, span: float) -> Floats:
    """(half-lives, n)."""
    return np.asarray(np.exp2(np.maximum(ages, 0) / (-span * np.array([*HALF_LIVES.values()]))[:, None]))

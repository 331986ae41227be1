"""How often a key may call."""

import time

from tuckerbox_service.board import Page
from tuckerbox_store.errors import Overloaded
from tuckerbox_store.settings import Settings

BURST_SECONDS = 5
HANDFUL_SECONDS = 0.002  # of tokens that a process takes at once, so that few requests open the page


class Allowance:
    """A token bucket for all the processes. The page says when each bucket that is not full will be."""

    def __init__(self, page: Page, key_id: str | None, settings: Settings, setting: str) -> None:
        self._page, self._name = page, f"{key_id} {setting}"
        self._per_second: float = getattr(settings, setting)
        self._setting = f"TUCKERBOX_{setting.upper()}"
        self._in_hand = 0

    def spend(self) -> None:
        if not (tokens := self._in_hand or self._handful()):
            raise Overloaded(f"more than {self._per_second:g} requests a second ({self._setting}); slow down")
        self._in_hand = tokens - 1

    def _handful(self) -> int:
        burst, handful = (max(1, self._per_second * seconds) for seconds in (BURST_SECONDS, HANDFUL_SECONDS))
        with self._page.opened() as full_at:
            now = time.monotonic()
            for name in [name for name, then in full_at.items() if then <= now]:
                del full_at[name]
            lacking = (full_at.get(self._name, now) - now) * self._per_second
            tokens = int(min(handful, burst - lacking))
            full_at[self._name] = now + (lacking + tokens) / self._per_second
            return tokens

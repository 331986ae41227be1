"""Who holds a pool of memory, who waits for it, and whose turn it is."""

from collections import Counter

from tuckerbox_service.board import Document


def largest_claim(size: int) -> int:
    return size - size // 8


class Ledger:
    """Keys take turns, and no key's claims fill the pool.

    A key's large claims are served in order. Small ones pass them, and an eighth of the pool is theirs.
    A ticket is the number of the process that waits, a space, and a number of its own.
    """

    def __init__(self, document: Document, size: int) -> None:
        self._by_process: dict[str, dict[str, int]] = document.setdefault("held", {})
        self.queues: dict[str, dict[str, int]] = document.setdefault("queues", {})
        """By key, in the order of their turns: the size of each ticket."""
        self._size, self._largest = size, largest_claim(size)
        self.spare, self.small = size // 8, size // 64
        self._held_by = Counter[str]()
        for by_key in self._by_process.values():
            self._held_by.update(by_key)
        self.held = self._held_by.total()

    def grow(self, process: str, key: str, claim: int, size: int) -> bool:
        """From one size to another, if that needs no wait."""
        if claim <= self.small < size and self._is_awaited(key):
            return False
        if not (self._has_room(claim, size) and self._is_within_share(key, claim, size)):
            return False
        self.add(process, key, size - claim)
        return True

    def add(self, process: str, key: str, size: int) -> None:
        self.held += size
        self._held_by[key] += size
        own = self._by_process.setdefault(process, {})
        if left := own.pop(key, 0) + size:
            own[key] = left

    def leave(self, key: str, ticket: str) -> int:
        size = self.queues[key].pop(ticket)
        if not self.queues[key]:
            del self.queues[key]
        return size

    def serve(self) -> None:
        """Turn the tickets that there is room for into claims."""
        while served := self._next_served():
            key, ticket = served
            self.add(ticket.split()[0], key, self.leave(key, ticket))
            if key in self.queues:
                self.queues[key] = self.queues.pop(key)

    def strike_off(self, process: str) -> None:
        for key, size in [*self._by_process.get(process, {}).items()]:
            self.add(process, key, -size)
        for key, ticket in [(key, ticket) for key, queue in self.queues.items() for ticket in queue]:
            if ticket.split()[0] == process:
                self.leave(key, ticket)
        self.serve()

    def _next_served(self) -> tuple[str, str] | None:
        """A large claim that lacks room holds up all after it; one past its key's share, only its key's."""
        all_held_up = False
        for key, queue in self.queues.items():
            held_up = all_held_up
            for ticket, size in queue.items():
                if size <= self.small or not held_up:
                    is_due = self._is_within_share(key, 0, size)
                    if is_due and self._has_room(0, size):
                        return key, ticket
                    held_up, all_held_up = True, all_held_up or is_due
        return None

    def _is_awaited(self, key: str) -> bool:
        """Whether a new large claim of this key would jump the queue."""
        return any(
            other == key or self._is_within_share(other, 0, next(iter(queue.values())))
            for other, queue in self.queues.items()
        )

    def _has_room(self, claim: int, size: int) -> bool:
        others = self.held - claim
        if size <= self.small:
            return others + size <= self._size
        return others + size <= self._largest or others <= self.spare

    def _is_within_share(self, key: str, claim: int, size: int) -> bool:
        """It leaves other keys a quarter of the pool, unless one claim needs that, and half of the spare."""
        own = self._held_by[key] - claim if key else 0  # without keys there is nobody to leave room for
        if size <= self.small:
            return own + size <= self._size - self.spare // 2
        return own + size <= self._largest - self._size // 4 or own <= self.spare

"""Which mode holds the users and which the items. The order of the columns says nothing."""

import re

import numpy as np

from tuckerbox.data.modes import mode_number
from tuckerbox.data.observations import Observations
from tuckerbox.data.timeline import is_dated
from tuckerbox.errors import InvalidInput
from tuckerbox.spec import AnySpec, Roles

NAMES = {
    "context": "categor|type|genre|brand|country|region|city|group|class|segment|department",
    "user": "user|customer|client|member|person|visitor|guest|household|account|reader|listener|viewer|"
    "player|shopper|buyer|subscriber|student|reviewer|rater|^uid$",
    "item": "item|product|sku|stock|title|movie|film|book|song|track|artist|article|content|video|page|game|"
    "course|isbn|asin|^iid$",
    "visit": "session|visit|order|invoice|basket|cart|transaction|receipt",
}
"""The first that matches counts, so `user_country` is a context."""
LATEST_EVENTS = 100_000
BLOCK = 4  # events
CLEAR_BURSTS, CLEAR_SKEW = 0.05, 0.25


def users_and_items(observations: Observations, spec: AnySpec) -> list[int]:
    """The numbers of those two modes. The rest are context."""
    roles = spec.roles or inferred_roles(observations, spec)
    if roles.user == roles.item:
        raise InvalidInput(f"spec.roles: the user and the item are both {roles.user!r}; name two modes")
    return [mode_number(observations.modes, name, f"spec.roles.{role}") for role, name in roles]


def inferred_roles(observations: Observations, spec: AnySpec) -> Roles:
    modes, sizes = observations.modes, observations.used_shape
    timed = [is_dated(mode) or (spec.time is not None and mode.name == spec.time.mode) for mode in modes]
    named = [
        next((role for role, words in NAMES.items() if re.search(words, m.name.lower())), "") for m in modes
    ]
    by_size = sorted(range(len(modes)), key=lambda m: (timed[m], -sizes[m], modes[m].name))
    # A mode of a few labels beside two large ones is context, whatever its name.
    large = [m for m in by_size if not timed[m] and sizes[m] ** 2 >= sizes[by_size[1]]]
    user = next((m for role in ("user", "visit") for m in large if named[m] == role), None)
    item = next((m for m in large if named[m] == "item"), None)
    rest = sorted(
        (m for m in by_size if m not in (user, item)), key=lambda m: (timed[m], named[m] == "visit")
    )
    if user is None and item is None:
        user, item = rest[:2]
        user, item = (item, user) if timed[item] or _acts_more(observations, item, user) else (user, item)
    return Roles(
        user=modes[rest[0] if user is None else user].name, item=modes[rest[0] if item is None else item].name
    )


def _acts_more(observations: Observations, mode: int, other: int) -> bool:
    """Clearly. A user's events come in bursts, and users differ less in their counts than items do."""
    if abs(lead := _bursts(observations, mode) - _bursts(observations, other)) > CLEAR_BURSTS:
        return lead > 0
    return _skew(observations, other) - _skew(observations, mode) > CLEAR_SKEW


def _bursts(observations: Observations, mode: int) -> float:
    """The share of the events that repeat a label within a few events, beyond chance."""
    if not observations.events:
        return 0.0
    events = observations.events.only(slice(-LATEST_EVENTS, None))
    labels, blocks = events.index[mode], np.searchsorted(events.times, events.times) // BLOCK
    shuffled = np.random.default_rng(0).permutation(labels)
    by_chance, distinct = (len(np.unique(blocks << 32 | some)) for some in (shuffled, labels))
    return (by_chance - distinct) / len(labels)


def _skew(observations: Observations, mode: int) -> float:
    """The squared coefficient of variation of the labels' counts, beyond a Poisson's."""
    counts = observations.counts[mode]
    counts = counts[counts > 0]
    return max(float((counts.var() - counts.mean()) / counts.mean() ** 2), 0.0) if len(counts) else 0.0

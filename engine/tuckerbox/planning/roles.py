"""Which data have users and items, and which of those are ranked by a user's next item."""

import numpy as np

from tuckerbox.data.observations import Observations
from tuckerbox.data.roles import inferred_roles, users_and_items
from tuckerbox.likelihoods.profile import MOST_LEVELS, pile_up
from tuckerbox.spec import AnySpec

MOST_RATED = 0.25  # of the pairs. Beyond it, as in a questionnaire, nobody chose what to rate.
LEARNING_EVENTS = 3_000_000  # of more, the ranker learns its few weights from a sample of the users


def with_roles(observations: Observations, spec: AnySpec) -> AnySpec:
    """Checked if given, and else inferred for implicit feedback, events and ratings."""
    logged = observations.absence.ranks or observations.events
    if spec.roles is None and (logged or (not spec.time and on_a_scale(observations))):
        inferred = spec.model_copy(update={"roles": inferred_roles(observations, spec)})
        users, items = (observations.used_shape[mode] for mode in users_and_items(observations, inferred))
        return inferred if logged or observations.distinct < MOST_RATED * users * items else spec
    if spec.roles:
        users_and_items(observations, spec)
    return spec


def on_a_scale(observations: Observations) -> bool:
    values = observations.values[:: len(observations.values) // 10_000 + 1]
    if not observations.absence.unknown or not 1 < len(np.unique(values)) <= MOST_LEVELS:
        return False
    return pile_up(values, values.max())  # counts thin out towards their top


def has_ranker(observations: Observations, spec: AnySpec) -> bool:
    """Implicit feedback without times has only its factors to go by."""
    return bool(spec.roles and (observations.events or not observations.absence.ranks))


def ranker_bytes(observations: Observations, spec: AnySpec, spilled: bool = False) -> int:
    """Roughly: the sampled choices, the folds' events, the others unless `spilled`, and a few fits' rows."""
    if not has_ranker(observations, spec):
        return 0
    count = len((observations.events or observations).values)
    learned = min(count, LEARNING_EVENTS)
    others = 0 if spilled else 60 * (count - learned)
    return min(1000 * count, 300_000_000) + 200 * learned + others + 3000 * sum(observations.shape)

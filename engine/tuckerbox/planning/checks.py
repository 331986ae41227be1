"""The faults of a spec that only its dataset shows."""

import math

from tuckerbox.data.modes import mode_number
from tuckerbox.data.observations import Observations
from tuckerbox.data.timeline import Timeline, is_dated
from tuckerbox.errors import InvalidInput
from tuckerbox.likelihoods.by_slice import Families
from tuckerbox.model.kinds import MAX_CORE, MAX_POSTERIOR_CORE, recipe_for
from tuckerbox.spec import AnySpec, CpSpec, Time, ranks_of

MAX_WRITTEN_OUT = 20_000_000  # cells of an absent=zero tensor that a likelihood may need to visit one by one


def check_modes(observations: Observations, spec: AnySpec) -> None:
    for name in spec.damping or ():
        mode_number(observations.modes, name, "spec.damping")
    if len({mode_number(observations.modes, name, "spec.order") for name in spec.order or ()}) < len(
        spec.order or ()
    ):
        raise InvalidInput("spec.order: it names a mode twice")
    if not isinstance(spec, CpSpec):
        return
    second = spec.without_context and spec.without_context.pooled
    for field, names in ("spec.pooled", spec.pooled), ("spec.without_context.pooled", second):
        if names is not None and not observations.absence.ranks:
            raise InvalidInput(f"{field}: it is for a dataset that was uploaded with absent=implicit")
        for name in names or ():
            mode_number(observations.modes, name, field)


def check_likelihood(observations: Observations, spec: AnySpec, families: Families) -> None:
    if families.plain:
        return
    if (recipe := recipe_for(spec)).more_general:
        raise InvalidInput(
            f"spec.likelihood: {spec.kind} takes one gaussian likelihood only; "
            f"kind {recipe.more_general!r} takes any, also per slice"
        )
    if recipe.rows == "nonnegative":
        raise InvalidInput(
            "spec.likelihood: a nonnegative fit takes one gaussian likelihood only; leave out `nonnegative`, "
            "since the other likelihoods keep predictions in their own range"
        )
    if observations.absence.ranks:
        raise InvalidInput(
            "spec.likelihood: absent=implicit is fitted by weighted least squares; use gaussian"
        )
    most_cells = max(MAX_WRITTEN_OUT, 10 * len(observations.values))
    if observations.absence.measured and observations.size > most_cells:
        raise InvalidInput(
            f"spec.likelihood: this likelihood must visit all {observations.size:,} cells, zeros too, "
            f"and the limit is {MAX_WRITTEN_OUT:,}; use gaussian, which costs only the listed cells"
        )


def with_time(observations: Observations, spec: AnySpec, families: Families) -> AnySpec:
    if (recipe := recipe_for(spec)).walks:
        spec = _dynamic(observations, spec)
    if spec.time is None:
        return spec
    if not recipe.takes_time:
        raise InvalidInput(
            "spec.time: this kind has no prior for time to shape; use 'bayesian_cp', 'cp' without "
            "`nonnegative`, 'ptucker' or leave out `kind`"
        )
    mode = mode_number(observations.modes, spec.time.mode, "spec.time.mode")
    if mode == families.by:
        raise InvalidInput(
            f"spec.time.mode: {spec.time.mode!r} is also spec.likelihood.by; it can be only one of them"
        )
    Timeline.of(observations.modes[mode], spec.time).periods(spec.time.seasons)  # refuses what does not fit
    return spec


def _dynamic(observations: Observations, spec: AnySpec) -> AnySpec:
    if len(observations.modes) < 3:
        raise InvalidInput(
            "spec.kind: dynamic needs a time mode and two more; for a matrix use 'bayesian_cp' with `time`"
        )
    if not observations.absence.unknown and not cheap_to_list(observations):
        raise InvalidInput(
            f"spec.kind: dynamic would visit all {observations.size:,} cells, the absent ones "
            "too; use 'bayesian_cp' with `time`"
        )
    if spec.time and spec.time.seasons:
        raise InvalidInput(
            "spec.time.seasons: dynamic has random walks and no seasons; use 'bayesian_cp' with `time`"
        )
    dated = [mode.name for mode in observations.modes if is_dated(mode)]
    if not spec.time and len(dated) != 1:
        names = [mode.name for mode in observations.modes]
        raise InvalidInput(
            f'spec.time: dynamic needs to know which of {names} is time; add "time": {{"mode": NAME}}'
        )
    time = (spec.time or Time(mode=dated[0])).model_copy(update={"seasons": []})
    return spec.model_copy(update={"time": time})


def check_rank(observations: Observations, spec: AnySpec) -> None:
    order, recipe = len(observations.modes), recipe_for(spec)
    if recipe.singular and not recipe.core and order != 2:
        raise InvalidInput(
            f"spec.kind: svd takes a matrix and this dataset has {order} modes; use 'hosvd' or 'cp'"
        )
    if spec.rank == "auto" or recipe.any_rank:
        return
    ranks = ranks_of(spec, order)
    if len(ranks) != order:
        names = [mode.name for mode in observations.modes]
        raise InvalidInput(f"spec.rank: {len(ranks)} ranks for {order} modes; give one for each of {names}")
    for mode, rank in zip(observations.modes, ranks, strict=True):
        if rank > len(mode):
            raise InvalidInput(
                f"spec.rank: rank {rank} is above the size of the mode {mode.name!r}; "
                f"give it at most {len(mode)}"
            )
    limit = MAX_CORE if recipe.core == "point" else MAX_POSTERIOR_CORE
    if recipe.core and math.prod(ranks) > limit:
        raise InvalidInput(
            f"spec.rank: the core would have {math.prod(ranks):,} entries and this kind takes at most "
            f"{limit:,}; lower the ranks, or use 'bayesian_cp', which has no core"
            + ("" if recipe.core == "point" else ", or 'etf', which keeps no posterior on it")
        )


def cheap_to_list(observations: Observations) -> bool:
    """Whether absent zeros may as well become listed cells."""
    return observations.absence.measured and observations.size <= max(100_000, 10 * len(observations.values))

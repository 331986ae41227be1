"""What can be known about a job before it runs: its faults, its likelihoods and its memory."""

import math
from dataclasses import dataclass

import numpy as np

from tuckerbox import spec as specs
from tuckerbox.algebra import packed
from tuckerbox.arrays import Mask
from tuckerbox.data.merge import Merged, merge, novel
from tuckerbox.data.modes import mode_number
from tuckerbox.data.observations import Observations
from tuckerbox.data.seasonality import find_seasons
from tuckerbox.data.timeline import Timeline, is_dated
from tuckerbox.errors import InvalidInput
from tuckerbox.likelihoods.by_slice import ONE_GAUSSIAN, Families, check_support, infer, mixed_mode, named
from tuckerbox.model import Model
from tuckerbox.model.kinds import Recipe, recipe_for
from tuckerbox.planning import support, wild_values
from tuckerbox.spec import AnySpec

MAX_POSTERIOR_CORE = 4096  # entries of a core whose K x K precision is formed
OTHER_UNITS = 1000.0
MAX_CORE = 2_000_000
MAX_WRITTEN_OUT = 20_000_000  # cells of an absent=zero tensor that a likelihood may need to visit one by one
GAUSSIAN_ONLY = {"svd": "cp", "hosvd": "etf", "tucker": "etf", "ptucker": "betf"}  # and what takes any family


@dataclass(frozen=True)
class Plan:
    spec: AnySpec
    """With the likelihood resolved, unless the kind is "auto". The rank may still be "auto"."""
    families: Families
    memory_bytes: int
    cells: Observations
    """Those to fit: all but the wild ones."""


@dataclass(frozen=True, eq=False)
class UpdatePlan:
    plan: Plan
    merged: Merged
    unfitted: Mask | None = None
    """Which of the plan's cells the parent was not fitted to."""
    afresh: AnySpec | None = None
    """The spec to fit all the cells by, where the parent is no place to start from."""


def plan(observations: Observations, spec: AnySpec) -> Plan:
    if _screened(observations, spec):
        observations = observations.without(wild_values.in_first_fit(observations))
    return _plan(observations, spec)


def plan_update(parent: Model, observations: Observations) -> UpdatePlan:
    """For continuing a model with these cells."""
    merged, spec = merge(parent.observations, observations), parent.report.spec
    cells, selection = merged.observations, parent.report.selection
    if selection and selection.asked:  # a model of the mean alone; more cells may show some structure
        return UpdatePlan(plan(cells, selection.asked), merged, afresh=selection.asked)
    new = novel(cells, merged.positions, parent.observations)
    unfitted = novel(cells, merged.positions, parent.fitted) if len(parent.set_aside) else new
    wild = (
        wild_values.in_update(parent, merged, new, unfitted) if _screened(cells, spec) else np.zeros_like(new)
    )
    wild &= not wild.all()  # every value was replaced, and no other is left to go by
    kept = cells.without(wild)
    if _in_other_units(parent, kept, merged):
        return UpdatePlan(plan(cells, spec), merged, afresh=spec)
    return UpdatePlan(_plan(kept, spec), merged, unfitted[~wild])


def check_update(parent: Model, observations: Observations) -> Plan:
    return plan_update(parent, observations).plan


def _in_other_units(parent: Model, cells: Observations, merged: Merged) -> bool:
    """Whether a slice's range has changed too much for the parent's scale and noise to be a start."""
    by = parent.predictor.by
    before = wild_values.ranges(parent.fitted, by)[0 if by is None else merged.positions[by]]
    after = wild_values.ranges(cells, by)[:-1]
    changed = np.maximum(before, after) / OTHER_UNITS > np.minimum(before, after)
    return cells.absent != "implicit" and bool(changed.any())


def is_exact(observations: Observations, spec: AnySpec) -> bool:
    """Whether this is the singular value decomposition of a whole tensor, which takes it just as it is."""
    zeros = observations.absent == "zero"
    whole = not observations.gaps.size if zeros else len(observations.values) >= observations.size
    return spec.kind in ("svd", "hosvd") and whole


def _screened(observations: Observations, spec: AnySpec) -> bool:
    """An implicit value counts only by its logarithm."""
    return (
        spec.wild_values != "fit" and observations.absent != "implicit" and not is_exact(observations, spec)
    )


def _plan(observations: Observations, spec: AnySpec) -> Plan:
    if not len(observations.values) and observations.absent == "missing":
        raise InvalidInput("the dataset has no observed value to fit")
    for name in spec.damping or ():
        mode_number(observations.modes, name, "spec.damping")
    _check_pooled(observations, spec)
    families = support.allowing(observations, spec, _families(observations, spec))
    _check_likelihood(observations, spec, families)
    check_support(observations, families)
    support.check(observations, spec, families.by)
    spec = _with_time(observations, spec, families)
    if isinstance(spec, specs.AutoSpec):
        likely = specs.BayesianCpSpec(rank=spec.rank)
        return Plan(spec, families, memory(observations, likely, families), observations)
    spec = spec.model_copy(update={"likelihood": families.as_spec(observations)})
    _check_rank(observations, spec, recipe_for(spec, families))
    return Plan(spec, families, memory(observations, spec, families), observations)


def ranks_of(spec: AnySpec, order: int) -> tuple[int, ...]:
    assert spec.rank != "auto"
    return tuple(spec.rank) if isinstance(spec.rank, list) else (spec.rank,) * order


def writes_out_zeros(observations: Observations, families: Families) -> bool:
    """Whether absent zeros become listed cells: where that is cheap, or the likelihood needs it."""
    cheap = observations.size <= max(100_000, 10 * len(observations.values))
    return observations.absent == "zero" and (cheap or not families.plain)


def labels_used(observations: Observations) -> list[Mask]:
    """By mode, which labels have a cell."""
    masks = [np.zeros(size, bool) for size in observations.shape]
    for mask, labels in zip(masks, observations.index, strict=True):
        mask[labels] = True
    return masks


def used_shape(observations: Observations) -> tuple[int, ...]:
    return tuple(max(int(mask.sum()), 1) for mask in labels_used(observations))


def unknowns(shape: tuple[int, ...], ranks: tuple[int, ...], with_core: bool) -> int:
    rows = sum(size * rank for size, rank in zip(shape, ranks, strict=True))
    return rows + (math.prod(ranks) - sum(rank**2 for rank in ranks) if with_core else 0)


def generous_rank(observations: Observations) -> int:
    """A CP rank to start from, which the priors can afford: less with few cells for each label."""
    cells_a_label = len(observations.values) / sum(used_shape(observations))
    rank = 32 if cells_a_label > 50 or len(observations.shape) > 3 else 16
    if observations.absent == "implicit":
        rank = 64
    return min(rank, useful_rank(observations))


def useful_rank(observations: Observations) -> int:
    """No tensor has a CP rank above its size over its largest mode's. Two more serve the biases."""
    shape = used_shape(observations)
    return math.prod(shape) // max(shape) + 2


def with_seasons(observations: Observations, time: specs.Time) -> specs.Time:
    if time.seasons is not None:
        return time
    mode = mode_number(observations.modes, time.mode, "spec.time.mode")
    times = Timeline.of(observations.modes[mode]).times
    return specs.Time(mode=time.mode, seasons=find_seasons(observations, mode, times))


def _families(observations: Observations, spec: AnySpec) -> Families:
    if spec.likelihood != "auto":
        return named(observations, spec.likelihood)
    least_squares = spec.kind in GAUSSIAN_ONLY or getattr(spec, "nonnegative", False)
    if least_squares or observations.absent == "implicit":
        return ONE_GAUSSIAN
    with_zeros = observations.absent == "zero"
    if with_zeros and (spec.kind == "cp" or not writes_out_zeros(observations, ONE_GAUSSIAN)):
        return ONE_GAUSSIAN
    time_mode = spec.time.mode if spec.time else None
    if spec.kind != "cp" and (by := mixed_mode(observations, time_mode)) is not None:
        return named(observations, specs.PerSlice(by=observations.modes[by].name))
    name = infer(observations.values, with_zeros)
    return ONE_GAUSSIAN if spec.kind == "cp" and name != "bernoulli" else Families(None, (name,))


def _check_pooled(observations: Observations, spec: AnySpec) -> None:
    if not isinstance(spec, specs.CpSpec):
        return
    second = spec.without_context and spec.without_context.pooled
    for field, names in ("spec.pooled", spec.pooled), ("spec.without_context.pooled", second):
        if names is not None and observations.absent != "implicit":
            raise InvalidInput(f"{field}: it is for a dataset that was uploaded with absent=implicit")
        for name in names or ():
            mode_number(observations.modes, name, field)


def _check_likelihood(observations: Observations, spec: AnySpec, families: Families) -> None:
    if families.plain:
        return
    if spec.kind in GAUSSIAN_ONLY:
        raise InvalidInput(
            f"spec.likelihood: {spec.kind} takes one gaussian likelihood only; "
            f"kind {GAUSSIAN_ONLY[spec.kind]!r} takes any, also per slice"
        )
    if getattr(spec, "nonnegative", False):
        raise InvalidInput(
            "spec.likelihood: a nonnegative fit takes one gaussian likelihood only; leave out `nonnegative`, "
            "since the other likelihoods keep predictions in their own range"
        )
    if observations.absent == "implicit":
        raise InvalidInput(
            "spec.likelihood: absent=implicit is fitted by weighted least squares; use gaussian"
        )
    most_cells = max(MAX_WRITTEN_OUT, 10 * len(observations.values))
    if observations.absent == "zero" and observations.size > most_cells:
        raise InvalidInput(
            f"spec.likelihood: this likelihood must visit all {observations.size:,} cells, zeros too, "
            f"and the limit is {MAX_WRITTEN_OUT:,}; use gaussian, which costs only the listed cells"
        )


def _with_time(observations: Observations, spec: AnySpec, families: Families) -> AnySpec:
    if spec.kind == "dynamic":
        spec = _dynamic(observations, spec)
    if spec.time is None:
        return spec
    if spec.kind in ("svd", "hosvd", "tucker") or getattr(spec, "nonnegative", False):
        raise InvalidInput(
            "spec.time: this kind has no prior for time to shape; use 'bayesian_cp', 'cp' without "
            "`nonnegative`, 'ptucker' or leave out `kind`"
        )
    mode = mode_number(observations.modes, spec.time.mode, "spec.time.mode")
    if mode == families.by:
        raise InvalidInput(
            f"spec.time.mode: {spec.time.mode!r} is also spec.likelihood.by; it can be only one of them"
        )
    Timeline.of(observations.modes[mode])  # refuses labels that are no times
    return spec


def _dynamic(observations: Observations, spec: AnySpec) -> AnySpec:
    if len(observations.modes) < 3:
        raise InvalidInput(
            "spec.kind: dynamic needs a time mode and two more; for a matrix use 'bayesian_cp' with `time`"
        )
    if observations.absent != "missing" and not writes_out_zeros(observations, ONE_GAUSSIAN):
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
    time = specs.Time(mode=spec.time.mode if spec.time else dated[0], seasons=[])
    return spec.model_copy(update={"time": time})


def _check_rank(observations: Observations, spec: AnySpec, recipe: Recipe) -> None:
    order = len(observations.modes)
    if spec.kind == "svd" and order != 2:
        raise InvalidInput(
            f"spec.kind: svd takes a matrix and this dataset has {order} modes; use 'hosvd' or 'cp'"
        )
    if spec.rank == "auto" or (recipe.core is None and spec.kind != "svd"):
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
    limit = MAX_CORE if recipe.core == "mode" else MAX_POSTERIOR_CORE
    if recipe.core and math.prod(ranks) > limit:
        raise InvalidInput(
            f"spec.rank: the core would have {math.prod(ranks):,} entries and this kind takes at most "
            f"{limit:,}; lower the ranks, or use 'bayesian_cp', which has no core"
            + ("" if recipe.core == "mode" else ", or 'etf', which keeps no posterior on it")
        )


def memory(observations: Observations, spec: AnySpec, families: Families) -> int:
    """A rough peak of the fit's process, in bytes."""
    recipe, order = recipe_for(spec, families), len(observations.shape)
    ranks = (generous_rank(observations),) * order if spec.rank == "auto" else ranks_of(spec, order)
    if spec.rank == "auto" and recipe.core:
        ranks = tuple(min(size, round(MAX_POSTERIOR_CORE ** (1 / order)), 32) for size in observations.shape)
    cells = observations.size if writes_out_zeros(observations, families) else len(observations.values)
    per_cell = 4 * order * (order + 4) + (110 if recipe.centred else 30)
    draws = min(recipe.members, 8 + 2e8 / (4 * sum(observations.shape) * max(ranks)))
    kept = 12 * draws if recipe.rows == "draw" else 0
    moments = {"draw": 0, "moments": 24 * recipe.members}.get(recipe.rows, 12)
    rows = sum(
        size * (rank * (64 + kept) + packed.width(rank) * moments)
        for size, rank in zip(observations.shape, ranks, strict=True)
    )
    core = 0 if recipe.core is None else 64 * min(math.prod(ranks), MAX_POSTERIOR_CORE) ** 2
    return int(300_000_000 + cells * per_cell + rows + core)

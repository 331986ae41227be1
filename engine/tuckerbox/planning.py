"""What can be known about a job before it runs: its faults, its likelihoods and its memory."""

import math
from dataclasses import dataclass

import numpy as np

from tuckerbox import families as likelihoods
from tuckerbox import spec as specs
from tuckerbox.algebra import packed
from tuckerbox.errors import InvalidInput
from tuckerbox.families import Families
from tuckerbox.observations import Observations
from tuckerbox.recipe import Recipe, recipe_for
from tuckerbox.spec import AnySpec

MAX_POSTERIOR_CORE = 4096  # entries of a core whose K x K precision is formed
MAX_CORE = 2_000_000
MAX_WRITTEN_OUT = 20_000_000  # cells of an absent=zero tensor that a likelihood may need to visit one by one
GAUSSIAN_ONLY = {"svd": "cp", "hosvd": "etf", "tucker": "etf", "ptucker": "betf"}  # and what takes any family


@dataclass(frozen=True)
class Plan:
    spec: AnySpec
    """With the likelihood resolved, unless the kind is "auto". The rank may still be "auto"."""
    families: Families
    memory_bytes: int


def plan(observations: Observations, spec: AnySpec) -> Plan:
    if not len(observations.values) and observations.absent == "missing":
        raise InvalidInput("the dataset has no observed value to fit")
    families = _families(observations, spec)
    _check_likelihood(observations, spec, families)
    likelihoods.check_support(observations, families)
    if isinstance(spec, specs.AutoSpec):
        likely = specs.BayesianCpSpec(rank=spec.rank)
        return Plan(spec, families, _memory(observations, likely, families))
    spec = spec.model_copy(update={"likelihood": families.as_spec(observations)})
    _check_rank(observations, spec, recipe_for(spec, families))
    return Plan(spec, families, _memory(observations, spec, families))


def ranks_of(spec: AnySpec, order: int) -> tuple[int, ...]:
    assert spec.rank != "auto"
    return tuple(spec.rank) if isinstance(spec.rank, list) else (spec.rank,) * order


def core_limit(recipe: Recipe) -> int:
    return MAX_CORE if recipe.core == "mode" else MAX_POSTERIOR_CORE


def writes_out_zeros(observations: Observations, families: Families) -> bool:
    """Whether absent zeros become listed cells: where that costs little, or the likelihood leaves no choice."""
    cheap = observations.size <= max(100_000, 10 * len(observations.values))
    return observations.absent == "zero" and (cheap or not families.plain)


def generous_rank(observations: Observations) -> int:
    """A CP rank that learned priors can afford: about two cells an unknown, and at most 64."""
    cells = len(observations.values) * (1 if observations.absent == "missing" else 4)
    affordable = cells / (2 * sum(observations.shape))
    useful = min(observations.shape) + 2 if len(observations.shape) == 2 else 64
    return int(min(16 * np.clip(round(affordable / 16), 1, 4), useful))


def _families(observations: Observations, spec: AnySpec) -> Families:
    if spec.likelihood != "auto":
        return likelihoods.named(observations, spec.likelihood)
    gaussian = Families(None, ("gaussian",))
    least_squares = spec.kind in GAUSSIAN_ONLY or getattr(spec, "nonnegative", False)
    if least_squares or observations.absent == "implicit":
        return gaussian
    if observations.absent == "zero" and (spec.kind == "cp" or not writes_out_zeros(observations, gaussian)):
        return gaussian
    if spec.kind != "cp" and (by := likelihoods.mixed_mode(observations)) is not None:
        return likelihoods.named(observations, specs.PerSlice(by=observations.modes[by].name))
    name = likelihoods.infer(observations.values, observations.absent == "zero")
    return gaussian if spec.kind == "cp" and name != "bernoulli" else Families(None, (name,))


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
    if observations.absent == "zero" and observations.size > max(
        MAX_WRITTEN_OUT, 10 * len(observations.values)
    ):
        raise InvalidInput(
            f"spec.likelihood: this likelihood must visit all {observations.size:,} cells, the absent zeros too, "
            f"and the limit is {MAX_WRITTEN_OUT:,}; use gaussian, which costs only the listed cells"
        )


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
                f"spec.rank: rank {rank} is above the size of the mode {mode.name!r}; give it at most {len(mode)}"
            )
    if recipe.core and math.prod(ranks) > core_limit(recipe):
        raise InvalidInput(
            f"spec.rank: the core would have {math.prod(ranks):,} entries and this kind takes at most "
            f"{core_limit(recipe):,}; lower the ranks, or use 'bayesian_cp', which has no core"
            + ("" if recipe.core == "mode" else ", or 'etf', which keeps no posterior on it")
        )


def _memory(observations: Observations, spec: AnySpec, families: Families) -> int:
    """A rough peak of the fit's process, in bytes."""
    recipe, order = recipe_for(spec, families), len(observations.shape)
    ranks = (generous_rank(observations),) * order if spec.rank == "auto" else ranks_of(spec, order)
    if spec.rank == "auto" and recipe.core:
        ranks = tuple(min(size, round(MAX_POSTERIOR_CORE ** (1 / order)), 32) for size in observations.shape)
    cells = observations.size if writes_out_zeros(observations, families) else len(observations.values)
    per_cell = 4 * order * (order + 4) + (110 if recipe.centred else 30)
    kept = recipe.members * 12 if recipe.rows == "draw" else 0
    moments = {"draw": 0, "moments": 24 * recipe.members}.get(recipe.rows, 12)
    rows = sum(
        size * (rank * (64 + kept) + packed.width(rank) * moments)
        for size, rank in zip(observations.shape, ranks, strict=True)
    )
    core = 0 if recipe.core is None else 64 * min(math.prod(ranks), MAX_POSTERIOR_CORE) ** 2
    return 300_000_000 + cells * per_cell + rows + core

"""A spec, checked against the cells that it is to be fitted to."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tuckerbox.algebra import packed
from tuckerbox.data import attributes
from tuckerbox.data.modes import mode_number
from tuckerbox.data.observations import Observations
from tuckerbox.data.seasonality import find_seasons
from tuckerbox.data.timeline import Timeline
from tuckerbox.errors import InvalidInput
from tuckerbox.likelihoods import FAMILIES
from tuckerbox.likelihoods.by_slice import ONE_GAUSSIAN, Families, infer, mixed_mode, named, slice_values
from tuckerbox.model.kinds import MAX_POSTERIOR_CORE, Recipe, recipe_for
from tuckerbox.planning import checks, roles, support, wild_values
from tuckerbox.spec import AnySpec, AutoSpec, PerSlice, Time, ranks_of


@dataclass(frozen=True, eq=False)
class Plan:
    """What goes down the layers. The search hands it on with the spec resolved, or with a fold's cells."""

    observations: Observations
    """Those to fit: all but the wild ones."""
    spec: AnySpec
    """With the likelihood resolved, unless the kind is "auto". The rank may still be "auto"."""
    families: Families

    @classmethod
    def checked(cls, observations: Observations, spec: AnySpec) -> Self:
        if not len(observations.values) and observations.absence.unknown:
            raise InvalidInput("the dataset has no observed value to fit")
        checks.check_modes(observations, spec)
        spec = roles.with_roles(observations, spec)
        attributes.check_keys(observations, spec.time)
        families = support.allowing(observations, spec, _families(observations, spec))
        checks.check_likelihood(observations, spec, families)
        support.check(observations, spec, families)
        spec = checks.with_time(observations, spec, families)
        if not isinstance(spec, AutoSpec):
            spec = spec.model_copy(update={"likelihood": families.as_spec(observations)})
        checks.check_rank(observations, spec)
        return cls(observations, spec, families)

    def prepared(self) -> "Plan":
        """With the work done that a submission need not wait for: zeros listed, and seasons found."""
        cells, spec = self.observations, self.spec
        cells = cells.with_zeros_listed() if self.lists_zeros else cells
        spec = spec.model_copy(update={"time": spec.time and with_seasons(cells, spec.time)})
        return Plan(cells, spec, self.families)

    def with_spec(self, resolved: AnySpec) -> "Plan":
        assert resolved.likelihood != "auto"
        return Plan(self.observations, resolved, named(self.observations, resolved.likelihood))

    @cached_property
    def recipe(self) -> Recipe:
        recipe = recipe_for(self.spec)
        plain = self.families.plain and self.spec.time is None
        return recipe if plain else replace(recipe, centred=True)

    @property
    def ranks(self) -> tuple[int, ...]:
        return ranks_of(self.spec, len(self.observations.modes))

    @property
    def memory_bytes(self) -> int:
        """A rough peak of the fit's process."""
        recipe, shape, order = self.recipe, self.observations.shape, len(self.observations.shape)
        ranks = (generous_rank(self.observations),) * order if self.spec.rank == "auto" else self.ranks
        if self.spec.rank == "auto" and recipe.core:
            ranks = tuple(min(size, round(MAX_POSTERIOR_CORE ** (1 / order)), 32) for size in shape)
        kept = 12 * min(recipe.members, 8 + 2e8 / (4 * sum(shape) * max(ranks))) if recipe.drawn else 0
        moments = {"draw": 0, "moments": 24 * recipe.members}.get(recipe.rows, 12)
        by_row = [rank * (64 + kept) + packed.width(rank) * moments for rank in ranks]
        rows = np.dot(shape, by_row)
        core = 0 if recipe.core is None else 64 * min(math.prod(ranks), MAX_POSTERIOR_CORE) ** 2
        described = sum(
            10 * mode.attributes.columns.nbytes + len(mode) * rank * (100 + kept)
            for mode, rank in zip(self.observations.modes, ranks, strict=True)
            if mode.attributes
        )
        return int(
            300_000_000
            + self.cell_bytes
            + rows
            + core
            + described
            + roles.ranker_bytes(self.observations, self.spec, spilled=True)
        )

    @property
    def cell_bytes(self) -> int:
        """The part of `memory_bytes` that a cluster would take over."""
        cells, order = self.observations, len(self.observations.shape)
        count = cells.size if self.lists_zeros else len(cells.values)
        events = roles.ranker_bytes(cells, self.spec) - roles.ranker_bytes(cells, self.spec, spilled=True)
        return count * (4 * order * (order + 4) + (110 if self.recipe.centred else 30)) + events

    @property
    def lists_zeros(self) -> bool:
        needed = self.observations.absence.measured and not self.families.plain
        return needed or checks.cheap_to_list(self.observations)


def plan_fit(observations: Observations, spec: AnySpec) -> Plan:
    if is_screened(observations, spec):
        observations = observations.without(wild_values.in_first_fit(observations))
    return Plan.checked(observations, spec)


def is_exact(observations: Observations, spec: AnySpec) -> bool:
    """Whether this is the singular value decomposition of a whole tensor, which takes it just as it is."""
    zeros = observations.absence.measured
    whole = not observations.gaps.size if zeros else len(observations.values) >= observations.size
    return recipe_for(spec).singular and whole


def is_screened(observations: Observations, spec: AnySpec) -> bool:
    """An implicit value counts only by its logarithm."""
    return spec.wild_values != "fit" and not observations.absence.ranks and not is_exact(observations, spec)


def generous_rank(observations: Observations) -> int:
    """A CP rank to start from, which the priors can afford: less with few cells for each label."""
    cells_a_label = observations.distinct / sum(observations.used_shape)
    rank = 32 if cells_a_label > 50 or len(observations.shape) > 3 else 16
    if observations.absence.ranks:
        rank = 64
    return min(rank, useful_rank(observations))


def useful_rank(observations: Observations) -> int:
    """No tensor has a CP rank above its size over its largest mode's. Two more serve the biases."""
    shape = observations.used_shape
    return math.prod(shape) // max(shape) + 2


def with_seasons(observations: Observations, time: Time) -> Time:
    if time.seasons is not None:
        return time
    mode = mode_number(observations.modes, time.mode, "spec.time.mode")
    line = Timeline.of(observations.modes[mode], time)
    periods = find_seasons(observations, mode, line.times, line.calendar.cycles)
    return time.model_copy(update={"seasons": [line.calendar.season(period) for period in periods]})


def _families(observations: Observations, spec: AnySpec) -> Families:
    if spec.likelihood != "auto":
        return named(observations, spec.likelihood)
    recipe, with_zeros = recipe_for(spec), observations.absence.measured
    if recipe.more_general or recipe.rows == "nonnegative" or observations.absence.ranks:
        return ONE_GAUSSIAN
    if with_zeros and not (recipe.centred and checks.cheap_to_list(observations)):
        return ONE_GAUSSIAN
    if recipe.centred and (by := mixed_mode(observations, spec.time.mode if spec.time else None)) is not None:
        return named(observations, PerSlice(by=observations.modes[by].name))
    name = infer(slice_values(observations, None)[0], with_zeros)
    # A kind without an offset is least squares, unless the values are flags.
    return Families(None, (name,)) if recipe.centred or FAMILIES[name].binary else ONE_GAUSSIAN

"""Each kind of model as a setting of the shared pieces."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from tuckerbox import spec as specs
from tuckerbox.inference.solve import Treatment
from tuckerbox.likelihoods.by_slice import ONE_GAUSSIAN, Families
from tuckerbox.spec import AnySpec

SPARE_RANK = 16  # from this rank on, a fit is taken to have more components than it needs


@dataclass(frozen=True)
class Recipe:
    rows: Treatment = "mode"
    core: Treatment | None = None
    """None for CP, whose core is the identity."""
    centred: bool = False
    """Whether an offset is fitted, even to Gaussian data."""
    learned_offsets: Literal["all", "single", "none"] = "all"
    """Those that are not just set from the mean: "single" is the one offset of data without slices."""
    learned_priors: bool = False
    label_noise: bool = False
    restarts: int = 1
    """Independent runs, whose members are pooled."""
    members: int = 1
    max_sweeps: int = 500
    tolerance: float = 1e-6

    def restart(self, number: int, rank: int) -> "Recipe":
        """Of one restart alone. A chain gets its share of the sweeps and of the draws."""
        if self.restarts == 1:
            return self
        # With components to spare, each restart would settle on an offset of its own, and a model has one.
        alone = replace(self, restarts=1, learned_offsets="none" if rank >= SPARE_RANK else "all")
        if self.rows != "draw":
            return replace(alone, members=1)
        sweeps = len(range(number, self.max_sweeps, self.restarts))
        return replace(alone, members=len(range(number, self.members, self.restarts)), max_sweeps=sweeps)


def recipe_for(spec: AnySpec, families: Families) -> Recipe:
    recipe = _of_kind(spec, families)
    if spec.max_sweeps:
        recipe = replace(recipe, max_sweeps=spec.max_sweeps)
    if spec.tolerance is not None and not isinstance(spec, specs.HosvdSpec):
        recipe = replace(recipe, tolerance=spec.tolerance or -math.inf)
    if recipe.rows == "draw":
        recipe = replace(recipe, restarts=min(recipe.restarts, recipe.members, recipe.max_sweeps))
    return recipe


def learns_priors(spec: AnySpec) -> bool:
    return _of_kind(spec, ONE_GAUSSIAN).learned_priors


def _of_kind(spec: AnySpec, families: Families) -> Recipe:
    match spec:
        case specs.SvdSpec():
            return Recipe()
        case specs.CpSpec():
            return Recipe(
                "nonnegative" if spec.nonnegative else "mode",
                centred=not families.plain or spec.time is not None,
            )
        case specs.TuckerSpec(nonnegative=True):
            return Recipe("nonnegative", "nonnegative")
        case specs.TuckerSpec() | specs.HosvdSpec():
            return Recipe(core="mode")
        case specs.EtfSpec():
            return Recipe(core="mode", centred=True, max_sweeps=200, tolerance=1e-5)
        case specs.PTuckerSpec() | specs.BetfSpec():
            return Recipe(core="moments", centred=True, max_sweeps=200, tolerance=1e-5)
        case specs.DynamicSpec():
            return Recipe(
                "moments",
                centred=True,
                learned_offsets="single",
                learned_priors=True,
                max_sweeps=100,
                tolerance=1e-5,
            )
        case specs.BayesianCpSpec() | specs.BayesianTuckerSpec():
            return _bayesian(spec)
    raise AssertionError(f"{spec.kind} is chosen before it is fitted")


def _bayesian(spec: specs.BayesianCpSpec | specs.BayesianTuckerSpec) -> Recipe:
    draws = spec.inference == "draws"
    treatment: Treatment = "draw" if draws else "moments"
    tucker = isinstance(spec, specs.BayesianTuckerSpec)
    return Recipe(
        rows=treatment,
        core=treatment if tucker else None,
        centred=True,
        learned_priors=True,
        label_noise=spec.noise != "shared",
        restarts=(spec.chains if draws else spec.members) or 1,
        members=spec.members or (64 if draws else 1),
        max_sweeps=400 if draws else 150,
        tolerance=1e-5,
    )

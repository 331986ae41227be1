"""Each kind of model as a setting of the shared pieces."""

import math
from dataclasses import dataclass, replace

from tuckerbox import spec as specs
from tuckerbox.families import Families
from tuckerbox.inference.update import Treatment
from tuckerbox.spec import AnySpec


@dataclass(frozen=True)
class Recipe:
    rows: Treatment = "mode"
    core: Treatment | None = None
    """None for CP, whose core is the identity."""
    centred: bool = False
    """Whether an offset is fitted, even to Gaussian data."""
    shifts_slices: bool = True
    """Whether each slice's offset is learned, and not just set from its mean."""
    learned_priors: bool = False
    label_noise: bool = False
    members: int = 1
    max_sweeps: int = 500
    tolerance: float = 1e-6


def recipe_for(spec: AnySpec, families: Families) -> Recipe:
    recipe = _of_kind(spec, families)
    if spec.max_sweeps:
        recipe = replace(recipe, max_sweeps=spec.max_sweeps)
    if spec.tolerance is not None and not isinstance(spec, specs.HosvdSpec):
        recipe = replace(recipe, tolerance=spec.tolerance or -math.inf)
    return recipe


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
                shifts_slices=False,
                learned_priors=True,
                max_sweeps=100,
                tolerance=1e-5,
            )
        case specs.BayesianCpSpec() | specs.BayesianTuckerSpec():
            return _bayesian(spec, families)
    raise AssertionError(f"{spec.kind} is chosen before it is fitted")


def _bayesian(spec: specs.BayesianCpSpec | specs.BayesianTuckerSpec, families: Families) -> Recipe:
    draws = spec.inference == "draws"
    treatment: Treatment = "draw" if draws else "moments"
    tucker = isinstance(spec, specs.BayesianTuckerSpec)
    return Recipe(
        rows=treatment,
        core=treatment if tucker else None,
        centred=True,
        learned_priors=True,
        label_noise=spec.noise != "shared",
        members=spec.members or (64 if draws else 1),
        max_sweeps=400 if draws else 150,
        tolerance=1e-5,
    )

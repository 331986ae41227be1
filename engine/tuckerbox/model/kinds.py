"""Each kind of model as a setting of the shared pieces. Code asks for these traits, not for names."""

import math
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from tuckerbox import spec as specs
from tuckerbox.spec import AnySpec

Treatment: TypeAlias = Literal["point", "nonnegative", "moments", "draw"]
"""What becomes of a block's posterior: its mode, its nonnegative mode, its moments, or a draw."""

SPARE_RANK = 16  # from this rank on, a fit is taken to have more components than it needs
MAX_POSTERIOR_CORE = 4096  # entries of a core whose K x K precision is formed
MAX_CORE = 2_000_000


@dataclass(frozen=True)
class Recipe:
    rows: Treatment = "point"
    core: Treatment | None = None
    """None for CP, whose core is the identity."""
    singular: bool = False
    """It stands for the singular values of the tensor, which are exact where that has no gaps."""
    walks: bool = False
    """Each row is a random walk over the time mode."""
    more_general: str | None = None
    """If it takes one Gaussian likelihood only, the kind that takes any."""
    takes_time: bool = True
    centred: bool = True
    """Whether an offset is fitted to plain Gaussian data. With time or another likelihood, one always is."""
    learned_offsets: Literal["all", "single", "none"] = "all"
    """Those that are not just set from the mean: "single" is the one offset of data without slices."""
    learned_priors: bool = False
    ridge_given: bool = False
    label_noise: bool = False
    restarts: int = 1
    """Independent runs, whose members are pooled."""
    members: int = 1
    max_sweeps: int = 200
    tolerance: float = 1e-5

    @property
    def drawn(self) -> bool:
        return self.rows == "draw"

    @property
    def any_rank(self) -> bool:
        """Whether the rank may exceed a mode's size."""
        return self.core is None and not self.singular

    def restart(self, number: int, rank: int) -> "Recipe":
        """Of one restart alone. A chain gets its share of the sweeps and of the draws."""
        if self.restarts == 1:
            return self
        # With components to spare, each restart would settle on an offset of its own, and a model has one.
        alone = replace(self, restarts=1, learned_offsets="none" if rank >= SPARE_RANK else "all")
        if not self.drawn:
            return replace(alone, members=1)
        sweeps = len(range(number, self.max_sweeps, self.restarts))
        return replace(alone, members=len(range(number, self.members, self.restarts)), max_sweeps=sweeps)


LEAST_SQUARES = Recipe(centred=False, max_sweeps=500, tolerance=1e-6)
_TUCKER = replace(LEAST_SQUARES, core="point", more_general="etf", takes_time=False)
_BAYESIAN = Recipe("draw", learned_priors=True, label_noise=True, members=64, max_sweeps=400)
KINDS = {
    "svd": replace(LEAST_SQUARES, singular=True, more_general="cp", takes_time=False),
    "cp": LEAST_SQUARES,
    "hosvd": replace(_TUCKER, singular=True),
    "tucker": _TUCKER,
    "ptucker": Recipe(core="moments", more_general="betf"),
    "etf": Recipe(core="point"),
    "betf": Recipe(core="moments"),
    "bayesian_cp": _BAYESIAN,
    "bayesian_tucker": replace(_BAYESIAN, core="draw"),
    "dynamic": Recipe("moments", walks=True, learned_offsets="single", learned_priors=True, max_sweeps=100),
    "auto": _BAYESIAN,  # what it starts from
}


def recipe_for(spec: AnySpec) -> Recipe:
    recipe = KINDS[spec.kind]
    ridge_given = getattr(spec, "ridge", None) is not None
    recipe = replace(recipe, max_sweeps=spec.max_sweeps or recipe.max_sweeps, ridge_given=ridge_given)
    if spec.tolerance is not None and not isinstance(spec, specs.HosvdSpec):  # whose tolerance is an error
        recipe = replace(recipe, tolerance=spec.tolerance or -math.inf)
    if isinstance(spec, specs.CpSpec | specs.TuckerSpec) and spec.nonnegative:
        return replace(recipe, rows="nonnegative", core=recipe.core and "nonnegative", takes_time=False)
    if not isinstance(spec, specs.Bayesian):
        return recipe
    recipe = replace(recipe, label_noise=spec.noise != "shared")
    if spec.inference == "draws":
        members = spec.members or recipe.members
        return replace(recipe, members=members, restarts=min(spec.chains or 1, members, recipe.max_sweeps))
    sweeps = spec.max_sweeps or 150
    recipe = replace(recipe, rows="moments", core=recipe.core and "moments", max_sweeps=sweeps)
    return replace(recipe, members=spec.members or 1, restarts=spec.members or 1)


def unknowns(shape: tuple[int, ...], ranks: tuple[int, ...], with_core: bool) -> int:
    rows = sum(size * rank for size, rank in zip(shape, ranks, strict=True))
    return rows + (math.prod(ranks) - sum(rank**2 for rank in ranks) if with_core else 0)

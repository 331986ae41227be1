"""What `auto` considers, from what the data look like."""

from typing import Any, NamedTuple

import numpy as np

from tuckerbox.arrays import Floats
from tuckerbox.data.observations import Observations
from tuckerbox.data.timeline import is_dated
from tuckerbox.likelihoods import FAMILIES
from tuckerbox.likelihoods.by_slice import ENOUGH_TO_TELL, ONE_GAUSSIAN, Families, slice_values
from tuckerbox.planning import support
from tuckerbox.planning.plan import with_seasons, writes_out_zeros
from tuckerbox.spec import AnySpec, BayesianCpSpec, FamilyName, PerSlice, Time

MOST_LEVELS = 20  # of a rating scale, which has no room for outliers
LEAST_TIMES = 8
FAR_OUT = 8.0  # robust standard deviations, beyond which a value hints at outliers


class Change(NamedTuple):
    name: str
    fields: dict[str, Any]
    margin: float = 0.0
    """How much more than usual it must gain."""


def starting_specs(
    observations: Observations, asked: AnySpec, families: Families, time: Time | None
) -> list[AnySpec]:
    """CP under each plausible likelihood, the likeliest first."""
    choices = [families] if asked.likelihood != "auto" else _likelihoods(observations, families)
    choices = list(dict.fromkeys(support.allowing(observations, asked, own) for own in choices))
    fields = asked.model_dump(exclude={"kind"}) | {"time": time}
    return [BayesianCpSpec(**fields | {"likelihood": own.as_spec(observations)}) for own in choices]


def safest(specs: list[AnySpec]) -> AnySpec:
    """When none can be tried: the likeliest, but with roots for the skewed amounts that it takes as Gaussian.

    One noise level for amounts that differ a thousandfold would drown the small ones.
    """
    rows = zip(*(_names(spec) for spec in specs), strict=True)
    names = ["sqrt_gaussian" if own[0] == "gaussian" and "sqrt_gaussian" in own else own[0] for own in rows]
    likelihood: object = names[0]
    if isinstance(first := specs[0].likelihood, PerSlice):
        likelihood = first.model_copy(update={"families": dict(zip(first.families, names, strict=True))})
    return specs[0].model_copy(update={"likelihood": likelihood})


def _names(spec: AnySpec) -> list[FamilyName]:
    assert spec.likelihood != "auto"
    return (
        [*spec.likelihood.families.values()] if isinstance(spec.likelihood, PerSlice) else [spec.likelihood]
    )


def changes(asked: AnySpec, best: AnySpec) -> list[Change]:
    found = []
    if any(FAMILIES[name].additive for name in _names(best)):
        found.append(Change("one noise level for all labels", {"noise": "shared"}, margin=0.02))
    if best.time and not asked.time:  # dropping it also takes forecasts away
        found.append(Change(f"treating {best.time.mode!r} as unordered", {"time": None}, margin=0.03))
    return found


def name_of(likelihood: str | PerSlice) -> str:
    return likelihood if isinstance(likelihood, str) else f"a family for each {likelihood.by!r}"


def _likelihoods(observations: Observations, likeliest: Families) -> list[Families]:
    if observations.absent != "missing" and not writes_out_zeros(observations, ONE_GAUSSIAN):
        return [likeliest]
    by = likeliest.by
    slices = [observations.values] if by is None else slice_values(observations, by)
    rivals = [
        _rivals(name, values, observations.absent == "zero")
        for name, values in zip(likeliest.names, slices, strict=True)
    ]
    rounds = range(max(map(len, rivals)))
    return [Families(by, tuple(own[min(number, len(own) - 1)] for own in rivals)) for number in rounds]


def _rivals(likeliest: FamilyName, values: Floats, with_zeros: bool) -> list[FamilyName]:
    if likeliest == "bernoulli" or len(values) < ENOUGH_TO_TELL or values.min() == values.max():
        return [likeliest]
    low, middle, high = np.quantile(values, [0.1, 0.5, 0.9])
    far_out = np.abs(values - middle).max() > FAR_OUT * (high - low) / 2.56
    many_levels = len(np.unique(values[:10_000])) > MOST_LEVELS
    names: list[FamilyName] = [likeliest]
    if likeliest == "negative_binomial":
        names += ["gaussian", "sqrt_gaussian"] if many_levels and middle > 0 else ["gaussian"]
        return [*names, "student_t"] if far_out and middle > 0 else names
    if values.min() >= 0 and high > 4 * low and values.mean() > middle and not with_zeros:
        if not FAMILIES["poisson"].outside(values).any() and values.max() > 10:
            names.append("negative_binomial")
        elif many_levels and values.min() > 0:
            names.append("gamma")
        if many_levels:
            names.append("sqrt_gaussian")
    if far_out or (many_levels and not {"negative_binomial", "gamma"} & set(names)):
        names.append("student_t")
    return names


def dates(observations: Observations, families: Families) -> Time | None:
    dated = [m for number, m in enumerate(observations.modes) if number != families.by and is_dated(m)]
    longest = max(dated, key=len, default=None)
    if longest is None or len(longest) < LEAST_TIMES:
        return None
    return with_seasons(observations, Time(mode=longest.name))

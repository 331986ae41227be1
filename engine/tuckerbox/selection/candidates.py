"""What `auto` considers, from what the data look like."""

from tuckerbox.arrays import Floats
from tuckerbox.data.observations import Observations
from tuckerbox.data.timeline import is_dated
from tuckerbox.likelihoods import FAMILIES
from tuckerbox.likelihoods.by_slice import ENOUGH_TO_TELL, Families, slice_values
from tuckerbox.likelihoods.profile import Profile
from tuckerbox.planning import support
from tuckerbox.planning.checks import cheap_to_list
from tuckerbox.planning.plan import Plan, with_seasons
from tuckerbox.spec import AnySpec, BayesianCpSpec, FamilyName, PerSlice, Time, family_names

LEAST_TIMES = 8


def starting_specs(plan: Plan, time: Time | None) -> list[AnySpec]:
    """CP under each plausible likelihood, the likeliest first."""
    observations, asked, families = plan.observations, plan.spec, plan.families
    choices = [families] if asked.likelihood != "auto" else _likelihoods(observations, families)
    choices = list(dict.fromkeys(support.allowing(observations, asked, choice) for choice in choices))
    fields = asked.model_dump(exclude={"kind"}) | {"time": time}
    return [BayesianCpSpec(**fields | {"likelihood": choice.as_spec(observations)}) for choice in choices]


def safest(specs: list[AnySpec]) -> AnySpec:
    """When none can be tried: the likeliest, but with roots for the skewed amounts that it takes as Gaussian.

    One noise level for amounts that differ a thousandfold would drown the small ones.
    """
    rows = zip(*(family_names(spec) for spec in specs), strict=True)
    names = ["sqrt_gaussian" if row[0] == "gaussian" and "sqrt_gaussian" in row else row[0] for row in rows]
    likelihood: object = names[0]
    if isinstance(first := specs[0].likelihood, PerSlice):
        likelihood = first.model_copy(update={"families": dict(zip(first.families, names, strict=True))})
    return specs[0].model_copy(update={"likelihood": likelihood})


def name_of(likelihood: str | PerSlice) -> str:
    return likelihood if isinstance(likelihood, str) else f"a family for each {likelihood.by!r}"


def _likelihoods(observations: Observations, likeliest: Families) -> list[Families]:
    if not observations.absence.unknown and not cheap_to_list(observations):
        return [likeliest]
    by = likeliest.by
    slices = slice_values(observations, by)
    rivals = [
        _rivals(name, values, observations.absence.measured)
        for name, values in zip(likeliest.names, slices, strict=True)
    ]
    rounds = range(max(map(len, rivals)))
    return [Families(by, tuple(names[min(number, len(names) - 1)] for names in rivals)) for number in rounds]


def _rivals(likeliest: FamilyName, values: Floats, with_zeros: bool) -> list[FamilyName]:
    if FAMILIES[likeliest].binary or len(values) < ENOUGH_TO_TELL or values.min() == values.max():
        return [likeliest]
    profile = Profile.of(values, FAMILIES[likeliest].discrete, with_zeros)
    suited = [name for name, family in FAMILIES.items() if family.suits(profile)]
    return list(dict.fromkeys([likeliest, *suited]))


def dates(observations: Observations, families: Families) -> Time | None:
    dated = [m for number, m in enumerate(observations.modes) if number != families.by and is_dated(m)]
    longest = max(dated, key=len, default=None)
    if longest is None or len(longest) < LEAST_TIMES:
        return None
    return with_seasons(observations, Time(mode=longest.name))

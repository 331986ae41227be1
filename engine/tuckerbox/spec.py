"""What a caller may ask of a fit: one pydantic model per kind, joined on `kind`."""

from typing import Annotated, Any, Literal, TypeAlias, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from tuckerbox.errors import InvalidInput

MAX_RANK = 512
LONGEST_SEASON = 100_000

FamilyName: TypeAlias = Literal[
    "gaussian",
    "bernoulli",
    "poisson",
    "negative_binomial",
    "gamma",
    "sqrt_gaussian",
    "student_t",
    "ordinal",
]
"""Each is the name of a file in `likelihoods`. `auto` tries them in this order."""
Rank: TypeAlias = Annotated[int, Field(ge=1, le=MAX_RANK, strict=True)]


def _ascending(ends: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    if ends[0] is not None and ends[1] is not None and ends[0] > ends[1]:
        raise ValueError("the low end is above the high one")
    return ends


Support: TypeAlias = Annotated[tuple[float | None, float | None], AfterValidator(_ascending)]


class Strict(BaseModel):
    """A record that refuses unknown fields and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class PerSlice(Strict):
    """Each label of one mode has its own family, offset and scale."""

    by: str
    """The mode whose labels are different kinds of measurement."""
    families: dict[str, FamilyName] = {}
    """A family by label. The others are inferred from their values."""


def _one_fault(form: str) -> WrapValidator:
    """For a union, pydantic would give a fault for each of its branches."""

    def checked(given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(given)
        except ValidationError as error:
            raise ValueError(f"{given!r:.60} is not {form}") from error

    return WrapValidator(checked)


Season: TypeAlias = Annotated[
    Annotated[int, Field(ge=2, le=LONGEST_SEASON)] | Literal["day", "week", "year"],
    _one_fault(f'"day", "week", "year", or a number of steps from 2 to {LONGEST_SEASON:,}'),
]
Step: TypeAlias = Annotated[
    Annotated[str, Field(min_length=1, max_length=40)] | Annotated[float, Field(gt=0, strict=True)],
    _one_fault('a length of time such as "15min", or a number above 0'),
]


class Time(Strict):
    """One mode is ordered: its labels are numbers, dates or timestamps."""

    mode: str
    seasons: list[Season] | None = Field(None, max_length=8)
    """Periods, by name or as numbers of steps. Found from the data if left out."""
    step: Step | None = None
    """Such as `15min` or `quarter`, or a number if the labels are numbers. Found from them if left out."""
    timezone: str | None = Field(None, min_length=1, max_length=100)
    """Steps and seasons follow the wall clock of this zone, such as `Europe/Oslo`, or else the labels'."""


class Roles(Strict):
    """The modes between which `recommend` learns from likes and events."""

    user: str
    item: str


class _Common(Strict):
    likelihood: Literal["auto"] | FamilyName | PerSlice = "auto"
    time: Time | None = None
    order: list[str] | None = Field(None, max_length=2)
    """The modes along which cells form series, the slowest first. By default the time mode; [] is none."""
    roles: Roles | Literal[False] | None = None
    """Who the user and the item are. Inferred if left out. With false, `recommend` only ranks by value."""
    support: Support | dict[str, Support] | None = None
    """The values' [low, high], null for an open end; or that by slice label. Inferred if left out."""
    wild_values: Literal["set_aside", "fit"] = "set_aside"
    """Whether lone values far from all the others, such as a 9999, are left out of the fit."""
    confidence: float | None = Field(None, gt=0, le=1e4)
    """For absent=implicit: how many absent cells a typical listed one outweighs."""
    damping: dict[str, Annotated[float, Field(ge=0, le=1)]] | None = None
    """For absent=implicit, by mode: confidence falls as this power of the number of a label's likes."""
    seed: int = Field(0, ge=0, lt=2**63)
    max_sweeps: int | None = Field(None, ge=1, le=1_000_000)
    """The most passes over the data. The default depends on the kind."""
    tolerance: float | None = Field(None, ge=0)
    """Stop when a sweep improves the objective by less than this per cell. 0 runs every sweep."""
    time_limit: float | None = Field(None, gt=0)
    """Seconds after which the fit stops and keeps the model that it has."""


class _OneRank(_Common):
    rank: Rank | Literal["auto"] = "auto"


class _RankPerMode(_Common):
    rank: Rank | list[Rank] | Literal["auto"] = "auto"
    """One rank per mode, or one for all of them."""


class _Ridge(Strict):
    ridge: float | None = Field(None, ge=0, le=1e9)
    """The weight of the Gaussian prior on the factors. By default it follows the modes' sizes."""


class _Bayesian(Strict):
    inference: Literal["draws", "moments"] = "draws"
    """Gibbs sampling, or mean-field variational Bayes."""
    noise: Literal["by_label", "shared"] = "by_label"
    """Whether each label has a noise level of its own."""
    members: int | None = Field(None, ge=1, le=256)
    """How many draws, or variational restarts, the model averages."""
    chains: int | None = Field(None, ge=1, le=64)
    """For draws: how many independent chains share the sweeps and the members."""


class AutoSpec(_OneRank):
    """Let Tuckerbox choose."""

    kind: Literal["auto"] = "auto"


class SvdSpec(_Ridge, _OneRank):
    """Truncated singular value decomposition of a matrix."""

    kind: Literal["svd"] = "svd"


class WithoutContext(Strict):
    """The fields in which the second fit differs from the first."""

    pooled: list[str]
    rank: Rank
    ridge: float | None = Field(None, ge=0, le=1e9)
    confidence: float | None = Field(None, gt=0, le=1e4)


class CpSpec(_Ridge, _OneRank):
    """CP (PARAFAC) by alternating least squares."""

    kind: Literal["cp"] = "cp"
    nonnegative: bool = False
    pooled: list[str] | None = None
    """For absent=implicit: modes that are summed over, and whose labels only scale the scores."""
    without_context: WithoutContext | None = None
    """For absent=implicit: a second fit, from which `recommend` answers when it is given no context."""


class TuckerSpec(_Ridge, _RankPerMode):
    """Tucker decomposition by least squares."""

    kind: Literal["tucker"] = "tucker"
    nonnegative: bool = False


class HosvdSpec(_Ridge, _RankPerMode):
    """Higher-order SVD."""

    kind: Literal["hosvd"] = "hosvd"
    tolerance: float | None = Field(None, ge=0)
    """With rank "auto", the relative error that truncation may leave."""


class PTuckerSpec(_Ridge, _RankPerMode):
    """Tucker with the core integrated out."""

    kind: Literal["ptucker"] = "ptucker"


class EtfSpec(_Ridge, _RankPerMode):
    """Exponential-family Tucker, by MAP."""

    kind: Literal["etf"] = "etf"


class BetfSpec(_Ridge, _RankPerMode):
    """Exponential-family Tucker with a posterior on the core."""

    kind: Literal["betf"] = "betf"


class BayesianCpSpec(_Bayesian, _OneRank):
    """CP with a posterior on every row, learned priors and learned noise."""

    kind: Literal["bayesian_cp"] = "bayesian_cp"


class BayesianTuckerSpec(_Bayesian, _RankPerMode):
    """Tucker with posteriors on the core and on every row."""

    kind: Literal["bayesian_tucker"] = "bayesian_tucker"


class DynamicSpec(_OneRank):
    """X(t) = U(t) V(t)', each row a random walk."""

    kind: Literal["dynamic"] = "dynamic"


Bayesian: TypeAlias = BayesianCpSpec | BayesianTuckerSpec


def _default_kind(spec: Any) -> Any:
    return {"kind": "auto"} | spec if isinstance(spec, dict) else spec


AnySpec: TypeAlias = (
    AutoSpec
    | SvdSpec
    | CpSpec
    | TuckerSpec
    | HosvdSpec
    | PTuckerSpec
    | EtfSpec
    | BetfSpec
    | BayesianCpSpec
    | BayesianTuckerSpec
    | DynamicSpec
)
Spec: TypeAlias = Annotated[AnySpec, Field(discriminator="kind"), BeforeValidator(_default_kind)]

_ADAPTER: TypeAdapter[AnySpec] = TypeAdapter(Spec)


_KINDS: dict[str, type[BaseModel]] = {kind.model_fields["kind"].default: kind for kind in get_args(AnySpec)}
_FORMS = {
    "rank": f'a whole number from 1 to {MAX_RANK}, or "auto"; Tucker kinds also take a list by mode',
    "likelihood": f'"auto", one of {list(get_args(FamilyName))}, '
    'or {"by": MODE, "families": {LABEL: FAMILY}}',
    "roles": '{"user": MODE, "item": MODE}, or false',
    "support": "[LOW, HIGH] with LOW at most HIGH and null for an open end, or {LABEL: [LOW, HIGH]}",
}


def _faults(fields: dict[str, Any], error: ValidationError) -> list[str]:
    """One message a field. For a union, pydantic gives one for each of its branches."""
    faults = {}
    for fault in error.errors():
        kind, name, *inner = map(str, fault["loc"] if len(fault["loc"]) > 1 else ("", ""))
        if not name:
            faults["kind"] = f"spec.kind: {fields.get('kind')!r:.60} is not one of {list(_KINDS)}"
        elif name in _FORMS:
            faults[name] = f"spec.{name}: {fields[name]!r:.200} is not {_FORMS[name]}"
        elif name not in (known := _KINDS[kind].model_fields):
            takers = [other for other, model in _KINDS.items() if name in model.model_fields]
            remedy = f"it is for the kinds {takers}" if takers else f"the fields are {list(known)}"
            faults[name] = f"spec.{name:.60}: kind {kind!r} has no such field; {remedy}"
        else:
            faults[name] = f"{'.'.join(['spec', name, *inner])}: {fault['msg']}"
    return list(faults.values())[:10]


def ranks_of(spec: AnySpec, order: int) -> tuple[int, ...]:
    assert spec.rank != "auto"
    return tuple(spec.rank) if isinstance(spec.rank, list) else (spec.rank,) * order


def family_names(spec: AnySpec) -> list[FamilyName]:
    """Of a spec whose likelihood is resolved."""
    assert spec.likelihood != "auto"
    likelihood = spec.likelihood
    return [*likelihood.families.values()] if isinstance(likelihood, PerSlice) else [likelihood]


def series_order(spec: AnySpec) -> list[str]:
    return [spec.time.mode] if spec.time and spec.order is None else spec.order or []


def second_spec(spec: AnySpec) -> AnySpec | None:
    """That of the fit `without_context`. It plans for a quarter of a time limit."""
    if not (isinstance(spec, CpSpec) and spec.without_context):
        return None
    rest = {"without_context": None, "time_limit": spec.time_limit and spec.time_limit / 4}
    return spec.model_copy(update=dict(spec.without_context) | rest)


def parse_spec(fields: dict[str, Any]) -> AnySpec:
    try:
        return _ADAPTER.validate_python(fields)
    except ValidationError as error:
        faults = _faults(fields, error)
        raise InvalidInput("; ".join(faults)) from error

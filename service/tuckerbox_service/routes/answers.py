"""The shapes of query answers, for the OpenAPI document. The engine builds the answers themselves."""

from typing import Any, Generic, Literal, TypeVar

from tuckerbox.queries.cells import JsonLabel
from tuckerbox_store.records import Record

Each = TypeVar("Each")


class Answer(Record):
    model: str
    """The id of the model that answered."""


class Results(Answer, Generic[Each]):
    results: list[Each]
    """In the order of the request's cells."""


class Items(Answer, Generic[Each]):
    items: list[Each]


class Imputed(Record):
    mean: float
    """On the data's scale."""
    sd: float
    """Of a new observation, noise included."""
    lower: float
    upper: float
    unknown: list[str]
    """The modes whose label the model has not seen."""


class Forecast(Imputed):
    cell: dict[str, JsonLabel]
    """Without the modes of `sum_over`."""
    quantiles: list[float] = []
    """Only if the request has `quantiles`, and in their order."""


class Scored(Record):
    expected: float
    p_value: float
    """The two-sided tail probability of the value."""
    score: float
    """-log10 of `p_value`."""


class AnomalousCell(Scored):
    cell: dict[str, JsonLabel]
    value: float
    lower: float
    upper: float
    """The 90% interval around `expected`. Like it, that of a fit without this cell."""


class Incident(Record):
    cell: dict[str, JsonLabel]
    """The series: a label of each mode but time."""
    start: JsonLabel
    end: JsonLabel
    peak: JsonLabel
    """When it was furthest out."""
    kind: Literal["spike", "shift", "stuck"]
    ongoing: bool
    """Whether the series' latest value is part of it."""
    steps: int
    """How many of the series' values it spans."""
    value: float
    expected: float
    """Both at the `peak`."""
    p_value: float
    score: float
    """-log10 of `p_value`."""


class Examined(Record):
    cells: int
    """In the series that are long enough."""
    since: JsonLabel
    """The model's first time, unless it has too many cells to examine them all."""


class Incidents(Items[Incident]):
    examined: Examined


class Ranked(Record):
    label: JsonLabel
    score: float


class Reason(Record):
    label: JsonLabel
    weight: float


class Pick(Ranked):
    value: float | None = None
    """The expected one, such as a rating. Only where that is not the `score`."""
    because: list[Reason] = []
    """Only with `explain`: the user's items that count most."""


class Recommendation(Record):
    items: list[Pick]
    unknown: list[str]
    """The modes in `given` whose label the model has not seen."""


class Recommended(Recommendation, Answer):
    pass


class OfOneMember(Answer):
    member: int
    members: int
    offset: float | None
    """What is added to the factorization. Null where each slice has its own."""


class FactorRow(Record):
    label: JsonLabel
    values: list[float]


class Factors(OfOneMember):
    mode: str
    weights: list[float]
    items: list[FactorRow]


class Core(OfOneMember):
    modes: list[str]
    shape: list[int]
    diagonal: bool
    weights: list[float] | None = None
    """The diagonal, for CP."""
    values: list[Any] | None
    """Nested lists. Null for a diagonal core that would be huge."""

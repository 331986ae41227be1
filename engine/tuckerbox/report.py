"""What a model says about itself."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from tuckerbox.spec import AutoSpec, CpSpec, FamilyName, Spec, Support

StoppedBy = Literal["tolerance", "max_sweeps", "time_limit", "direct"]
Gap = Literal["lone", "outage", "ahead"]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class ModeSize(_Record):
    name: str
    size: int


class Figures(_Record):
    """Errors on cells that the predictions did not see. The baseline predicts the slice's mean."""

    cells: int
    rmse: float
    mae: float
    baseline_rmse: float
    log_loss: float | None = None
    baseline_log_loss: float | None = None
    series_baseline_rmse: float | None = None
    """Where cells form series: of linear interpolation or, ahead, of repeating the last season or value."""


class Validation(Figures):
    method: Literal["leave_one_out", "held_out"]
    """`leave_one_out` is approximate: it is computed from the fit, not by refitting."""
    slices: dict[str, Figures] = {}
    by_gap: dict[Gap, Figures] = {}
    """If `held_out`, by how the cells were hidden: alone, in outages, or ahead of the last time."""


class Ranking(_Record):
    """NDCG of a user's held-out items in the first `depth` of `mode`. The baseline lists the most popular."""

    mode: str
    depth: int
    ndcg: float
    baseline_ndcg: float
    standard_error: float = 0.0
    """Of the difference between the two, over the users."""
    context_gain: float = 1.0
    """About the factor by which giving the context too raises the NDCG of what was liked in it."""
    method: Literal["held_out_pairs", "latest_events"] = "held_out_pairs"
    """On the latest events, the baseline is the best of the items' trends."""


class Signals(_Record):
    """How much each signal counts towards a user's next item, in log odds."""

    weights: dict[str, float]
    with_repeats: dict[str, float] | None
    """Those for `exclude_seen: false`. Null if nothing was taken again."""
    newcomers: dict[str, float]
    """Those for a user without events."""
    rated: bool
    """Whether a higher value is a better liked item, as a rating is and a price is not."""
    span: float
    """The seconds that the events covered, of which the half-lives are shares."""
    events: int
    """How many there were when the weights were learned."""
    likes: CpSpec | None
    """The second fit, of who took what, unless the model is itself of that."""


class Widening(_Record):
    """The factor on intervals that held-out cells called for, up to `steps` ahead or into a gap."""

    factor: float = Field(1.0, gt=0)
    steps: float = Field(1.0, gt=0)


class Convergence(_Record):
    sweeps: int
    converged: bool | None
    """Null for draws, which run to their end."""
    stopped_by: StoppedBy
    objective: list[float]
    """After each sweep, lower being better. Long traces are thinned."""
    seconds: float


class SliceReport(_Record):
    """value = scale * mean(offset + the factorization), the mean being the family's inverse link.

    Under `sqrt_gaussian`, that is the root of the value.
    """

    label: str | None
    likelihood: FamilyName
    offset: float
    scale: float
    dispersion: float
    support: Support = (None, None)
    """The ends that its predictions stay between, null for an open one."""


class Diagnostics(_Record):
    explained_variance: float | None
    """The share of the training values' variance that is fitted, averaged over slices. Null if implicit."""
    effective_rank: list[int]
    """By mode, the components that stand above the noise."""
    slices: list[SliceReport]
    set_aside: int = 0
    """How many values are so wild that the model was not fitted to them. `anomalies` lists them."""
    core_consistency: float | None = None
    """For CP: 100 if the best Tucker core for its factors is diagonal, far less if the rank is too high."""
    degenerate: bool | None = None
    """For CP: whether two components mostly cancel each other, or one lies mostly in the gaps."""
    singular_values: list[list[float]] | None = None
    """By mode, for `svd` and `hosvd`."""
    numerical_rank: list[int] | None = None
    completed_iteratively: bool | None = None
    """For `svd` and `hosvd`: whether there were gaps, so that the singular values are the fitted tensor's."""


class Candidate(_Record):
    """A spec that was tried on held-out training cells. The least loss wins."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    spec: Spec
    loss: float
    density_ratio: float = Field(1.0, alias="vagueness")
    """How much likelier the held-out values are under the baseline. It does not count between ranks."""
    alarms: float = 0.0
    """The share of the held-out values that get p < 0.0001."""
    sweeps: int
    jackknife: list[float] | None = None
    """The loss without each of some groups of the cells. This and what follows serve the search alone."""
    validation: Validation | None = None
    ranking: Ranking | None = None
    active_ranks: list[int] | None = None
    mode_ranks: list[int] | None = None
    order: list[str] | None = None


class Selection(_Record):
    measure: str
    """What `loss` is. The plain baseline has a loss of 1."""
    held_out: int
    hidden_along: str | None
    """The mode along which runs or whole fibres were held out, because the data's gaps have that shape."""
    candidates: list[Candidate]
    reason: str
    asked: AutoSpec | None = None
    """Only if no model did better than the mean: the spec by which an update chooses again."""


class Report(_Record):
    spec: Spec
    """With nothing left on "auto": sent again, it gives the same fit."""
    modes: list[ModeSize]
    observed: int
    unswept: int = 0
    """How many cells small updates have added or changed since all the rows were last fitted."""
    members: int
    validation: Validation | None
    ranking: Ranking | None = None
    """How well `recommend` ranks, if a search or the signals measured it."""
    signals: Signals | None = None
    convergence: Convergence
    diagnostics: Diagnostics
    selection: Selection | None = None
    datasets: list[str] = []
    """The ids of the datasets that it has absorbed, oldest first, if a service fitted it."""

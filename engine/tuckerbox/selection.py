"""Choosing what a spec leaves on "auto"."""

from dataclasses import dataclass

from tuckerbox import planning
from tuckerbox.families import Families
from tuckerbox.inference.monitor import Monitor
from tuckerbox.observations import Observations
from tuckerbox.planning import Plan
from tuckerbox.report import Selection, Validation
from tuckerbox.spec import AnySpec, BayesianCpSpec


@dataclass(frozen=True)
class Choice:
    spec: AnySpec
    families: Families
    share: float = 0.0
    selection: Selection | None = None
    validation: Validation | None = None


def choose(observations: Observations, plan: Plan, monitor: Monitor) -> Choice:
    spec = plan.spec
    if spec.kind == "auto":
        fields = spec.model_dump() | {
            "kind": "bayesian_cp",
            "likelihood": plan.families.as_spec(observations),
        }
        spec = BayesianCpSpec.model_validate(fields)
    if spec.rank == "auto":
        spec = spec.model_copy(update={"rank": planning.generous_rank(observations)})
    return Choice(spec, plan.families)

"""The search for implicit feedback, whose loss is no likelihood: nothing else can learn the ridge."""

from collections.abc import Callable
from typing import Any

from tuckerbox.report import Candidate
from tuckerbox.selection.rounds import Rounds, Search
from tuckerbox.spec import AnySpec, CpSpec

SWEEPS = 30
TOLERANCE = 1e-3  # the order of the labels settles long before their scores do
CONFIDENCE = 5.0
RIDGE_STEP = 1.4
MOST_STEPS = 6
LUCK = 0.01  # a ranking measure is far noisier than an error is


def starting_spec(asked: AnySpec) -> CpSpec:
    confidence = asked.confidence or CONFIDENCE
    fields = {"likelihood": "gaussian", "max_sweeps": asked.max_sweeps or SWEEPS, "confidence": confidence}
    fields["tolerance"] = TOLERANCE if asked.tolerance is None else asked.tolerance
    return CpSpec(**asked.model_dump(exclude={"kind"}) | fields, ridge=_rounded(_ridge_for(confidence)))


def search(asked: AnySpec, first: AnySpec) -> Search:
    """Walk the ridge down while that pays, or else up. Then the confidence."""
    (start,) = yield [first]
    best = yield from _walk(start, lambda spec: {"ridge": _rounded(spec.ridge / RIDGE_STEP)})
    if best is start:
        best = yield from _walk(start, lambda spec: {"ridge": _rounded(spec.ridge * RIDGE_STEP)})
    for factor in () if asked.confidence else (3, 1 / 3):
        before, best = best, (yield from _walk(best, _confidence_times(factor)))
        if best is not before:
            break
    assert isinstance(best.spec, CpSpec)
    return best, [f"ridge {best.spec.ridge:g} and confidence {best.spec.confidence:g} ranked best"]


def _walk(best: Candidate, step: Callable[[Any], dict[str, float]]) -> Rounds[Candidate]:
    for _ in range(MOST_STEPS):
        (outcome,) = yield [best.spec.model_copy(update=step(best.spec))]
        if outcome.loss > best.loss * (1 - LUCK):
            break
        best = outcome
    return best


def _confidence_times(factor: float) -> Callable[[Any], dict[str, float]]:
    def step(spec: Any) -> dict[str, float]:
        confidence = _rounded(spec.confidence * factor)
        ridge = spec.ridge * _ridge_for(confidence) / _ridge_for(spec.confidence)
        return {"confidence": confidence, "ridge": _rounded(ridge)}

    return step


def _ridge_for(confidence: float) -> float:
    """The usual ridge grows in step with the listed cells' weight, and the best one a little more slowly."""
    return float(1.15 * (1 + confidence) ** -0.25)


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")

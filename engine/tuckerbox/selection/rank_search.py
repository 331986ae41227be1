"""Searches for a rank: around a generous one where priors shrink the spare components, else from below."""

from tuckerbox.likelihoods import FAMILIES
from tuckerbox.report import Candidate
from tuckerbox.selection.rounds import SHORT_RUN, Rounds, Search, beats, first_unbeaten
from tuckerbox.selection.space import SearchSpace
from tuckerbox.spec import AnySpec

LADDER = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 32, 48, 64)


def from_generous(space: SearchSpace) -> Search:
    (best,) = yield [space.generous(space.spec)]
    return (yield from resized(space, best))


def resized(space: SearchSpace, best: Candidate) -> Search:
    """Drop the components if most are idle. Else double the rank while that pays, or else halve it."""
    start, active = best.spec.rank, best.active_ranks and best.active_ranks[0]
    assert isinstance(start, int)
    if not space.ranking and active and 4 * active <= start:
        (lean,) = yield [best.spec.model_copy(update={"rank": 2 * active})]
        if (yield from _suffices(space, lean, best)):
            return lean, [f"of {start} components, only {active} stood above the noise"]
    # With cells enough, the priors shrink what is spare, and half the rank could do no better.
    ample = space.ranking or (space.determined(best.spec) and not space.budget.few_cells)
    for factor in (2,) if ample else (2, 0.5):
        while spec := space.scaled(best.spec, factor):
            (outcome,) = yield [spec]
            if not beats(outcome, best, 0.0 if factor > 1 else SHORT_RUN):
                near_tie = factor > 1 and _may_need(space, best, spec) and not beats(best, outcome, SHORT_RUN)
                best = outcome if near_tie else best
                break
            # Each doubling costs more, and tends to gain less.
            further = factor < 1 or space.ranking or beats(outcome, best, SHORT_RUN)
            best = outcome
            if not further:
                break
        if best.spec.rank != start:
            break
    return best, [f"no rank that was tried did clearly better than {best.spec.rank}"]


def ladder(space: SearchSpace) -> Search:
    """Climb until three rungs in a row gain nothing. For a core, then drop the idle components."""
    rungs = list({str(spec.rank): spec for spec in map(space.at_rank, LADDER)}.values())
    rungs = [spec for number, spec in enumerate(rungs) if not number or space.determined(spec)]
    tried: list[Candidate] = []
    while rungs and (not tried or len(tried) - tried.index(first_unbeaten(tried, SHORT_RUN)) <= 3):
        tried += yield rungs[:2]
        rungs = rungs[2:]
    best = first_unbeaten(tried, SHORT_RUN)
    if best.loss > 1:
        return tried[0], ["no rank did better than the baseline, so the least was taken"]
    if isinstance(best.spec.rank, list) and best.active_ranks and best.active_ranks != best.spec.rank:
        (trimmed,) = yield [best.spec.model_copy(update={"rank": best.active_ranks})]
        best = first_unbeaten([trimmed, best], SHORT_RUN)
    return best, [f"rank {best.spec.rank} is the least that no other clearly beats"]


def _suffices(space: SearchSpace, lean: Candidate, best: Candidate) -> Rounds[bool]:
    # With more unknowns than cells, a short run has not yet shown what its weak components add.
    if not space.determined(best.spec):
        return beats(lean, best, SHORT_RUN)
    if beats(best, lean):
        return False
    if lean.loss <= best.loss or not (higher := space.scaled(best.spec, 2)):
        return True
    (doubled,) = yield [higher]  # many components that are each below the noise can add up
    return not beats(doubled, best, SHORT_RUN)


def _may_need(space: SearchSpace, best: Candidate, higher: AnySpec) -> bool:
    """A short run is hard on a higher rank, so a near tie will do where that is likely to be needed."""
    saturated = best.active_ranks is not None and best.active_ranks[0] == best.spec.rank
    binary = any(FAMILIES[name].binary for name in space.plan.families.names)
    return binary or ((saturated or space.ranking) and space.determined(higher))

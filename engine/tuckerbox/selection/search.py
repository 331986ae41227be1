"""Which specs to try, and in what order."""

import math
from operator import attrgetter
from typing import Any

from tuckerbox.likelihoods import FAMILIES
from tuckerbox.model.kinds import SPARE_RANK, recipe_for
from tuckerbox.report import Candidate
from tuckerbox.selection import candidates, implicit_search, rank_search
from tuckerbox.selection.rounds import SHORT_RUN, Search, beats, first_unbeaten, overall_loss
from tuckerbox.selection.space import SearchSpace
from tuckerbox.spec import AnySpec, BayesianTuckerSpec, family_names, series_order

CLOSE = 1.15  # a rival likelihood within this factor of the best gets a second try
LARGEST_TRIED_CORE = 500
CLEAR_STRUCTURE = 0.5  # a loss above it is mostly noise, or structure that only a long chain will find
FEW_COMPONENTS = 2
FEW_ALARMS = 0.005
TIME_WORTH = 0.03  # dropping a time mode also takes forecasts away


def search(space: SearchSpace) -> Search:
    if space.spec.kind == "auto":
        return _for_ranking(space) if space.ranking else _everything(space)
    if space.shrinks_spare_rank:
        return rank_search.from_generous(space)
    return rank_search.ladder(space)


def _everything(space: SearchSpace) -> Search:
    """An order comes last: in a short run, a series' process hides what a higher rank would find."""
    outcomes = yield space.starting_specs
    best, reasons = yield from _factorization(space, outcomes)
    order = next(one.order for one in outcomes if one.spec.likelihood == best.spec.likelihood)
    if not order:
        return best, reasons
    best, along = yield from _in_series(space, best, order)
    return best, reasons + along


def _factorization(space: SearchSpace, outcomes: list[Candidate]) -> Search:
    """In turn: the likelihood, one change of noise or time, the rank, and the leaner forms."""
    specs = [outcome.spec for outcome in outcomes]
    overall = not any(FAMILIES[name].fits_frequencies for spec in specs for name in family_names(spec))
    first = first_unbeaten(outcomes, overall=overall)
    # A few cells can decide a short run's errors, so the rival is picked by the steadier measure.
    others = [outcome for outcome in outcomes if outcome is not first]
    rival = min(others, key=attrgetter("density_ratio"), default=None)
    ordered, along = yield from _in_series(space, first, None)
    changed, reasons = yield from _changed(space, ordered)
    reasons = along + reasons
    if rival:
        name = candidates.name_of(first.spec.likelihood)
        reasons.insert(0, f"{name} was the best of {len(specs)} likelihoods")
    if space.spec.rank != "auto":
        return changed, reasons
    best, why = yield from rank_search.resized(space, changed)
    reasons += why
    if (
        overall
        and rival
        and overall_loss(rival) < CLOSE * overall_loss(first)
        and (again := _rematch(space, rival, best))
    ):
        (outcome,) = yield [again]
        if beats(outcome, best, overall=True):
            best = outcome
            reasons = [f"{candidates.name_of(again.likelihood)} did best, given rank {again.rank}"]
    leaner = [other for other in (_variational(best), _with_core(space, best)) if other]
    if leaner:
        outcome = min((yield leaner), key=attrgetter("loss"))
        if beats(outcome, best, SHORT_RUN) and _as_calm(outcome, best):
            form = "a Tucker core of the ranks" if recipe_for(outcome.spec).core else "moments at the rank"
            return outcome, [*reasons, f"{form} {outcome.spec.rank} did better"]
    return best, reasons


def _for_ranking(space: SearchSpace) -> Search:
    """The baseline is tried first, so that it stands among the candidates even if the time runs out."""
    first = space.first_guess()
    (popular,) = yield [implicit_search.popular_spec(space.observations, first)]
    alone, reasons = yield from implicit_search.search(space.spec, first)
    alone, why = yield from _resized_if_open(space, alone)
    reasons += why
    if not implicit_search.clearly_better(alone, popular):
        alone = popular
        reasons = ["given the user alone, nothing ranked clearly better than the most popular"]
    best, why = yield from implicit_search.with_context(space.spec, first, alone)
    if best is alone:
        return alone, reasons + why
    best, _ = yield from _resized_if_open(space, best)
    return implicit_search.joined(best, alone), reasons + why


def _resized_if_open(space: SearchSpace, best: Candidate) -> Search:
    return (yield from rank_search.resized(space, best)) if space.spec.rank == "auto" else (best, [])


def _in_series(space: SearchSpace, best: Candidate, order: list[str] | None) -> Search:
    """Spare components can take over a series' own course, and lose it in an outage. So few are tried too."""
    spec = best.spec.model_copy(update={"order": order}) if order else best.spec
    specs = [spec] if order else []
    # On many cells, a short run at the rank that was found is too far from its end to be set against so few.
    fair = not order or space.budget.few_cells
    if fair and series_order(spec) and space.spec.rank == "auto" and spec.rank != FEW_COMPONENTS:
        specs.append(spec.model_copy(update={"rank": FEW_COMPONENTS}))
    if specs and beats(outcome := min((yield specs), key=attrgetter("loss")), best, SHORT_RUN):
        return outcome, [
            f"series along {' and '.join(series_order(spec))} did better at rank {outcome.spec.rank}"
        ]
    return best, []


def _changed(space: SearchSpace, best: Candidate) -> Search:
    """To a simpler form of the noise, or of time."""
    changes: dict[str, tuple[dict[str, Any], float]] = {}
    if any(FAMILIES[name].latent_noise for name in family_names(best.spec)):
        changes["one noise level for all labels"] = {"noise": "shared"}, SHORT_RUN
    described = [mode.name for mode in space.observations.modes if mode.attributes]  # covariates need time
    if best.spec.time and not space.spec.time and best.spec.time.mode not in described:
        changes[f"treating {best.spec.time.mode!r} as unordered"] = {"time": None}, TIME_WORTH
    specs = [best.spec.model_copy(update=fields) for fields, _ in changes.values()]
    outcomes = (yield specs) if specs else []
    for outcome, name in sorted(zip(outcomes, changes, strict=True), key=lambda pair: overall_loss(pair[0])):
        if beats(outcome, best, changes[name][1], overall=True) and _as_calm(outcome, best):
            return outcome, [f"{name} did better"]
    return best, []


def _rematch(space: SearchSpace, rival: Candidate, best: Candidate) -> AnySpec | None:
    """The second likelihood at a higher rank: some do more with few components than others can."""
    spec = rival.spec
    if any(FAMILIES[name].heavy_tailed for name in set(family_names(spec)) - set(family_names(best.spec))):
        return None  # what tails are worth shows at any rank
    grew = space.unknowns(best.spec) > space.unknowns(spec)
    again = spec.model_copy(update={"rank": best.spec.rank}) if grew else None
    again = space.scaled(spec, 2) if best.spec.rank == spec.rank else again
    return again if again and _quick(space, again, best) else None


def _variational(best: Candidate) -> AnySpec | None:
    """Where a few components hold all the structure, moments converge, while draws may still be drifting."""
    if not (best.active_ranks and best.mode_ranks) or best.loss > CLEAR_STRUCTURE:
        return None
    # A chain may spread one component over several, which adds no direction to any mode.
    rank = max(min(best.active_ranks[0], max(best.mode_ranks)), 1)
    spec = best.spec.model_copy(update={"inference": "moments", "rank": rank})
    return spec if rank < SPARE_RANK else None


def _with_core(space: SearchSpace, best: Candidate) -> AnySpec | None:
    """The Tucker model that could hold the best CP fit, if it is leaner and not much slower."""
    if len(space.shape) < 3 or not best.mode_ranks or not space.observations.all_listed or space.whole:
        return None
    sizes = [min(rank + 1, size) for rank, size in zip(best.mode_ranks, space.shape, strict=True)]
    spec = BayesianTuckerSpec(**best.spec.model_dump(exclude={"kind", "rank"}), rank=sizes)
    leaner = math.prod(sizes) <= LARGEST_TRIED_CORE and space.unknowns(spec) < space.unknowns(best.spec)
    return spec if leaner and _quick(space, spec, best) else None


def _quick(space: SearchSpace, spec: AnySpec, best: Candidate) -> bool:
    """A long shot is not worth a far slower fit."""
    return space.budget.seconds(spec, 1) < 3 * space.budget.seconds(best.spec, 1)


def _as_calm(simpler: Candidate, best: Candidate) -> bool:
    """Less error is no gain if ordinary values then pass for anomalies."""
    return simpler.alarms <= max(best.alarms, FEW_ALARMS)

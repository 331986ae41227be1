"""An update's figures. Its parent has not seen the new cells, so its errors there are held-out ones."""

import numpy as np

from tuckerbox.arrays import UNKNOWN
from tuckerbox.data.folds import LONE
from tuckerbox.data.merge import Merged, moved
from tuckerbox.data.observations import Observations
from tuckerbox.model import Model
from tuckerbox.planning.update import predicted
from tuckerbox.report import Figures, Validation
from tuckerbox.validation.figures import validation
from tuckerbox.validation.held_out import LEFT_OUT_CELLS, HeldOut, placed

MEMORY = LEFT_OUT_CELLS  # earlier figures weigh no more, so that the figures follow a change
_SQUARED = ("rmse", "baseline_rmse", "series_baseline_rmse")


def carried_on(parent: Model, merged: Merged, new: Observations) -> Validation | None:
    """The parent's figures, pooled with its errors at those of the `new` cells whose labels it knew."""
    known, cells, by = parent.report.validation, merged.observations, parent.predictor.by
    if known and by is not None:
        slices = {key: part for key, part in known.slices.items() if cells.modes[by].position(key) != UNKNOWN}
        known = known.model_copy(update={"slices": slices})
    if cells.absence.ranks or (known and not cells.absence.unknown):  # its figures count the zeros too
        return known
    new = new.sample(LEFT_OUT_CELLS)
    unknown = parent.predictor.unknown(moved(new.index, merged.positions))
    chosen = np.asarray(~unknown.any(axis=1))
    if not (known or chosen.any()):  # any will do that has a slice to be judged in
        chosen = ~chosen if by is None else ~unknown[:, by]
    if not chosen.any():
        return known
    found = _errors(parent, merged, new.only(chosen))
    if not (known and found):
        return known or found
    slices = {key: _pooled(known.slices.get(key), part) for key, part in found.slices.items()}
    return known.model_copy(update=dict(_pooled(known, found)) | {"slices": known.slices | slices})


def _errors(parent: Model, merged: Merged, new: Observations) -> Validation | None:
    count, by, past = len(new.values), parent.predictor.by, parent.observations
    every, some = np.ones(count, bool), slice(None, None, len(past.values) // LEFT_OUT_CELLS + 1)
    usual = ~parent.is_wild(np.arange(*some.indices(len(past.values))))
    slices = (np.zeros_like(past.index[0, some]) if by is None else past.index[by, some])[usual]
    size = len(parent.predictor.slices)
    means = np.bincount(slices, past.values[some][usual], size) / np.bincount(slices, minlength=size).clip(1)
    old = moved(new.index, merged.positions)
    held = HeldOut(
        "held_out",
        Observations(past.modes, old, new.values, past.absent, past.gaps),
        placed(predicted(parent.predictor, merged, new.index), count),
        means[np.zeros(count, int) if by is None else old[by]],
        np.full(count, np.nan),
        np.full(count, LONE),
        every,
        every,
    )
    return validation(held, parent.predictor)


def _pooled(old: Figures | None, new: Figures) -> Figures:
    if not old:
        return new
    share, fields = new.cells / (new.cells + min(old.cells, MEMORY)), {}
    for name in Figures.model_fields.keys() - {"cells"}:
        before, after = getattr(old, name), getattr(new, name)
        if before is None or after is None:
            fields[name] = before
        elif name in _SQUARED:
            fields[name] = float(np.hypot((1 - share) ** 0.5 * before, share**0.5 * after))
        else:
            fields[name] = (1 - share) * before + share * after
    return Figures(cells=min(old.cells, MEMORY) + new.cells, **fields)

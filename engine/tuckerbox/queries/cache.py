"""Tables that queries work out from a model on first use, and keep with it."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar, cast

import numpy as np

from tuckerbox import supervision
from tuckerbox.algebra.products import mode_products, others, unfold
from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.label_cells import LabelCells
from tuckerbox.model import Model

P = ParamSpec("P")
T = TypeVar("T")


def derived(compute: Callable[Concatenate[Model, P], T]) -> Callable[Concatenate[Model, P], T]:
    @wraps(compute)
    def kept(model: Model, /, *args: P.args, **kwargs: P.kwargs) -> T:
        key = (compute, args)
        if key not in model.derived:
            model.derived[key] = compute(model, *args, **kwargs)
        return cast(T, model.derived[key])

    return kept


def training_cells(model: Model, mode: int, position: int) -> Ints:
    """The places, among the model's observations, of one label's cells."""
    if position < 0:
        return np.empty(0, np.intp)
    cells = label_cells(model, mode)
    supervision.reserve("a label's cells", 32 * int(cells.starts[position + 1] - cells.starts[position]))
    return cells.places(position, position + 1)


@derived
def label_cells(model: Model, mode: int) -> LabelCells:
    cells = model.observations
    if mode == 0:
        return LabelCells.of_sorted(cells.index[0], cells.shape[0])
    return LabelCells.of(cells.index[mode], cells.counts[mode])


@derived
def slice_metrics(model: Model, mode: int) -> Floats:
    """(members, R, R): M such that u' M u is the sum of squares of the slice that row u stands for."""
    ensemble = model.predictor.ensemble
    grams = {}
    for other in others(mode, len(model.modes)):
        unseen, rank = model.modes[other].unseen, ensemble.ranks[other]  # whose cells are no zeros
        grams[other] = np.zeros((ensemble.members, rank, rank))
        for labels, rows in ensemble.blocks(other):
            rows = (rows if unseen is None else rows[~unseen[labels]]).transpose(1, 0, 2)
            grams[other] += rows.transpose(0, 2, 1) @ rows
    if ensemble.cores is None:
        return np.asarray(np.prod(list(grams.values()), axis=0))
    cores = ensemble.cores.astype(np.float64)
    spread = [mode_products(core, {m: gram[s] for m, gram in grams.items()}) for s, core in enumerate(cores)]
    return np.array(
        [unfold(wide, mode) @ unfold(core, mode).T for wide, core in zip(spread, cores, strict=True)]
    )


@derived
def embedding(model: Model, mode: int) -> Floats:
    """(I, D): points whose distances are those between the labels' slices, whatever the factors' basis.

    They are centred on the average slice, and a few members stand side by side.
    """
    ensemble, parts = model.predictor.ensemble, []
    chosen = np.unique(np.linspace(0, ensemble.members - 1, 8).astype(int)).tolist()
    for member in chosen:
        values, vectors = np.linalg.eigh(slice_metrics(model, mode)[member])
        rows = ensemble.factor(mode, member=member).astype(np.float64)
        parts.append((rows - rows.mean(axis=0)) @ (vectors * np.sqrt(np.maximum(values, 0) / len(chosen))))
    return np.hstack(parts, dtype=np.float32)

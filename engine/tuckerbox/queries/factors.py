"""One member's factors and core, labelled. Members are never averaged: their components do not line up."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tuckerbox.arrays import Floats
from tuckerbox.data.modes import Mode, mode_number
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.model.canonical import Canonical, canonical

MAX_DIAGONAL_CORE = 100_000


@dataclass(frozen=True, eq=False)
class FactorView:
    mode: Mode
    matrix: Floats
    weights: Floats
    origin: dict[str, Any]

    def document(self) -> dict[str, Any]:
        """All of the JSON but `items`, which may be millions."""
        return {"mode": self.mode.name, **self.origin, "weights": self.weights.tolist()}

    def items(self) -> pa.Table:
        rows = pa.FixedSizeListArray.from_arrays(self.matrix.ravel(), self.matrix.shape[1])
        return pa.table({"values": rows}).add_column(0, self.mode.field.with_name("label"), self.mode.labels)

    def table(self) -> pa.Table:
        names = [f"component_{r + 1}" for r in range(self.matrix.shape[1])]
        components = pa.table([*np.ascontiguousarray(self.matrix.T)], names)
        return components.add_column(0, self.mode.field, self.mode.labels)


@dataclass(frozen=True, eq=False)
class CoreView:
    modes: list[str]
    core: Floats | None
    weights: Floats
    origin: dict[str, Any]

    def document(self) -> dict[str, Any]:
        """A CP core is diagonal: `weights` has it, and `values` too unless that would be huge."""
        if self.core is not None:
            return self._head(self.core.shape) | {"diagonal": False, "values": self.core.tolist()}
        shape, values = (len(self.weights),) * len(self.modes), None
        if len(self.weights) ** len(self.modes) <= MAX_DIAGONAL_CORE:
            core = np.zeros(shape)
            np.fill_diagonal(core, self.weights)
            values = core.tolist()
        return self._head(shape) | {"diagonal": True, "weights": self.weights.tolist(), "values": values}

    def table(self) -> pa.Table:
        """A row per entry, or per diagonal entry for CP. Components count from 1, as factors' columns do."""
        if self.core is None:
            components, values = np.tile(np.arange(len(self.weights)), (len(self.modes), 1)), self.weights
        else:
            components, values = np.indices(self.core.shape).reshape(len(self.modes), -1), self.core.ravel()
        return pa.table([*(components + 1), values], [*self.modes, "value"])

    def _head(self, shape: tuple[int, ...]) -> dict[str, Any]:
        return {"modes": self.modes, **self.origin, "shape": list(shape)}


def factors(model: Model, mode: str, member: int | None = None) -> FactorView:
    number = mode_number(model.modes, mode, "mode")
    form, unit, origin = _form(model, member)
    return FactorView(model.modes[number], form.factors[number], unit * form.weights[number], origin)


def core(model: Model, member: int | None = None) -> CoreView:
    form, unit, origin = _form(model, member)
    scaled = None if form.core is None else unit * form.core
    return CoreView([mode.name for mode in model.modes], scaled, unit * form.weights[0], origin)


def _form(model: Model, member: int | None) -> tuple[Canonical, float, dict[str, Any]]:
    """Weights and offset are in the data's units for one additive family, else on the link's scale."""
    predictor, member = model.predictor, member or 0
    if not 0 <= member < (members := predictor.ensemble.members):
        raise InvalidInput(f"member: this model has the members 0 to {members - 1}, best-fitting first")
    part, single = predictor.slices[0], predictor.by is None
    unit = part.scale if single and part.family.additive else 1.0
    origin = {"member": member, "members": members, "offset": unit * part.offset if single else None}
    return canonical(predictor.ensemble.factorization(member), model.recipe), unit, origin

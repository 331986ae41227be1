"""In the fit process: a batch of appended rows as one update, less the requests that cannot be taken."""

import sys
from collections.abc import Callable
from pathlib import Path

from pydantic_core import from_json

from tuckerbox.appending import Row, check_rows, observations_of
from tuckerbox.data.observations import Observations
from tuckerbox.errors import FitDiverged, InvalidInput
from tuckerbox.model import Model
from tuckerbox_worker.messages import fault_of

_OF_THE_ROWS = InvalidInput, FitDiverged, ArithmeticError, LookupError, RuntimeError, TypeError, ValueError
"""The others are of the machine or of the model's files, and leave the rows pending."""


class Batch:
    def __init__(self, path: Path, update: Callable[[Model, Observations], Model]) -> None:
        lines = (line.partition(b" ") for line in path.read_bytes().splitlines())
        self._rows: dict[int, list[Row]] = {int(place): from_json(cells) for place, _, cells in lines}
        self._update = update
        self.rejected: dict[int, str] = {}

    def absorbed_by(self, model: Model) -> Model:
        """The rows were checked when they came, but the alias may have had another model then."""
        try:
            check_rows(model, self._rows_of([*self._rows]), sys.maxsize)
        except InvalidInput:
            for place, rows in self._rows.items():
                try:
                    check_rows(model, rows, sys.maxsize)
                except InvalidInput as error:
                    self.rejected[place] = str(error)
        return self._absorb(model, [place for place in self._rows if place not in self.rejected])

    def _absorb(self, model: Model, places: list[int]) -> Model:
        """By halves if it fails, so that one bad request holds up no other."""
        try:
            return self._update(model, observations_of(model, self._rows_of(places))) if places else model
        except _OF_THE_ROWS as error:
            if len(places) == 1:
                self.rejected[places[0]] = (fault := fault_of(error, in_the_fit=True)).cause
                print(fault.trace or "", end="", file=sys.stderr)
                return model
        half = len(places) // 2
        return self._absorb(self._absorb(model, places[:half]), places[half:])

    def _rows_of(self, places: list[int]) -> list[Row]:
        return [row for place in places for row in self._rows[place]]

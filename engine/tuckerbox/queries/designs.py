"""What a folded-in row multiplies in each cell of its history."""

from collections.abc import Iterator

import numpy as np

from tuckerbox.algebra.products import others
from tuckerbox.arrays import Floats, Ints
from tuckerbox.likelihoods.slices import Selection
from tuckerbox.model.ensemble import Ensemble
from tuckerbox.model.predictor import Predictor


class Designs:
    """Yields each batch's cells and their designs (members, n, padded R), as often as it is iterated."""

    def __init__(self, predictor: Predictor, mode: int, index: Ints, times: Floats | None) -> None:
        self._predictor, self._mode, self._index, self._times = predictor, mode, index, times
        self.rows = np.empty(index.T.shape, np.int32)
        self.doubt = np.zeros(index.shape[1])
        """In the other rows. It acts as more noise. Draws show theirs by differing, unless a row is new."""
        *self._earlier, last = predictor.batches(
            index, times, len(index) * predictor.ensemble.table[0].nbytes
        )
        for own in *self._earlier, last:
            self.rows[own], ensemble, cells = self._placed(own)
            if ensemble.slots[cells[:, others(mode, len(index))]].max() >= 0:
                self.doubt[own] = np.delete(ensemble.moments(cells)[1][:, :-1], mode, axis=1).sum(axis=1)
        self._last = last, self._designs(ensemble, cells)  # kept, since most histories are one batch

    def __iter__(self) -> Iterator[tuple[Selection, Floats]]:
        for own in self._earlier:
            yield own, self._designs(*self._placed(own)[1:])
        yield self._last

    def _placed(self, own: Selection) -> tuple[Ints, Ensemble, Ints]:
        times = None if self._times is None else self._times[own]
        return self._predictor.placed(self._index[:, own], None, times)

    def _designs(self, ensemble: Ensemble, cells: Ints) -> Floats:
        return ensemble.designs(cells, self._mode).transpose(1, 0, 2)

"""Whether a model from elsewhere is one that a fit could have made.

Loading checks that the arrays' shapes fit together. These checks read every number, so they run once, when
an archive is imported.
"""

import numpy as np

from tuckerbox.arrays import UNKNOWN
from tuckerbox.errors import DamagedArchive
from tuckerbox.model import Model
from tuckerbox.soundness.agreement import check_agreement
from tuckerbox.soundness.cells import check_cells
from tuckerbox.soundness.rules import require
from tuckerbox.soundness.terms import check_record

TRIED_CELLS = 200


def check_model(model: Model) -> None:
    try:
        with np.errstate(all="ignore"):
            check_cells(model.observations)
            for name in "predictor", "without_context", "likes", "item_tables":
                check_record(getattr(model, name), name)
            check_agreement(model)
            for fit in filter(None, (model, model.context_free, model.of_likes)):
                _try_out(fit)
    except MemoryError:
        raise
    except Exception as error:  # a check may itself trip over what another has yet to find
        raise DamagedArchive(f"the file is not a whole Tuckerbox model: {error}") from error


def _try_out(model: Model) -> None:
    """Numbers that are each within their range may still overflow together."""
    index = model.observations.index[:, :: len(model.observations.values) // TRIED_CELLS + 1]
    index = np.hstack([index, np.full((len(index), 1), UNKNOWN, np.int32)])
    for _, predictive in model.predictor.predict(index):
        require(np.isfinite(predictive.m + predictive.v + predictive.phi), "its predictions are not finite")

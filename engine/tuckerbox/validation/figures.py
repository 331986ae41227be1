"""The errors that a report gives, from a held-out record."""

import numpy as np
from scipy import special

from tuckerbox.arrays import Floats, Mask
from tuckerbox.data import sorting
from tuckerbox.data.folds import GAPS
from tuckerbox.data.observations import Observations
from tuckerbox.model.predictor import Predictor
from tuckerbox.report import Figures, Validation
from tuckerbox.validation.held_out import HeldOut

ZERO_CELLS = 100_000


def reported(
    searched: Validation | None, held: HeldOut | None, predictor: Predictor, cells: Observations
) -> Validation | None:
    """The search's figures or the fit's. A search's runs are short, and may have missed the structure."""
    fitted = validation(held, predictor) if held else None
    if cells.has_unlisted_zeros:  # leaving out is too rough there to overrule a search
        listed = searched or fitted
        return listed and UnlistedZeros(predictor, cells).validation(listed)
    if searched is None or fitted is None or (fitted.method == "leave_one_out" and not loses(searched)):
        return searched or fitted
    ahead = {gap: figures for gap, figures in searched.by_gap.items() if gap == "ahead"}
    return fitted.model_copy(update={"by_gap": fitted.by_gap | ahead})


def validation(held: HeldOut, predictor: Predictor) -> Validation | None:
    def of(chosen: Mask) -> Validation | None:
        chosen = chosen & held.known if (chosen & held.known).any() else chosen
        return _validation(held, chosen, predictor) if chosen.any() else None

    found = of(held.typical)
    if not found or held.method == "leave_one_out":
        return found
    parts = {gap: of(held.gaps == number) for number, gap in enumerate(GAPS)}
    by_gap = {gap: Figures(**part.model_dump()) for gap, part in parts.items() if part}
    return found.model_copy(update={"by_gap": by_gap})


def _validation(held: HeldOut, chosen: Mask, predictor: Predictor) -> Validation:
    columns = np.array([held.cells.values, held.expected, held.baseline, held.series_baseline])[:, chosen]
    labels, by_slice = slice_labels(held.cells, predictor.by), {}
    for number, places in predictor.slices_of(held.cells.index[:, chosen]):
        by_slice[str(labels[number])] = _figures(columns[:, places], predictor.slices[number].family.binary)
    if predictor.by is None:
        return Validation(method=held.method, **by_slice["None"].model_dump())
    return Validation(method=held.method, slices=by_slice, **_figures(columns, flags=False).model_dump())


def _figures(columns: Floats, flags: bool) -> Figures:
    values, expected, baseline, simple = columns
    return Figures(
        cells=len(values),
        rmse=root_mean_square(values - expected),
        mae=float(np.abs(values - expected).mean()),
        baseline_rmse=root_mean_square(values - baseline),
        log_loss=float(log_losses(values, expected).mean()) if flags else None,
        baseline_log_loss=float(log_losses(values, baseline).mean()) if flags else None,
        series_baseline_rmse=None if np.isnan(simple[0]) else root_mean_square(values - simple),
    )


class UnlistedZeros:
    """For errors over a whole tensor whose zeros are too many to list. Random cells stand for them."""

    def __init__(self, predictor: Predictor, cells: Observations) -> None:
        rng, count = np.random.default_rng(0), cells.index.shape[1] + cells.gaps.shape[1]
        drawn = rng.integers(cells.shape, size=(ZERO_CELLS, len(cells.shape)), dtype=np.int32).T
        mixers = rng.integers(2**63, size=len(cells.shape))
        listed = sorting.searched(cells.index, drawn, "left") < sorting.searched(cells.index, drawn, "right")
        zeros = drawn[:, ~listed & ~np.isin(mixers @ drawn, mixers @ cells.gaps) & cells.seen(drawn)]
        self.errors = predictor.means(zeros) if zeros.size else np.zeros(1)
        # A gap counts as listed, as it is when the cell has been held out.
        self.listed_share = min(count / cells.size, 1.0)

    def rmse(self, listed: float, zeros: float | None = None) -> float:
        """Overall, from that at the listed cells and that at the zeros, which by default is the model's."""
        zeros = root_mean_square(self.errors) if zeros is None else zeros
        return float(np.hypot(self.listed_share**0.5 * listed, (1 - self.listed_share) ** 0.5 * zeros))

    def validation(self, listed: Validation) -> Validation:
        """The baseline then predicts 0."""
        mae = self.listed_share * listed.mae + (1 - self.listed_share) * float(np.abs(self.errors).mean())
        rmse, baseline = self.rmse(listed.rmse), self.rmse(listed.baseline_rmse, 0.0)
        return Validation(
            method=listed.method, cells=listed.cells, rmse=rmse, mae=mae, baseline_rmse=baseline
        )


def loses(found: Validation) -> bool:
    """To the baseline. Slices count alike, so that none outweighs the others by its units."""
    parts = [part for part in found.slices.values() or [found] if part.baseline_rmse]
    return bool(parts) and bool(np.mean([part.rmse / part.baseline_rmse for part in parts]) > 1)


def log_losses(flags: Floats, probabilities: Floats, least: float = 1e-15) -> Floats:
    p = np.clip(probabilities, least, 1 - least)
    return np.asarray(-special.xlogy(flags, p) - special.xlogy(1 - flags, 1 - p))


def root_mean_square(errors: Floats) -> float:
    unit = float(np.abs(errors).max()) or 1.0
    return unit * float(np.sqrt(np.mean((errors / unit) ** 2)))


def slice_labels(observations: Observations, by: int | None) -> list[str | None]:
    return [None] if by is None else [str(label) for label in observations.modes[by].labels.to_pylist()]

"""How good the answers are."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.metrics import average_precision_score

from benchmarks.suite import Line, verdict

TOP = 10


class Figure(NamedTuple):
    name: str
    of: Callable[[Any, Any], float]
    """Takes the truth, then the answers."""
    rising: bool = False

    def reaches(self, found: float, goal: float) -> bool:
        return found >= goal if self.rising else found <= goal


def rmse(truth: ArrayLike, means: ArrayLike) -> float:
    return float(np.sqrt(np.mean((np.asarray(truth) - np.asarray(means)) ** 2)))


def log_loss(truth: ArrayLike, means: ArrayLike) -> float:
    """Clipped, since a Gaussian fit's means leave (0, 1)."""
    chance = np.clip(np.asarray(means), 1e-4, 1 - 1e-4)
    return float(-np.mean(np.log(np.where(np.asarray(truth) > 0, chance, 1 - chance))))


def ndcg(liked: Mapping[Any, set[Any]], lists: Mapping[Any, Sequence[Any]]) -> float:
    """The mean over the users who have held-out items."""
    gains = 1 / np.log2(np.arange(TOP) + 2)
    scores = [
        sum(gain for gain, item in zip(gains, lists[user], strict=False) if item in items)
        / gains[: len(items)].sum()
        for user, items in liked.items()
    ]
    return float(np.mean(scores))


RMSE = Figure("RMSE", rmse)
LOG_LOSS = Figure("log loss", log_loss)
AUC_PR = Figure("AUC-PR", average_precision_score, rising=True)
AVERAGE_PRECISION = AUC_PR._replace(name="average precision")
NDCG = Figure("NDCG@10", ndcg, rising=True)

CALIBRATION = ["90% covers", "p < 0.01", "calibration"]


def calibration(judged: pd.DataFrame) -> Line:
    """Values in whole or half steps are discrete: their intervals may cover more and alarm less."""
    covered = judged.value.between(judged.lower, judged.upper).mean()
    alarms = (judged.p_value < 0.01).mean()
    discrete = (judged.value % 0.5 == 0).all()
    met = covered >= 0.87 and alarms <= 0.02 and (discrete or (covered <= 0.93 and alarms >= 0.005))
    return [f"{covered:.1%}", f"{alarms:.2%}", verdict(met) + (" (discrete)" if discrete else "")]


def anomaly_scores(rows: pd.DataFrame, items: list[dict[str, Any]]) -> pd.Series:
    """Each row's score in a list of anomalies. Those not listed tie for last."""
    listed = pd.DataFrame([item["cell"] | {"score": item["score"]} for item in items])
    return rows.merge(listed, how="left").score.fillna(-1.0)

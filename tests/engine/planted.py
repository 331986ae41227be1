"""Tensors of known structure, and short ways to fit and ask."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import special

from tuckerbox import fitting
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations
from tuckerbox.queries.cells import from_records, from_table
from tuckerbox.queries.impute import impute
from tuckerbox.queries.score import score
from tuckerbox.spec import parse_spec

NAMES = "abcdefgh"
LEAST_SQUARES = ["svd", "cp", "tucker", "hosvd"]
ANY_FAMILY = ["cp", "etf", "betf", "bayesian_cp", "bayesian_tucker"]
WITH_OFFSET = ["ptucker", "etf", "betf", "bayesian_cp", "bayesian_tucker"]
STATIC = LEAST_SQUARES + WITH_OFFSET
CUTS = np.array([-1.4, -1.1, -0.2, 1.0])  # between one to five stars, unevenly spaced


def modes_of(shape):
    return tuple(Mode(name, pa.array(np.arange(size))) for name, size in zip(NAMES, shape, strict=False))


def listed(shape, index, values, absent="missing"):
    return Observations.from_cells(modes_of(shape), np.asarray(index), np.asarray(values, float), absent)


def dense(array, keep=None, absent="missing"):
    keep = np.ones(array.shape, bool) if keep is None else keep
    return listed(array.shape, keep.nonzero(), array[keep], absent)


def fit(observations, **spec):
    return fitting.fit(observations, parse_spec(spec), threads=1)


def cp_tensor(factors):
    letters = NAMES[: len(factors)]
    return np.einsum(",".join(f"{letter}r" for letter in letters) + "->" + letters, *factors)


def low_rank(shape, rank, seed=0):
    """Of variance 1, with components of about equal strength."""
    rng = np.random.default_rng(seed)
    tensor = cp_tensor(
        [rng.uniform(0.5, 1.5, (size, rank)) * rng.choice([-1, 1], (size, rank)) for size in shape]
    )
    return tensor / tensor.std()


def shape_for(kind, shape=(24, 20, 12)):
    return (shape[0] * 3, shape[1] * shape[2] // 3) if kind == "svd" else shape


@dataclass
class Planted:
    mean: np.ndarray
    values: np.ndarray
    train: np.ndarray

    @property
    def observations(self):
        return dense(self.values, self.train)

    @property
    def test(self):
        return np.array((~self.train).nonzero())

    def error(self, model):
        """On the held-out cells, in units of the true mean's spread."""
        return rms(imputed(model, self.test)["mean"] - self.mean[~self.train]) / self.mean.std()


def plant(family="gaussian", shape=(24, 20, 12), rank=2, seed=0, noise=0.3, observed=0.7):
    rng, f = np.random.default_rng(seed + 100), low_rank(shape, rank, seed)
    root = 5 + 1.7 * f
    mean = {
        "sqrt_gaussian": root**2 + noise**2,
        "gaussian": f,
        "student_t": f,
        "bernoulli": special.expit(2 * f),
        "ordinal": 1 + special.ndtr((f[..., None] - CUTS) / (2 * noise or 1)).sum(axis=-1),
    }.get(family, np.exp(1.5 + 0.6 * f))
    values = {
        "gaussian": lambda: mean + noise * rng.standard_normal(shape),
        "student_t": lambda: mean + noise * rng.standard_t(4, shape),
        "sqrt_gaussian": lambda: (root + noise * rng.standard_normal(shape)) ** 2,
        "bernoulli": lambda: rng.random(shape) < mean,
        "ordinal": lambda: 1 + np.digitize(f + 2 * noise * rng.standard_normal(shape), CUTS),
        "poisson": lambda: rng.poisson(mean),
        "negative_binomial": lambda: rng.negative_binomial(5, 5 / (5 + mean)),
        "gamma": lambda: rng.gamma(8, mean / 8),
    }[family]()
    return Planted(mean, values.astype(float), rng.random(shape) < observed)


def table_of(index, values=None):
    columns = dict(zip(NAMES, np.asarray(index), strict=False))
    return pa.table(columns if values is None else columns | {"value": values})


def columns(answers):
    return dict(zip(answers.fields, answers.numbers, strict=True))


def imputed(model, index, **options):
    return columns(impute(model, from_table(model.modes, table_of(index)), **options))


def scored(model, index, values):
    return columns(score(model, from_table(model.modes, table_of(index, values), with_values=True)))


def ask(model, *cells, **options):
    return impute(model, from_records(model.modes, cells), **options).records()


def everywhere(model):
    shape = model.observations.shape
    return imputed(model, np.indices(shape).reshape(len(shape), -1))["mean"].reshape(shape)


def coverage(answers, values):
    return np.mean((answers["lower"] <= values) & (values <= answers["upper"]))


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def variances(model, index):
    """Of the factorization, without the noise."""
    return model.predictor.low_rank.moments(
        model.predictor.low_rank.locate(np.asarray(index, np.int32))
    ).variance

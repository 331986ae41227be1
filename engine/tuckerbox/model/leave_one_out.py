"""What the model would have said of each training cell without it.

A fit absorbs its own cells. A block that puts variance v on a cell of site weight w has the leverage w v
there, and without the cell its variance would be v / (1 - w v). The mean moves back along the cell's
slope by the sum of those variances: the cavity of expectation propagation (Minka 2001), block by block.
"""

from dataclasses import replace

import numpy as np

from tuckerbox.arrays import Floats, Ints, Numbers
from tuckerbox.data.observations import Observations
from tuckerbox.likelihoods.family import LARGEST_LINK_VARIANCE
from tuckerbox.likelihoods.gaussian import LABEL_SHAPE
from tuckerbox.model.predictive import Predictives
from tuckerbox.model.predictor import Predictor, with_effect
from tuckerbox.model.terms import Located

MAX_LEVERAGE = 0.97
MAX_SAMPLED_LEVERAGE = 0.85  # a variance taken from a few dozen draws is too rough to go nearer 1


def leave_one_out(predictor: Predictor, index: Ints, values: Floats) -> Predictives:
    cells = predictor.low_rank.locate(index)
    found = _without_sites(predictor, cells, predictor.adjusted(cells, values))
    for term in predictor.further_terms:
        if effect := term.effect(cells, predictor.calibration, left_out=True):
            found = with_effect(found, effect)
    return predictor.covariates.added(cells, found) if predictor.covariates else found


def _without_sites(predictor: Predictor, cells: Located, values: Floats) -> Predictives:
    """A value takes a whole site with it, as far as its repeats only echo it."""
    f, v, parts = predictor.low_rank.moments(cells)
    if (covariances := predictor.low_rank.ridge_covariances) is not None:
        ensemble = replace(
            predictor.ensemble, covariances=covariances.astype(predictor.ensemble.dtype, copy=False)
        )
        parts = replace(predictor.low_rank, ensemble=ensemble).moments(cells).parts
    most = MAX_SAMPLED_LEVERAGE if predictor.ensemble.drawn else MAX_LEVERAGE
    ones = np.ones(parts.shape[1])  # a product sums short rows several times faster than `sum`
    for places, fitted in predictor.by_slice(cells, f, v):
        y, additive = fitted.slice.standard(values[places]), fitted.slice.family.additive
        spread = 0.0 if additive else np.minimum(fitted.v, LARGEST_LINK_VARIANCE)
        site = fitted.slice.site(y, fitted.m, spread, fitted.phi)
        leverage = np.minimum(site.weight[:, None] * parts[places], most)
        freed = leverage / (1 - leverage) @ ones / np.maximum(site.weight, 1e-300)
        phi = fitted.phi
        if fitted.slice.family.latent_noise:
            squared = fitted.slice.family.squared_noise(y, fitted.m, fitted.v, phi, None)
            phi = phi * _noise_factor(predictor, cells.rows[places], squared)
        yield places, replace(fitted, m=fitted.m - freed * site.slope, v=np.maximum(freed, fitted.v), phi=phi)


def _noise_factor(predictor: Predictor, rows: Ints, excess: Floats) -> Numbers:
    """The factor on a cell's noise once its labels' levels are rid of its own squared score, `excess`."""
    if predictor.noise_evidence is None:
        return 1.0
    factor = np.ones(len(rows))
    for labels in rows.T:
        evidence, prior = predictor.noise_evidence[labels], 2 * LABEL_SHAPE / predictor.noise[labels]
        factor *= np.maximum(evidence - excess, np.minimum(prior, evidence - 1)) / (evidence - 1)
    return factor


def mean_leverage(predictor: Predictor, cells: Observations) -> float:
    """The share of its own value that a cell's fit follows. Flags are not calibrated, and count 0."""
    total = 0.0
    for places, fitted in replace(predictor, further_terms=()).predict(cells.index):
        if not fitted.slice.family.binary:
            site = fitted.slice.site(fitted.slice.standard(cells.values[places]), fitted.m, 0.0, fitted.phi)
            total += float(np.minimum(site.weight * fitted.v, 1.0).sum())
    return total / max(len(cells.values), 1)

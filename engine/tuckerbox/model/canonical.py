"""A factorization in the form that people read: scale and rotation, which the data leave free, fixed."""

from dataclasses import dataclass

import numpy as np

from tuckerbox.algebra.products import Factorization, mode_products, unfold
from tuckerbox.arrays import Floats
from tuckerbox.model.kinds import Recipe


@dataclass(frozen=True, eq=False)
class Canonical:
    """Factors with unit columns, strongest first. `weights` has each mode's column strengths.

    For CP they are the same in every mode and there is no core: x = sum_r weight_r u_r (x) v_r (x) ...
    """

    factors: tuple[Floats, ...]
    weights: tuple[Floats, ...]
    core: Floats | None


def canonical(factorization: Factorization, recipe: Recipe) -> Canonical:
    if recipe.singular and not recipe.core:
        return _singular(factorization)
    if factorization.core is None:
        return _unit_cp(factorization)
    if recipe.rows == "nonnegative":
        norms = [np.linalg.norm(factor, axis=0) for factor in factorization.factors]
        factors = [factor / _nonzero(norm) for factor, norm in zip(factorization.factors, norms, strict=True)]
        return _sorted_tucker(
            factors, mode_products(factorization.core, dict(enumerate(map(np.diag, norms))))
        )
    return _all_orthogonal(factorization.factors, factorization.core)


def _unit_cp(factorization: Factorization) -> Canonical:
    norms = [np.linalg.norm(factor, axis=0) for factor in factorization.factors]
    weights = np.prod(norms, axis=0)
    signs = [_signs(factor) for factor in factorization.factors[1:]]
    signs.insert(0, np.prod(signs, axis=0))
    order = np.argsort(-weights, kind="stable")
    factors = (
        f * sign / _nonzero(norm) for f, sign, norm in zip(factorization.factors, signs, norms, strict=True)
    )
    return Canonical(tuple(factor[:, order] for factor in factors), (weights[order],) * len(norms), None)


def _singular(factorization: Factorization) -> Canonical:
    (left, left_rest), (right, right_rest) = map(np.linalg.qr, factorization.factors)
    inner_left, values, inner_right = np.linalg.svd(left_rest @ right_rest.T)
    left, right = left @ inner_left, right @ inner_right.T
    return Canonical((left * _signs(right), right * _signs(right)), (values, values), None)


def _all_orthogonal(factors: tuple[Floats, ...], core: Floats) -> Canonical:
    """The HOSVD of the fitted tensor."""
    bases, rests = zip(*map(np.linalg.qr, factors), strict=True)
    core = mode_products(core, {mode: rest.T for mode, rest in enumerate(rests)})
    turns = [np.linalg.eigh(unfold(core, mode) @ unfold(core, mode).T)[1] for mode in range(core.ndim)]
    turns = [turn * _signs(basis @ turn) for basis, turn in zip(bases, turns, strict=True)]
    turned = [basis @ turn for basis, turn in zip(bases, turns, strict=True)]
    return _sorted_tucker(turned, mode_products(core, dict(enumerate(turns))))


def _sorted_tucker(factors: list[Floats], core: Floats) -> Canonical:
    weights = [np.linalg.norm(unfold(core, mode), axis=1) for mode in range(core.ndim)]
    orders = [np.argsort(-weight, kind="stable") for weight in weights]
    return Canonical(
        tuple(factor[:, order] for factor, order in zip(factors, orders, strict=True)),
        tuple(weight[order] for weight, order in zip(weights, orders, strict=True)),
        core[np.ix_(*orders)],
    )


def _signs(factor: Floats) -> Floats:
    """What makes each column mostly positive."""
    return np.where((factor * np.abs(factor)).sum(axis=0) < 0, -1.0, 1.0)


def _nonzero(norms: Floats) -> Floats:
    return np.where(norms > 0, norms, 1.0)

"""Tuckerbox and its peers behind one signature.

A contender puts the cells into its own format, which is not timed, and returns a function that fits them
for exactly so many sweeps. Peers are imported late, so that none weighs on another's memory.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse, special
from threadpoolctl import threadpool_limits

from benchmarks.suite import Spec
from tuckerbox import warming
from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.observations import Observations
from tuckerbox.fitting import fit
from tuckerbox.spec import parse_spec

TINY = 1e-300  # with a mask and no tolerance at all, TensorLy takes a path several times slower

Tick: TypeAlias = Callable[[int], object]
"""Is told the number of each sweep as it ends."""
Fit: TypeAlias = Callable[..., Any]
Contender: TypeAlias = Callable[[Observations, int, int], Fit]


def warm_up() -> None:
    for step in warming.STEPS:
        step()


def tuckerbox(spec: Spec, cells: Observations, rank: int, threads: int) -> Fit:
    def run(sweeps: int, tick: Tick | None = None) -> Any:
        exact = {"rank": rank, "max_sweeps": sweeps, "tolerance": 0}
        on_progress = tick and (lambda progress: tick(progress.sweep))
        fresh = replace(cells)  # without what an earlier fit has counted and cached
        return fit(fresh, parse_spec(exact | spec), on_progress, threads)

    return run


def smurff(
    cells: Observations, rank: int, threads: int, probit: bool = False, side: Floats | None = None
) -> Fit:
    """Given `test` cells, the second half of the sweeps are averaged into predictions for them.

    `side` has a row of attributes for each label of the last mode.
    """
    import smurff

    threadpool_limits(1, "blas")
    centre, spread = (0.0, 1.0) if probit else (cells.values.mean(), cells.values.std())

    def tensor(index: Ints, values: Floats) -> Any:
        if len(cells.shape) == 2:
            return sparse.csr_matrix((values, tuple(index)), cells.shape)
        return smurff.SparseTensor((values, list(index)), cells.shape)

    train = tensor(cells.index, (cells.values - centre) / spread)

    def run(sweeps: int, test: Ints | None = None, tick: Tick | None = None) -> Floats | None:
        kept = 1 if test is None else sweeps // 2
        priors = ["normal"] * (len(cells.shape) - 1) + ["normal" if side is None else "macau"]
        session = smurff.TrainSession(priors, rank, threads, sweeps - kept, kept, seed=1, verbose=0)
        session.setTrain(train, smurff.ProbitNoise(0.5) if probit else smurff.AdaptiveNoise(1.0, 1e5))
        if side is not None:
            session.addSideInfo(len(priors) - 1, side)
        if test is not None:
            session.setTest(tensor(test, np.ones(test.shape[1])))
        session.init()
        for sweep in range(sweeps):
            smurff.wrapper.PythonSession.step(session)  # without the status that its own loop computes
            if tick:
                tick(sweep + 1)
        if test is None:
            return None
        found = {tuple(cell.coords): (cell.pred_avg, cell.var) for cell in session.getTestPredictions()}
        means, squares = np.array([found[tuple(cell)] for cell in test.T.tolist()]).T
        return special.ndtr(means / np.sqrt(1 + squares / kept)) if probit else centre + spread * means

    return run


def cmfrec(cells: Observations, rank: int, threads: int) -> Fit:
    """Its fastest setting: float32, and conjugate gradients in place of exact solves."""
    from cmfrec import CMF

    threadpool_limits(1, "blas")
    matrix = sparse.coo_matrix((cells.values.astype(np.float32), tuple(cells.index)), cells.shape)
    plain = {"user_bias": False, "item_bias": False, "center": False, "precompute_for_predictions": False}
    fast = {"use_float": True, "use_cg": True, "finalize_chol": False, "verbose": False}
    return lambda sweeps: CMF(k=rank, niter=sweeps, nthreads=threads, **plain, **fast).fit(matrix)


def pyttb_cp(cells: Observations, rank: int, threads: int) -> Fit:
    import pyttb

    threadpool_limits(threads)
    tensor = pyttb.tensor(dense(cells)[0])
    return lambda sweeps: pyttb.cp_als(tensor, rank, stoptol=0, maxiters=sweeps, printitn=0)


def pyttb_tucker(cells: Observations, rank: int, threads: int) -> Fit:
    import pyttb

    threadpool_limits(threads)
    tensor = pyttb.tensor(dense(cells)[0])
    return lambda sweeps: pyttb.tucker_als(tensor, rank, stoptol=0, maxiters=sweeps, printitn=0)


def tensorly_cp(
    cells: Observations, rank: int, threads: int, ridge: float = 0.0, dtype: type = np.float64
) -> Fit:
    """Returns the factors, which `watch` is also shown at the start and after each sweep."""
    from tensorly.decomposition import parafac

    threadpool_limits(threads)
    tensor, mask = (array.astype(dtype) for array in dense(cells))
    settings = {"init": "random", "random_state": 0, "l2_reg": ridge, "mask": mask}

    def run(sweeps: int, watch: Callable[[list[Floats]], None] | None = None) -> Any:
        callback = watch and (lambda fitted, _: watch(fitted.factors))
        watching = {"return_errors": True, "callback": callback} if watch else {}
        fitted = parafac(tensor, rank, sweeps, tol=TINY, **settings, **watching)
        return (fitted[0] if watch else fitted).factors

    return run


def implicit_als(cells: Observations, rank: int, threads: int, **settings: float) -> Fit:
    from implicit.cpu.als import AlternatingLeastSquares

    threadpool_limits(1, "blas")
    seen = seen_matrix(cells)

    def run(sweeps: int) -> Any:
        model = AlternatingLeastSquares(
            rank, iterations=sweeps, num_threads=threads, random_state=0, **settings
        )
        model.fit(seen, show_progress=False)
        return model

    return run


def seen_matrix(cells: Observations) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(len(cells.values), np.float32), tuple(cells.index)), cells.shape)


def dense(cells: Observations) -> tuple[Floats, Floats]:
    """The tensor with the mean in its gaps, since the peers need finite values there, and its mask."""
    tensor, mask = np.full(cells.shape, cells.values.mean()), np.zeros(cells.shape)
    tensor[tuple(cells.index)], mask[tuple(cells.index)] = cells.values, 1.0
    return tensor, mask

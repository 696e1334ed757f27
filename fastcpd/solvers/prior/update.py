"""The prior, and the block update under it.

Each column of each factor has a mean and a variance of its own, and each entry a variance around its fitted value. A
block update is the usual one, with the other factors' second moments on the diagonal of each Gram matrix, plus a ridge
towards the mean: the noise's variance over the column's. So it works under constraints, and on every storage.
"""

from typing import NamedTuple, Self, cast

import numpy as np

from fastcpd.constraints.solvers import BlockSolver
from fastcpd.kernels.update.terms import HELD
from fastcpd.losses.gaussian import LeastSquaresFit
from fastcpd.models import CPModel
from fastcpd.solvers.cp.normalize import column_norms, component_order, reciprocal
from fastcpd.solvers.cp.problem import Problem
from fastcpd.solvers.cp.updates import block_solvers
from fastcpd.solvers.prior.determinacy import gap_weight, hiding, known_share
from fastcpd.solvers.state import BlockStep, Factors, State, seal
from fastcpd.storage.base import full_exposure


def squares(array: np.ndarray) -> np.ndarray:
    """Of real or complex entries."""
    return (array * array.conj()).real


class Prior(NamedTuple):
    """What a fit has learned, for factors whose weights are 1. Each field has an item for each mode.

    Attributes
    ----------
    means : ndarray of shape (N, rank)
        Of each column.
    ridges : ndarray of shape (N, rank)
        The noise's variance over each column's.
    variances : list of ndarray
        Of each entry of each factor, around its fitted value.
    """

    means: np.ndarray
    ridges: np.ndarray
    variances: list[np.ndarray]

    @classmethod
    def flat(cls, problem: Problem) -> Self:
        """One that changes nothing."""
        shape = len(problem.shape), problem.rank
        return cls(np.zeros(shape), np.zeros(shape), [np.zeros((length, problem.rank)) for length in problem.shape])

    def rescaled(self, scales: np.ndarray) -> Self:
        """For factors whose columns have been multiplied by these."""
        sizes = squares(scales)
        others = np.array([np.delete(sizes, mode, axis=0).prod(axis=0) for mode in range(len(scales))])
        variances = [each * size for each, size in zip(self.variances, sizes, strict=True)]
        return type(self)((self.means * scales).real, self.ridges * others, variances)

    def moments(self, factors: Factors) -> list[np.ndarray]:
        """The expected square of each entry."""
        pairs = zip(factors, self.variances, strict=True)
        return [(squares(factor) + variance).astype(factor.real.dtype, copy=False) for factor, variance in pairs]


def scales_between(old: Factors, new: Factors) -> np.ndarray:
    """What each column of `old` was multiplied by, to give `new`."""
    products = [np.einsum("ir,ir->r", before.conj(), after) for before, after in zip(old, new, strict=True)]
    return np.array(products) * reciprocal(np.square(column_norms(old)))


def of_model(problem: Problem, factors: Factors, prior: Prior, model: CPModel) -> Prior:
    """The prior of `factors`, for the factors of the model that `to_model` made of them."""
    order, modes = component_order(problem, factors), len(model.factors)
    weights_mode = [np.ones((1, problem.rank))] * problem.constraints.has_weights
    scales = scales_between([factor[:, order] for factor in factors], model.factors + weights_mode)
    ordered = Prior(prior.means[:, order], prior.ridges[:, order], [each[:, order] for each in prior.variances])
    means, ridges, variances = ordered.rescaled(scales)
    return Prior(means[:modes], ridges[:modes], variances[:modes])


def free_columns(problem: Problem) -> np.ndarray:
    """Those that have a prior: all but the fixed ones, and those whose constraints make their own updates."""
    terms = map(problem.constraints.compiled_terms, range(len(problem.shape)))
    return np.array([(each["form"] != HELD) & (each["lower"] < each["upper"]) for each in terms])


class Solved(NamedTuple):
    """A new factor, and what its block problem showed."""

    factor: np.ndarray
    loss: float
    expected_loss: float  # with the other factors drawn from their variances
    gap_penalty: float
    exposure: np.ndarray
    diagonal: np.ndarray  # of each row's Gram matrix


def solve_block(
    problem: Problem, solver: BlockSolver, prior: Prior, factors: Factors, mode: int,
    limits: np.ndarray | None = None, loss: float = 0.0,
) -> Solved:  # fmt: skip
    """Update one factor. A component whose `hiding` is past its limit is held back there, as the last `loss` allows.

    Its limit then becomes 0, so that it stays so.
    """
    tensor, moments, ridge = problem.tensor, prior.moments(factors), prior.ridges[mode]
    exposure, gaps = tensor.exposure(moments, mode), None
    diagonal = exposure + ridge
    if limits is not None and known_share(problem) < 1:
        known = exposure if problem.data.weights is None else tensor.unweighted.exposure(moments, mode)
        if (held := hiding(problem, moments, mode, known) > limits).any():
            limits[held] = 0
            gaps = gap_weight(problem, loss) * held * np.maximum(full_exposure(moments, mode) - known, 0)
            diagonal += gaps
    data_fit = cast(LeastSquaresFit, problem.workspace.data_fit)
    new, value, excess = data_fit.regularised(factors, mode, solver, diagonal, ridge * prior.means[mode])
    own = squares(new)
    penalty = 0.0 if gaps is None else float(np.einsum("ir,ir->", gaps, own))
    expected = value + excess - penalty - float(ridge @ own.sum(axis=0, dtype=np.float64))
    return Solved(seal(new), value, expected, penalty, exposure, diagonal)


def held_update(problem: Problem, prior: Prior) -> BlockStep:
    """The block update under a prior that no longer learns."""
    solvers, workspace = block_solvers(problem), problem.workspace

    def update(state: State, mode: int) -> State:
        solved = solve_block(problem, solvers[mode], prior, workspace.factors(state), mode)
        return workspace.with_factor(state, mode, solved.factor, solved.loss)

    return update

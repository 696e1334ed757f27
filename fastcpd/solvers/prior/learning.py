"""Fit the factors and their prior together, by variational Bayes (Zhao, Zhang and Cichocki 2015)."""

import copy
import math
from typing import NamedTuple

import numpy as np

from fastcpd.solvers.cp.normalize import reciprocal
from fastcpd.solvers.cp.problem import Problem
from fastcpd.solvers.cp.updates import block_solvers
from fastcpd.solvers.driver import Trace
from fastcpd.solvers.prior.determinacy import hiding_limits, is_exact, known_cells
from fastcpd.solvers.prior.start import centred_rows, least_useful, unsupported, zeroed
from fastcpd.solvers.prior.update import Prior, free_columns, solve_block, squares
from fastcpd.solvers.state import State
from fastcpd.solvers.sweeps import extrapolate

_NARROWEST = 1e-8  # of a column's squared mean: the least variance of its prior
_FASTEST = 4  # the most that a column's variance falls by in one update, since a component that dies never returns
_WINDOW = 4  # sweeps over which the cost must be level
_LARGEST_EXPONENT = 200  # keeps the cost finite where there are far more parameters than cells


class Learned(NamedTuple):
    """The momentum of a state that was fitted with a prior."""

    prior: Prior
    cost: float  # falls as the evidence for the model rises, and is the loss if the factors are certain


class _Posterior:
    """The prior, the entries' variances and the noise of one run, and the sweep that improves them."""

    def __init__(self, problem: Problem, state: State, centred: bool) -> None:
        self._problem, self._solvers, self._cells = problem, block_solvers(problem), known_cells(problem)
        self._seen = [weights > 0 for weights in problem.tensor.coverage]
        self._rows = centred_rows(problem) if centred else [None] * len(problem.shape)
        self.state, self.loss, self.costs = State(state.factors), problem.evaluate(state), list[float]()
        self.prior, self.free = Prior.flat(problem), free_columns(problem)
        self._noise, self._limits = self.loss / self._cells, hiding_limits(problem, state.factors)
        self._divergences = np.zeros(self.free.shape)  # twice the Kullback-Leibler one, of each column from its prior
        self._spreads = np.zeros(self.free.shape)  # the prior's variance of each column
        for mode, factor in enumerate(state.factors):
            self._learn(mode, factor)
        self._drop_unsupported()

    def _learn(self, mode: int, factor: np.ndarray) -> None:
        """Update one mode's prior by MacKay's rule, which counts each entry as far as the data determine it."""
        seen, means, spreads = self._seen[mode], self.prior.means[mode], self._spreads[mode]
        entries, variances = factor[seen], self.prior.variances[mode][seen]
        if self._rows[mode] is not None:
            means[:] = entries.mean(axis=0)
        scatter, uncertainty = squares(entries - means).sum(axis=0), variances.sum(axis=0)
        determined = len(entries) - uncertainty * reciprocal(spreads)
        least = np.maximum(spreads / _FASTEST, _NARROWEST * means**2)
        spreads[:] = self.free[mode] * np.maximum(scatter * reciprocal(determined), least)
        with np.errstate(all="ignore"):
            divergences = len(entries) * np.log((scatter + uncertainty) / len(entries)) - np.log(variances).sum(axis=0)
        self._divergences[mode] = np.where(np.isfinite(divergences), divergences, 0)

    def _update(self, state: State, mode: int) -> State:
        problem, prior, free = self._problem, self.prior, self.free[mode]
        prior.ridges[mode] = free * self._noise * reciprocal(self._spreads[mode])
        factors = problem.workspace.factors(state)
        solved = solve_block(problem, self._solvers[mode], prior, factors, mode, self._limits, self.loss)
        prior.variances[mode] = self._noise * free * reciprocal(solved.diagonal)
        expected = solved.expected_loss + float(np.einsum("ir,ir->", prior.variances[mode], solved.exposure))
        self.loss, self._noise = solved.loss, max(expected, problem.eps**2 * problem.squared_norm) / self._cells
        self._learn(mode, solved.factor)
        complexity = math.exp(min(self._divergences.sum() / self._cells, _LARGEST_EXPONENT))
        return problem.workspace.with_factor(state, mode, solved.factor, (expected + solved.gap_penalty) * complexity)

    @property
    def droppable(self) -> np.ndarray:
        """The columns that are free, and may be zero."""
        return self.free & self._problem.constraints.conic

    def _drop(self, components: np.ndarray) -> None:
        columns = self.droppable & components
        self.state, self.free[:, components] = zeroed(self.state, columns), False
        self._divergences[:, components] = self._spreads[:, components] = self.prior.means[columns] = 0
        for variances in self.prior.variances:
            variances[:, components] = 0

    def _drop_unsupported(self) -> None:
        if (dead := self.droppable.any(axis=0) & unsupported(self._problem, self.state.factors, self._noise)).any():
            self._drop(dead)

    def sweep(self) -> None:
        self.state = extrapolate(self._problem, self._update)(self.state)
        self.costs.append(self.state.objective)
        self._drop_unsupported()

    def is_level(self, tol: float) -> bool:
        recent = self.costs[-_WINDOW - 1 :]
        share = _WINDOW * (tol + self._problem.accuracy.noise(self.loss) / self.loss)
        return len(recent) > _WINDOW and max(recent) - min(recent) <= share * recent[-1]

    def without_least_useful(self) -> _Posterior | None:
        """A copy with one component fewer, or None if none can go."""
        if not (among := self.droppable.any(axis=0)).any():
            return None
        other = copy.copy(self)
        for name in "prior", "free", "_limits", "_divergences", "_spreads":
            setattr(other, name, copy.deepcopy(getattr(self, name)))
        other.costs = []
        other._drop(np.arange(len(among)) == least_useful(self._problem, self.state.factors, among))
        return other


class Learning:
    """The step and the stopping rule of one run. The objective of its states is the loss, which need not fall.

    With `centred`, long modes learn their columns' means. With `prunes`, a fit that has converged tries to do without
    a component, for as long as that raises the evidence: two that share one of the data's are a local optimum.
    """

    def __init__(self, problem: Problem, start: State, tol: float, centred: bool, prunes: bool) -> None:
        self._problem, self._prunes, self._fit = problem, prunes, _Posterior(problem, start, centred)
        self._trial: _Posterior | None = None
        # The cost of n cells is exp(-2 evidence / n) but for a factor, so this is √tol / 2 for each parameter.
        self._tol = math.sqrt(tol) * min(1, sum(problem.shape) * problem.rank / known_cells(problem))

    def step(self, state: State) -> State:
        (self._trial or self._fit).sweep()
        if self._trial and self._trial.costs[-1] < self._fit.costs[-1]:
            self._fit, self._trial = self._trial, None
        fit = self._fit
        return State(fit.state.factors, fit.loss, state.n_iter + 1, Learned(fit.prior, fit.costs[-1]))

    def ended(self, _: Trace) -> str | None:
        """The reason "exact" means that the prior has vanished, so that the run should go on without it."""
        if is_exact(self._problem, self._fit.loss):
            return "exact"
        if not (self._tol and (self._trial or self._fit).is_level(self._tol)):
            return None
        self._trial = self._fit.without_least_useful() if self._prunes and not self._trial else None
        return None if self._trial else "converged"

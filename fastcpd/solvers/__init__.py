"""The functional layer under `fastcpd.cp`: a frozen state, pure steps, and combinators.

Examples
--------
>>> from fastcpd import solvers
>>> problem = solvers.LeastSquares(fc.outer([[1, 2], [3, 4, 5], [6, 7]]), rank=1)
>>> step = solvers.sweep(problem, solvers.block_update(problem))
>>> trace = solvers.run(step, solvers.initial_state(problem), [solvers.after_sweeps(10)])
>>> problem.rel_error(trace.best.objective) < 1e-10
True
"""

from fastcpd.solvers.cp.balance import rebalance
from fastcpd.solvers.cp.init import initial_state
from fastcpd.solvers.cp.leaps import leap
from fastcpd.solvers.cp.newton import gauss_newton
from fastcpd.solvers.cp.normalize import to_model
from fastcpd.solvers.cp.problem import Block, LeastSquares, Poisson, Problem
from fastcpd.solvers.cp.reseed import revive
from fastcpd.solvers.cp.stopping import diverged, stationary
from fastcpd.solvers.cp.updates import block_update
from fastcpd.solvers.driver import Rule, Trace, after_sweeps, converged, run
from fastcpd.solvers.starts.default import best_start
from fastcpd.solvers.state import BlockStep, State, Step
from fastcpd.solvers.sweeps import extrapolate, sweep

__all__ = [
    "Block",
    "BlockStep",
    "LeastSquares",
    "Poisson",
    "Problem",
    "Rule",
    "State",
    "Step",
    "Trace",
    "after_sweeps",
    "best_start",
    "block_update",
    "converged",
    "diverged",
    "extrapolate",
    "gauss_newton",
    "initial_state",
    "leap",
    "rebalance",
    "revive",
    "run",
    "stationary",
    "sweep",
    "to_model",
]

"""The sparse MTTKRP of all three modes at rank 16, as a multiple of the time of a specialised kernel."""

import fastcpd as fc
from fastcpd import solvers

from .sparse_data import load
from .specialised import mttkrp_calls
from .timing import best
from .tracking import Tracked, figure

CASES = ["sotu_trigrams r16", "12092x9184x28818:5M r16", "200000x150000x1000:3M r16", "6000x240000x1200:20M r16"]


def measure(label):
    case = load(label)
    tensor, factors, specialised = case.tensor(), case.factors(), mttkrp_calls(case.coords, case.values, case.shape)
    problem = solvers.LeastSquares(tensor, case.rank)
    sealed = problem.checked(solvers.State(factors))
    calls = [
        lambda: [call() for call in specialised],
        lambda: [len(problem.plan.mttkrp(sealed, mode)) for mode in range(3)],  # refills each factor once
        lambda: [len(fc.mttkrp(tensor, factors, mode)) for mode in range(3)],
    ]
    theirs, in_fit, public = map(min, zip(*([best(call) for call in calls] for _ in range(3)), strict=True))
    return {"ms in a fit": 1e3 * in_fit, "in a fit": in_fit / theirs, "public": public / theirs}


class SparseMttkrp(Tracked, cases=CASES, measure=measure):
    track_in_a_fit = figure("in a fit")
    track_public = figure("public")

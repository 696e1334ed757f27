"""Runs the tours that its arguments name, as NAME:ORDER:DTYPE, and prints their results and the kernels' symbols."""

import json
import sys

if "--plain" in sys.argv:
    sys.argv.remove("--plain")
    sys.modules["fastcpd.runtime.internals"] = None

import numpy as np

import fastcpd as fc
from fastcpd.kernels.newton.complex_iteration import iteration_for
from fastcpd.kernels.newton.iteration import Stop
from fastcpd.runtime import jit, threads
from fastcpd.runtime.clock import on_first_compile

BRIEF = {"init": "random", "tol": 0, "max_iter": 2}


def outer(x, _):
    yield fc.outer([x.ravel()] * 2)


def sparse(x, factors):
    coo = fc.COO.from_dense(x)
    yield fc.mttkrp(coo, factors, 1)
    yield fc.cp(coo, 2, observed="stored", **BRIEF).rel_error


def dense(x, factors):
    tall = np.resize(x, (130, 41, 80))[..., ::2]
    yield from outer(x[0], factors)
    yield fc.cp(np.where(tall < 0.1, np.nan, tall), 2, **BRIEF).rel_error
    yield fc.mode_dot(x, factors[0].T, 0)
    wide = np.resize(x, (40, 16384))  # takes kernels of its own, and a narrow panel
    yield fc.mode_dot(wide, wide[:, 0], 0)
    yield fc.mode_dot(wide, wide[0], 1)
    yield fc.mode_dot(wide, wide[:20], 1)
    yield fc.mode_dot(wide.reshape(-1, 256), wide[:20, :256], 1)
    yield fc.khatri_rao(factors)
    yield fc.cp(tall, 2, **BRIEF).rel_error
    yield fc.to_tensor((None, factors))
    yield fc.unfold(np.tile(x, 300), 1)
    yield fc.COO(np.zeros((40_000, 2), f"i{x.itemsize}"), np.ones(40_000), (1, 1)).values
    for core in x[0, 0, :2], x[:2, :2, :2]:
        yield fc.predict((core, factors), [[1, 2, 3]])


def newton(_, factors):
    """The iteration has one signature for real factors, and one for complex ones."""
    factors = [factor * (1 if factor.itemsize == 8 else np.complex128(1j)) for factor in factors]
    solver = iteration_for(factors[0].dtype)((6, 6, 6), 2, core=np.ones((6, 6, 6), factors[0].dtype))
    solver.start(factors, None, Stop())
    solver.run(3)
    yield from solver.point()


def fits(x, factors):
    yield fc.cp(x, 2, constraints=fc.NonNegative(), **BRIEF).rel_error
    yield fc.mttkrp(fc.COO.from_dense(x), factors, 1)
    yield fc.kernels.gram_matrix(factors[0])


def exported(result):
    module = result.library._get_module_for_linking()
    defined = [each for each in (*module.functions, *module.global_variables) if not each.is_declaration]
    return sorted(each.name for each in defined if each.linkage.name not in ("internal", "private"))


threads.GRAIN = 1  # so that small work goes through the parallel wrappers
report = {"results": {}, "compiled": False, "symbols": {}}
with on_first_compile(lambda: report.update(compiled=True)):
    for argument in sys.argv[1:]:
        name, order, dtype = argument.split(":")
        rng, order = np.random.default_rng(0), int(order)
        outputs = globals()[name](rng.random((6,) * order, dtype), list(rng.random((order, 6, 2), dtype)))
        report["results"][argument] = [float(np.linalg.norm(output)) for output in outputs]
for kernel in jit.KERNELS:
    for role, dispatcher in vars(kernel).items():
        signatures = {str(kinds): exported(result) for kinds, result in dispatcher.overloads.items()}
        report["symbols"][f"{kernel.worker.__name__} {role}"] = signatures
print(json.dumps(report))

"""Every public call gives the plain reference's result, or an error of ours that says why not."""

import dis
import inspect
import traceback
from pathlib import Path

import numpy as np
import pytest
from awkward import Must, stand_ins
from calls import CALLS, Scene
from storages import STORAGES

import fastcpd as fc
from fastcpd.data.chunked import grid as blocks

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# Modules, warnings, aliases of types, and records that check nothing. test_processes.py covers `warmup`.
TAKE_NO_INPUT = {
    "compat", "kernels", "plot", "solvers", "warmup", "losses", "storage", "Constraint",
    "CPModel", "TuckerModel", "CPResult", "TuckerResult",
    "ConvergenceWarning", "DegeneracyWarning", "UnobservedWarning", "WeakEvidenceWarning",
    "solvers.BlockStep", "solvers.Rule", "solvers.Step", "solvers.Trace",
}  # fmt: skip
STRICT = {"load", "solvers.State", "solvers.Problem"}  # they take our own models, or factors of the problem's dtype


def is_ours(error):
    """Whether a `raise` in the package made it, and not NumPy or Python on the way."""
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    code = last.tb_frame.f_code
    raised = dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return raised and Path(code.co_filename).is_relative_to(Path(fc.__file__).parent)


def fault(call, arguments, must):
    """What is wrong with the outcome, if anything."""
    try:
        result = call.function(**arguments)
    except Exception as error:
        if type(error) in (ValueError, TypeError) and is_ours(error) and must is not Must.ACCEPT:
            return None
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"{error!r:.200} at {Path(place.filename).name}:{place.lineno}"
    if must is Must.REFUSE:
        return "accepted"
    try:
        with np.errstate(all="ignore"):
            call.check(result, **arguments)
    except Exception as error:
        return f"wrong result: {error!r:.300}"
    return None


def spoilt(arguments):
    """The arguments with one replaced, in every way."""
    for name, good in arguments.items():
        for description, value, must in stand_ins(good) if name != "scene" else ():
            yield f"{name}: {description}", arguments | {name: value}, must


def drawn_scene(seed):
    rng = np.random.default_rng(seed)
    dtype = rng.choice([np.float64, np.float32])
    reach = 300 if dtype is np.float64 else 30
    return Scene(
        shape=tuple(rng.integers(1, 6, rng.integers(2, 5)).tolist()),
        rank=int(rng.integers(1, 5)),
        dtype=dtype,
        unit=float(rng.choice([1, 1, 1, 1, 0, 10 ** rng.uniform(-reach, reach)])),
        storage=list(STORAGES)[seed % len(STORAGES)],
        gaps=float(rng.choice([0, 0, 0.2, 0.7])),
        seed=seed,
    )


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "SMALLEST_BLOCK", 20)


def public_names():
    modules = {"": fc, "plot.": fc.plot, "solvers.": fc.solvers}
    names = {prefix + name for prefix, module in modules.items() for name in module.__all__}
    return names | {f"COO.{name}" for name, _ in inspect.getmembers(fc.COO, callable) if name[0] != "_"}


def test_every_public_name_is_covered():
    assert public_names() == {name.partition(",")[0] for name in CALLS} | TAKE_NO_INPUT


@pytest.mark.parametrize("name", CALLS)
def test_drawn_scenes(name):
    """In extreme units a penalised fit may be refused, and so may a scan of a few cells."""
    call, faults = CALLS[name], {}
    for seed in range(2 if name.startswith("plot.") else len(STORAGES)):
        scene = drawn_scene(seed)
        may_refuse = scene.unit not in (0, 1) or (name == "select_rank" and np.sum(scene.known * scene.array > 0) < 8)
        faults[repr(scene)] = fault(call, call.arguments(scene), Must.DECIDE if may_refuse else Must.ACCEPT)
    assert {scene: found for scene, found in faults.items() if found} == {}


@pytest.mark.parametrize("name", CALLS)
def test_awkward_and_bad_arguments(name):
    call = CALLS[name]
    faults = {
        case: fault(call, arguments, Must.DECIDE if name in STRICT and must is Must.ACCEPT else must)
        for case, arguments, must in spoilt(call.arguments(Scene()))
    }
    assert {case: found for case, found in faults.items() if found} == {}

"""For each public call on sparse tensors, a function from a label to our call and the peers' calls, by name.

A label's tensor has a twentieth of its cells stored.
"""

import functools

import numpy as np
import pandas as pd
import pyttb
import sparse

import fastcpd as fc

from ..harness import solvers
from ..harness.data import load


def _entries(label):
    """The case, and its entries in no order."""
    case, rng = load(label), np.random.default_rng(0)
    cells = rng.choice(case.tensor.size, 2 + case.tensor.size // 20, replace=False, shuffle=True)
    coords = np.stack(np.unravel_index(cells, case.tensor.shape), axis=1)
    return case, coords, 1 + rng.random(len(cells), case.factors()[0].dtype)


def _tensors(label):
    """The case, and its tensor for us, for pyttb and for the `sparse` package."""
    case, coords, values = _entries(label)
    ours = fc.COO(coords, values, case.tensor.shape)
    coords, values = ours.coords.copy(), ours.values.copy()
    return case, ours, pyttb.sptensor(coords, values[:, None], ours.shape), sparse.COO(coords.T, values, ours.shape)


def coo(label):
    case, coords, values = _entries(label)
    return lambda: fc.COO(coords, values, case.tensor.shape), {
        "sparse": lambda: sparse.COO(coords.T, values, case.tensor.shape),
        "pyttb": lambda: pyttb.sptensor.from_aggregator(coords, values[:, None], case.tensor.shape),
    }


def from_frame(label):
    _, coords, values = _entries(label)
    modes = list("abcdef"[: coords.shape[1]])
    frame = pd.DataFrame(coords, columns=modes).assign(value=values)

    def by_hand():
        codes = [frame[name].factorize(sort=True)[0] for name in modes]
        return sparse.COO(np.stack(codes), frame["value"].to_numpy(), [int(each.max()) + 1 for each in codes])

    return lambda: fc.COO.from_frame(frame, modes, "value"), {"pandas and sparse": by_hand}


def from_dense(label):
    dense = _tensors(label)[1].to_dense()
    return lambda: fc.COO.from_dense(dense), {
        "sparse": lambda: sparse.COO.from_numpy(dense),
        "pyttb": pyttb.tensor(dense).to_sptensor,
    }


def to_dense(label):
    _, ours, theirs, pydata = _tensors(label)
    return ours.to_dense, {"sparse": pydata.todense, "pyttb": theirs.double}


def sparse_mttkrp(label):
    (case, ours, theirs, _), mode = _tensors(label), int(label[-1])
    factors = case.factors()
    return lambda: fc.mttkrp(ours, factors, mode), {"pyttb": lambda: theirs.mttkrp(factors, mode)}


def sparse_unfold(label):
    (_, ours, theirs, pydata), mode = _tensors(label), int(label[-1])
    return lambda: fc.unfold(ours, mode, "C"), {
        "sparse": lambda: sparse.moveaxis(pydata, mode, 0).reshape((ours.shape[mode], -1)),
        "pyttb": lambda: theirs.to_sptenmat(np.array([mode])),
    }


def sparse_mode_dot(label):
    """With a vector, which keeps the peer's result sparse too."""
    (case, ours, theirs, _), mode = _tensors(label), int(label[-1])
    vector = case.factors()[mode][:, 0].copy()
    return lambda: fc.mode_dot(ours, vector, mode), {"pyttb": lambda: theirs.ttv(vector, mode)}


def sparse_cp(label):
    """Five sweeps from one start. Our time includes the sorting."""
    case, ours, theirs, _ = _tensors(label)
    start = case.factors()
    peers = {"pyttb": solvers.pyttb_als(lambda: theirs)} | solvers.genten_sparse(ours)
    return lambda: solvers.ours(fc.COO(ours.coords, ours.values, ours.shape), tol=0).fit(start, 5), {
        name: functools.partial(peer.fit, start, 5) for name, peer in peers.items()
    }

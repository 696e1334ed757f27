"""Work within the limits of docs/limits.md is done, and work past them is refused before it starts."""

import itertools

import dask.array as da
import numpy as np
import pytest
from support import peak_bytes, planted

import fastcpd as fc
from fastcpd import checks

X = planted((4, 3, 5), 2)
LONG = np.ones((10**4, 2))
HUGE = fc.COO([[0, 0, 0], [1, 1, 1], [5, 5, 5]], [1, 2, 3], (10**4,) * 3)
ENDLESS = np.broadcast_to(1.0, HUGE.shape)
BRIEFLY = {"tol": 0, "max_iter": 2}


def of_order(order):
    return X[:, :, 0].reshape(4, 3, *[1] * (order - 2))


def ones_for(tensor, rank):
    return None, [np.ones((length, rank)) for length in tensor.shape]


TOO_LARGE = {
    "outer": (lambda: fc.outer([LONG[:, 0]] * 3), "the result needs 8,000 GB"),
    "outer of many": (lambda: fc.kron([np.ones((10, 10))] * 3000), r"the result needs about 10\^5992 GB"),
    "kron": (lambda: fc.kron([LONG] * 3), "the result needs 64,000 GB"),
    "khatri_rao": (lambda: fc.khatri_rao([LONG] * 3), "the result needs 16,000 GB"),
    "khatri_rao_except": (lambda: fc.khatri_rao_except([LONG] * 4, 0), "the result needs 16,000 GB"),
    "identity_tensor": (lambda: fc.identity_tensor(10**4, 3), "the result needs 8,000 GB"),
    "to_tensor": (lambda: fc.to_tensor((None, [LONG] * 3)), "the result needs 8,000 GB"),
    "to_tensor of Tucker": (lambda: fc.to_tensor((np.ones((2, 2, 2)), [LONG] * 3)), "the result needs 8,000 GB"),
    "mode_dot": (lambda: fc.mode_dot(ENDLESS[:1], LONG[:, :1], 0), "the result needs 8,000 GB"),
    "sparse mode_dot": (lambda: fc.mode_dot(HUGE, np.broadcast_to(1.0, (10**9, 10**4)), 0), "the result needs 240 GB"),
    "unfold": (lambda: fc.unfold(np.broadcast_to(LONG[:, :1], HUGE.shape), 0), "the result needs 8,000 GB"),
    "a lazy array": (lambda: fc.unfold(da.ones(HUGE.shape, chunks=5000), 0), "in memory, needs 8,000 GB"),
    "a converted copy": (lambda: fc.cp(np.broadcast_to(np.float16(1), HUGE.shape), 1), "float32 needs 4,000 GB"),
    "a masked copy": (lambda: fc.tucker(ENDLESS, 1, observed=[[[1]]]), "copy of shape .* needs 9,000 GB"),
    "to_dense": (HUGE.to_dense, "needs 8,000 GB"),
    "impute": (lambda: fc.impute(fc.cp(HUGE, 1, entry_weights=[1, 1, 1], **BRIEFLY), HUGE, observed="stored"), "8,000"),
    "cp": (lambda: fc.cp(X, 10**5), "a fit of rank 100000 .* needs 400 GB"),
    "cp with gaps": (
        lambda: fc.cp(np.where(np.eye(3, 5) == 0, X, np.nan), 10**4),
        "a fit of rank 10000 .* needs 78 GB",
    ),
    "cp of counts": (lambda: fc.cp(X, 10**4, loss="poisson"), "a fit of rank 10000 .* needs 78 GB"),
    "starts": (lambda: fc.cp(X, 2, n_starts=10**12, **BRIEFLY), "keeping 1,000,000,000,000 starts needs"),
    "tucker": (lambda: fc.tucker(HUGE, 500), r"a fit of ranks \(500, 500, 500\) .* needs 60 GB"),
    "select_rank": (lambda: fc.select_rank(X, [1, 10**5], callback=pytest.fail), "a fit of rank 100000"),
    "project": (lambda: fc.project(fc.cp(X, 1), fc.COO([[10**12, 2, 4]], [1])), "needs 152,000 GB"),
    "core_consistency": (lambda: fc.core_consistency(of_order(20), ones_for(of_order(20), 5)), "20 modes needs"),
    "match": (lambda: fc.match(*[(None, [np.ones((1, 10**5))] * 2)] * 2), "needs 320 GB"),
    "modes of outer": (lambda: fc.outer([[1]] * 65), "65 modes, but an array can have at most 64"),
    "modes of identity_tensor": (lambda: fc.identity_tensor(1, 10**12), "at most 64"),
    "modes of fold": (lambda: fc.fold([[1]], 0, [1] * 65), "at most 64"),
    "modes of to_dense": (fc.COO([[0] * 64], [1]).to_dense, "at most 63"),
    "modes of from_dense": (lambda: fc.COO.from_dense(of_order(64)), "at most 63"),
    "modes of a fit": (lambda: fc.cp(of_order(64), 1), "at most 63"),
    "modes of a core": (lambda: fc.tucker(fc.COO([[0] * 65], [1]), 1), "at most 64"),
    "a mode's length": (lambda: fc.COO([[0]], [1], [2**63]), r"each below 2\^63"),
    "ranks in a scan": (lambda: fc.select_rank(X, itertools.count(1)), "more than 1,000 entries"),
    "fixed values": (lambda: fc.Fixed([1e200]), r"at most 1e\+150"),
    "rows of a figure": (lambda: fc.plot.components(ones_for(X, 600), components=range(600)), "room for 1 to 500"),
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_it_is_refused_with_its_size_before_anything_is_allocated(case, monkeypatch):
    monkeypatch.setattr(checks, "memory_limit", lambda: 16e9)
    call, words = TOO_LARGE[case]

    def refuse():
        with pytest.raises(ValueError, match=words):
            call()

    assert peak_bytes(refuse)[0] < 10**7


def test_any_number_of_starts_may_share_a_time_limit():
    assert len(fc.cp(X, 2, n_starts=10**12, max_time=0).starts) == 1


@pytest.mark.filterwarnings("ignore::fastcpd.WeakEvidenceWarning")
def test_the_most_modes_of_an_array():
    tensor, matrix = of_order(63), of_order(2)
    np.testing.assert_array_equal(fc.COO.from_dense(tensor).to_dense(), tensor)
    error = np.linalg.norm(np.linalg.svdvals(matrix)[1:]) / np.linalg.norm(matrix)
    for fit in fc.cp(tensor, 1), fc.tucker(tensor, 1), fc.select_rank(tensor, [1], holdout=0.3, n_starts=1).fits[1]:
        assert fit.rel_error == pytest.approx(error)
        assert fc.outliers(fit, tensor).residual.sum() == pytest.approx(np.sum((tensor - fc.to_tensor(fit.model)) ** 2))


def test_the_longest_mode():
    tensor = fc.COO([[2**63 - 2, 1]], [3])
    assert fc.unfold(tensor, 1).coords.tolist() == [[1, 2**63 - 2]]
    assert fc.mode_dot(tensor, [1, 2], 1).values.tolist() == [6]


@pytest.mark.parametrize(
    "call",
    [
        lambda huge: fc.outer([huge[:, 0]] * 2),
        lambda huge: fc.kron([huge] * 2),
        lambda huge: fc.khatri_rao([huge] * 2),
        lambda huge: fc.NonNegative(range(len(huge))),
    ],
)
def test_lazy_input_is_refused_before_it_is_converted(call):
    with pytest.raises(ValueError, match=r"needs .* but this machine has"):
        call(np.broadcast_to(np.uint8(1), (10**13, 1)))


def test_a_kronecker_product_of_thousands_of_numbers():
    assert fc.kron([[[-1.0]]] * 5001).tolist() == [[-1]]

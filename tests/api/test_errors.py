"""Bad input gets an error that names the argument and what is wrong."""

import numpy as np
import pytest
import scipy.sparse

import fastcpd as fc

X = np.ones((2, 3, 4))
A, B, C = FACTORS = [np.ones((length, 2)) for length in X.shape]
MODEL = np.ones(2), FACTORS

VALUE_ERRORS = {
    "vectors is empty": lambda: fc.outer([]),
    r"vectors\[1\] must be a vector": lambda: fc.outer([[1], A]),
    r"matrices\[0\] must be a matrix": lambda: fc.kron([[1], A]),
    r"matrices\[0\] is not a rectangular array": lambda: fc.kron([[[1], [1, 2]]]),
    "matrices must all have the same number of columns": lambda: fc.khatri_rao([A, B.T]),
    "weights has 3 entries": lambda: fc.khatri_rao(FACTORS, np.ones(3)),
    "factors must hold at least 2": lambda: fc.khatri_rao_except([A], 0),
    "order must be one of": lambda: fc.unfold(X, 0, "K"),
    "mode is 3, which is out of range": lambda: fc.unfold(X, 3),
    "mode is -4, which is out of range": lambda: fc.mttkrp(X, FACTORS, -4),
    r"matrix has shape \(2, 2\), but mode 0": lambda: fc.fold(A, 0, X.shape),
    r"shape\[1\] must be at least 0": lambda: fc.fold(A, 0, (2, -1)),
    "matrix has 2 columns, but mode 1 of tensor has length 3": lambda: fc.mode_dot(X, B, 1),
    "matrix must be a matrix or a vector": lambda: fc.mode_dot(X, X, 1),
    "matrices has 2 entries for 3 modes": lambda: fc.multi_mode_dot(X, [A, A]),
    "modes names a mode twice": lambda: fc.multi_mode_dot(X, [A, A], [0, -3]),
    r"matrices\[1\] has 4 rows": lambda: fc.multi_mode_dot(X, [A, C, C], transpose=True),
    "factors has 2 entries, but tensor has 3 modes": lambda: fc.mttkrp(X, [A, B], 0),
    r"factors\[2\] has 3 rows, but mode 2 of tensor has length 4": lambda: fc.mttkrp(X, [A, B, B], 0),
    "factors must all have the same number of columns": lambda: fc.mttkrp(X, [A, B, C[:, :1]], 0),
    "weights must be a vector": lambda: fc.mttkrp(X, FACTORS, 0, 2.0),
    "tensor must be a tensor of 2 or more modes": lambda: fc.cp(np.ones(3), 1),
    "tensor is empty": lambda: fc.cp(np.ones((3, 0)), 1),
    "tensor has masked entries": lambda: fc.unfold(np.ma.masked_equal(np.eye(3), 0), 1),
    "tensor has masked": lambda: fc.unfold(list(np.ma.masked_equal(np.eye(3), 0)), 1),
    "the result needs 8,000,000 GB, but": lambda: fc.identity_tensor(1000, 5),
    "size must be at least 1": lambda: fc.identity_tensor(0, 3),
    "model.weights has 3 entries": lambda: fc.to_tensor((np.ones(3), FACTORS)),
    r"model.core has shape \(2, 3, 4\)": lambda: fc.to_tensor((X, FACTORS)),
    "model must have at least 2 factors": lambda: fc.to_tensor((np.ones(2), [A])),
    r"coords must have shape \(n, 3\)": lambda: fc.predict(MODEL, [0, 0, 0]),
    r"coords\[1\] is \[0, 3, 0\]": lambda: fc.predict(MODEL, [[0, 0, 0], [0, 3, 0]]),
    r"coords\[0\] is \[0, -1, 0\]": lambda: fc.predict(MODEL, [[0, -1, 0]]),
    r"coords\[0\] is \[0.5, 0.0, 0.0\]": lambda: fc.predict(MODEL, [[0.5, 0, 0]]),
    r"coords\[0\] is \[nan": lambda: fc.predict(MODEL, [[np.nan, 0, 0]]),
    r"coords\[0\] is \[18446744073709551615": lambda: fc.predict(MODEL, np.full((1, 3), 2**64 - 1, np.uint64)),
    "the result needs 8,000,000 GB": lambda: fc.outer([np.ones(10**5)] * 3),
    "a fit of rank 1000000000 to shape": lambda: fc.cp(X, 10**9),
    "rank must be at least 1": lambda: fc.cp(X, 0),
    "tol must be zero or more": lambda: fc.cp(X, 2, tol=np.nan),
    "max_iter must be at least 0": lambda: fc.cp(X, 2, max_iter=-1),
    "max_time must be zero or more": lambda: fc.cp(X, 2, max_time=-1),
    "n_starts must be at least 1": lambda: fc.cp(X, 2, n_starts=0),
    "rng must be at least 0": lambda: fc.cp(X, 2, rng=-1),
    "progress must be one of": lambda: fc.cp(X, 2, progress="yes"),
    "init must be one of": lambda: fc.cp(X, 2, init="nvecs"),
    r"init has shape \(2, 3, 4\) and rank 2, but": lambda: fc.cp(X, 3, init=MODEL),
    "init has values that are not finite": lambda: fc.cp(X, 2, init=([1, np.nan], FACTORS)),
    "a mode in constraints is 3": lambda: fc.cp(X, 2, constraints={3: fc.NonNegative()}),
    "a column in constraints is 2": lambda: fc.cp(X, 2, constraints=fc.NonNegative(columns=[2])),
}
TYPE_ERRORS = {
    "vectors must be a sequence": lambda: fc.outer(3),
    r"vectors\[0\] must be an array of real numbers, not dtype <U1": lambda: fc.outer([["a"]]),
    r"factors\[1\] must be an array of real numbers, not NoneType": lambda: fc.mttkrp(X, [A, None, C], 0),
    "tensor must be an array of real numbers, not str": lambda: fc.cp("data.npy", 2),
    "tensor must be an array of real numbers, not dtype object": lambda: fc.cp(X.astype(object), 2),
    "matrix must be a dense array": lambda: fc.mode_dot(X, scipy.sparse.eye_array(2), 0),
    "mode must be an integer": lambda: fc.mode_dot(X, A, 0.0),
    "modes must be a sequence": lambda: fc.multi_mode_dot(X, [A], 0),
    "shape must be a sequence": lambda: fc.fold(A, 0, 4),
    "rank must be an integer, not 2.0": lambda: fc.cp(X, 2.0),
    "rank must be an integer, not True": lambda: fc.cp(X, True),
    "tol must be a number": lambda: fc.cp(X, 2, tol=None),
    "rng must be an integer, a numpy.random.Generator or None": lambda: fc.cp(X, 2, rng=np.random.RandomState()),
    "callback must be callable": lambda: fc.cp(X, 2, callback=True),
    "constraints must be a constraint .* but holds 'nonnegative'": lambda: fc.cp(X, 2, constraints="nonnegative"),
    r"call it, as in NonNegative\(\)": lambda: fc.cp(X, 2, constraints=fc.NonNegative),
    "columns must be an integer": lambda: fc.NonNegative(columns=[0.5]),
    "init must be a CP model": lambda: fc.cp(X, 2, init=(np.ones((2, 2, 2)), FACTORS)),
    "init must be a pair": lambda: fc.cp(X, 2, init=FACTORS),
    "model must be a pair": lambda: fc.to_tensor([A, B]),
    "coords must be an array of integers": lambda: fc.predict(MODEL, [["0", "0", "0"]]),
}


@pytest.mark.parametrize("words", [*VALUE_ERRORS, *TYPE_ERRORS])
def test_bad_input(words):
    with pytest.raises(ValueError if words in VALUE_ERRORS else TypeError, match=words):
        (VALUE_ERRORS | TYPE_ERRORS)[words]()

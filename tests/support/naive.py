"""The definitions as plain index loops, in double precision: the oracle for every kernel."""

import math

import numpy as np


def _floats(arrays):
    return [np.asarray(array, complex if np.iscomplexobj(array) else float) for array in arrays]


def outer(vectors):
    vectors = _floats(vectors)
    out = np.empty([len(vector) for vector in vectors], np.result_type(*vectors))
    for index in np.ndindex(out.shape):
        out[index] = math.prod(vector[i] for vector, i in zip(vectors, index, strict=True))
    return out


def kron(matrices):
    matrices = _floats(matrices)
    heights, widths = zip(*(matrix.shape for matrix in matrices), strict=True)
    out = np.empty((math.prod(heights), math.prod(widths)))
    for row, rows in enumerate(np.ndindex(heights)):
        for column, columns in enumerate(np.ndindex(widths)):
            out[row, column] = math.prod(m[i, j] for m, i, j in zip(matrices, rows, columns, strict=True))
    return out


def khatri_rao(matrices, weights=None):
    matrices = _floats(matrices)
    indices = np.ndindex(*(len(matrix) for matrix in matrices))
    out = np.array([math.prod(m[i] for m, i in zip(matrices, index, strict=True)) for index in indices])
    return out if weights is None else out * weights


def unfold(tensor, mode, order):
    others = [other for other in range(tensor.ndim) if other != mode]
    out = np.empty((tensor.shape[mode], math.prod(tensor.shape[other] for other in others)), tensor.dtype)
    for index in np.ndindex(tensor.shape):
        column = 0
        for other in others[::-1] if order == "F" else others:
            column = column * tensor.shape[other] + index[other]
        out[index[mode], column] = tensor[index]
    return out


def mode_dot(tensor, matrix, mode):
    tensor, rows = _floats([tensor, np.atleast_2d(matrix)])
    out = np.zeros((*tensor.shape[:mode], len(rows), *tensor.shape[mode + 1 :]))
    for index in np.ndindex(tensor.shape):
        out[(*index[:mode], slice(None), *index[mode + 1 :])] += rows[:, index[mode]] * tensor[index]
    return out.squeeze(mode) if np.ndim(matrix) == 1 else out


def mttkrp(tensor, factors, mode, weights=None):
    tensor, *factors = _floats([tensor, *factors])
    out = np.zeros((tensor.shape[mode], factors[mode - 1].shape[1]))
    for index in np.ndindex(tensor.shape):
        out[index[mode]] += tensor[index] * math.prod(factors[n][i] for n, i in enumerate(index) if n != mode)
    return out if weights is None else out * weights


def cp_tensor(weights, factors):
    weights, *factors = _floats([weights, *factors])
    out = np.empty([len(factor) for factor in factors], np.result_type(weights, *factors))
    for index in np.ndindex(out.shape):
        out[index] = sum(weights * math.prod(factor[i] for factor, i in zip(factors, index, strict=True)))
    return out


def tucker_tensor(core, factors):
    core, *factors = _floats([core, *factors])
    out = np.zeros([len(factor) for factor in factors], np.result_type(core, *factors))
    for index in np.ndindex(core.shape):
        out += core[index] * outer([factor[:, r] for factor, r in zip(factors, index, strict=True)])
    return out

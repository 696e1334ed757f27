"""CP and Tucker models."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastcpd import checks

_LONG = 1024  # a mode whose identity matrix is not stored


class CPModel(NamedTuple):
    """The tensor Σᵣ weights[r] · factors[0][:, r] ∘ factors[1][:, r] ∘ …

    Attributes
    ----------
    weights : ndarray of shape (rank,)
    factors : list of ndarray
        One matrix of shape (Iₙ, rank) for each mode.
    """

    weights: np.ndarray
    factors: list[np.ndarray]


class TuckerModel(NamedTuple):
    """The tensor `core`, multiplied by factors[n] along each mode n.

    Attributes
    ----------
    core : ndarray
    factors : list of ndarray
        One matrix of shape (Iₙ, core.shape[n]) for each mode.
    """

    core: np.ndarray
    factors: list[np.ndarray]


def is_model(value: Any) -> bool:
    """Whether `value` is a CP or Tucker object: ours, TensorLy's or pyttb's."""
    if type(value) in (np.ndarray, list):
        return False
    return isinstance(getattr(value, "factors", getattr(value, "factor_matrices", None)), (list, tuple))


def is_pair(value: Any) -> bool:
    """Whether a sequence is a model, and not two factors: its second item holds matrices, not rows."""
    if type(value) not in (list, tuple) or len(value) != 2 or not isinstance(value[1], (list, tuple)):
        return False
    return any(np.ndim(item) == 2 for item in value[1][:1])


def identity(length: int, dtype: np.dtype) -> np.ndarray:
    """The factor of a mode that is left whole. For a long mode it is a read-only view of one vector."""
    if length <= _LONG:
        return np.eye(length, dtype=dtype)
    return sliding_window_view((np.arange(2 * length - 1) == length - 1).astype(dtype), length)[::-1]


def is_long_identity(factor: np.ndarray) -> bool:
    """Whether it is such a view, which must never be copied. Its diagonals are constant, so its edges tell."""
    if not (_LONG < len(factor) == factor.shape[1] and factor.strides == (-factor.itemsize, factor.itemsize)):
        return False
    return factor[0, 0] == 1 and not (factor[0, 1:].any() or factor[1:, 0].any())


def _is_ready(model: Any) -> bool:
    """Whether it is a CP model that kernels read as it is. In a tiny call, the full checks would cost most."""
    if type(model) not in (tuple, CPModel) or len(model) != 2 or type(model[1]) is not list or len(model[1]) < 2:
        return False
    weights, factors = model
    if not checks.is_ready(weights) or weights.ndim != 1:
        return False
    dtype, row = weights.dtype, weights.shape
    return all(checks.is_ready(factor) and factor.dtype is dtype and factor.shape[1:] == row for factor in factors)


def as_model(model: Any, name: str = "model") -> CPModel | TuckerModel:
    """Check a (weights, factors) or (core, factors) pair, and give its arrays one float dtype."""
    if _is_ready(model):
        return CPModel(model[0], list(map(np.ascontiguousarray, model[1])))
    if hasattr(model, "factor_matrices"):  # pyttb
        model = model.weights if hasattr(model, "weights") else model.core.double(), model.factor_matrices
    is_sequence = isinstance(model, tuple) or (isinstance(model, Iterable) and not isinstance(model, str | np.ndarray))
    pair = list(model) if is_sequence else []
    if len(pair) != 2 or (isinstance(pair[1], np.ndarray) and pair[1].ndim < 3):
        raise TypeError(
            f"{name} must be a pair (weights, factors) or (core, factors), such as a fit's .model; "
            f"got {type(model).__name__}"
        )
    factors = checks.real_arrays(pair[1], f"{name}.factors", 2)
    if len(factors) < 2:
        raise ValueError(f"{name} must have at least 2 factors, but has {len(factors)}")
    columns = tuple([factor.shape[1] for factor in factors])
    first = np.ones(columns[0], checks.FLOAT32) if pair[0] is None else checks.real_array(pair[0], f"{name}[0]")
    if first.ndim <= 1:
        checks.weight_vector(first, checks.shared_rank(factors, f"{name}.factors"), f"{name}.weights")
    elif first.shape != columns:
        raise ValueError(f"{name}.core has shape {first.shape}, but its factors have {columns} columns")
    dtype = checks.working_dtype(first, *factors)
    kind = CPModel if first.ndim == 1 else TuckerModel
    converted = [identity(len(f), dtype) if is_long_identity(f) else np.ascontiguousarray(f, dtype) for f in factors]
    return kind(first.astype(dtype, copy=False), converted)

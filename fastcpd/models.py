"""CP and Tucker models."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastcpd import checks
from fastcpd.devices.arrays import fetched
from fastcpd.kernels.entries import entries

_GATHERED = 1 << 18  # entries of a core that are gathered at a time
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

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle an identity factor as its length."""
        return _with_identities, (
            self.core,
            [len(factor) if is_identity(factor) else factor for factor in self.factors],
        )


Model = CPModel | TuckerModel


def _with_identities(core: np.ndarray, factors: list[Any]) -> TuckerModel:
    return TuckerModel(core, [identity(each, core.dtype) if isinstance(each, int) else each for each in factors])


def is_fit(value: Any) -> bool:
    """Whether it is the result of a fit, or one of its starts, which stands for its `model`."""
    return isinstance(getattr(value, "model", None), CPModel | TuckerModel)


def is_model(value: Any) -> bool:
    """Whether `value` is a CP or Tucker object: ours, TensorLy's or pyttb's, or a fit."""
    if type(value) in (np.ndarray, list):
        return False
    return is_fit(value) or isinstance(
        getattr(value, "factors", getattr(value, "factor_matrices", None)), (list, tuple)
    )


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


def is_identity(factor: Any) -> bool:
    """Whether it is an identity matrix, so that products with it can be skipped. A long one must never be copied."""
    if not isinstance(factor, np.ndarray) or factor.shape != (len(factor),) * 2 or not factor.size:
        return False
    if factor.strides == (-factor.itemsize, factor.itemsize):  # its diagonals are constant, so its edges tell
        return factor[0, 0] == 1 and not (factor[0, 1:].any() or factor[1:, 0].any())
    return bool((factor.diagonal() == 1).all()) and np.count_nonzero(factor) == len(factor)


def _is_ready(model: Any) -> bool:
    """Whether it is a CP model that kernels read as it is. In a tiny call, the full checks would cost most."""
    if type(model) not in (tuple, CPModel) or len(model) != 2 or type(model[1]) is not list or len(model[1]) < 2:
        return False
    weights, factors = model
    if not checks.is_ready(weights) or weights.ndim != 1:
        return False
    dtype, row = weights.dtype, weights.shape
    return all(checks.is_ready(factor) and factor.dtype is dtype and factor.shape[1:] == row for factor in factors)


def as_model(model: Any, name: str = "model", may_be_complex: bool = False) -> CPModel | TuckerModel:
    """Check a (weights, factors) or (core, factors) pair, and give its arrays one dtype, on the host."""

    def checked(value: Any, name: str, ndim: int | None = None) -> np.ndarray:
        return fetched((checks.number_array if may_be_complex else checks.real_array)(fetched(value), name, ndim))

    if _is_ready(model):
        return CPModel(model[0], list(map(np.ascontiguousarray, model[1])))
    if is_fit(model):
        return as_model(model.model, name, may_be_complex)
    if hasattr(model, "factor_matrices"):  # pyttb
        model = model.weights if hasattr(model, "weights") else model.core.double(), model.factor_matrices
    is_sequence = isinstance(model, tuple) or (isinstance(model, Iterable) and not isinstance(model, str | np.ndarray))
    pair = list(model) if is_sequence else []
    if len(pair) != 2 or (isinstance(pair[1], np.ndarray) and pair[1].ndim < 3):
        raise TypeError(
            f"{name} must be a pair (weights, factors) or (core, factors), or a fit; got {type(model).__name__}"
        )
    factors = checks.arrays(pair[1], f"{name}.factors", 2, check=checked)
    if len(factors) < 2:
        raise ValueError(f"{name} must have at least 2 factors, but has {len(factors)}")
    columns = tuple([factor.shape[1] for factor in factors])
    first = np.ones(columns[0], checks.FLOAT32) if pair[0] is None else checked(pair[0], f"{name}[0]")
    if first.ndim <= 1:
        checks.weight_vector(first, checks.shared_rank(factors, f"{name}.factors"), f"{name}.weights")
    elif first.shape != columns:
        raise ValueError(f"{name}.core has shape {first.shape}, but its factors have {columns} columns")
    dtype = checks.result_dtype(first, *factors)
    kind = CPModel if first.ndim == 1 else TuckerModel
    converted = [
        identity(len(f), dtype) if kind is TuckerModel and is_identity(f) else np.ascontiguousarray(f, dtype)
        for f in factors
    ]
    return kind(first.astype(dtype, copy=False), converted)


def summands(model: Model) -> list[np.ndarray]:
    """The factors of the same tensor as a CP model with unit weights. Each longest fibre of a core is a component."""
    first, factors = model
    if isinstance(model, CPModel):
        return [factors[0] * first, *factors[1:]]
    mode = first.shape.index(max(first.shape))
    fibres = np.moveaxis(first, mode, 0)
    columns = iter(np.indices(fibres.shape[1:]).reshape(first.ndim - 1, -1))
    fibres = fibres.reshape(len(fibres), -1)
    fibres = np.ascontiguousarray(fibres) if is_identity(factors[mode]) else factors[mode] @ fibres
    return [fibres if other == mode else factor[:, next(columns)].copy() for other, factor in enumerate(factors)]


def model_at(model: Model, coords: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Fill `out` with a model's entries at checked `coords`. A Tucker factor may be None, for the identity."""
    core = model[0]
    factors: list[Any] = [None if model[0].ndim > 1 and is_identity(each) else each for each in model[1]]
    whole = [mode for mode, factor in enumerate(factors) if factor is None]
    if core.dtype.kind == "c" and core.ndim == 1:  # the kernel is for real numbers
        for start in range(0, len(out), step := 1 + _GATHERED // len(core)):
            some = slice(start, start + step)
            out[some] = math.prod(factor[rows] for factor, rows in zip(factors, coords[some].T, strict=True)) @ core
        return out
    if core.dtype.kind == "c":
        return model_at(CPModel(np.ones((parts := summands(model))[0].shape[1], core.dtype), parts), coords, out)
    if not whole:
        entries(core, factors, coords, out)
        return out
    core = np.moveaxis(core, whole, range(len(whole)))
    for start in range(0, len(out), step := max(1, _GATHERED // core[(0,) * len(whole)].size)):
        indices = coords[start : start + step].T
        rest = core[tuple(indices[whole])]
        for factor, rows in zip(factors, indices, strict=True):
            rest = rest if factor is None else np.einsum("nr...,nr->n...", rest, factor[rows])
        out[start : start + step] = rest
    return out

"""Tensor times matrix (TTM) products, and the MTTKRP."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcpd import checks
from fastcpd.algebra import device, sparse
from fastcpd.data.alignment import aligned_model
from fastcpd.data.chunked.grid import Blocks
from fastcpd.data.intake import as_blocks, complete_storage
from fastcpd.devices.arrays import fetched
from fastcpd.kernels.dense.permute import contiguous, copy_into
from fastcpd.models import CPModel, TuckerModel, as_model, is_identity, is_model, is_pair
from fastcpd.output import write_result
from fastcpd.storage.dense import Dense, cheapest_order
from fastcpd.tensors.coo import COO, as_tensor
from fastcpd.tensors.labels import along_mode, labels_of


def _operand(value: Any, name: str, tensor: np.ndarray | COO, mode: int, transpose: bool = False) -> Any:
    """`value`, checked to be a vector of length Iₙ or a J x Iₙ matrix, after any transpose."""
    matrix = checks.number_array(value, name)
    if matrix.ndim not in (1, 2):
        raise ValueError(f"{name} must be a matrix or a vector, but has shape {matrix.shape}")
    operand = matrix.T if transpose else matrix
    if operand.shape[-1] != tensor.shape[mode]:
        things = "entries" if matrix.ndim == 1 else "rows" if transpose else "columns"
        raise ValueError(
            f"{name} has {operand.shape[-1]} {things}, but mode {mode} of tensor has length {tensor.shape[mode]}"
        )
    return operand


def _multiply(tensor: np.ndarray | COO, mode: int, operand: np.ndarray, dtype: np.dtype, out: Any) -> Any:
    """One n-mode product, in the memory layout of `tensor`. A vector drops its mode."""
    if isinstance(tensor, COO):
        return sparse.mode_dot(tensor, mode, operand, dtype, out)
    dense, matrix = Dense(tensor, dtype), operand.astype(dtype, copy=False)
    shape = dense.shape[:mode] + matrix.shape[:-1] + dense.shape[mode + 1 :]
    axes = None if tensor.flags.c_contiguous else dense.modes
    if matrix.ndim == 1:
        matrix, axes = matrix[None], axes and tuple(other - (other > mode) for other in axes if other != mode)
    inputs = tensor, matrix
    return write_result(out, shape, dtype, inputs, lambda result: dense.mode_product(matrix, mode, result), axes)


@device.answers_in_kind
def mode_dot(tensor: Any, matrix: ArrayLike, mode: int, *, out: np.ndarray | None = None) -> Any:
    """The n-mode product Y, with Y₍ₙ₎ = `matrix` · X₍ₙ₎.

    Parameters
    ----------
    tensor : array_like or sparse tensor
    matrix : array_like of shape (J, Iₙ) or (Iₙ,)
        A vector drops the mode. If it and `tensor` both have labels, they are aligned.
    mode : int
    out : ndarray, optional
        Where to write the result.

    Returns
    -------
    ndarray or COO
        Of length J along `mode`, in the memory layout of `tensor`. A sparse tensor gives a `COO`.

    Examples
    --------
    >>> fc.mode_dot(np.ones((2, 3, 4)), np.ones((5, 3)), 1).shape
    (2, 5, 4)
    >>> fc.mode_dot(np.ones((2, 3, 4)), np.ones(3), 1).shape
    (2, 4)
    """
    array = as_tensor(tensor, 1, check=checks.number_array)
    mode = checks.index(mode, array.ndim)
    operand = _operand(along_mode(matrix, tensor, mode, "matrix", True), "matrix", array, mode)
    if device.needed(array, operand):
        return device.multiply_all(array, {mode: operand}, out)
    return _multiply(array, mode, operand, checks.working_dtype(array, operand), out)


@device.answers_in_kind
def multi_mode_dot(
    tensor: Any,
    matrices: Sequence[ArrayLike],
    modes: Sequence[int] | None = None,
    transpose: bool = False,
    *,
    out: np.ndarray | None = None,
) -> Any:
    """Several n-mode products, taken in the order that needs the fewest operations.

    Parameters
    ----------
    tensor : array_like or sparse tensor
    matrices : sequence of array_like
        Matrices or vectors, as for `mode_dot`.
    modes : sequence of int, optional
        The mode of `tensor` that each matrix multiplies. By default, all in order.
    transpose : bool
        Whether to multiply by the transposes.
    out : ndarray, optional
        Where to write the result.

    Returns
    -------
    ndarray or COO
        A sparse tensor gives a `COO`.

    Examples
    --------
    >>> fc.multi_mode_dot(np.ones((2, 3, 4)), [np.ones(2), np.ones((5, 4))], modes=[0, 2]).shape
    (3, 5)
    """
    array = as_tensor(tensor, 1, check=checks.number_array)
    items = checks.array_list(matrices, "matrices")
    checks.choice(transpose, "transpose", (True, False))
    given = range(array.ndim) if modes is None else checks.sequence(modes, "modes", "integers")
    chosen = [checks.index(mode, array.ndim, "a mode") for mode in given]
    if len(chosen) != len(items):
        raise ValueError(f"matrices has {len(items)} entries for {len(chosen)} modes; say which with modes=")
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"modes names a mode twice: {chosen}")
    items = [
        along_mode(each, tensor, mode, "a matrix", not transpose) for each, mode in zip(items, chosen, strict=True)
    ]
    operands = {mode: _operand(items[i], f"matrices[{i}]", array, mode, transpose) for i, mode in enumerate(chosen)}
    return multiply_all(array, operands, out)


def multiply_all(array: np.ndarray | COO, operands: dict[int, np.ndarray], out: Any) -> Any:
    """`multi_mode_dot` without the checks. `operands` maps each mode to its matrix or vector."""
    if device.needed(array, *operands.values()):
        return device.multiply_all(array, operands, out)
    dtype = checks.working_dtype(array, *operands.values())
    changes = {mode: (operand.shape[-1], operand.size // operand.shape[-1]) for mode, operand in operands.items()}
    lengths = [changes[mode][1] if mode in changes else length for mode, length in enumerate(array.shape)]
    if out is None and not isinstance(array, COO):  # refuse before computing any intermediate product
        checks.fits_in_memory(math.prod(lengths) * dtype.itemsize, "the result")

    chosen, remaining = cheapest_order(changes), list(range(array.ndim))
    for mode in chosen:
        array = _multiply(array, remaining.index(mode), operands[mode], dtype, out if mode == chosen[-1] else None)
        if operands[mode].ndim == 1:
            remaining.remove(mode)
    return array


def _tensor_or_model(tensor: Any) -> CPModel | TuckerModel | np.ndarray | COO | Blocks:
    if is_model(tensor):
        return as_model(tensor, "tensor", may_be_complex=True)
    return as_blocks(tensor) or as_tensor(tensor, 2, check=checks.number_array)


def _model_mttkrp(model: CPModel | TuckerModel, factors: list[np.ndarray], mode: int) -> np.ndarray:
    """Uₙ · MTTKRP(core, [UₘᵀAₘ]), for the model's factors U and the given A. A CP model's core is diagonal."""
    own, projected = (
        model.factors[mode],
        [
            theirs if is_identity(mine) else mine.T @ theirs
            for other, (mine, theirs) in enumerate(zip(model.factors, factors, strict=True))
            if other != mode
        ],
    )
    if isinstance(model, CPModel):
        return own * model.weights @ math.prod(projected)
    product = mttkrp(model.core, [*projected[:mode], None, *projected[mode:]], mode)
    return product if is_identity(own) else own @ product


@device.answers_in_kind
def mttkrp(
    tensor: Any,
    factors: Any,
    mode: int,
    weights: ArrayLike | None = None,
    *,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """The matricised tensor times Khatri-Rao product X₍ₙ₎Bₙ, without forming either matrix.

    Parameters
    ----------
    tensor : array_like, sparse tensor or model
        A model may be ours, TensorLy's or pyttb's, but not a plain pair. It is never made dense.
    factors : sequence of array_like, or model
        A matrix of shape (Iₙ, rank) for every mode; `factors[mode]` is ignored. The weights of a CP
        model multiply the columns. Labelled factors are aligned with a labelled tensor.
    mode : int
    weights : array_like of shape (rank,), optional
        A multiplier for each column of the result.
    out : ndarray, optional
        Where to write the result.

    Returns
    -------
    ndarray of shape (Iₙ, rank)

    Examples
    --------
    >>> x = np.arange(24).reshape(2, 3, 4)
    >>> fc.mttkrp(x, [np.arange(1, 2 * n + 1).reshape(n, 2) for n in x.shape], 0)
    array([[1138., 1760.],
           [2866., 4640.]])
    """
    array = _tensor_or_model(tensor)
    shape = tuple(map(len, array.factors)) if isinstance(array, tuple) else array.shape
    mode = checks.index(mode, len(shape))
    own_weights = None
    if is_pair(factors) or is_model(factors):
        model = aligned_model(factors, labels_of(tensor), "factors", may_be_complex=True)
        own_weights, factors = model.weights if isinstance(model, CPModel) else None, model.factors
    items = checks.array_list(factors, "factors")
    if len(items) != len(shape):
        raise ValueError(f"factors has {len(items)} entries, but tensor has {len(shape)} modes")
    if type(tensor) is not np.ndarray:
        items = [each if n == mode else along_mode(each, tensor, n, f"factors[{n}]") for n, each in enumerate(items)]
    others = checks.arrays(items, "factors", 2, skip=mode)
    rank = checks.shared_rank(others, "factors")
    vectors = [checks.weight_vector(vector, rank) for vector in (own_weights, weights) if vector is not None]
    others.insert(mode, others[0])  # a placeholder that is never read
    for other, length in enumerate(shape):
        if other != mode and (rows := len(others[other])) != length:
            raise ValueError(f"factors[{other}] has {rows} rows, but mode {other} of tensor has length {length}")
    if isinstance(array, tuple):
        others, vectors = list(map(fetched, others)), list(map(fetched, vectors))
        dtype = checks.result_dtype(array[0], *others, *(vector for vector in vectors if vector.dtype.kind == "c"))
    elif device.needed(array, *others, *vectors):
        return device.mttkrp(array, others, mode, vectors, out)
    else:
        dtype = checks.working_dtype(array, *others)
    checks.fits_in_memory(shape[mode] * rank * dtype.itemsize, "the result")
    others = [contiguous(factor.astype(dtype, copy=False)) for factor in others[:mode] + others[mode + 1 :]]
    for vector in vectors:
        others[0] = others[0] * vector.astype(dtype)
    others.insert(mode, others[0])
    if isinstance(array, tuple):
        result = _model_mttkrp(array, others, mode)
    else:
        result = complete_storage(array, dtype).mttkrp(others, mode)
    if out is None:
        return contiguous(result)
    return write_result(out, result.shape, dtype, (), lambda target: copy_into(target, result))

"""TensorLy's tensor algebra back end. The names of the arguments are TensorLy's."""

import math
from typing import Any

import numpy as np
from tensorly import tenalg
from tensorly.tenalg import core_tenalg as core

from fastcpd.algebra import contractions, products
from fastcpd.compat import fallback
from fastcpd.compat.fallback import LOW_OVERHEAD, instead_of, is_small, require, require_mode, require_plain


def _operands(matrices: Any, skip: int | None) -> list[np.ndarray]:
    """All but number `skip`, which must be two or more: TensorLy returns a single one as it is, without weights."""
    require(isinstance(matrices, list | tuple))
    kept = [matrix for i, matrix in enumerate(matrices) if i != skip]
    require(len(kept) > 1)
    require_plain(*kept)
    return kept


class Products(core.CoreTenalgBackend, backend_name="fastcpd"):  # type: ignore[call-arg]
    """TensorLy's own functions call each other directly, not through the back end, so each must be replaced."""

    @staticmethod
    @instead_of(core.unfolding_dot_khatri_rao)
    def unfolding_dot_khatri_rao(tensor: Any, cp_tensor: Any, mode: int) -> np.ndarray | None:
        if is_small(tensor):
            return None
        weights, factors = cp_tensor
        factors = fallback.mttkrp_factors(tensor.shape, factors, mode)
        require_plain(tensor, *factors)
        if weights is None or tensor.ndim == 2:  # TensorLy ignores the weights of a matrix
            return contractions.mttkrp(tensor, factors, mode)
        require_plain(tensor, weights, *factors)
        require(weights.size == factors[0].shape[1])
        return contractions.mttkrp(tensor, factors, mode) * weights.reshape(1, -1)

    @staticmethod
    @instead_of(core.mode_dot)
    def mode_dot(tensor: Any, matrix_or_vector: Any, mode: int, transpose: bool = False) -> np.ndarray | None:
        if is_small(tensor, LOW_OVERHEAD):
            return None
        require_plain(tensor, matrix_or_vector)
        require_mode(mode, tensor.ndim, -tensor.ndim)
        fallback.require_operands(tensor.shape, {mode % tensor.ndim: matrix_or_vector}, transpose)
        return contractions.mode_dot(tensor, matrix_or_vector.T if transpose else matrix_or_vector, mode)

    @staticmethod
    @instead_of(core.multi_mode_dot)
    def multi_mode_dot(
        tensor: Any, matrix_or_vec_list: Any, modes: Any = None, skip: int | None = None, transpose: bool = False
    ) -> np.ndarray | None:
        if transpose and is_small(tensor, LOW_OVERHEAD):
            return None
        require(isinstance(matrix_or_vec_list, list | tuple) and isinstance(modes, list | tuple | range | None))
        modes = range(len(matrix_or_vec_list)) if modes is None else modes
        require(len(set(modes)) == len(modes) == len(matrix_or_vec_list))
        pairs = sorted(zip(modes, matrix_or_vec_list, strict=True))  # `skip` counts in this order
        operands = dict(pair for i, pair in enumerate(pairs) if i != skip)
        if is_small(tensor, LOW_OVERHEAD):  # a Tucker core, which its factors may make large
            size = math.prod(len(each) for each in matrix_or_vec_list if getattr(each, "ndim", 0))
            fallback.require_large(size // LOW_OVERHEAD)
        require_plain(tensor, *operands.values())
        fallback.require_operands(tensor.shape, operands, transpose)
        return contractions.multi_mode_dot(tensor, list(operands.values()), list(operands), bool(transpose))

    @staticmethod
    @instead_of(core.khatri_rao)
    def khatri_rao(matrices: Any, weights: Any = None, skip_matrix: int | None = None, mask: Any = None) -> np.ndarray:
        kept = first, *others = _operands(matrices, skip_matrix)
        require(all(matrix.ndim == 2 and matrix.shape[1] == first.shape[1] for matrix in kept))
        rows = math.prod(map(len, kept))
        fallback.require_large(rows * first.shape[1])
        for scale, size in (weights, first.shape[1]), (mask, rows):
            if scale is not None:
                require(type(scale) is np.ndarray and scale.size == size)
                require(np.can_cast(scale.dtype, np.result_type(*kept)))
        result = products.khatri_rao([first if weights is None else first * weights.reshape(1, -1), *others])
        return result if mask is None else np.multiply(result, mask.reshape(-1, 1), out=result)

    @staticmethod
    @instead_of(core.kronecker)
    def kronecker(matrices: Any, skip_matrix: int | None = None, reverse: bool = False) -> np.ndarray:
        kept = _operands(matrices, skip_matrix)
        fallback.require_large(math.prod(matrix.size for matrix in kept))
        require(all(matrix.ndim == 2 for matrix in kept))
        return products.kron(kept[::-1] if reverse else kept)

    @staticmethod
    @instead_of(core.outer)
    def outer(tensors: Any) -> np.ndarray:
        kept = _operands(tensors, None)
        fallback.require_large(math.prod(tensor.size for tensor in kept))
        shape = [length for tensor in kept for length in tensor.shape]
        require(shape)  # of scalars, TensorLy makes a scalar
        return products.outer([tensor.ravel() for tensor in kept]).reshape(shape)


tenalg.available_backend_names.append(Products.backend_name)  # or code that restores a back end by name fails

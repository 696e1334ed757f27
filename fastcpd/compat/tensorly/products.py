"""TensorLy's tensor algebra back end. The names of the arguments are TensorLy's."""

import math
from typing import Any

import numpy as np
from tensorly import tenalg
from tensorly.tenalg import core_tenalg as core

from fastcpd.algebra import contractions, products
from fastcpd.compat.handover import instead_of, is_small, require, require_large, require_plain

_ARRAY_OR_NONE = np.ndarray, type(None)


def _operands(matrices: Any, skip: int | None) -> list[np.ndarray]:
    """Two or more arrays. Of a single one, TensorLy returns that very array and ignores any weights."""
    require(isinstance(matrices, list | tuple))
    kept = [matrix for i, matrix in enumerate(matrices) if i != skip]
    require(len(kept) > 1)
    require_plain(*kept)
    return kept


class Products(core.CoreTenalgBackend, backend_name="fastcpd"):  # type: ignore[call-arg]
    """TensorLy's own functions call each other directly, so each needs a stand-in."""

    @staticmethod
    @instead_of(core.unfolding_dot_khatri_rao)
    def unfolding_dot_khatri_rao(tensor: Any, cp_tensor: Any, mode: int) -> np.ndarray | None:
        if is_small(tensor):
            return None
        weights, factors = cp_tensor
        others = [factor for other, factor in enumerate(factors) if other != mode]
        require(len(others) == tensor.ndim - 1)
        require_plain(tensor, *others)
        if weights is None or len(others) == 1:  # TensorLy ignores the weights of a matrix
            return contractions.mttkrp(tensor, factors, mode)
        require_plain(tensor, weights, *others)
        return contractions.mttkrp(tensor, factors, mode) * weights.reshape(1, -1)

    @staticmethod
    @instead_of(core.mode_dot)
    def mode_dot(tensor: Any, matrix_or_vector: Any, mode: int, transpose: bool = False) -> np.ndarray | None:
        if is_small(tensor, 4):
            return None
        require_plain(tensor, matrix_or_vector)
        return contractions.mode_dot(tensor, matrix_or_vector.T if transpose else matrix_or_vector, mode)

    @staticmethod
    @instead_of(core.multi_mode_dot)
    def multi_mode_dot(
        tensor: Any, matrix_or_vec_list: Any, modes: Any = None, skip: int | None = None, transpose: bool = False
    ) -> np.ndarray | None:
        if transpose and is_small(tensor, 4):
            return None
        require(isinstance(matrix_or_vec_list, list | tuple) and isinstance(modes, list | tuple | range | None))
        if is_small(tensor, 4):  # a core, which its factors may make large
            require_large(math.prod(map(len, matrix_or_vec_list)) // 4)
        pairs = zip(range(len(matrix_or_vec_list)) if modes is None else modes, matrix_or_vec_list, strict=True)
        kept = [pair for i, pair in enumerate(sorted(pairs, key=lambda pair: pair[0])) if i != skip]
        chosen, matrices = zip(*kept, strict=True)
        require_plain(tensor, *matrices)
        require(chosen[0] >= 0)
        return contractions.multi_mode_dot(tensor, matrices, chosen, transpose)

    @staticmethod
    @instead_of(core.khatri_rao)
    def khatri_rao(matrices: Any, weights: Any = None, skip_matrix: int | None = None, mask: Any = None) -> np.ndarray:
        first, *others = _operands(matrices, skip_matrix)
        require_large(first.size * math.prod(map(len, others)))
        require(type(weights) in _ARRAY_OR_NONE and type(mask) in _ARRAY_OR_NONE)
        result = products.khatri_rao([first if weights is None else first * weights.reshape(1, -1), *others])
        if mask is None:
            return result
        return np.multiply(result, mask.reshape(-1, 1), out=result, casting="safe")

    @staticmethod
    @instead_of(core.kronecker)
    def kronecker(matrices: Any, skip_matrix: int | None = None, reverse: bool = False) -> np.ndarray:
        kept = _operands(matrices, skip_matrix)
        require_large(math.prod(matrix.size for matrix in kept))
        return products.kron(kept[::-1] if reverse else kept)

    @staticmethod
    @instead_of(core.outer)
    def outer(tensors: Any) -> np.ndarray:
        kept = _operands(tensors, None)
        require_large(math.prod(tensor.size for tensor in kept))
        shape = [length for tensor in kept for length in tensor.shape]
        return products.outer([tensor.ravel() for tensor in kept]).reshape(shape)


tenalg.available_backend_names.append(Products.backend_name)  # or code that restores a back end by name fails

"""Write the text formats of Tensor Toolbox, so that pyttb and GenTen read them too."""

from collections.abc import Iterator, Sequence

import numpy as np

from fastcpd.models import CPModel
from fastcpd.tensors.boxes import slabs
from fastcpd.tensors.coo import COO

_CHUNK = 1 << 16  # rows formatted at a time, which keeps the text in memory to a few MB


def _line(numbers: Sequence[object]) -> str:
    return " ".join(map(repr, numbers)) + "\n"


def _header(kind: str, shape: Sequence[int]) -> str:
    return f"{kind}\n{len(shape)}\n{_line(shape)}"


def _rows(columns: Sequence[np.ndarray]) -> str:
    """A line for each row. Numbers are written by `repr`, the shortest text that reads back as the same float."""
    row = " ".join(["%r"] * len(columns)) + "\n"
    return "".join(map(row.__mod__, zip(*(column.tolist() for column in columns), strict=True)))


def as_text(tensor: COO | CPModel | np.ndarray) -> Iterator[str]:
    """The text of the file, in pieces."""
    if isinstance(tensor, COO):
        yield _header("sptensor indices-start-at-one", tensor.shape) + _line([tensor.nnz])
        for start in range(0, tensor.nnz, _CHUNK):
            piece = slice(start, start + _CHUNK)
            yield _rows([*(column[piece].astype(np.int64) + 1 for column in tensor.indices), tensor.values[piece]])
    elif isinstance(tensor, CPModel):
        weights, factors = tensor
        yield _header("ktensor", [len(factor) for factor in factors]) + _line([len(weights)]) + _line(weights.tolist())
        for factor in factors:
            yield _header("matrix", factor.shape)
            yield from (_rows(list(slab.T)) for slab in slabs(factor, max(_CHUNK, len(weights))))
    else:
        yield _header("tensor", tensor.shape)
        yield from (_rows([slab.astype(np.float64).ravel()]) for slab in slabs(tensor.T, _CHUNK))

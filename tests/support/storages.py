"""Each way to hand in a tensor, as a function of a dense array with NaN in its missing cells."""

import tempfile

import dask.array as da
import numpy as np
import pyttb
import scipy.sparse
import sparse
import xarray as xr

import fastcpd as fc


def masked(array):
    gaps = np.isnan(array)
    return np.ma.array(np.where(gaps, array.dtype.type(77), array), mask=gaps)


def labelled(array):
    return xr.DataArray(array, {f"axis{mode}": 10 * np.arange(length) for mode, length in enumerate(array.shape)})


def sptensor(array):
    return pyttb.sptensor(np.argwhere(array), array[array != 0][:, None], array.shape)


def mapped(array):
    """Read-only. It is read in blocks only if it has more cells than `blocks.SMALLEST_BLOCK`."""
    with tempfile.TemporaryFile() as file:
        order = "F" if array.flags.fnc else "C"
        file.write(array.tobytes(order))
        file.flush()
        return np.memmap(file, array.dtype, "r", shape=array.shape, order=order)


def in_chunks(array):
    """Two, of unequal size."""
    return da.from_array(array, (len(array) // 2 + 1, *array.shape[1:]))


def in_sparse_chunks(array):
    return in_chunks(array).map_blocks(sparse.COO).persist()


DENSE = {
    "array": np.asarray,
    "masked": masked,
    "labelled": labelled,
    "pyttb": pyttb.tensor,
    "mapped": mapped,
    "dask": in_chunks,
}
SPARSE = {
    "coo": fc.COO.from_dense,
    "pydata": sparse.COO,
    "scipy": scipy.sparse.coo_array,
    "sptensor": sptensor,
    "sparse dask": in_sparse_chunks,
}
STORAGES = DENSE | SPARSE


def as_array(tensor):
    """Any of them, or any array_like, as a new array of doubles. Text is an error."""
    if isinstance(tensor, xr.DataArray):
        return as_array(tensor.data)
    if isinstance(tensor, da.Array):
        return as_array(tensor.compute())
    if isinstance(tensor, pyttb.tensor | pyttb.sptensor):
        tensor = tensor.full().data
    tensor = tensor.todense() if hasattr(tensor, "todense") else tensor
    tensor = np.asanyarray(tensor)
    if tensor.dtype.kind == "c":  # most references are real, which serves as long as the values are
        return tensor.astype(complex) if np.nan_to_num(tensor.imag).any() else as_array(tensor.real)
    return np.ma.filled(tensor.astype(np.float64, casting="same_kind"), np.nan).view(np.ndarray)

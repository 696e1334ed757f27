"""Read `.npy` and `.npz` files. Sizes are checked first, since NumPy allocates whatever a header asks for."""

import math
import sys
import tokenize
import zipfile
from collections.abc import Iterator, Mapping
from typing import IO

import numpy as np
from numpy.lib import format as npy

from fastcpd import checks
from fastcpd.io.paths import DEFLATE_RATIO, DamageError

NPY_MAGIC, NPZ_MAGIC = npy.MAGIC_PREFIX, b"PK\x03\x04"
# NumPy parses a header as Python source, so deep nesting raises RecursionError or MemoryError.
_BAD_HEADER = (
    *(SyntaxError, tokenize.TokenError, RecursionError, MemoryError),
    *(ValueError, TypeError, LookupError, ArithmeticError),
)


def check_items(array: np.ndarray) -> np.ndarray:
    """Refuse text or times whose bytes are invalid for their dtype, since NumPy would crash on them later."""
    for name in array.dtype.names or ():
        check_items(array[name])
    if array.dtype.kind == "U":
        codes = np.frombuffer(array.tobytes(), np.dtype(np.uint32).newbyteorder(array.dtype.byteorder))
        if codes.max(initial=0) > sys.maxunicode:
            raise DamageError("an array of text holds something other than Unicode")
    if array.dtype.kind in "mM":
        unit, multiple = np.datetime_data(array.dtype)
        if not multiple or (array.dtype.kind == "M" and unit == "generic" and not np.isnat(array).all()):
            raise DamageError("an array of times has no unit")
    return array


def _promised_bytes(file: IO[bytes], most_bytes: int) -> int:
    """Read the header, and return the size of file that it implies."""
    try:
        # Version 3 differs from 2 only in the encoding of fields' names.
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    except _BAD_HEADER as error:
        raise DamageError(f"an array's header cannot be read: {str(error)[:200]}") from None
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded")
    if not dtype.itemsize or dtype.shape or not all(0 <= length <= sys.maxsize for length in shape):
        raise DamageError(f"no array has shape {shape} and dtype {dtype}")
    size = file.tell() + math.prod(shape) * dtype.itemsize
    if size > most_bytes:
        raise DamageError(f"it is too short for an array of shape {shape} and dtype {dtype}")
    return size


def _check_ended(file: IO[bytes]) -> None:
    """Refuse data after the array. Reading to the end also makes gzip and zip verify their checksums."""
    if file.read(1):
        raise ValueError("it goes on past the array that its header promises")


def read_npy(file: IO[bytes], most_bytes: int) -> np.ndarray:
    """The array in `file`, which is known to be no longer than `most_bytes`."""
    checks.fits_in_memory(_promised_bytes(file, most_bytes), "its array")
    file.seek(0)
    try:
        array = npy.read_array(file, allow_pickle=False)
    except ValueError as error:
        raise DamageError(error) from None
    _check_ended(file)
    return check_items(array)


def map_npy(file: IO[bytes], size: int) -> np.ndarray:
    """The array in a plain file of `size` bytes, mapped read-only."""
    file.seek(_promised_bytes(file, size))
    _check_ended(file)
    return check_items(npy.open_memmap(file.name, "r"))


class Archive(Mapping[str, np.ndarray]):
    """The arrays of a `.npz` file of `size` bytes. Each is read once, when it is first asked for."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        try:
            self._zip = zipfile.ZipFile(file)
        except (NotImplementedError, UnicodeError) as error:
            raise DamageError(error) from None
        members = self._zip.infolist()
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise ValueError("it is compressed in a way that NumPy never writes, or is damaged")
        lie_within = all(0 <= member.header_offset <= size - member.compress_size for member in members)
        if not lie_within or sum(member.file_size for member in members) > DEFLATE_RATIO * size:
            raise DamageError("it is too short for the arrays that it lists")
        self._members = {member.filename.removesuffix(".npy"): member for member in members}
        self._arrays: dict[str, np.ndarray] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            member = self._members[name]
            try:
                file = self._zip.open(member)
            except (RuntimeError, UnicodeError) as error:  # it claims a password, or a feature that zipfile lacks
                raise DamageError(error) from None
            with file:
                self._arrays[name] = read_npy(file, member.file_size)
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

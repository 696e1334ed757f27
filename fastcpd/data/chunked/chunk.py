"""One chunk of a large tensor, as the process that holds it sees it."""

import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcpd.data.in_memory import observe
from fastcpd.data.mask import subset
from fastcpd.storage.base import Storage
from fastcpd.tensors.coo import COO, as_coo, as_tensor, from_sorted

Box = tuple[slice, ...]

_sorted: dict[int, COO] = {}  # by the identity of a sparse block, for as long as that lives


class Reading(NamedTuple):
    """How all the chunks of a tensor are to be read."""

    dtype: np.dtype
    scale: float = 1.0
    complete: bool | None = None  # None lets each chunk find out for itself
    stored: bool = False
    weighted: bool = False


class ListedWeights:
    """The weights of a few cells, which are cut into chunks as a mask is."""

    dtype = np.dtype(float)

    def __init__(self, cells: COO | None, shape: tuple[int, ...] = ()) -> None:
        self.cells, self.shape = cells, cells.shape if cells else shape

    def __getitem__(self, box: Box) -> ListedWeights:
        starts, stops = np.transpose([cut.indices(length)[:2] for cut, length in zip(box, self.shape, strict=True)])
        cells, shape = self.cells, tuple((stops - starts).tolist())
        for mode in np.argsort((stops - starts) / self.shape):  # the narrowest range first, which leaves fewest
            cells = cells and subset(cells, (starts[mode] <= cells.indices[mode]) & (cells.indices[mode] < stops[mode]))
        cells = cells and from_sorted(list(map(np.subtract, cells.indices, starts, strict=True)), cells.values, shape)
        return ListedWeights(cells, shape)


def _with_layouts(block: Any, stored: bool) -> Any:
    """A sparse block as the same COO each time, so that it is sorted once. A dense one as it is."""
    if id(block) not in _sorted:
        if (coo := as_coo(block, any_fill=stored)) is None or coo is block:
            return block
        _sorted[id(block)] = coo
        weakref.finalize(block, _sorted.pop, id(block), None)
    return _sorted[id(block)]


class Chunk:
    """A block of the tensor, with its share of `observed`, of `entry_weights` and of any `ListedWeights`.

    Attributes
    ----------
    origin : tuple of int
    data : Observations
    is_kept : bool
        Whether it is cached for later tasks. A dense copy never is, or the copies would add up to the tensor.
    """

    def __init__(self, reading: Reading, box: Box, arrays: Sequence[Any], may_keep: bool = False) -> None:
        block, observed, weights, listed = arrays
        self._reading, self.origin = reading, tuple(cut.start for cut in box)
        lengths, shape = tuple(cut.stop - cut.start for cut in box), np.shape(block)
        if lengths not in (shape, (*shape, 1)):
            raise ValueError(f"the chunk at index {self.origin} has shape {shape}, but its array says {lengths}")
        block = _with_layouts(block, reading.stored)
        data = observe(as_tensor(block, 2) if reading.complete else block, reading.stored)
        if not reading.complete:
            data = data.masked(observed, weights, self.origin[: len(shape)])
            data = data.reweighted(listed.cells) if listed and listed.cells else data
            data = data if reading.weighted else data.replace(weights=None)
        self.data: Any = data if lengths == shape else data.with_unit_mode()
        in_place = data.is_sparse or (isinstance(block, np.ndarray) and np.may_share_memory(data.tensor, block))
        self.is_kept = may_keep and in_place and reading.complete is not None
        self._factors: list[Any] = [None] * len(box)
        self._built: dict[tuple[Any, int], Any] = {}

    @functools.cached_property
    def storage(self) -> Storage:
        """Incomplete if any chunk is."""
        dtype, scale, complete = self._reading[:3]
        by_slice = complete is not None
        stored = self.data.complete(dtype) if complete else self.data.replace(by_slice=by_slice).storage(dtype)
        return stored if scale == 1 else stored.converted(dtype, scale)

    def own(self, factors: Sequence[np.ndarray | None]) -> list[np.ndarray]:
        """The rows that a task was sent, with a stand-in for None.

        Plans know factors by identity, which is lost when they are sent to a worker, so
        equal ones become the same object.
        """
        for mode, (new, old) in enumerate(zip(factors, self._factors, strict=True)):
            if new is not None and (old is None or new.dtype != old.dtype or not np.array_equal(new, old)):
                self._factors[mode] = np.require(new, requirements=["C", "A"]).view()
                self._factors[mode].setflags(write=False)
        return [self._factors[mode - (factor is None)] for mode, factor in enumerate(factors)]

    def built(self, build: Callable[[Storage, int], Any], rank: int) -> Any:
        """`build(storage, rank)`, which is kept for as long as tasks ask for that rank."""
        if (build, rank) not in self._built:
            self._built = {key: value for key, value in self._built.items() if key[1] == rank}
            self._built[build, rank] = build(self.storage, rank)
        return self._built[build, rank]


class ChunkCache:
    """The `Chunk`s of one block, kept between tasks. A copy, or one that Dask spills to disk, is empty."""

    def __init__(self) -> None:
        self._lock, self._block = threading.Lock(), None
        self._chunks: dict[tuple[Reading, int], Chunk] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ChunkCache, ()

    def run(self, job: Callable[[Chunk], Any], reading: Reading, box: Box, arrays: Sequence[Any]) -> Any:
        """`job` on the chunk. A task that was abandoned may still be at work on it."""
        with self._lock:
            if arrays[0] is not self._block:
                self._block, self._chunks = arrays[0], {}
            chunk = self._chunks.get((reading, len(box))) or Chunk(reading, box, arrays, may_keep=True)
            if chunk.is_kept:
                self._chunks[reading, len(box)] = chunk
            return job(chunk)

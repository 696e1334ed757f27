"""One chunk of a large tensor, as the process that holds it sees it."""

import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from fastcpd.data.observations import Observations, observe
from fastcpd.storage.base import Incomplete, Local, storage
from fastcpd.storage.counts import Counts
from fastcpd.tensors.coo import COO, as_coo, as_tensor

Box = tuple[slice, ...]

_sorted: dict[int, COO] = {}  # by the identity of a sparse block, for as long as that lives


class Reading(NamedTuple):
    """How all the chunks of a tensor are to be read."""

    dtype: np.dtype
    scale: float = 1.0
    complete: bool | None = None  # None lets each chunk find out for itself
    stored: bool = False
    weighted: bool = False


def _with_layouts(block: Any) -> Any:
    """A sparse block as the same COO each time, so that it is sorted once. A dense one as it is."""
    if id(block) not in _sorted:
        if (coo := as_coo(block)) is None or coo is block:
            return block
        _sorted[id(block)] = coo
        weakref.finalize(block, _sorted.pop, id(block), None)
    return _sorted[id(block)]


class Chunk:
    """A block of the tensor, with its share of `observed`, of `entry_weights` and of any `Gaps`.

    Attributes
    ----------
    origin : tuple of int
    data : Observations
    lasts : bool
        Whether it serves later tasks too. A dense copy never does, or the copies would add up to the tensor.
    """

    def __init__(self, reading: Reading, box: Box, arrays: Sequence[Any], may_last: bool = False) -> None:
        block, observed, weights, gaps = arrays
        self._reading, self.origin = reading, tuple(cut.start for cut in box)
        lengths, shape = tuple(cut.stop - cut.start for cut in box), np.shape(block)
        if lengths not in (shape, (*shape, 1)):
            raise ValueError(f"the chunk at index {self.origin} has shape {shape}, but its array says {lengths}")
        if reading.complete:
            data = Observations(as_tensor(_with_layouts(block), 2))
        else:
            known = "stored" if reading.stored else observed
            data = observe(_with_layouts(block), known, weights, self.origin[: len(shape)])
            data = data if reading.weighted else data._replace(weights=None)
            data = gaps.cut_from(data) if gaps and len(gaps.coords) else data
        self.data = data if lengths == shape else data.with_unit_mode()
        in_place = data.is_sparse or (isinstance(block, np.ndarray) and np.may_share_memory(data.tensor, block))
        self.lasts = may_last and in_place and reading.complete is not None
        self._factors: list[Any] = [None] * len(box)
        self._built: dict[tuple[str, int], Any] = {}

    @functools.cached_property
    def storage(self) -> Any:
        """`Local`, and `Incomplete` too if any chunk is."""
        dtype, scale, complete = self._reading[:3]
        if complete:
            stored: Any = storage(self.data.tensor, dtype)
        else:
            stored = self.data._replace(by_slice=complete is not None).storage(dtype)
        return stored if scale == 1 else stored.converted(dtype, scale)

    def own(self, factors: Sequence[np.ndarray | None]) -> list[np.ndarray]:
        """The rows that a task was sent, with a stand-in for None.

        Plans know factors by identity, which does not survive a journey, so equal ones become the same object.
        """
        for mode, (new, old) in enumerate(zip(factors, self._factors, strict=True)):
            if new is not None and (old is None or new.dtype != old.dtype or not np.array_equal(new, old)):
                self._factors[mode] = np.require(new, requirements=["C", "A"]).view()
                self._factors[mode].setflags(write=False)
        return [self._factors[mode - (factor is None)] for mode, factor in enumerate(factors)]

    def _once(self, name: str, rank: int, build: Callable[[int], Any]) -> Any:
        if (name, rank) not in self._built:
            self._built = {key: value for key, value in self._built.items() if key[1] == rank}
            self._built[name, rank] = build(rank)
        return self._built[name, rank]

    def plan(self, rank: int) -> Any:
        return self._once("plan", rank, self.storage.plan)

    def row_grams(self, rank: int) -> Any:
        return self._once("grams", rank, lambda _: cast(Incomplete, self.storage).row_grams(self.plan(rank)))

    def counts(self, rank: int) -> Counts:
        return self._once("counts", rank, functools.partial(Counts, cast(Local, self.storage)))


class Memo:
    """What the tasks on one block leave for each other. It is only a cache: a copy, or a spilled one, is empty."""

    def __init__(self) -> None:
        self._lock, self._block = threading.Lock(), None
        self._chunks: dict[tuple[Reading, int], Chunk] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()

    def run(self, job: Callable[[Chunk], Any], reading: Reading, box: Box, arrays: Sequence[Any]) -> Any:
        """`job` on the chunk. A task that was abandoned may still be at work on it."""
        with self._lock:
            if arrays[0] is not self._block:
                self._block, self._chunks = arrays[0], {}
            chunk = self._chunks.get((reading, len(box))) or Chunk(reading, box, arrays, may_last=True)
            if chunk.lasts:
                self._chunks[reading, len(box)] = chunk
            return job(chunk)

"""A tensor cut into a grid of blocks, and sums over them."""

import abc
import copy
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from fastcpd import checks
from fastcpd.data.chunked.chunk import Box, Chunk, ChunkCache, Reading
from fastcpd.output import inverse, write_result
from fastcpd.tensors.boxes import box_steps, ranges
from fastcpd.tensors.coo import has_sparse_chunks

Place = tuple[int, ...]  # a block's index in the grid
Cuts = list[list[slice]]  # the ranges that each mode is cut into
Job = Callable[[Chunk], Any]

SMALLEST_BLOCK = 1 << 18  # cells; a mapped file with no more than this is treated as any other array
_COPIED_BLOCK = 1 << 21  # the most cells of a block that is converted or masked, and so copied
_LEAST_BLOCKS = 64  # a copied block is at most 1/64 of the file, so that the copy stays small
_STREAMED_BLOCK = 1 << 24  # cells of a block that is read in place, from a file too large for the page cache


class Blocks(abc.ABC):
    """A tensor in blocks. `masks` is (`observed`, `entry_weights`, `ListedWeights`), and any may be None."""

    cuts: Cuts
    has_workers = False  # whether other threads or processes run the jobs

    def __init__(self, tensor: Any, masks: Sequence[Any]) -> None:
        self.array, self.masks = tensor, masks
        self.shape, self.dtype = tensor.shape, checks.readable_dtype(tensor, "tensor", min_ndim=2)

    @abc.abstractmethod
    def sums(self, reading: Reading, job_at: Callable[[Place], Job], groups: dict[Place, Hashable]) -> dict[Any, Any]:
        """Run `job_at(place)` on each block in `groups`, and sum the results of each group in a fixed order."""

    @abc.abstractmethod
    def assembled(self, reading: Reading, job_at: Callable[[Place], Job], out: Any) -> Any:
        """The tensor of dtype `reading.dtype` whose block at each place is the result of `job_at(place)`."""

    @abc.abstractmethod
    def _with_cuts(self, cuts: Cuts) -> Self:
        """The same array, cut another way."""

    def are_sparse(self, stored: bool) -> bool:
        """Whether chunks stay sparse. `observed` or dense weights make them dense, unless `stored`."""
        observed, weights, _ = self.masks
        listed = observed is None and (weights is None or has_sparse_chunks(weights))
        return has_sparse_chunks(self.array) and (stored or listed)

    def with_masks(self, masks: Sequence[Any]) -> Self:
        return type(self)(self.array, masks)

    def to_be_copied(self) -> Self:
        """The same tensor, in blocks small enough to copy."""
        return self

    def places(self) -> list[Place]:
        """The grid indices of the nonempty blocks, in the best order for reading."""
        return list(itertools.product(*([i for i, cut in enumerate(cuts) if length(cut)] for cuts in self.cuts)))

    def box(self, place: Place) -> Box:
        return tuple(cuts[i] for cuts, i in zip(self.cuts, place, strict=True))

    def with_unit_mode(self) -> Self:
        """The same tensor with an extra last mode of length 1. Each chunk adds it when read."""
        other = copy.copy(self)
        other.shape, other.cuts = (*self.shape, 1), [*self.cuts, [slice(0, 1)]]
        return other

    def recut(self, cuts: Cuts) -> Self:
        """The same tensor with these cuts, keeping any extra mode of length 1."""
        if cuts == self.cuts:
            return self
        other = self._with_cuts(cuts[: self.array.ndim])
        return other if other.shape == self.shape else other.with_unit_mode()

    def with_whole_fibres(self, mode: int) -> tuple[Self, list[list[Place]]]:
        """Blocks of about the same size that span all of `mode`, and their places in batches.

        Each batch needs only a part of every old block, so that little data moves at a time.
        """
        cuts, surplus = list(self.cuts), len(self.cuts[mode])
        cuts[mode] = [slice(0, self.shape[mode])]
        shares = [[0] * len(each) for each in cuts]
        for longest, other in sorted(((max(map(length, each)), m) for m, each in enumerate(cuts)), reverse=True):
            if other != mode and (parts := min(surplus, longest)) > 1:
                split = [piece for cut in cuts[other] for piece in enumerate(_split(cut, parts))]
                shares[other], cuts[other] = [share for share, _ in split], [cut for _, cut in split]
                surplus = math.ceil(surplus / parts)
        blocks, rounds = self.recut(cuts), dict[Place, list[Place]]()
        for place in blocks.places():
            rounds.setdefault(tuple(map(list.__getitem__, shares, place, strict=True)), []).append(place)
        return blocks, list(rounds.values())


def length(cut: slice) -> int:
    return cut.stop - cut.start


def cuts_at(edges: Iterator[int]) -> list[slice]:
    """The ranges between neighbouring edges."""
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def _split(cut: slice, parts: int) -> list[slice]:
    return list(filter(length, cuts_at(cut.start + length(cut) * part // parts for part in range(parts + 1))))


def share_of(array: Any, box: Box) -> Any:
    """`array[box]`, where modes of length 1 broadcast. None gives None."""
    if array is None:
        return None
    return array[tuple(cut if size > 1 else slice(None) for cut, size in zip(box, array.shape, strict=False))]


class MappedBlocks(Blocks):
    """A memory-mapped file. Blocks are read one at a time, in file order, each by all threads.

    A file that the page cache can hold is one block, unless it has to be converted or masked.
    """

    def __init__(self, tensor: np.ndarray, masks: Sequence[Any], cuts: Cuts | None = None) -> None:
        super().__init__(tensor, masks)
        self._axes = sorted(range(tensor.ndim), key=lambda mode: -abs(tensor.strides[mode]))
        readable = tensor.dtype == self.dtype and tensor.flags.aligned and not np.ma.isMaskedArray(tensor)
        whole = tensor.size if checks.stays_cached(tensor.nbytes) else _STREAMED_BLOCK
        self.cuts = cuts or self._cuts(whole if readable and all(mask is None for mask in masks) else None)
        self._cache = ChunkCache() if len(self.places()) == 1 else None

    def _cuts(self, size: int | None) -> Cuts:
        size = size or min(max(self.array.size // _LEAST_BLOCKS, SMALLEST_BLOCK), _COPIED_BLOCK)
        steps = dict(zip(self._axes, box_steps([self.shape[axis] for axis in self._axes], size), strict=True))
        return [ranges(whole, steps.get(mode, 1)) for mode, whole in enumerate(self.shape)]

    def _with_cuts(self, cuts: Cuts) -> Self:
        return type(self)(self.array, self.masks, cuts)

    def to_be_copied(self) -> Self:
        return self.recut(self._cuts(None))

    def places(self) -> list[Place]:
        return sorted(super().places(), key=lambda place: [place[axis] for axis in self._axes])

    def _run(self, reading: Reading, job: Job, place: Place) -> Any:
        box = self.box(place)
        if self._cache:
            return self._cache.run(job, reading, box, [self.array, *self.masks])
        return job(Chunk(reading, box, [share_of(array, box) for array in (self.array, *self.masks)]))

    def sums(self, reading: Reading, job_at: Callable[[Place], Job], groups: dict[Place, Hashable]) -> dict[Any, Any]:
        totals: dict[Hashable, Any] = {}
        for place, group in groups.items():
            term = self._run(reading, job_at(place), place)
            totals[group] = totals[group] + term if group in totals else term
        return totals

    def assembled(self, reading: Reading, job_at: Callable[[Place], Job], out: Any) -> np.ndarray:
        def fill(result: np.ndarray) -> None:
            for place in self.places():
                result.transpose(inverse(tuple(self._axes)))[self.box(place)] = self._run(reading, job_at(place), place)

        return write_result(out, self.shape, reading.dtype, [self.array], fill, tuple(self._axes))

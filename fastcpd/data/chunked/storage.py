"""Storage for a tensor in chunks. Each quantity that a solver needs is a sum over them."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastcpd.data.chunked.chunk import Chunk, Reading
from fastcpd.data.chunked.grid import Blocks, Job, Place, length
from fastcpd.kernels.update.symmetric import packed_size
from fastcpd.runtime.blas import serial_blas
from fastcpd.runtime.threads import serial_kernels
from fastcpd.storage.base import Origin, Parts, Ranges, RowGrams, Storage
from fastcpd.storage.plan import FactorGrams, Plan

Factors = Sequence[Any]  # None for a factor that is not read

_RANGE_BYTES = 64 << 20  # for the row Gram matrices of one graph: few graphs, yet little memory in the caller
_SERIAL_WORK = 10**7  # rows · rank² below which one thread updates a factor in milliseconds
_STORAGE = operator.attrgetter("storage")


def _rank(factors: Factors) -> int:
    return next(factor.shape[1] for factor in factors if factor is not None)


def _plan(part: Storage, rank: int) -> Plan:
    return part.plan(rank)


def _plan_if_kept(rank: int, chunk: Chunk) -> Plan | Storage:
    return chunk.built(_plan, rank) if chunk.is_kept else chunk.storage


def _call_method(name: str, part: Any, *arguments: Any) -> Any:
    return getattr(part, name)(*arguments)


def _method(name: str) -> Callable[..., Any]:
    return functools.partial(_call_method, name)


def _row_grams(part: Storage, rank: int) -> Any:
    return part.row_grams(FactorGrams(part.shape, part.dtype, rank))


def _packed(row_grams: RowGrams, factors: Factors, mode: int) -> Ranges:
    return ((rows, grams[:, : packed_size(_rank(factors))]) for rows, grams in row_grams(factors, mode))


@serial_blas
def _fibre_gram(mode: int, basis: np.ndarray | None, chunk: Chunk) -> np.ndarray:
    return chunk.storage.fibre_gram(mode)(basis)


def _listed(job: Job, chunk: Chunk) -> list[Any]:
    return [job(chunk)]


def _without(factors: Factors, mode: int) -> Factors:
    return [None if other == mode else factor for other, factor in enumerate(factors)]


def _apply(function: Callable[..., Any], part: Job, arguments: tuple[Any, ...], rows: Factors, chunk: Chunk) -> Any:
    return function(part(chunk), chunk.own(rows), *arguments)


def _joined(function: Callable[..., Ranges], *arguments: Any) -> np.ndarray:
    return np.concatenate([sums for _, sums in function(*arguments)], dtype=np.float64)


def _projected(shape: Sequence[int], whole: list[bool], chunk: Chunk, rows: Factors) -> np.ndarray:
    """The chunk's share of a projection of that shape. In a mode left whole, it lies where the chunk does."""
    share = chunk.storage.projected([None if left else basis for left, basis in zip(whole, rows, strict=True)])
    starts = [start * left for start, left in zip(chunk.origin, whole, strict=True)]
    out = np.zeros(shape, share.dtype)
    out[tuple(slice(start, start + length) for start, length in zip(starts, share.shape, strict=True))] = share
    return out


class Chunked(Storage):
    """A storage over blocks. It counts as having missing cells unless `reading.complete` is true."""

    def __init__(self, blocks: Blocks, reading: Reading) -> None:
        self.blocks, self.reading, self.shape = blocks, reading, blocks.shape
        self.dtype, self.scale, self.complete = reading.dtype, reading.scale, bool(reading.complete)
        sparse = blocks.are_sparse(reading.stored)
        self.implicit_zeros, self.compressible = sparse and not reading.stored, self.complete and not sparse
        self.convertible = True
        self.residual_noise = Storage.residual_noise if self.implicit_zeros else 0.0
        self._places = blocks.places()

    def each(self, job: Job) -> list[Any]:
        """What `job` returns for each chunk."""
        return self._sum(lambda _: functools.partial(_listed, job), self._places)

    def jobs(
        self, function: Callable[..., Any], factors: Factors, *arguments: Any, part: Job = _STORAGE
    ) -> Callable[[Place], Job]:
        """For each place, the job `function(part(chunk), the chunk's rows of each factor, *arguments)`."""
        pairs = zip(factors, self.blocks.cuts, strict=True)
        rows = [[None if factor is None else factor[cut] for cut in cuts] for factor, cuts in pairs]
        job = functools.partial(_apply, function, part, arguments)
        return lambda place: functools.partial(job, list(map(list.__getitem__, rows, place, strict=True)))

    def total(self, function: Callable[..., Any], factors: Factors, part: Job = _STORAGE) -> Any:
        """The sum of those `jobs` over the chunks."""
        return self._sum(self.jobs(function, factors, part=part), self._places)

    def _sum(self, job_at: Callable[[Place], Job], places: Sequence[Place]) -> Any:
        return self.blocks.sums(self.reading, job_at, dict.fromkeys(places))[None]

    def _by_rows(self, job_at: Callable[[Place], Job], mode: int, places: Sequence[Place] = ()) -> np.ndarray:
        """The sum of jobs that return one row for each index of `mode` in their chunk."""
        sums = self.blocks.sums(self.reading, job_at, {place: place[mode] for place in places or self._places})
        return np.concatenate([sums[cut] for cut in sorted(sums)])

    def in_ranges(self, function: Callable[..., Ranges], factors: Factors, mode: int, part: Job) -> Ranges:
        """Each row's packed symmetric matrix, summed over chunks, in row ranges of about `_RANGE_BYTES`."""
        job_at, cuts = self.jobs(functools.partial(_joined, function), factors, mode, part=part), self.blocks.cuts[mode]
        step = max(1, _RANGE_BYTES // (8 * packed_size(_rank(factors)) * max(map(length, cuts))))
        ordered = sorted(self._places, key=lambda place: place[mode] // step)
        for number, places in itertools.groupby(ordered, lambda place: place[mode] // step):
            sums, start = self._by_rows(job_at, mode, list(places)), cuts[number * step].start
            yield slice(start, start + len(sums)), sums

    def map_parts[Found](self, function: Callable[[Storage, Origin], Found]) -> list[Found]:
        return self.each(lambda chunk: function(chunk.storage, chunk.origin))

    def parts(self, build: Callable[[Storage, int], Any], rank: int) -> Parts:
        return _ChunkParts(self.in_small_chunks(), build, rank)

    def in_small_chunks(self) -> Chunked:
        """The same tensor, in chunks small enough to copy."""
        return Chunked(self.blocks.to_be_copied(), self.reading)

    def converted(self, dtype: np.dtype, scale: float) -> Chunked:
        return Chunked(self.blocks, self.reading._replace(dtype=dtype, scale=scale))

    def plan(self, rank: int) -> Plan:
        """A plan in which each cached chunk keeps its own partial products, on its worker."""
        return Plan(rank, functools.partial(self.mttkrp, planned=True))

    def threading(self, rank: int) -> contextlib.AbstractContextManager[Any]:
        """Update small factors on one thread, since idle threads would spin on the cores that tasks need."""
        small = self.blocks.has_workers and max(self.shape) * rank**2 < _SERIAL_WORK
        return serial_kernels() if small else contextlib.nullcontext()

    def mttkrp(self, factors: Factors, mode: int, planned: bool = False) -> np.ndarray:
        part = functools.partial(_plan_if_kept, _rank(factors)) if planned else _STORAGE
        return self._by_rows(self.jobs(_method("mttkrp"), _without(factors, mode), mode, part=part), mode)

    @functools.cached_property
    def squared_norm(self) -> float:
        return sum(self.each(lambda chunk: chunk.storage.squared_norm))

    def squared_residual(self, factors: Factors) -> float:
        return self.total(_method("squared_residual"), factors)

    def slice_residuals(self, factors: Factors, mode: int) -> np.ndarray:
        small = self.in_small_chunks()  # each is read in C order, whatever the file's
        return small._by_rows(small.jobs(_method("slice_residuals"), factors, mode), mode)

    def fibre_gram(self, mode: int) -> Callable[[np.ndarray | None], np.ndarray]:
        blocks, rounds = self.blocks.with_whole_fibres(mode)
        whole = Chunked(blocks, self.reading)

        def product(basis: np.ndarray | None) -> np.ndarray:
            job = functools.partial(_fibre_gram, mode, basis)
            return functools.reduce(np.add, (whole._sum(lambda _: job, places) for places in rounds))

        return product

    def projected(self, bases: Factors) -> np.ndarray:
        shape = [n if basis is None else basis.shape[1] for n, basis in zip(self.shape, bases, strict=True)]
        projected = functools.partial(_projected, shape, [basis is None for basis in bases])
        return self.total(projected, bases, part=lambda chunk: chunk)

    @property
    def unweighted(self) -> Chunked:
        return self._without_weights if self.reading.weighted else self

    @functools.cached_property
    def _without_weights(self) -> Chunked:
        return Chunked(self.blocks, self.reading._replace(weighted=False))

    def exposure(self, factors: Factors, mode: int) -> np.ndarray:
        if self.complete:
            return super().exposure(factors, mode)
        return self._by_rows(self.jobs(_method("exposure"), _without(factors, mode), mode), mode)

    def row_grams(self, grams: FactorGrams) -> RowGrams | None:
        return None if self.complete else functools.partial(_ChunkParts(self, _row_grams, grams.rank).by_rows, _packed)

    @functools.cached_property
    def coverage(self) -> list[np.ndarray]:
        totals = [np.zeros(size) for size in self.shape]
        for origin, sums in self.each(lambda chunk: (chunk.origin, chunk.storage.coverage)):
            for total, start, some in zip(totals, origin, sums, strict=True):
                total[start : start + len(some)] += some
        return totals


class _ChunkParts(Parts):
    """`build(storage, rank)` for each chunk. It is cached by `build`, so always pass the same function."""

    def __init__(self, tensor: Chunked, build: Callable[[Storage, int], Any], rank: int) -> None:
        self._tensor, self._object = tensor, operator.methodcaller("built", build, rank)

    def each[Found](self, function: Callable[[Any], Found]) -> list[Found]:
        own = self._object  # a task must not refer to the whole tensor
        return self._tensor.each(lambda chunk: function(own(chunk)))

    def total(self, function: Callable[[Any, Factors], Any], factors: Factors) -> Any:
        return self._tensor.total(function, factors, self._object)

    def by_rows(self, function: Callable[[Any, Factors, int], Ranges], factors: Factors, mode: int) -> Ranges:
        return self._tensor.in_ranges(function, factors, mode, self._object)

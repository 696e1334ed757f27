"""A Dask array as blocks. Each sum over them is one graph, run by Dask's current scheduler."""

import functools
import itertools
import math
import operator
import uuid
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.core import istask
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull

from fastcpd.data.chunked.chunk import Box, Chunk, ChunkCache, Reading
from fastcpd.data.chunked.grid import Blocks, Cuts, Job, Place, cuts_at, length, share_of
from fastcpd.extras import importing
from fastcpd.runtime.threads import serial_kernels
from fastcpd.tensors.coo import COO, to_pydata

with importing("dask", "2025.1", "Work on a Dask array"):
    from dask.task_spec import DataNode, Task, TaskRef

_FAN_IN = 16  # terms that one task adds; each level of the tree costs a round trip


def _run(job: Job, reading: Reading, box: Box, cache: ChunkCache | None, *arrays: Any) -> Any:
    with serial_kernels():
        return cache.run(job, reading, box, arrays) if cache else job(Chunk(reading, box, arrays))


def _add(*terms: Any) -> Any:
    return functools.reduce(operator.add, terms)


def _new_cache(_block: Any) -> ChunkCache:
    return ChunkCache()


def _beside(_block: Any, value: Any) -> Any:
    """`value`. Depending on `_block` makes Dask run this task on the worker that holds the block."""
    return value


def _as_block(job: Job, chunk: Chunk) -> Any:
    return to_pydata(result) if isinstance(result := job(chunk), COO) else result


def _name(label: str) -> str:
    return f"fastcpd-{label}-{uuid.uuid4().hex}"


def _is_persisted(array: da.Array) -> bool:
    """Whether its chunks are in memory, as after `persist`, and not computed for each use."""
    return not any(map(istask, array.__dask_graph__().values()))


def _rechunked(array: da.Array, cuts: Cuts) -> da.Array:
    """`array` with these cuts, rechunked in one stage so that a new chunk needs only those it overlaps."""
    chunks = [tuple(map(length, each)) if size > 1 else (1,) for each, size in zip(cuts, array.shape, strict=True)]
    return array.rechunk(tuple(chunks), threshold=math.inf, method="tasks")


class DaskBlocks(Blocks):
    """Each persisted chunk gets a `ChunkCache`. Lazy chunks are computed for each sum, and dropped."""

    has_workers = True

    def __init__(self, tensor: da.Array, masks: Sequence[Any]) -> None:
        super().__init__(tensor, masks)
        self.cuts = [cuts_at(itertools.accumulate(sizes, initial=0)) for sizes in tensor.chunks]
        self._get = get_scheduler(collections=[tensor])
        self._persisted = _is_persisted(tensor)
        self._tensor = self._prepared(tensor)
        caches = self._tensor.map_blocks(_new_cache, name=_name("cache"), meta=tensor._meta)
        self._operands = [caches.persist() if self._persisted else None, self._tensor, *map(self._aligned, masks)]
        graphs = (array.__dask_graph__() for array in self._operands if array is not None)
        self._graph = {key: task for graph in graphs for key, task in graph.items()}

    @staticmethod
    def _prepared(array: da.Array) -> da.Array:
        """`array`, ready for many sums: data in its graph is sent to workers once, or a lazy graph optimised."""
        return array.persist() if _is_persisted(array) else dask.optimize(array)[0]

    def _aligned(self, mask: Any) -> da.Array | None:
        """`mask`, chunked like the tensor. `from_array` would copy it, and put its chunks on any worker."""
        if mask is None:
            return None
        if isinstance(mask, da.Array):
            return self._prepared(_rechunked(mask, self.cuts))
        name, graph = _name("mask"), dict(self._tensor.__dask_graph__()) if self._persisted else {}
        for place in np.ndindex(self._tensor.numblocks):
            key, share = (name, *place), share_of(mask, self.box(place))
            block = TaskRef((self._tensor.name, *place))
            graph[key] = Task(key, _beside, block, share) if self._persisted else DataNode(key, share)
        return da.Array(graph, name, self._tensor.chunks, dtype=mask.dtype).persist()

    def _with_cuts(self, cuts: Cuts) -> Self:
        return type(self)(_rechunked(self._tensor, cuts), self.masks)

    def _task(self, key: Hashable, job: Job, reading: Reading, place: Place) -> Task:
        def chunk_of(array: da.Array) -> TaskRef:
            return TaskRef((array.name, *map(min, place, [count - 1 for count in array.numblocks], strict=False)))

        arrays = [array if array is None else chunk_of(array) for array in self._operands]
        return Task(key, _run, job, reading, self.box(place), *arrays)

    def sums(self, reading: Reading, job_at: Callable[[Place], Job], groups: dict[Place, Hashable]) -> dict[Any, Any]:
        graph, name, sum_name = dict(self._graph), _name("chunk"), _name("sum")
        terms: dict[Hashable, list[Hashable]] = {}
        for place, group in groups.items():
            graph[name, *place] = self._task((name, *place), job_at(place), reading, place)
            terms.setdefault(group, []).append((name, *place))
        for keys in terms.values():
            while len(keys) > _FAN_IN:  # the caller adds the last terms, which saves a round trip
                children, keys[:] = list(keys), []
                for start in range(0, len(children), _FAN_IN):
                    keys.append(key := (sum_name, len(graph)))
                    graph[key] = Task(key, _add, *map(TaskRef, children[start : start + _FAN_IN]))
        roots = list(terms.values())
        # A client hashes every argument of a plain dict, which costs more than running its tasks.
        layer = HighLevelGraph.from_collections(name, graph if self._persisted else cull(graph, roots)[0])
        results = self._get(layer, roots)
        return dict(zip(terms, itertools.starmap(_add, results), strict=True))

    def assembled(self, reading: Reading, job_at: Callable[[Place], Job], out: Any) -> da.Array:
        if out is not None:
            raise TypeError("out cannot be used with a Dask array, whose result is one too; store that instead")
        graph, name = dict(self._graph), _name("filled")
        kept = [[i for i, cut in enumerate(cuts) if length(cut)] for cuts in self.cuts]
        for place in self.places():
            key = name, *map(list.index, kept, place, strict=True)
            graph[key] = self._task(key, functools.partial(_as_block, job_at(place)), reading, place)
        chunks = tuple(tuple(filter(None, sizes)) for sizes in self._tensor.chunks)
        meta = self._tensor._meta if self.are_sparse(False) and not reading.stored else np.empty(0)
        return da.Array(graph, name, chunks, dtype=reading.dtype, meta=meta)

"""Run a function on data a part at a time: on each chunk, or on the whole if it is in memory."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from fastcpd.data.chunked.chunk import Chunk
from fastcpd.data.chunked.storage import jobs_with_rows
from fastcpd.data.intake import ChunkedObservations
from fastcpd.data.mask import Gaps
from fastcpd.data.observations import Observations
from fastcpd.storage.base import Found, Origin


def each_part(data: Observations, function: Callable[[Observations, Origin], Found]) -> list[Found]:
    """What `function` finds in each chunk, where that chunk lies; or in the whole, if it is in memory."""
    if isinstance(data, ChunkedObservations):
        return data.in_small_chunks().each(lambda chunk: function(chunk.data, chunk.origin))
    return [function(data, (0,) * len(data.tensor.shape))]


def _with_rows(function: Callable[..., Any], rows: Sequence[np.ndarray], chunk: Chunk) -> Any:
    return function(chunk.data, chunk.own(rows))


def sum_of_parts(data: Observations, function: Callable[..., Any], factors: Sequence[np.ndarray]) -> Any:
    """The sum of `function(part, its rows of each factor)`, over the same parts."""
    if isinstance(data, ChunkedObservations):
        return data.in_small_chunks().total(functools.partial(_with_rows, function), factors)
    return function(data, factors)


def joined_parts(data: Observations, function: Callable[..., Any], factors: Sequence[np.ndarray], out: Any) -> Any:
    """The tensor that has `function(part, its rows of each factor)` in the place of each part. It may be lazy."""
    if not isinstance(data, ChunkedObservations):
        return function(data, factors, out)
    chunks = data.in_small_chunks()
    job_at = jobs_with_rows(chunks.blocks, functools.partial(_with_rows, function), factors)
    return chunks.blocks.assembled(chunks.reading, job_at, out)


def without_cells(data: Observations, coords: np.ndarray) -> Observations:
    """The data with those cells missing too."""
    gaps = Gaps(coords, data.tensor.shape)
    if isinstance(data, ChunkedObservations):
        return data._replace(tensor=cast(Any, data.blocks.with_gaps(gaps)))
    return gaps.cut_from(data)

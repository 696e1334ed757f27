"""Cut a contraction into blocks that fit the caches, and into tasks that fill the threads."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from fastcpd.kernels.dense.costs import Contraction, cycles, is_aliased, is_narrow, vectors
from fastcpd.kernels.dense.panel import row_group
from fastcpd.runtime.jit import jitable
from fastcpd.runtime.target import CACHE_LINE, KIB, VECTOR_BYTES
from fastcpd.runtime.tile import SPARE_LINES

_HUGE_PANEL = KIB * KIB
_STREAMS = 4  # one core fetches this many stretches of memory half as fast again as one

# fmt: off
TASK = np.dtype([(name, np.intp) for name in (
    "depth", "inner", "rank", "block_rows", "block_depth",  # the contraction, and its blocks
    "first_row", "rows", "segments", "segment_stride",  # the rows of this task: evenly spaced segments
    "depth_start", "depth_stop",  # its share of the sum
    "first_chunk", "stop_chunk",  # its share of the columns
    "slot",  # which copy of the output it writes to
    "sums_at",  # where in its scratch space the tile sums, if the panel is narrow
    "packs", "panel_at",  # whether it packs the panel itself, a block at a time, and where
    "stage_at", "stage_stride",  # how it stages the tensor in its scratch space
)])
# fmt: on


class Schedule(NamedTuple):
    """What a kernel needs to run one contraction."""

    tasks: np.ndarray  # a TASK for each part
    slots: int  # copies of the output, summed afterwards in order
    chunks: np.ndarray  # the edges of the column chunks
    lines: np.ndarray  # the offset of each cache line of a block, for prefetching
    scratch: int  # elements of scratch space for each part
    staged: bool  # whether copying each block repays itself
    narrow: bool | None  # whether the panel is, with None for False, as kernels take it
    packs: bool  # whether the tasks pack it themselves


@jitable
def even_step(length: int, most: int, multiple: int = 1) -> int:
    """The step that cuts `length` into equal pieces of about `most`, rounded up to a multiple."""
    step = -(-length // -(-length // max(most, 1)))
    return min(length, step + -step % multiple)


def _shares(count: int, parts: int) -> list[tuple[int, int]]:
    return list(itertools.pairwise(count * part // parts for part in range(parts + 1)))


def column_chunks(columns: int, itemsize: int, most_bytes: int = 2 * KIB) -> list[int]:
    """Edges that cut a wide panel into chunks, between its strips."""
    lanes = VECTOR_BYTES // itemsize
    step = even_step(columns, most_bytes // itemsize, 3 * lanes)
    return [*range(0, max(1, columns - lanes), step), columns]


@jitable
def block_lines(runs: int, run: int, stride: int, itemsize: int) -> np.ndarray:
    """The offset of each cache line in `runs` stretches of `run` elements, `stride` apart, in fetching order."""
    line = CACHE_LINE // itemsize
    if run >= stride:
        runs, run = 1, runs * stride - line + 1
    per_run = (run + 2 * line - 2) // line
    per_stream = -(-runs * per_run // _STREAMS)
    turns = np.arange(per_stream * _STREAMS + SPARE_LINES)
    lines = np.minimum(turns % _STREAMS * per_stream + turns // _STREAMS, runs * per_run - 1)
    return lines // per_run * stride + lines % per_run * line


def _split(job: Contraction, parts: int, target: tuple[int, int], chunks: int) -> list[dict[str, int]]:
    """What sets each task apart from the whole job.

    Row r adds to output row r // after % length, where `target` is (length, after).
    """
    length, after = target
    before = job.rows // (length * after)
    few_rows = job.rows < 48 * parts
    if few_rows and chunks >= parts:
        return [{"first_chunk": a, "stop_chunk": b} for a, b in _shares(chunks, parts)]
    # A share of the rows would be short runs of memory, and every thread would read the whole panel.
    deep = job.outer == 1 and job.depth >= 16 * parts * job.rows and job.rows * job.itemsize < 8 * KIB * parts
    if deep or (few_rows and job.depth >= max(job.rows, parts)):
        return [{"depth_start": a, "depth_stop": b, "slot": i} for i, (a, b) in enumerate(_shares(job.depth, parts))]
    # Private copies of a small output let every thread read one unbroken stretch of the tensor.
    if before * after > 1 and (length < 16 * parts or 100 * parts * job.columns < before * after * job.depth):
        shares = _shares(job.rows, min(parts, job.rows))
        return [{"first_row": a, "rows": b - a, "slot": i} for i, (a, b) in enumerate(shares)]
    return [
        {"first_row": a * after, "rows": (b - a) * after, "segments": before, "segment_stride": length * after}
        for a, b in _shares(length, min(parts, length))
    ]


@jitable
def _blocks(job: Contraction, rows: int, columns: int) -> tuple[int, int]:
    """The rows and depth of a block.

    Memory is fastest in long runs, and a tile pays for its sums once for each block of the depth. A
    block is kept small enough that it, the next one and its product share L2.
    """
    size, group = job.itemsize, row_group(columns * job.itemsize // VECTOR_BYTES)
    longest_run, line = 8 * KIB // size, CACHE_LINE // size
    most_rows = max(48, 192 * KIB // (columns * size))
    if is_narrow(job):
        group = row_group(job.rank) if job.inner == 1 else 3 * VECTOR_BYTES // size
    if job.inner > 1:
        block_rows = even_step(min(rows, job.inner), min(most_rows, 3 * KIB // size), group)
        room = 128 * KIB if vectors(job) > 2 else 64 * KIB
        return block_rows, even_step(job.depth, min(max(40, room // (block_rows * size)), 256))
    if job.depth * job.columns * size > _HUGE_PANEL and rows <= 400:  # it will be packed into L2
        return even_step(rows, 144, group), even_step(job.depth, max(96, 128 * KIB // (columns * size)), line)
    if job.depth * job.columns * size > 256 * KIB and vectors(job) > 3:  # the panel streams too: use each piece well
        return even_step(rows, 72, group), even_step(job.depth, 3 * KIB // size, line)
    block_depth = even_step(job.depth, longest_run, line)
    return even_step(rows, min(most_rows, 48 * KIB // (block_depth * size)), group), block_depth


@jitable
def panel_size(depth: int, columns: int, narrow: bool, lanes: int) -> int:
    """In elements."""
    return (depth + -depth % lanes) * columns if narrow else depth * (columns + -columns % lanes)


@jitable
def _packs_itself(job: Contraction, rows: int, block_rows: int) -> bool:
    """Whether to pack the panel again for each block of a task's rows.

    A small panel costs less than one more call. A huge one would have to go to fresh memory and back.
    """
    streak = rows if job.inner == 1 else min(rows, job.inner)
    blocks, size = -(-rows // streak) * -(-streak // block_rows), job.depth * job.columns * job.itemsize
    return (blocks - 1) * size < 32 * KIB or (blocks <= 3 and size > _HUGE_PANEL)


@jitable
def whole_task(job: Contraction, rows: int, columns: int, source_itemsize: int) -> tuple[np.ndarray, np.ndarray, int]:
    """All of `job` as one task, with blocks that suit shares of that many rows and columns; its lines and scratch."""
    block_rows, block_depth = _blocks(job, rows, columns)
    narrow, packs = is_narrow(job), _packs_itself(job, rows, block_rows)
    runs, run, stride = (block_rows, block_depth, job.depth) if job.inner == 1 else (block_depth, block_rows, job.inner)
    tasks = np.zeros(1, TASK)
    task = tasks[0]
    task["depth"], task["inner"], task["rank"] = job.depth, job.inner, job.rank
    task["block_rows"], task["block_depth"], task["packs"] = block_rows, block_depth, packs
    task["rows"], task["segments"], task["depth_stop"] = job.outer * job.inner, 1, job.depth
    line, lanes = CACHE_LINE // job.itemsize, VECTOR_BYTES // job.itemsize
    sums = narrow * job.rank * (block_rows * lanes if job.inner == 1 else block_rows + -block_rows % lanes)
    task["sums_at"], task["panel_at"] = block_rows * columns, block_rows * columns + sums
    stage_at = task["panel_at"] + packs * panel_size(block_depth, job.rank if narrow else columns, narrow, lanes)
    task["stage_at"] = stage_at
    # Staged runs a power of two apart would share cache sets; an odd number of lines uses them all.
    task["stage_stride"] = stage_stride = run if run % (8 * line) else run + line
    scratch = stage_at + max(runs * stage_stride + lanes, columns)  # a narrow product reads whole vectors
    return tasks, block_lines(runs, run, stride, source_itemsize), scratch


@functools.lru_cache(maxsize=256)
def schedule(job: Contraction, parts: int, source_itemsize: int, target: tuple[int, int] | None = None) -> Schedule:
    """Plan `job` for at most `parts` threads.

    With a `target` (see `_split`) whole rows are summed into the output. Without one, each
    row is stored, a chunk of columns at a time.
    """
    chunks = [0, job.columns] if target else column_chunks(job.columns, job.itemsize)
    columns = max(b - a for a, b in itertools.pairwise(chunks))
    shares = _split(job, parts, target or (job.rows, 1), len(chunks) - 1)
    rows = max(share.get("rows", job.rows) for share in shares)
    whole, lines, scratch = whole_task(job, rows, columns, source_itemsize)
    tasks = whole.repeat(len(shares))
    for task, share in zip(tasks, shares, strict=True):
        for name, value in ({"stop_chunk": len(chunks) - 1} | share).items():
            task[name] = value
    staged = is_aliased(job) and vectors(job) >= 4 and cycles(job) > 1e7
    slots, narrow, packs = int(tasks["slot"].max()) + 1, is_narrow(job) or None, bool(whole["packs"][0])
    return Schedule(tasks, slots, np.array(chunks), lines, scratch, staged, narrow, packs)

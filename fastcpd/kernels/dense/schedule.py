"""Cut a contraction into blocks that fit the caches, and into tasks that fill the threads."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from fastcpd.kernels.dense.costs import Contraction, cycles, is_aliased, is_narrow, vectors
from fastcpd.kernels.dense.panel import row_group
from fastcpd.runtime.jit import even_step, jitable
from fastcpd.runtime.target import CACHE_LINE, KIB, VECTOR_BYTES
from fastcpd.runtime.tile import SPARE_LINES

# Shares of the work.
_LEAST_ROWS = 48  # of a part or a block: several tiles
_EVEN = 16  # items for each part, above which shares differ by a sixteenth at most
_COPY_COST = 100  # elements of the tensor that a private copy of one output element must serve
# Blocks, in bytes unless they say rows. A block, the next one and their product must share L2.
_LONG_RUN, _SHORT_RUN = 8 * KIB, 3 * KIB  # of contiguous memory: where a block has few such runs, and where many
_BLOCK, _STRIDED_BLOCK, _PRODUCT = 48 * KIB, 64 * KIB, 192 * KIB  # a strided block doubles for 3 vectors of columns
_STRIDED_DEPTHS = 40, 256  # the least repays a tile's sums, and the most bounds the runs in flight
_CHUNK = 2 * KIB  # of a row of the product, when it is stored and not summed
_SMALL_PANEL, _LARGE_PANEL, _HUGE_PANEL = 32 * KIB, 256 * KIB, KIB * KIB  # the edges of L1, L2 and well beyond
_LARGE_PANEL_ROWS, _HUGE_PANEL_ROWS = 72, 144  # of a block, which use each piece of a panel that streams
_PANEL_PIECE, _LEAST_PIECE_DEPTH = 128 * KIB, 96  # of a huge panel, packed into L2 for each block
_REPACKS, _REPACKED_ROWS = 3, 400  # the blocks of rows, and about their rows, for which that beats packing it once
_STAGED_VECTORS, _STAGED_CYCLES = 4, 1e7  # the least width and work for which copying aliased rows pays
_STREAMS = 4  # one core fetches this many stretches of memory half as fast again as one

# fmt: off
TASK = np.dtype([(name, np.intp) for name in (
    "depth", "inner", "rank", "block_rows", "block_depth",  # the contraction, and its blocks
    "first_row", "rows", "segments", "segment_stride",  # the rows of this task: evenly spaced segments
    "depth_start", "depth_stop",  # its share of the sum
    "first_chunk", "stop_chunk",  # its share of the columns
    "slot", "first_out", "stop_out",  # which copy of the output it writes to, and the rows there that it owns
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


def _shares(count: int, parts: int) -> list[tuple[int, int]]:
    return list(itertools.pairwise(count * part // parts for part in range(parts + 1)))


def column_chunks(columns: int, itemsize: int, most_bytes: int = _CHUNK) -> list[int]:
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
    """Share the work by columns, depth or rows. Returns the TASK fields in which each part differs from the whole.

    Row r adds to output row r // after % length, where `target` is (length, after).
    """
    length, after = target
    before = job.rows // (length * after)
    few_rows = job.rows < _LEAST_ROWS * parts
    if few_rows and chunks >= parts:
        return [{"first_chunk": a, "stop_chunk": b} for a, b in _shares(chunks, parts)]
    # A share of the rows would be short runs of memory, and every thread would read the whole panel.
    deep = job.outer == 1 and job.depth >= _EVEN * parts * job.rows and job.rows * job.itemsize < _LONG_RUN * parts
    if deep or (few_rows and job.depth >= max(job.rows, parts)):
        return [{"depth_start": a, "depth_stop": b, "slot": i} for i, (a, b) in enumerate(_shares(job.depth, parts))]
    # Private copies of a small output let every thread read one unbroken stretch of the tensor.
    if before * after > 1 and (length < _EVEN * parts or _COPY_COST * parts * job.columns < before * after * job.depth):
        shares = _shares(job.rows, min(parts, job.rows))
        return [{"first_row": a, "rows": b - a, "slot": i} for i, (a, b) in enumerate(shares)]
    return [
        {"first_row": a * after, "rows": (b - a) * after, "segments": before, "segment_stride": length * after}
        | {"first_out": a, "stop_out": b}
        for a, b in _shares(length, min(parts, length))
    ]


@jitable
def _blocks(job: Contraction, rows: int, columns: int) -> tuple[int, int]:
    """The rows and depth of a block. Memory is fastest in long runs, and a tile pays for its sums in each block."""
    size, group = job.itemsize, row_group(columns * job.itemsize // VECTOR_BYTES)
    line, panel = CACHE_LINE // size, job.depth * job.columns * size
    most_rows = max(_LEAST_ROWS, _PRODUCT // (columns * size))
    if is_narrow(job):
        group = row_group(job.rank) if job.inner == 1 else 3 * VECTOR_BYTES // size
    if job.inner > 1:
        block_rows = even_step(min(rows, job.inner), min(most_rows, _SHORT_RUN // size), group)
        depth = _STRIDED_BLOCK * (2 if vectors(job) > 2 else 1) // (block_rows * size)
        return block_rows, even_step(job.depth, min(max(_STRIDED_DEPTHS[0], depth), _STRIDED_DEPTHS[1]))
    if panel > _HUGE_PANEL and rows <= _REPACKED_ROWS:
        depth = max(_LEAST_PIECE_DEPTH, _PANEL_PIECE // (columns * size))
        return even_step(rows, _HUGE_PANEL_ROWS, group), even_step(job.depth, depth, line)
    if panel > _LARGE_PANEL and vectors(job) > 3:
        return even_step(rows, _LARGE_PANEL_ROWS, group), even_step(job.depth, _SHORT_RUN // size, line)
    block_depth = even_step(job.depth, _LONG_RUN // size, line)
    return even_step(rows, min(most_rows, _BLOCK // (block_depth * size)), group), block_depth


@jitable
def panel_size(depth: int, columns: int, narrow: bool, lanes: int) -> int:
    """The elements of the panel of a depth x columns matrix."""
    return (depth + -depth % lanes) * columns if narrow else depth * (columns + -columns % lanes)


@jitable
def _packs_itself(job: Contraction, rows: int, block_rows: int) -> bool:
    """Whether to pack the panel again for each block of a task's rows.

    A small panel costs less than one more call. A huge one would have to go to fresh memory and back.
    """
    streak = rows if job.inner == 1 else min(rows, job.inner)
    blocks, size = -(-rows // streak) * -(-streak // block_rows), job.depth * job.columns * job.itemsize
    return (blocks - 1) * size < _SMALL_PANEL or (blocks <= _REPACKS and size > _HUGE_PANEL)


@jitable
def whole_task(job: Contraction, rows: int, columns: int, source_itemsize: int) -> tuple[np.ndarray, np.ndarray, int]:
    """`job` as one TASK with blocks that suit that many rows and columns, their `block_lines`, and its scratch size."""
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
    target = target or (job.rows, 1)
    shares = _split(job, parts, target, len(chunks) - 1)
    rows = max(share.get("rows", job.rows) for share in shares)
    whole, lines, scratch = whole_task(job, rows, columns, source_itemsize)
    tasks = whole.repeat(len(shares))
    for task, share in zip(tasks, shares, strict=True):
        for name, value in ({"stop_chunk": len(chunks) - 1, "stop_out": target[0]} | share).items():
            task[name] = value
    staged = is_aliased(job) and vectors(job) >= _STAGED_VECTORS and cycles(job) > _STAGED_CYCLES
    slots, narrow, packs = int(tasks["slot"].max()) + 1, is_narrow(job) or None, bool(whole["packs"][0])
    return Schedule(tasks, slots, np.array(chunks), lines, scratch, staged, narrow, packs)

"""Cut a contraction into blocks that fit the caches, and into tasks that fill the threads."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from fastcpd.kernels.panel import row_group
from fastcpd.runtime.jit import jitable
from fastcpd.runtime.target import CACHE_LINE, VECTOR_BYTES

KIB = 1024

# fmt: off
TASK = np.dtype([(name, np.intp) for name in (
    "depth", "inner", "block_rows", "block_depth",  # the contraction, and its blocks
    "first_row", "rows", "segments", "segment_stride",  # the rows of this task: evenly spaced segments
    "depth_start", "depth_stop",  # its share of the sum
    "first_chunk", "stop_chunk",  # its share of the columns
    "slot",  # which copy of the output it writes to
    "stage_at", "stage_stride",  # how it stages the tensor in its scratch space
)])
# fmt: on


class Contraction(NamedTuple):
    """A tensor of shape (outer, depth, inner) times a depth x columns panel."""

    outer: int
    depth: int
    inner: int
    columns: int  # padded to whole vectors
    itemsize: int

    @property
    def rows(self) -> int:
        return self.outer * self.inner


@jitable
def vectors(job: Contraction) -> int:
    """The width of the panel."""
    return job.columns * job.itemsize // VECTOR_BYTES


@jitable
def _aliased(job: Contraction) -> bool:
    """Whether the runs of a block all fall in the same few cache sets."""
    return job.inner * job.itemsize % (16 * KIB) == 0 and job.depth > 8


@jitable
def cycles(job: Contraction) -> float:
    """Roughly what it costs one core. Only comparisons rest on this."""
    rows, width = job.outer * job.inner, vectors(job)
    streak, group = rows if job.inner == 1 else job.inner, row_group(min(width, 5))
    fill = streak / (streak + -streak % group)
    per_element = max(width / 2 / fill, job.itemsize / 6)
    if job.inner > 1:
        per_element *= 1.5 if _aliased(job) else 1.2 if job.inner * job.itemsize > 8 * KIB else 1.1
    tiles = rows * (2 * width + 3) / fill
    return rows * job.depth * per_element + tiles + 100 * rows / streak


class Schedule(NamedTuple):
    """What a kernel needs to run one contraction."""

    tasks: np.ndarray  # a TASK for each part
    slots: int  # copies of the output, summed afterwards in order
    chunks: np.ndarray  # the edges of the column chunks
    lines: np.ndarray  # the offset of each cache line of a block, for prefetching
    scratch: int  # elements of scratch space for each part
    staged: bool  # whether copying each block repays itself


@jitable
def even_step(length: int, most: int, multiple: int = 1) -> int:
    """The step that cuts `length` into equal pieces of about `most`, rounded up to a multiple."""
    step = -(-length // -(-length // max(most, 1)))
    return min(length, step + -step % multiple)


def _shares(count: int, parts: int) -> list[tuple[int, int]]:
    return list(itertools.pairwise(count * part // parts for part in range(parts + 1)))


def column_chunks(columns: int, itemsize: int) -> list[int]:
    """Edges that cut a wide panel into chunks, between its strips."""
    lanes = VECTOR_BYTES // itemsize
    step = even_step(columns, 2 * KIB // itemsize, 3 * lanes)
    return [*range(0, max(1, columns - lanes), step), columns]


@jitable
def block_lines(runs: int, run: int, stride: int, itemsize: int) -> np.ndarray:
    """The offset of each cache line in `runs` stretches of `run` elements, `stride` apart."""
    line = CACHE_LINE // itemsize
    if run >= stride:
        runs, run = 1, runs * stride - line + 1
    per_run = (run + 2 * line - 2) // line
    lines = np.arange(runs * per_run)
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

    Memory is fastest in long runs, so a block takes up to 8 KiB of each. It is kept small
    enough that it, the next one and its product share L2.
    """
    size, group = job.itemsize, row_group(columns * job.itemsize // VECTOR_BYTES)
    longest_run, line = 8 * KIB // size, CACHE_LINE // size
    most_rows = max(48, 192 * KIB // (columns * size))
    if job.inner > 1:
        block_rows = even_step(min(rows, job.inner), min(most_rows, longest_run), group)
        return block_rows, even_step(job.depth, min(max(24, 128 * KIB // (block_rows * size)), 256))
    if job.depth * job.columns * size > 256 * KIB and vectors(job) > 3:  # the panel streams too: use each piece well
        return even_step(rows, 72, group), even_step(job.depth, 3 * KIB // size, line)
    block_depth = even_step(job.depth, longest_run, line)
    return even_step(rows, min(most_rows, 48 * KIB // (block_depth * size)), group), block_depth


@jitable
def whole_task(job: Contraction, rows: int, columns: int, source_itemsize: int) -> tuple[np.ndarray, np.ndarray, int]:
    """All of `job` as one task, with blocks that suit shares of that many rows and columns; its lines and scratch."""
    block_rows, block_depth = _blocks(job, rows, columns)
    runs, run, stride = (block_rows, block_depth, job.depth) if job.inner == 1 else (block_depth, block_rows, job.inner)
    tasks = np.zeros(1, TASK)
    task = tasks[0]
    task["depth"], task["inner"], task["block_rows"], task["block_depth"] = (
        job.depth,
        job.inner,
        block_rows,
        block_depth,
    )
    task["rows"], task["segments"], task["depth_stop"] = job.outer * job.inner, 1, job.depth
    # Staged runs a power of two apart would share cache sets; an odd number of lines uses them all.
    line = CACHE_LINE // job.itemsize
    task["stage_at"] = stage_at = block_rows * columns
    task["stage_stride"] = stage_stride = run if run % (8 * line) else run + line
    return tasks, block_lines(runs, run, stride, source_itemsize), stage_at + max(runs * stage_stride, columns)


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
    staged = _aliased(job) and vectors(job) >= 4 and cycles(job) > 1e7
    return Schedule(tasks, int(tasks["slot"].max()) + 1, np.array(chunks), lines, scratch, staged)

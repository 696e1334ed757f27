"""A contraction, what it costs, and which way its vectors should run."""

from typing import NamedTuple

from fastcpd.kernels.dense.panel import row_group
from fastcpd.runtime.jit import jitable
from fastcpd.runtime.target import KIB, VECTOR_BYTES

_CACHED = 16 * KIB * KIB  # the bytes of a tensor that stays in L3
_NARROW_GAIN = 50_000  # cycles; a small fit should not wait for that kernel to compile


class Contraction(NamedTuple):
    """A tensor of shape (outer, depth, inner) times a depth x rank panel."""

    outer: int
    depth: int
    inner: int
    rank: int
    columns: int  # the rank, padded to whole vectors
    itemsize: int

    @property
    def rows(self) -> int:
        return self.outer * self.inner


@jitable
def vectors(job: Contraction) -> int:
    """The width of the panel."""
    return job.columns * job.itemsize // VECTOR_BYTES


@jitable
def is_aliased(job: Contraction) -> bool:
    """Whether the runs of a block all fall in the same few cache sets."""
    return job.inner * job.itemsize % (16 * KIB) == 0 and job.depth > 8


@jitable
def _cycles(job: Contraction, narrow: bool) -> float:
    """The constants are measured. A tile one vector wide is bound by its broadcasts, and any by memory or L3."""
    rows, width, lanes = job.outer * job.inner, vectors(job), VECTOR_BYTES // job.itemsize
    streak = rows if job.inner == 1 else job.inner
    group = row_group(min(width, 5)) if not narrow else row_group(min(job.rank, 5)) if job.inner == 1 else lanes
    fill = streak / (streak + -streak % group)
    if not narrow:
        per_element, per_row = max(width / 2, 0.95), 2 * width + 3
    elif job.inner == 1:
        per_element, per_row = 0.1 + 0.56 * job.rank / lanes, 3 + job.rank * (9 if job.depth % lanes else 5)
    else:
        per_element, per_row = 0.1 + 0.5 * max(job.rank, 3 if streak > 2 * lanes else 8) / lanes, 6 + 2 * job.rank
    per_element = max(per_element / fill, job.itemsize / (6 if rows * job.depth * job.itemsize > _CACHED else 16))
    if job.inner > 1:
        per_element *= 1.5 if is_aliased(job) else 1.2 if job.inner * job.itemsize > 8 * KIB else 1.1
    return rows * (job.depth * per_element + per_row / fill + 100 / streak)


@jitable
def is_narrow(job: Contraction) -> bool:
    """Whether vectors had better run along the tensor's memory than along the rank."""
    # Shorter rows would let the tile read past the end of the tensor.
    fits = job.inner == 1 or job.inner * job.itemsize >= VECTOR_BYTES
    return fits and vectors(job) <= 3 and _cycles(job, True) + _NARROW_GAIN < 0.9 * _cycles(job, False)


@jitable
def cycles(job: Contraction) -> float:
    """Roughly what it costs one core. Only comparisons rest on this."""
    return _cycles(job, is_narrow(job))

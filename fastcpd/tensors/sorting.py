"""Sort coordinates."""

from collections.abc import Sequence

import numpy as np

_BATCH = 1 << 15  # words packed at a time: 256 KiB, so that NumPy's temporaries stay in cache


def index_dtype(length: int) -> type:
    """int32 if it holds every index below `length`, else int64."""
    return np.int32 if length <= 2**31 else np.int64


def narrowed(indices: Sequence[np.ndarray], shape: Sequence[int]) -> list[np.ndarray]:
    """Each mode's indices, in its `index_dtype`."""
    return [column.astype(index_dtype(length), copy=False) for column, length in zip(indices, shape, strict=True)]


def stable_order(columns: Sequence[np.ndarray], lengths: Sequence[int]) -> np.ndarray:
    """The permutation that sorts coordinates lexicographically, and keeps ties in order.

    A radix sort, low bits first. Each pass sorts 64-bit words, with key bits above and the row's
    position below, because NumPy's `sort` is several times faster than its `argsort`.
    """
    count = len(columns[0])
    position_bits = count.bit_length()
    free_bits = 0
    passes: list[list[tuple[np.ndarray, int, int]]] = []
    for column, length in zip(columns[::-1], lengths[::-1], strict=True):
        done, bits = 0, (length - 1).bit_length()
        while done < bits:
            if not free_bits:
                free_bits = 64 - position_bits
                passes.append([])
            taken = min(free_bits, bits - done)
            passes[-1].append((column, done, taken))
            done, free_bits = done + taken, free_bits - taken

    order = None
    for fields in passes:
        words = _words(fields, position_bits, order)
        if not (words[1:] > words[:-1]).all():  # entries often come sorted
            words.sort()
        words &= np.uint64((1 << position_bits) - 1)
        order = words.view(np.int64) if order is None else order.take(words.view(np.int64))
    return np.arange(count) if order is None else order


def _words(fields: list[tuple[np.ndarray, int, int]], shift: int, order: np.ndarray | None) -> np.ndarray:
    """For each row, a word with its position in the low `shift` bits, then each (column, lowest bit, bits)."""
    words = np.arange(len(fields[0][0]), dtype=np.uint64)
    for start in range(0, len(words), _BATCH):
        piece, at = slice(start, start + _BATCH), shift
        for column, lowest, bits in fields:
            field = (column[piece] if order is None else column.take(order[piece])).astype(np.uint64)
            words[piece] |= (field >> np.uint64(lowest) & np.uint64((1 << bits) - 1)) << np.uint64(at)
            at += bits
    return words


def first_of_each(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Whether each sorted row differs from the one before."""
    new = np.zeros(len(columns[0]), bool)
    new[:1] = True
    for column in columns:
        new[1:] |= column[1:] != column[:-1]
    return new

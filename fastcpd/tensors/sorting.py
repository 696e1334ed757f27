"""Sort coordinates."""

from collections.abc import Sequence

import numpy as np


def index_dtype(length: int) -> type:
    """The narrowest type that holds every index below `length` and that NumPy indexes with."""
    return np.int32 if length <= 2**31 else np.int64


def narrowed(indices: Sequence[np.ndarray], shape: Sequence[int]) -> list[np.ndarray]:
    """Each mode's indices, in its `index_dtype`."""
    return [column.astype(index_dtype(length), copy=False) for column, length in zip(indices, shape, strict=True)]


def stable_order(columns: Sequence[np.ndarray], lengths: Sequence[int]) -> np.ndarray:
    """The permutation that sorts rows of indices, the first column slowest.

    NumPy sorts plain integers several times faster than it finds a permutation, so each pass
    sorts words that hold as many bits of the key as fit above the row's position.
    """
    count = len(columns[0])
    position_bits = count.bit_length()
    room = 0
    passes: list[list[tuple[np.ndarray, int, int]]] = []
    for column, length in zip(columns[::-1], lengths[::-1], strict=True):
        done, bits = 0, (length - 1).bit_length()
        while done < bits:
            if not room:
                room = 64 - position_bits
                passes.append([])
            taken = min(room, bits - done)
            passes[-1].append((column, done, taken))
            done, room = done + taken, room - taken

    order = None
    for fields in passes:
        words = _words(fields, position_bits, order)
        if not (words[1:] > words[:-1]).all():  # entries often come sorted
            words.sort()
        words &= np.uint64((1 << position_bits) - 1)
        order = words.view(np.int64) if order is None else order.take(words.view(np.int64))
    return np.arange(count) if order is None else order


def _words(fields: list[tuple[np.ndarray, int, int]], shift: int, order: np.ndarray | None) -> np.ndarray:
    """Each field, (column, lowest bit, bits), packed above the last, and all above the position."""
    words = np.arange(len(fields[0][0]), dtype=np.uint64)
    for start in range(0, len(words), 1 << 15):  # in pieces that stay in cache
        piece, at = slice(start, start + (1 << 15)), shift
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

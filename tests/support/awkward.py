"""What a user might pass in place of a good argument. Each value comes with what must then happen."""

import enum
import math

import numpy as np
from support import LAYOUTS, in_layout

import fastcpd as fc


class Must(enum.Enum):
    ACCEPT = "give the right result"
    DECIDE = "give the right result, or refuse"
    REFUSE = "refuse"


JUNK = {
    "an object": object(), "text": "junk", "bytes": b"junk", "a complex number": 1j, "a dict": {"junk": "junk"},
    "a ragged list": [[1], [1, [2]]], "a list of text": ["junk"], "an array of text": np.array(["junk", "junk"]),
}  # fmt: skip
ODD = {
    "None": None, "True": True, "0": 0, "-1": -1, "1": 1, "7": 7, "-7": -7, "2.0": 2.0, "0.5": 0.5, "NaN": math.nan,
    "inf": math.inf, "10^12": 10**12, "10^30": 10**30, "[]": [], "[None]": [None], "[0, 1]": [0, 1],
    "a 0-d array": np.array(1), "a vector": np.arange(2), "a matrix": np.ones((2, 2)), "a function": lambda *_: None,
}  # fmt: skip


def _with_cell(array, value):
    changed = array.astype(array.dtype if array.dtype.kind == "f" else float)
    changed.flat[-1] = value
    return changed


def _unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def _arrays(array):
    for layout in LAYOUTS[1:]:
        yield layout, in_layout(array, layout), Must.ACCEPT
    yield "a list", array.tolist(), Must.ACCEPT
    yield "read-only and unaligned", _unaligned(array), Must.ACCEPT
    yield "byte-swapped", array.astype(array.dtype.newbyteorder()), Must.ACCEPT
    yield "masked nowhere", np.ma.array(array), Must.ACCEPT
    with np.errstate(all="ignore"):
        changed = {
            dtype: array.astype(dtype) for dtype in ("f2", "f4", "g", "i1", "u8", "?", "O", "c16", "U9", "m8[s]")
        }
        changed |= {f"times {unit}": array * unit for unit in (0, -1, 1e-300, 1e-150, 1e150, 1e300)}
    changed |= {f"with {value}": _with_cell(array, value) for value in (np.nan, np.inf, -np.inf, 1e30)}
    changed |= {
        "all NaN": np.full(array.shape, np.nan),
        "broadcast": np.broadcast_to(array[:1], array.shape),
        "masked": np.ma.array(array, mask=np.arange(array.size).reshape(array.shape) == 0),
        "sparse": fc.COO.from_dense(array),
        "empty": array[:0],
        "empty at the end": array[..., :0],
        "one slice": array[:1],
        "shorter": array[..., 1:],
        "longer": np.concatenate([array, array]),
        "transposed": array.T,
        "a mode fewer": array[0],
        "a mode more": array[..., None],
        "flat": array.ravel(),
    }
    for name, value in changed.items():
        yield name, value, Must.DECIDE


def _sequences(items):
    yield "a tuple" if type(items) is list else "a list", (tuple if type(items) is list else list)(items), Must.ACCEPT
    yield "one fewer", list(items[:-1]), Must.DECIDE
    yield "one more", [*items, items[0]], Must.DECIDE
    yield "only the first", list(items[:1]), Must.DECIDE
    yield "reversed", list(items[::-1]), Must.DECIDE
    for place in range(len(items)) if type(items) is not list else [len(items) - 1]:
        for name, value, must in stand_ins(items[place]):
            # The call may ignore this item, so junk need not be refused.
            yield (
                f"[{place}] {name}",
                [*items[:place], value, *items[place + 1 :]],
                must if must is Must.ACCEPT else Must.DECIDE,
            )


def stand_ins(good):
    """(description, value, Must) for each."""
    if type(good) is np.ndarray and good.size:
        yield from _arrays(good)
    elif type(good) in (list, tuple, fc.CPModel, fc.TuckerModel) and good:
        yield from _sequences(good)
    elif type(good) is int:
        for kind in np.int8, np.int64, np.uint64:
            if np.iinfo(kind).min <= good <= np.iinfo(kind).max:
                yield kind.__name__, kind(good), Must.ACCEPT
    elif type(good) is float:
        yield "float32", np.float32(good), Must.ACCEPT
    elif type(good) in (bool, str):
        yield "NumPy's", np.array(good)[()], Must.ACCEPT
    for values, must in (ODD, Must.DECIDE), (JUNK, Must.REFUSE):
        yield from ((name, value, must) for name, value in values.items() if not (callable(good) and callable(value)))

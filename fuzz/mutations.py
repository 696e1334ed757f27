"""Change a file inside its containers, and pack it again so that its checksums pass."""

import contextlib
import gzip
import io
import json
import re
import zipfile
from random import Random
from typing import Any

import atheris
import numpy as np

NUMBERS = [0, 1, 2, 3, -1, 65, 1025, 10**5, 10**9, 2**31, 2**53 + 1, 2**63 - 1, 2**63, 10**400, 0.5, 1e300, np.nan]
DTYPES = [*"?bBgOTM", ">i2", "u8", "f2", "f4", ">f8", "c16", "S0", "S3", "U0", "U1", ">U2", "V4", "i4,U1", "(2,)f8"]
DTYPES += ["M8[0s]", "m8[0D]", "M8[2147483647Y]", "m8[as]"]
VALUES = [None, True, "", [], {}, [[]], "tucker", "poisson", "Europe", "sNaN", {"array": "header"}, {"float": ["nan"]}]
WORDS = [*' \t\r\n\0\x0b\x1c\x85\xa0\ufeff,;"#.e-+_٣', ", ", "//", "#N/A", "inf", "a\n", "1 ", "1\n", "%%MatrixMarket"]
WORDS += ["sptensor", "tensor", "matrix", "facmatrix", "ktensor", "indices-start-at-zero", *map(str, NUMBERS)]


def _bytes(data: bytes) -> bytes:
    return atheris.Mutate(data, len(data) + 32)


def _text(data: bytes, rng: Random) -> bytes:
    """Replace, add or repeat a line, a word or a gap. Long repeats show work that grows too fast."""
    pieces = re.split(rng.choice([rb"(\n)", rb"([\s,]+)"]), data)
    place = rng.randrange(len(pieces))
    new = rng.choice([rng.choice(WORDS).encode(), rng.choice(pieces)])
    new *= rng.choices([0, 1, 2, 40, 20_000], [100, 1000, 50, 20, 1])[0]
    pieces[place : place + rng.randrange(2)] = [new[:60_000]]
    return b"".join(pieces)


def _json(header: Any, rng: Random) -> bytes:
    """Remove or change one value, anywhere in the tree."""
    slots, nodes = [], [header]
    for node in nodes:
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            slots.append((node, key))
            nodes.append(node[key])
    node, key = rng.choice(slots)
    old, other = node[key], json.loads(json.dumps(rng.choice(nodes[1:])))
    if rng.random() < 0.1:
        del node[key]
    elif isinstance(old, str) and rng.random() < 0.5:
        node[key] = rng.choice([_bytes(old.encode()).decode("latin-1"), rng.choice(DTYPES)])
    else:
        node[key] = rng.choice([rng.choice(NUMBERS), rng.choice(VALUES), other, [old], [old, other]])
    return json.dumps(header).encode()


def _npy(data: bytes, rng: Random) -> bytes:
    array, file = np.load(io.BytesIO(data)), io.BytesIO()
    if array.dtype.kind == "S" and rng.random() < 0.95:
        np.save(file, _json(json.loads(array.item()), rng))
    elif rng.random() < 0.4:  # a header that lies
        header, shape = np.lib.format.header_data_from_array_1_0(array), list(array.shape)
        place = rng.randint(0, len(shape))
        shape[place : place + rng.randrange(3)] = rng.choices(NUMBERS, k=rng.randrange(3))
        header |= rng.choice([{"shape": tuple(shape)}, {"descr": rng.choice(DTYPES + VALUES)}, {"fortran_order": True}])
        np.lib.format.write_array_header_1_0(file, header)
        file.write(rng.choice([array.tobytes(), b""]))
    elif rng.random() < 0.5 or array.dtype.kind in "mM":
        dtype = rng.choice(DTYPES)
        # NumPy divides by zero if it converts times to or from steps of 0.
        np.save(file, (array.view if "8[0" in f"{array.dtype.str}{dtype}" else array.astype)(dtype))
    else:
        array.flat[rng.randrange(array.size)] = rng.choice([*NUMBERS, np.inf])
        np.save(file, rng.choice([array, array, array.T, array[:0], array[1:], array[None], array[0], array[..., :0]]))
    return file.getvalue()


def _zip(data: bytes, rng: Random) -> bytes:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = "header.npy" if "header.npy" in members and rng.random() < 0.6 else rng.choice(list(members))
    if rng.random() < 0.03:
        del members[name]
    else:
        members[name] = rng.choice(list(members.values())) if rng.random() < 0.05 else mutated(members[name], rng)
    with zipfile.ZipFile(file := io.BytesIO(), "w", rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def mutated(data: bytes, rng: Random) -> bytes:
    """Mostly a change that respects the format; else, or if `data` is too broken for that, one of bytes."""
    with contextlib.suppress(Exception):
        if rng.random() < 0.15:
            return _bytes(data)
        if data.startswith(b"\x1f\x8b"):
            return gzip.compress(mutated(gzip.decompress(data), rng), mtime=0)
        return (_zip if data.startswith(b"PK") else _npy if data.startswith(b"\x93NUMPY") else _text)(data, rng)
    return _bytes(data)

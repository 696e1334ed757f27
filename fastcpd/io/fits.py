"""`save` and `load`. docs/files.md describes the format, which every later release must still read."""

import json
import math
import os
import zipfile
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from fastcpd import checks
from fastcpd.constraints import by_mode
from fastcpd.fitting.alignment import known_cells, unpacked_known
from fastcpd.fitting.decompose import PROBLEMS
from fastcpd.fitting.results import CPResult, Result, Setting, Start, TuckerResult, any_fit
from fastcpd.io.files import DAMAGE, checked_path, replacing
from fastcpd.io.records import decoded, encoded
from fastcpd.models import CPModel, TuckerModel, as_model
from fastcpd.tensors.intake import Masks
from fastcpd.tensors.observations import check_broadcasts

FORMAT, VERSION = "fastcpd fit", 1
_KINDS: dict[str, tuple[Any, Any]] = {"cp": (CPResult, CPModel), "tucker": (TuckerResult, TuckerModel)}
_NUMBERS = {"rel_error": float, "objective": float, "n_iter": int, "stop_reason": str}
# A garbled archive may also seek before its start, or claim a password or an unknown compression.
_UNREADABLE = *DAMAGE, OSError, RuntimeError, ArithmeticError, LookupError, AttributeError, TypeError, ValueError

Arrays = dict[str, np.ndarray]


def _start_record(start: Start, prefix: str, arrays: Arrays) -> dict[str, Any]:
    named = {start.model._fields[0]: start.model[0], "history": start.history}
    named |= {f"factor_{mode}": factor for mode, factor in enumerate(start.model.factors)}
    arrays |= {prefix + name: array for name, array in named.items()}
    return {name: encoded(kind(getattr(start, name)), arrays) for name, kind in _NUMBERS.items()}


def _hidden_bits(fit: Result) -> list[Any] | None:
    """The shape of the mask, which broadcasts to the fit's, and its packed bits. A lazy mask is computed."""
    if not isinstance(fit.setting.hidden, Masks):
        return None if fit.setting.hidden is None else [list(fit.shape), fit.setting.hidden]
    if (known := known_cells(fit)) is None:
        return None
    checks.fits_in_memory(2 * known.size, "saving the fit's mask")
    return [list(known.shape), np.packbits(np.asarray(~known))]


def _header(fit: Result, arrays: Arrays) -> dict[str, Any]:
    setting = fit.setting
    parts = {
        "loss": setting.loss,
        "constraints": [list(stack) for stack in setting.constraints],
        "stored": bool(setting.stored),
        "hidden": _hidden_bits(fit),
        "labels": setting.labels and [list(item) for item in setting.labels.items()],
    }
    return {
        "format": FORMAT,
        "version": VERSION,
        "kind": "cp" if isinstance(fit.model, CPModel) else "tucker",
        "shape": fit.shape,
        "setting": {name: encoded(part, arrays) for name, part in parts.items()},
        "fit": _start_record(fit, "", arrays),
        "starts": [
            None if start.model is fit.model else _start_record(start, f"start_{number}_", arrays)
            for number, start in enumerate(fit.starts)
        ],
    }


def save(path: str | os.PathLike[str], fit: Result) -> None:
    """Write the result of `cp` or `tucker` to a `.npz` file of exactly that name, without pickle.

    A failed write leaves an old file whole. A `Custom` constraint's functions are recorded by name only.
    """
    target, arrays = checked_path(path), dict[str, Any]()
    header = json.dumps(_header(any_fit(fit), arrays), allow_nan=False)
    with replacing(target) as file:
        np.savez(file, header=np.array(header.encode("ascii")), allow_pickle=False, **arrays)


def _start(record: dict[str, Any], prefix: str, header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Start:
    kind, shape = _KINDS[header["kind"]][1], header["shape"]
    factors = [arrays[f"{prefix}factor_{mode}"] for mode in range(len(shape))]
    model: Any = as_model((arrays[prefix + kind._fields[0]], factors))
    if not isinstance(model, kind) or list(map(len, model.factors)) != shape:
        raise ValueError(f"its arrays are not a {header['kind']} model of shape {shape}")
    history = checks.real_array(arrays[f"{prefix}history"], "history", 1, may_be_empty=True)
    history.setflags(write=False)
    return Start(model, history=history, **{name: to(decoded(record[name], arrays)) for name, to in _NUMBERS.items()})


def _hidden(shape: list[int], lengths: list[int], bits: np.ndarray) -> Any:
    check_broadcasts(tuple(lengths), "its mask", tuple(shape))
    if (bits.dtype, bits.shape) != (np.uint8, ((math.prod(lengths) + 7) // 8,)):
        raise ValueError(f"its mask does not suit the shape {lengths}")
    return bits if lengths == shape else Masks(unpacked_known(bits, lengths), None)


def _setting(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Setting:
    parts, shape = {name: decoded(part, arrays) for name, part in header["setting"].items()}, header["shape"]
    hidden, labels = parts["hidden"] and _hidden(shape, *parts["hidden"]), parts["labels"] and dict(parts["labels"])
    checks.choice(parts["loss"], "loss", tuple(PROBLEMS))
    for each, length in zip(labels.values(), shape, strict=True) if labels else ():
        if each is not None and each.shape != (length,):
            raise ValueError(f"its labels do not suit the shape {shape}")
    stacks = by_mode(dict(enumerate(parts["constraints"])), len(shape))
    return Setting(parts["loss"], stacks, bool(parts["stored"]), hidden, labels)


class _RefusalError(Exception):
    """The file is sound, but is not one that this release reads."""


def _read(file: BinaryIO) -> Result:
    if not b"PK\x03\x04".startswith(file.read(4)):
        raise _RefusalError("it is not a saved fit, nor any .npz file")
    with zipfile.ZipFile(file) as archive:
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"{damaged} fails its checksum")
    file.seek(0)
    with np.load(file, allow_pickle=False) as arrays:
        text = arrays["header"][()] if "header" in arrays else None
        if (
            not isinstance(text, bytes)
            or not text.startswith(b"{")
            or (header := json.loads(text)).get("format") != FORMAT
        ):
            raise _RefusalError(f"it is not a saved fit: it has no header of ours among its arrays {list(arrays)[:8]}")
        if checks.integer(header["version"], "version", 1) > VERSION:
            raise _RefusalError(
                f"it has format version {header['version']}, and is newer than this release, which reads up to "
                f'{VERSION}; upgrade with: pip install --upgrade "fastcpd-tensor"'
            )
        best = _start(header["fit"], "", header, arrays)
        starts = tuple(
            best if record is None else _start(record, f"start_{number}_", header, arrays)
            for number, record in enumerate(header["starts"])
        )
        return _KINDS[header["kind"]][0](**vars(best), starts=starts, setting=_setting(header, arrays))


def load(path: str | os.PathLike[str]) -> Any:
    """The `CPResult` or `TuckerResult` that `save` wrote, bit for bit. No code in the file is run.

    A truncated, damaged, foreign or newer file is a `ValueError`.
    """
    with checked_path(path).open("rb") as file:
        try:
            return _read(file)
        except _RefusalError as error:
            raise ValueError(f"{path}: {error}") from None
        except _UNREADABLE as error:
            raise ValueError(f"{path}: it is truncated, or is damaged ({type(error).__name__}: {error})") from None

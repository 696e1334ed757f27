"""`save` and `load`. docs/files.md describes the format, which every later release must still read."""

import functools
import json
import math
import operator
import os
import zipfile
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from fastcpd import checks
from fastcpd.constraints import by_mode
from fastcpd.fitting.alignment import unpacked_known
from fastcpd.fitting.decompose import PROBLEMS
from fastcpd.fitting.results import CPResult, Result, Setting, Start, TuckerResult, any_fit
from fastcpd.io.files import DAMAGE, checked_path, replacing
from fastcpd.io.records import decoded, encoded
from fastcpd.models import CPModel, TuckerModel, as_model, identity, is_long_identity
from fastcpd.tensors.coo import as_coo, has_sparse_chunks
from fastcpd.tensors.intake import Masks
from fastcpd.tensors.observations import check_broadcasts

FORMAT, VERSION = "fastcpd fit", 1
_KINDS: dict[str, tuple[Any, Any]] = {"cp": (CPResult, CPModel), "tucker": (TuckerResult, TuckerModel)}
_NUMBERS = {"rel_error": float, "objective": float, "n_iter": int, "stop_reason": str}
# A garbled archive may also seek before its start, or claim a password or an unknown compression.
_UNREADABLE = *DAMAGE, OSError, RuntimeError, ArithmeticError, LookupError, AttributeError, TypeError, ValueError

Arrays = dict[str, np.ndarray]


def _model_arrays(model: CPModel | TuckerModel) -> Arrays:
    factors = (factor[:, :0] if is_long_identity(factor) else factor for factor in model.factors)
    return {model._fields[0]: model[0]} | {f"factor_{mode}": factor for mode, factor in enumerate(factors)}


def _start_record(start: Start, prefix: str, arrays: Arrays) -> dict[str, Any]:
    named = _model_arrays(start.model) | {"history": start.history}
    arrays |= {prefix + name: array for name, array in named.items()}
    return {name: encoded(kind(getattr(start, name)), arrays) for name, kind in _NUMBERS.items()}


def _hidden_bits(fit: Result) -> list[Any] | None:
    """The shape of the mask, which broadcasts to the fit's, and its packed bits. A lazy mask is computed.

    For a COO, the shape and the hidden cells.
    """
    if not isinstance(fit.setting.hidden, Masks):
        return None if fit.setting.hidden is None else [list(fit.shape), fit.setting.hidden]
    masks = [mask for mask in fit.setting.hidden if mask is not None]
    if len(masks) == 1 and has_sparse_chunks(masks[0]) and fit.setting.hidden.observed is None:
        weights: Any = as_coo(masks[0])
        return [list(fit.shape), weights.coords[weights.values == 0]]
    checks.fits_in_memory(3 * math.prod(np.broadcast_shapes(*map(np.shape, masks))), "saving the fit's mask")
    known = functools.reduce(
        operator.and_, ((np.asarray(as_coo(m)) if has_sparse_chunks(m) else m) != 0 for m in masks)
    )
    return [list(known.shape), np.packbits(np.asarray(~known))]


def _model_header(model: CPModel | TuckerModel) -> dict[str, Any]:
    kind = "cp" if isinstance(model, CPModel) else "tucker"
    return {"format": FORMAT, "version": VERSION, "kind": kind, "shape": list(map(len, model.factors))}


def _header(fit: Result | CPModel | TuckerModel, arrays: Arrays) -> dict[str, Any]:
    if isinstance(fit, CPModel | TuckerModel):
        arrays |= _model_arrays(model := as_model(fit, "fit"))
        return _model_header(model) | {"fit": None}
    setting = any_fit(fit).setting
    parts = {
        "loss": setting.loss,
        "constraints": [list(stack) for stack in setting.constraints],
        "stored": bool(setting.stored),
        "hidden": _hidden_bits(fit),
        "labels": setting.labels and [list(item) for item in setting.labels.items()],
    }
    return _model_header(fit.model) | {
        "setting": {name: encoded(part, arrays) for name, part in parts.items()},
        "fit": _start_record(fit, "", arrays),
        "starts": [
            None if start.model is fit.model else _start_record(start, f"start_{number}_", arrays)
            for number, start in enumerate(fit.starts)
        ],
    }


def save(path: str | os.PathLike[str], fit: Result | CPModel | TuckerModel) -> None:
    """Write the result of `cp` or `tucker`, or only a model, to a `.npz` file of exactly that name, without pickle.

    A failed write leaves an old file whole. A `Custom` constraint's functions are recorded by name only.
    """
    target, arrays = checked_path(path), dict[str, Any]()
    header = json.dumps(_header(fit, arrays), allow_nan=False)
    with replacing(target) as file:
        np.savez(file, header=np.array(header.encode("ascii")), allow_pickle=False, **arrays)


def _model(prefix: str, header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Any:
    kind, shape = _KINDS[header["kind"]][1], header["shape"]
    factors = [arrays[f"{prefix}factor_{mode}"] for mode in range(len(shape))]
    factors = [identity(len(f), f.dtype) if f.shape[1:] == (0,) and kind is TuckerModel else f for f in factors]
    model: Any = as_model((arrays[prefix + kind._fields[0]], factors))
    if not isinstance(model, kind) or list(map(len, model.factors)) != shape:
        raise ValueError(f"its arrays are not a {header['kind']} model of shape {shape}")
    return model


def _start(record: dict[str, Any], prefix: str, header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Start:
    model = _model(prefix, header, arrays)
    history = checks.real_array(arrays[f"{prefix}history"], "history", 1, may_be_empty=True)
    history.setflags(write=False)
    return Start(model, history=history, **{name: to(decoded(record[name], arrays)) for name, to in _NUMBERS.items()})


def _hidden(shape: list[int], lengths: list[int], bits: np.ndarray) -> Any:
    check_broadcasts(tuple(lengths), "its mask", tuple(shape))
    if bits.ndim == 2:
        return checks.coordinates(bits, tuple(shape)).astype(np.intp)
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


def _read(file: BinaryIO) -> Any:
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
                f"{VERSION}; upgrade fastcpd"
            )
        if header["fit"] is None:
            return _model("", header, arrays)
        best = _start(header["fit"], "", header, arrays)
        starts = tuple(
            best if record is None else _start(record, f"start_{number}_", header, arrays)
            for number, record in enumerate(header["starts"])
        )
        return _KINDS[header["kind"]][0](**vars(best), starts=starts, setting=_setting(header, arrays))


def load(path: str | os.PathLike[str]) -> Any:
    """The `CPResult`, `TuckerResult` or model that `save` wrote, bit for bit. No code in the file is run.

    A truncated, damaged, foreign or newer file is a `ValueError`.
    """
    with checked_path(path).open("rb") as file:
        try:
            return _read(file)
        except _RefusalError as error:
            raise ValueError(f"{path}: {error}") from None
        except _UNREADABLE as error:
            raise ValueError(f"{path}: it is truncated, or is damaged ({type(error).__name__}: {error})") from None

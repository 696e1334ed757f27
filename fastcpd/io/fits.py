"""`save` and `load`. docs/files.md describes the format, which every later release must still read."""

import json
import math
import os
from typing import Any

import numpy as np

from fastcpd import checks
from fastcpd.constraints import by_mode
from fastcpd.constraints.assignment import Stacks
from fastcpd.data.mask import Mask
from fastcpd.data.observations import check_broadcasts
from fastcpd.fitting.results import CPResult, Result, Setting, Start, TuckerResult, any_fit
from fastcpd.io.numpy_reader import NPZ_MAGIC, Archive
from fastcpd.io.paths import DamageError, checked_path, opened, replacing
from fastcpd.io.records import decoded, encoded
from fastcpd.losses import NAMED
from fastcpd.models import CPModel, TuckerModel, as_model, identity, is_identity
from fastcpd.solvers.prior.update import Prior
from fastcpd.tensors.coo import COO
from fastcpd.tensors.labels import Labels

FORMAT, VERSION = "fastcpd fit", 1
_MODELS: dict[str, Any] = {"cp": CPModel, "tucker": TuckerModel}
_RESULTS: dict[str, Any] = {"cp": CPResult, "tucker": TuckerResult}
_START_FIELDS = {"rel_error": float, "objective": float, "n_iter": int, "stop_reason": str}
# What follows from a header in which any value may be missing, of the wrong type, or nested too deeply.
_MALFORMED = LookupError, AttributeError, TypeError, ValueError, ArithmeticError, RuntimeError

Arrays = dict[str, np.ndarray]
Record = dict[str, Any]


def _model_arrays(model: CPModel | TuckerModel) -> Arrays:
    factors = (factor[:, :0] if model[0].ndim > 1 and is_identity(factor) else factor for factor in model.factors)
    return {model._fields[0]: model[0]} | {f"factor_{mode}": factor for mode, factor in enumerate(factors)}


def _start_record(start: Start, prefix: str, arrays: Arrays) -> Record:
    named = _model_arrays(start.model) | {"history": start.history}
    arrays |= {prefix + name: array for name, array in named.items()}
    return {name: encoded(kind(getattr(start, name)), arrays) for name, kind in _START_FIELDS.items()}


def _mask_record(mask: Mask) -> Record:
    """The keys `stored`, `hidden`, `weights` and `cell_weights`, which docs/files.md describes."""
    hidden, listed = None, mask.without_weights().cells
    if mask.known is not None:
        checks.fits_in_memory(2 * mask.known.size, "saving the fit's mask")
        hidden = [list(mask.known.shape), np.packbits(~np.asarray(mask.known))]
    elif listed:
        hidden = [list(listed.shape), listed.coords]
    record: Record = {"stored": bool(mask.stored), "hidden": hidden}
    if mask.weights is not None:
        record["weights"] = checks.any_array(mask.weights, "the fit's weights")
    if mask.cells:
        record["cell_weights"] = [mask.cells.coords, mask.cells.values]
    return record


def _setting_record(setting: Setting, arrays: Arrays) -> Record:
    parts = {
        "loss": getattr(setting.loss, "name", setting.loss),
        "constraints": [list(stack) for stack in setting.constraints],
        **_mask_record(setting.mask),
        "labels": setting.labels and [list(item) for item in setting.labels.items()],
        "multipliers": setting.multipliers,
        **({"prior": list(setting.prior)} if setting.prior else {}),
    }
    return {name: encoded(part, arrays) for name, part in parts.items()}


def _model_header(model: CPModel | TuckerModel) -> Record:
    kind = "cp" if isinstance(model, CPModel) else "tucker"
    return {"format": FORMAT, "version": VERSION, "kind": kind, "shape": list(map(len, model.factors))}


def _header(fit: Result | CPModel | TuckerModel, arrays: Arrays) -> Record:
    """The arrays that it refers to are added to `arrays`."""
    if isinstance(fit, CPModel | TuckerModel):
        arrays |= _model_arrays(model := as_model(fit, "fit", may_be_complex=True))
        return _model_header(model) | {"fit": None}
    return _model_header(any_fit(fit).model) | {
        "setting": _setting_record(fit.setting, arrays),
        "fit": _start_record(fit, "", arrays),
        "starts": [
            None if start.model is fit.model else _start_record(start, f"start_{number}_", arrays)
            for number, start in enumerate(fit.starts)
        ],
    }


def save(path: str | os.PathLike[str], fit: Result | CPModel | TuckerModel) -> None:
    """Write a fit to a `.npz` file, without pickle. A failed write leaves an old file whole.

    Parameters
    ----------
    path : str or path-like
        The file. No suffix is added.
    fit : CPResult, TuckerResult, CPModel or TuckerModel
        A fit is written with every start, its constraints, its mask and its labels. A `Custom`
        constraint's functions, and a loss of your own, are recorded by name only.

    Raises
    ------
    TypeError
        If a label is of a type that the format cannot hold.
    OSError
        If the file cannot be written.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "fit.npz")
    ...     fc.save(path, fc.cp([[1, 2], [2, 4], [3, 6]], 1))
    ...     with np.load(path) as arrays:
    ...         print(sorted(arrays))
    ['factor_0', 'factor_1', 'header', 'history', 'weights']
    """
    target, arrays = checked_path(path), dict[str, Any]()
    header = json.dumps(_header(fit, arrays), allow_nan=False)
    with replacing(target) as file:
        np.savez(file, header=np.array(header.encode("ascii")), allow_pickle=False, **arrays)


def _typed(value: Any, name: str, kind: type) -> Any:
    if type(value) is not kind:
        raise ValueError(f"{name} must be of type {kind.__name__}, not {type(value).__name__}")
    return value


def _read_model(prefix: str, header: Record, arrays: Archive) -> Any:
    kind, shape = _MODELS[header["kind"]], header["shape"]
    first = checks.number_array(arrays[prefix + kind._fields[0]], kind._fields[0])
    factors = [arrays[f"{prefix}factor_{mode}"] for mode in range(len(shape))]
    if kind is TuckerModel:
        # An array with no columns may claim any length, so only the core's word is taken for it.
        factors = [
            identity(length, first.dtype) if factor.shape == (length, 0) else factor
            for factor, length in zip(factors, first.shape, strict=True)
        ]
    model: Any = as_model((first, factors), may_be_complex=True)
    if not isinstance(model, kind) or list(map(len, model.factors)) != shape:
        raise ValueError(f"its arrays are not a {header['kind']} model of shape {shape}")
    return model


def _read_start(record: Record, prefix: str, header: Record, arrays: Archive) -> Start:
    model = _read_model(prefix, header, arrays)
    history = checks.real_array(arrays[f"{prefix}history"], "history", 1, may_be_empty=True)
    history.setflags(write=False)
    fields = {name: _typed(decoded(record[name], arrays), name, kind) for name, kind in _START_FIELDS.items()}
    return Start(model, history=history, **fields)


def _checked_labels(pairs: list[Any], shape: tuple[int, ...]) -> Labels:
    labels = dict(_typed(pairs, "labels", list))
    if len(labels) != len(shape) or any(
        each is not None and _typed(each, "labels", np.ndarray).shape != (length,)
        for each, length in zip(labels.values(), shape, strict=True)
    ):
        raise ValueError(f"its labels do not suit the shape {shape}")
    return labels


def _checked_weights(weights: Any) -> np.ndarray:
    array = checks.real_array(weights, "its weights")
    if not (np.isfinite(array).all() and array.min() >= 0):
        raise ValueError("its weights are not all finite, and zero or more")
    return array


def _read_mask(record: Record, shape: tuple[int, ...]) -> Mask:
    """The inverse of `_mask_record`, checked."""
    checks.choice(record["stored"], "stored", (True, False))
    known = weights = cells = None
    if (hidden := record["hidden"]) is not None:
        lengths, bits = checks.shape(hidden[0], least=1), checks.any_array(hidden[1], "its mask")
        check_broadcasts(lengths, "its mask", shape)
        if bits.ndim == 2:
            cells = COO(bits, np.zeros(len(bits)), shape)
        elif (bits.dtype, bits.shape) == (np.uint8, ((math.prod(lengths) + 7) // 8,)):
            known = np.unpackbits(~bits, count=math.prod(lengths)).reshape(lengths).view(bool)
        else:
            raise ValueError(f"its mask does not suit the shape {lengths}")
    if "weights" in record:
        check_broadcasts((weights := _checked_weights(record["weights"])).shape, "its weights", shape)
    if "cell_weights" in record:
        cells = COO(record["cell_weights"][0], _checked_weights(record["cell_weights"][1]), shape)
    return Mask(record["stored"], known, weights, cells)


def _multipliers_of(model: Any, stacks: Stacks) -> np.ndarray | None:
    """For a file without them. At a minimum, the loss falls with a component's size as fast as its penalties rise."""
    rates = np.zeros((len(stacks), len(model[0])))
    for rate, stack, factor in zip(rates, stacks, model.factors, strict=True):
        for constraint in (each for each in stack if each.degree):
            members = constraint.members(len(rate))
            rate[members] += constraint.degree * constraint.penalty(factor[:, members])
    return rates.max(axis=0) if rates.any() else None


def _checked_prior(parts: Any, model: Any) -> Prior:
    means, ridges, variances = _typed(parts, "prior", list)
    arrays = [checks.real_array(each, "its prior", 2) for each in (means, ridges, *_typed(variances, "prior", list))]
    shapes = [(len(model.factors), len(model[0]))] * 2 + [factor.shape for factor in model.factors]
    if [each.shape for each in arrays] != shapes or not all((each >= 0).all() for each in arrays[1:]):
        raise ValueError("its prior does not suit its model")
    return Prior(arrays[0], arrays[1], arrays[2:])


def _read_setting(record: Record, model: Any, arrays: Archive) -> Setting:
    names = "loss", "constraints", "stored", "hidden", "weights", "cell_weights", "labels", "multipliers", "prior"
    parts = {name: decoded(record[name], arrays) for name in names if name in record}
    shape = tuple(map(len, model.factors))
    if "." not in _typed(parts["loss"], "loss", str):  # one of the user's own is saved as its module and class
        checks.choice(parts["loss"], "loss", tuple(NAMED))
    if len(_typed(parts["constraints"], "constraints", list)) != len(shape):
        raise ValueError(f"its constraints do not suit the shape {shape}")
    stacks = by_mode(dict(enumerate(parts["constraints"])), len(shape))
    multipliers = parts["multipliers"] if "multipliers" in parts else _multipliers_of(model, stacks)
    if multipliers is not None:
        multipliers = checks.weight_vector(multipliers, len(model[0]), "its multipliers").astype(np.float64)
    prior = _checked_prior(parts["prior"], model) if "prior" in parts else None
    labels = None if parts["labels"] is None else _checked_labels(parts["labels"], shape)
    return Setting(parts["loss"], stacks, _read_mask(parts, shape), labels, multipliers, prior)


def _read_fit(header: Record, arrays: Archive) -> Any:
    if header["fit"] is None:
        return _read_model("", header, arrays)
    best = _read_start(header["fit"], "", header, arrays)
    starts = tuple(
        best if record is None else _read_start(record, f"start_{number}_", header, arrays)
        for number, record in enumerate(_typed(header["starts"], "starts", list))
    )
    setting = _read_setting(header["setting"], best.model, arrays)
    return _RESULTS[header["kind"]](**vars(best), starts=starts, setting=setting)


def _read_header(arrays: Archive) -> Record:
    """Refuse a file that is sound, but is not one that this release reads."""
    text = arrays["header"][()] if "header" in arrays else None
    try:
        header: Record = json.loads(text) if isinstance(text, bytes) and text.startswith(b"{") else {}
    except (ValueError, RecursionError) as error:
        raise DamageError(f"its header is not JSON: {error}") from None
    if header.get("format") != FORMAT:
        raise ValueError(f"it is not a saved fit: it has no header of ours among its arrays {list(arrays)[:8]}")
    if checks.integer(header.get("version"), "its format version", 1) > VERSION:
        raise ValueError(
            f"it has format version {header['version']}, and is newer than this release, which reads up to "
            f"{VERSION}; upgrade fastcpd"
        )
    return header


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote, bit for bit. No code in the file is run.

    Parameters
    ----------
    path : str or path-like
        The file.

    Returns
    -------
    CPResult, TuckerResult, CPModel or TuckerModel
        The fit or the model that was saved.

    Raises
    ------
    ValueError
        If the file is truncated, damaged, not a saved fit, or of a newer format.
    OSError
        If the file cannot be read.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> fit = fc.cp([[1, 2], [2, 4], [3, 6]], 1)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "fit.npz")
    ...     fc.save(path, fit)
    ...     loaded = fc.load(path)
    >>> loaded.shape, loaded.objective == fit.objective
    ((3, 2), True)
    """
    with opened(path) as (file, size):
        if not NPZ_MAGIC.startswith(file.read(len(NPZ_MAGIC))):  # a shorter file was cut
            raise ValueError("it is not a saved fit, nor any .npz file")
        arrays = Archive(file, size)
        header = _read_header(arrays)
        try:
            return _read_fit(header, arrays)
        except DamageError:
            raise
        except _MALFORMED as error:
            raise DamageError(f"it lacks {error}" if isinstance(error, KeyError) else error) from None

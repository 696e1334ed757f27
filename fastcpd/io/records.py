"""Values as JSON, with their arrays kept beside it. Reading builds only the types that are listed here."""

import dataclasses
import datetime
import decimal
import math
import sys
import zoneinfo
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from fastcpd import constraints
from fastcpd.extras import optional
from fastcpd.io.numpy_reader import check_items

_DEEPEST = 40  # levels of nesting; printing some hundred would overflow the stack
_CONSTRAINTS = {
    name: kind for name, kind in vars(constraints).items() if isinstance(kind, type) and dataclasses.is_dataclass(kind)
}


@dataclasses.dataclass(frozen=True)
class Unsaved:
    """What a loaded fit has in place of a `Custom` constraint's function."""

    name: str

    def __call__(self, *_: Any) -> NoReturn:
        raise ValueError(f"the Custom function {self.name} was saved by name only; make the constraint anew with it")


def _function_name(function: Any) -> str:
    if isinstance(function, Unsaved):
        return function.name
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{getattr(named, '__module__', None)}.{named.__qualname__}"


def _constraint_fields(constraint: constraints.Constraint) -> list[Any]:
    """A subclass is saved as its parent, and a kind of the user's own as a `Custom`."""
    kind = next((kind for kind in type(constraint).__mro__ if kind in _CONSTRAINTS.values()), constraints.Custom)
    fields = [(field.name, getattr(constraint, field.name, None)) for field in dataclasses.fields(kind)]
    return [kind.__name__, *fields]


def _zone(moment: datetime.datetime) -> str | None:
    """The name of its time zone. Any other zone is kept as its offset."""
    return getattr(moment.tzinfo, "key", None)


def _tagged(value: Any) -> tuple[str, list[Any]]:
    """The tag of a value that JSON lacks, and the parts that `_BUILDERS` makes it from."""
    if pandas := sys.modules.get("pandas"):  # without it, there are none of its types
        match value:
            case pandas.Timestamp():
                return "pandas.Timestamp", [value.isoformat(), _zone(value), value.unit]
            case pandas.Timedelta():
                return "pandas.Timedelta", [value.to_timedelta64()]
            case pandas.Period():
                return "pandas.Period", [value.ordinal, value.freqstr]
            case pandas.Interval():
                return "pandas.Interval", [value.left, value.right, value.closed]
            case _ if value is pandas.NaT:
                return "pandas.NaT", []
            case _ if value is pandas.NA:
                return "pandas.NA", []
    match value:
        case np.generic():
            return "scalar", [np.array(value).dtype.str, np.array(value).tobytes()]
        case np.ndarray() if hasattr(value.dtype, "na_object"):
            return "strings with gaps", [value.dtype.na_object, *value]
        case np.ndarray():
            return "objects" if value.dtype == object else "strings", list(value)
        case tuple():
            return "tuple", list(value)
        case float():
            return "float", [repr(value)]
        case bytes():
            return "bytes", [value.hex()]
        case decimal.Decimal():
            return "decimal", [str(value)]
        case datetime.datetime():
            return "datetime", [value.isoformat(), _zone(value)]
        case datetime.date():
            return "date", [value.isoformat()]
        case datetime.time():
            return "time", [value.isoformat()]
        case datetime.timedelta():
            return "timedelta", [value.days, value.seconds, value.microseconds]
        case constraints.Constraint():
            return "constraint", _constraint_fields(value)
        case _ if callable(value):
            return "function", [_function_name(value)]
    raise TypeError(f"a label or name of type {type(value).__name__} cannot be saved; convert such labels to text")


def _in_zone(moment: Any, zone: str | None) -> Any:
    if zone is None:
        return moment
    try:
        return moment.astimezone(zoneinfo.ZoneInfo(zone))
    except zoneinfo.ZoneInfoNotFoundError, OSError:  # "Europe" is a folder among the zones' files
        raise ValueError(f"its time zone {zone[:60]!r} is not known here; the package tzdata has them all") from None


def _scalar(dtype: str, raw: bytes) -> np.generic:
    try:
        return check_items(np.frombuffer(raw, dtype))[0]
    except SyntaxError:  # NumPy parses part of a dtype with commas as Python
        raise ValueError(f"{dtype!r:.60} is not a dtype") from None


def _pandas() -> Any:
    return optional("pandas", "xarray", "a file with pandas' labels")


_BUILDERS: dict[str, Callable[..., Any]] = {
    "scalar": _scalar,
    "objects": lambda *items: np.fromiter(items, object, len(items)),
    "strings": lambda *items: np.array(items, np.dtypes.StringDType()),
    "strings with gaps": lambda gap, *items: np.array(items, np.dtypes.StringDType(na_object=gap)),
    "tuple": lambda *items: items,
    "float": float,
    "bytes": bytes.fromhex,
    "decimal": decimal.Decimal,
    "datetime": lambda text, zone: _in_zone(datetime.datetime.fromisoformat(text), zone),
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": datetime.timedelta,
    "pandas.Timestamp": lambda text, zone, unit: _in_zone(_pandas().Timestamp(text), zone).as_unit(unit),
    "pandas.Timedelta": lambda span: _pandas().Timedelta(span),
    "pandas.Period": lambda ordinal, frequency: _pandas().Period(ordinal=ordinal, freq=frequency),
    "pandas.Interval": lambda left, right, closed: _pandas().Interval(left, right, closed),
    "pandas.NaT": lambda: _pandas().NaT,
    "pandas.NA": lambda: _pandas().NA,
    "constraint": lambda name, *fields: _CONSTRAINTS[name](**dict(fields)),
    "function": Unsaved,
}


def _deeper(depth: int) -> int:
    if depth >= _DEEPEST:
        raise ValueError(f"a label or name is nested more than {_DEEPEST} levels deep")
    return depth + 1


def encoded(value: Any, arrays: dict[str, np.ndarray], depth: int = 0) -> Any:
    """`value` as strict JSON: itself, a list, or {tag: parts}. Its plain arrays are added to `arrays`."""
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OT":
        # NumPy warns of any metadata, even the empty one that its release 2.3 gives times when they are copied deeply.
        arrays[key := f"array_{len(arrays)}"] = value.view(np.lib.format.drop_metadata(value.dtype))
        return {"array": key}
    if isinstance(value, list):
        return [encoded(item, arrays, _deeper(depth)) for item in value]
    is_plain = value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    if is_plain and not isinstance(value, np.generic):
        return value
    tag, parts = _tagged(value)
    return {tag: encoded(parts, arrays, depth)}


def decoded(record: Any, arrays: Mapping[str, np.ndarray], depth: int = 0) -> Any:
    """The inverse of `encoded`."""
    if isinstance(record, list):
        return [decoded(item, arrays, _deeper(depth)) for item in record]
    if not isinstance(record, dict):
        return record
    ((tag, parts),) = record.items()
    if tag == "array":
        return arrays[parts]
    if tag not in _BUILDERS or not isinstance(parts, list):
        raise ValueError(f"{str(record)[:60]} is not a value that this release reads")
    return _BUILDERS[tag](*decoded(parts, arrays, depth))

"""A dense tensor of any array library, as storage."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np

from fastcpd.checks import FLOAT64, doubled
from fastcpd.devices.arrays import Array, Device, DeviceArray
from fastcpd.devices.settings import compiled
from fastcpd.output import inverse
from fastcpd.runtime.threads import serial_kernels
from fastcpd.storage.base import Factors, Origin, Storage
from fastcpd.storage.dense import Bases, cheapest_order
from fastcpd.storage.device import products
from fastcpd.storage.device.products import Box, Run, assembled, best_run
from fastcpd.storage.plan import Plan
from fastcpd.tensors.boxes import box_steps, tiles

Reader = Callable[[Box], Array]

# Shares of the tensor's bytes. A pass holds up to six boxes, and a partial product is kept meanwhile.
_BOX_SHARE, _PARTIAL_SHARE = 1 / 32, 1 / 4
_SMALL_PARTIAL_SHARE = 1 / 12  # where it is summed from boxes, and a mask and its own partial product may be there too
_LEAST_BYTES = 3 << 20  # of either. That is a box's share of 100 MB, and smaller ones would only add calls
_MOST_BOX_BYTES = 256 << 20  # a pass in larger boxes is no faster
_CANCELLED = 1e-4  # the share of ‖X‖² below which ‖X‖² - 2⟨X, model⟩ + ‖model‖² has lost a quarter of its digits


def on_device[**Arguments, Result](method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run a method in the context of its object's `device`."""

    @functools.wraps(method)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with cast(Any, arguments[0]).device.working():
            return method(*arguments, **options)

    return call


class Layout(NamedTuple):
    """How a tensor lies on its device. *Axis* i is mode `modes[i]`, and the axes are sorted by falling stride."""

    device: Device
    modes: tuple[int, ...]
    lengths: tuple[int, ...]  # of the axes
    nbytes: int  # of the user's array, which bounds the temporaries

    def by_axis(self, items: Sequence[Any]) -> list[Any]:
        return [items[mode] for mode in self.modes]


def laid_out(source: DeviceArray) -> tuple[Layout, Array, bool]:
    """An array's layout, its view with sorted axes, and whether that is contiguous."""
    shape, strides, modes = source.shape, source.strides, tuple(range(source.ndim))
    modes = tuple(sorted(modes, key=lambda mode: -abs(strides[mode]) * (shape[mode] > 1))) if strides else modes
    lengths = tuple(shape[mode] for mode in modes)
    steps = [(strides[m], math.prod(lengths[i + 1 :])) for i, m in enumerate(modes) if strides and shape[m] > 1]
    view = source.array if list(modes) == sorted(modes) else source.device.xp.permute_dims(source.array, modes)
    nbytes = source.size * getattr(source.array, "itemsize", source.dtype.itemsize)
    return Layout(source.device, modes, lengths, nbytes), view, all(stride == step for stride, step in steps)


def squares(xp: Any, array: Array) -> Array:
    """|x|² for each entry."""
    if xp.isdtype(array.dtype, "complex floating"):
        return xp.real(array * xp.conj(array))
    return array * array


class DeviceTensor(Storage):
    """A complete tensor that `read` makes a box at a time, with its axes sorted. It may also be at hand `whole`.

    Products are bilinear, so nothing is conjugated unless a method says so.
    """

    residual_noise, compressible = 0.0, True

    def __init__(self, layout: Layout, dtype: np.dtype, read: Reader, whole: Array = None, scale: float = 1.0) -> None:
        self.layout, self.dtype, self.read, self.whole, self.scale = layout, dtype, read, whole, scale
        self.device, self.xp, self.axes = layout.device, layout.device.xp, inverse(layout.modes)
        self.shape = tuple(layout.lengths[axis] for axis in self.axes)
        self.nbytes, self.on_device = math.prod(self.shape) * dtype.itemsize, self.device.library != "numpy"
        self._box = int(min(max(_LEAST_BYTES, _BOX_SHARE * layout.nbytes), _MOST_BOX_BYTES)) // dtype.itemsize

    @property
    def room(self) -> int:
        """The cells that a partial product and its panel may have."""
        share = _SMALL_PARTIAL_SHARE if self.whole is None else _PARTIAL_SHARE
        return int(max(_LEAST_BYTES, share * self.layout.nbytes)) // self.dtype.itemsize

    def threading(self, rank: int) -> contextlib.AbstractContextManager[Any]:
        """Where BLAS makes the passes, its idle threads spin on the cores that ours would need."""
        return contextlib.nullcontext() if self.on_device else serial_kernels()

    def refuse(self, what: str) -> NoReturn:
        data = f"a tensor on {self.device}" if self.on_device else "complex data"
        raise TypeError(f"{data} does not support {what}")

    def pieces(self) -> NoReturn:
        self.refuse("any loss but the Gaussian")

    def derived(self, read: Reader) -> DeviceTensor:
        """Another complete tensor of this shape."""
        return DeviceTensor(self.layout, self.dtype, read, scale=self.scale)

    def boxes(self, inner: Sequence[int] = (), cells: int = 0) -> Iterator[Box]:
        """Boxes of at most so many cells that cover the axes. The `inner` ones are the last to be cut."""
        lengths = self.layout.lengths
        order = tuple(sorted(range(len(lengths)), key=lambda axis: axis in inner))
        steps = box_steps([lengths[axis] for axis in order], cells or self._box)
        return tiles(lengths, [steps[place] for place in inverse(order)])

    def call(self, function: Callable[..., Array], arrays: tuple[Any, ...], *constants: Any) -> Array:
        """A function of `products`."""
        return compiled(self.device.library, function)(arrays, self.xp, *constants)

    def transposed(self, matrix: np.ndarray) -> Array:
        """A factor, sent to the device."""
        return self.device.put(matrix, self.dtype).mT

    # MTTKRP. `rows` has a transposed factor on the device for each axis.

    def contracted(self, rows: Sequence[Array], run: Run) -> Array:
        """The partial product over a run of axes."""
        (start, stop), lengths = run, self.layout.lengths
        if self.whole is not None:
            return self.call(products.contract, (self.whole, rows[start:stop]), start)

        def piece(box: Box) -> tuple[Box, Array]:
            some = [rows[axis][:, box[axis]] for axis in range(start, stop)]
            return (slice(None), *box[:start], *box[stop:]), self.call(products.contract, (self.read(box), some), start)

        shape = rows[start].shape[0], *lengths[:start], *lengths[stop:]
        return assembled(self.xp, shape, map(piece, self.boxes(range(start, stop))))

    def finished(self, partial: Array, rows: Sequence[Array], run: Run, axis: int) -> Array:
        """The transposed MTTKRP, from a partial product."""
        kept = [other for other in range(len(rows)) if not run[0] <= other < run[1]]
        before, after = [rows[other] for other in kept if other < axis], [rows[other] for other in kept if other > axis]
        return self.call(products.multi_ttv, (partial, before, after))

    def mttkrp_here(self, rows: Sequence[Array], axis: int) -> Array:
        """The transposed MTTKRP. Where no partial product of the whole tensor fits, each box has its own."""
        lengths, rank, room = self.layout.lengths, rows[axis - 1].shape[0], self.room
        if run := best_run(lengths, rank, (axis,), room):
            return self.finished(self.contracted(rows, run), rows, run, axis)

        def piece(box: Box) -> tuple[Box, Array]:
            part = self.read(box)
            some = [each if other == axis else each[:, box[other]] for other, each in enumerate(rows)]
            start, stop = run = cast(Run, best_run(tuple(part.shape), rank, (axis,), room))
            partial = self.call(products.contract, (part, some[start:stop]), start)
            return (slice(None), box[axis]), self.finished(partial, some, run, axis)

        cells = self._box if self.whole is None else self.room // 2  # a box of the whole is a view, except in JAX
        while not best_run(tuple(map(min, lengths, box_steps(lengths, cells), strict=True)), rank, (axis,), room):
            cells //= 2
        return assembled(self.xp, (rank, lengths[axis]), map(piece, self.boxes(cells=cells)))

    @on_device
    def mttkrp(self, factors: Factors, mode: int) -> np.ndarray:
        rows = [None if other == mode else self.transposed(factors[other]) for other in self.layout.modes]
        return self.device.get(self.mttkrp_here(rows, self.axes[mode]).mT, self.dtype)

    def plan(self, rank: int) -> Plan:
        return Plan(rank, _DimensionTree(self, rank).mttkrp)

    # Mode products

    def multiplied(self, matrices: Sequence[Array]) -> DeviceTensor:
        """The product with a matrix on the device for each axis, or None to leave it whole."""
        lengths = self.layout.lengths
        result = tuple(n if matrix is None else matrix.shape[0] for n, matrix in zip(lengths, matrices, strict=True))
        changes = {axis: (lengths[axis], result[axis]) for axis, each in enumerate(matrices) if each is not None}
        # In a tie, a product along the last axis is the quickest.
        first = next(iter(cheapest_order(dict(reversed(changes.items())))), None)
        if self.whole is not None and first is not None and not products.copies_to_multiply(lengths, first):
            fits = math.prod(lengths) // lengths[first] * result[first] <= max(self.room, math.prod(result))
        else:
            fits = False

        def piece(box: Box) -> tuple[Box, Array]:
            some = [each if each is None else each[:, cut] for each, cut in zip(matrices, box, strict=True)]
            place = tuple(cut if each is None else slice(None) for each, cut in zip(matrices, box, strict=True))
            return place, self._times(self.read(box), some)

        inner = [] if first is None or self.whole is not None else [first]
        array = self._times(self.whole, matrices) if fits else assembled(self.xp, result, map(piece, self.boxes(inner)))
        return DeviceTensor(self.layout._replace(lengths=result), self.dtype, array.__getitem__, array)

    def _times(self, array: Array, matrices: Sequence[Array]) -> Array:
        changes = {axis: each.shape[::-1] for axis, each in reversed(list(enumerate(matrices))) if each is not None}
        for axis in cheapest_order(changes):
            array = self.call(products.mode_product, (array, matrices[axis]), axis)
        return array

    @on_device
    def times(self, bases: Bases) -> DeviceTensor:
        """`projected`, left on the device."""
        if all(basis is None for basis in bases):
            return self
        return self.multiplied([each if each is None else self.transposed(each) for each in self.layout.by_axis(bases)])

    def as_array(self) -> Array:
        """The whole of it, with its modes in order."""
        array = self.whole
        if array is None:
            array = assembled(self.xp, self.layout.lengths, ((box, self.read(box)) for box in self.boxes()))
        return array if list(self.axes) == sorted(self.axes) else self.xp.permute_dims(array, self.axes)

    @on_device
    def projected(self, bases: Bases) -> np.ndarray:
        return self.device.get(self.times(bases).as_array(), self.dtype)

    def ttm(self, mode: int, basis: np.ndarray) -> np.ndarray:
        """`projected` along one mode."""
        return self.projected([basis if other == mode else None for other in range(len(self.shape))])

    @on_device
    def unfolding(self, mode: int) -> np.ndarray | None:
        """Solvers ask for it only where it has a few times a factor's columns."""
        if not self.complete:
            return None
        array = self.device.get(self.as_array(), np.result_type(self.dtype, FLOAT64))
        return np.moveaxis(array, mode, 0).reshape(self.shape[mode], -1).copy()

    def fibre_gram(self, mode: int) -> Callable[[np.ndarray | None], np.ndarray]:
        """For complex data it is X₍ₙ₎X₍ₙ₎ᴴ."""
        xp, device, axis, length = self.xp, self.device, self.axes[mode], self.shape[mode]

        def product(basis: np.ndarray | None) -> np.ndarray:
            dtype = np.result_type(self.dtype, FLOAT64 if basis is None else basis.dtype)
            with device.working():
                vectors, image = None if basis is None else device.put(basis, dtype), 0
                for box in self.boxes([axis], max(length, self._box // 2)):
                    fibres = xp.reshape(xp.moveaxis(device.convert(self.read(box), dtype), axis, -1), (-1, length))
                    others = xp.conj(fibres) if dtype.kind == "c" else fibres
                    image = image + fibres.mT @ (others if vectors is None else others @ vectors)
                return device.get(image, dtype)

        return product

    # Models, and residuals

    def cp_reader(self, factors: Factors) -> Reader:
        """What makes the boxes of a CP model with unit weights."""
        rows = list(map(self.transposed, self.layout.by_axis(factors)))
        return lambda box: products.reconstruct(self.xp, [each[:, cut] for each, cut in zip(rows, box, strict=True)])

    @on_device
    def tucker_reader(self, core: np.ndarray, factors: Bases) -> Reader:
        """The same for a Tucker model. A factor of None is the identity."""
        held = self.device.put(core.transpose(self.layout.modes), self.dtype)
        matrices = [f if f is None else self.device.put(f, self.dtype) for f in self.layout.by_axis(factors)]

        def read(box: Box) -> Array:
            pairs = list(zip(matrices, box, strict=True))
            some = held[tuple(cut if each is None else slice(None) for each, cut in pairs)]
            return self._times(some, [each if each is None else each[cut, :] for each, cut in pairs])

        return read

    def combined(self, multiple: float, terms: list[tuple[np.ndarray, np.ndarray]], mode: int) -> DeviceTensor:
        """`multiple` times the tensor, plus each (factor, core) of `terms` multiplied along `mode`."""
        order = range(len(self.shape))
        models = [self.tucker_reader(core, [factor if n == mode else None for n in order]) for factor, core in terms]
        return self.derived(lambda box: sum((model(box) for model in models), self.read(box) * multiple))

    def minus(self, model: Reader) -> DeviceTensor:
        """The residual, with 0 in missing cells."""
        return self.derived(lambda box: self.read(box) - model(box))

    @functools.cached_property
    @on_device
    def squared_norm(self) -> float:
        xp, dtype = self.xp, np.result_type(self.dtype, FLOAT64)

        def square(box: Box) -> Array:
            flat = xp.reshape(self.device.convert(self.read(box), dtype), (-1,))
            return xp.real(xp.vecdot(flat, flat)) if dtype.kind == "c" else flat @ flat

        with np.errstate(all="ignore"):
            return float(self.device.get(xp.stack(list(map(square, self.boxes()))), FLOAT64).sum())

    @on_device
    def squared_residual(self, factors: Factors) -> float:
        if self.complete and self.dtype == doubled(self.dtype) and self.device.has_float64:  # one pass, not six
            residual = super().squared_residual(factors)
            sizes = np.prod([np.linalg.norm(factor, axis=0) for factor in factors], axis=0)
            if residual > _CANCELLED * max(self.squared_norm, sizes.sum() ** 2):
                return residual
        return self.minus(self.cp_reader(factors)).squared_norm

    @on_device
    def slice_squares(self, mode: int) -> np.ndarray:
        """The squared norm of each slice."""
        xp, axis, total = self.xp, self.axes[mode], self.device.dtype(FLOAT64)
        others = tuple(other for other in range(len(self.shape)) if other != axis)
        sums = (((box[axis],), xp.sum(squares(xp, self.read(box)), axis=others, dtype=total)) for box in self.boxes())
        return self.device.get(assembled(xp, [self.shape[mode]], sums), FLOAT64)

    @on_device
    def slice_residuals(self, factors: Factors, mode: int) -> np.ndarray:
        return self.minus(self.cp_reader(factors)).slice_squares(mode)

    # Scans

    @on_device
    def largest_magnitude(self) -> float:
        largest = [self.xp.max(self.xp.abs(self.read(box))) for box in self.boxes()]
        return float(self.device.get(self.xp.stack(largest)).max())

    @on_device
    def first_infinite(self) -> tuple[Origin, Any] | None:
        xp, found = self.xp, []
        for box in self.boxes():
            part = xp.permute_dims(self.read(box), self.axes)
            if xp.any(infinite := xp.isinf(part)):
                place = np.unravel_index(int(xp.argmax(xp.astype(infinite, xp.int8))), part.shape)
                where = tuple(int(index) + box[axis].start for index, axis in zip(place, self.axes, strict=True))
                found.append((where, self.device.get(part[tuple(slice(int(i), int(i) + 1) for i in place)]).item()))
        return min(found, default=None)


class _DimensionTree:
    """MTTKRPs that share a partial product until one of its factors changes. A factor is sent only when it is new."""

    def __init__(self, tensor: DeviceTensor, rank: int) -> None:
        self._tensor, self.device, axes = tensor, tensor.device, tensor.axes
        turns = [(*axes[mode:], *axes[:mode]) for mode in range(len(axes))]
        self._runs = [best_run(tensor.layout.lengths, rank, upcoming, tensor.room) for upcoming in turns]
        self._owners: list[Any] = [None] * len(axes)
        self._rows, self._run, self._partial = self._owners.copy(), (0, 0), None

    @on_device
    def mttkrp(self, factors: Factors, mode: int) -> np.ndarray:
        tensor, axis, rows = self._tensor, self._tensor.axes[mode], self._rows
        for other, factor in enumerate(tensor.layout.by_axis(factors)):
            changed = other != axis and self._owners[other] is not factor
            if (changed or other == axis) and other in range(*self._run):
                self._partial = None
            if changed:
                rows[other] = tensor.transposed(factor)
                self._owners[other] = factor
        if self._partial is None and (run := self._runs[mode]):
            self._run = run
            self._partial = tensor.contracted(rows, run)
        if self._partial is None:
            return self.device.get(tensor.mttkrp_here(rows, axis).mT, tensor.dtype)
        return self.device.get(tensor.finished(self._partial, rows, self._run, axis).mT, tensor.dtype)

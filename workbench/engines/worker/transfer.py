"""A launch's arguments as bytes in the host's memory, and its results as arrays again."""

import math
import struct
import time
from collections.abc import Sequence
from typing import NamedTuple

import mlx.core as mx
import numpy as np
from numpy.lib.stride_tricks import as_strided

from workbench.core.dtypes import NUMPY
from workbench.core.launch import Argument, Bytes, InPlace, Input, Layout, Output, Resident
from workbench.engines.worker import arena

_MAX_INLINE = 4096

_MLX = {numpy: dtype for dtype, numpy in NUMPY.items() if dtype != mx.bfloat16}


class Placed(NamedTuple):
    """An argument in shared memory."""

    block: arena.Block
    nbytes: int
    writable: bool
    origin: int = 0  # Where the kernel's pointer points. Negative strides reach below it.


class Transfer:
    """Copies of a launch's arguments, in memory that a worker can map.

    For each argument, ``places`` has a `Placed`; or bytes, for a scalar or the like; or None for
    a `Resident`, unless ``private`` asks for copies of those too. An array that is written in
    place and given twice is copied once, and has the same block in both places.
    """

    def __init__(
        self, arguments: Sequence[Argument], private: bool = False, stagger: bool = False
    ) -> None:
        self.arguments = arguments
        self._private, self._stagger = private, stagger  # See `Arena.allocate`.
        self._arena = arena.shared()
        self._blocks: list[arena.Block] = []
        self._copied: dict[object, Placed] = {}
        self._results: list[tuple[Argument, Placed]] = []  # What the kernel may write.
        self._look_over()
        self.started = time.perf_counter()  # When the inputs were ready, and copying began.
        self.places = [self._place(argument) for argument in arguments]
        for argument, place in zip(arguments, self.places, strict=True):
            if type(place) is Placed and place.writable:
                self._results.append((argument, place))

    @property
    def is_awaited(self) -> bool:
        """Whether anything has to be copied back."""
        return bool(self._results)

    def outputs(self) -> list[mx.array]:
        """An array for each `Output`."""
        return [self._result(*pair) for pair in self._results if type(pair[0]) is Output]

    def write_back(self) -> None:
        """Update the NumPy arrays that the kernel may have written."""
        for argument, place in self._results:
            if type(argument) is InPlace:
                array = argument.array
                np.copyto(array, _view(place, array.shape, array.dtype))

    def results(self) -> dict[str, mx.array]:
        """By name, copies of all that the kernel may have written."""
        return {argument.name: self._result(argument, place) for argument, place in self._results}

    def close(self) -> None:
        """Let other launches have the memory. Not before the worker has finished with it."""
        blocks, self._blocks, self.places, self._results = self._blocks, [], [], []
        self._copied.clear()
        if blocks:
            self._arena.give_back(blocks)

    def _look_over(self) -> None:
        """Refuse what would not fit in memory, and then evaluate the inputs."""
        inputs, sizes = [], []
        for argument in self.arguments:
            if type(argument) is Input:
                inputs.append(argument.array)
                sizes.append((argument.array.nbytes * argument.contiguous, argument.name))
            elif type(argument) is Output:
                # It is held twice while it is copied out.
                sizes.append((2 * math.prod(argument.shape) * argument.dtype.size, argument.name))
            elif type(argument) is InPlace:
                sizes.append((argument.array.nbytes, argument.name))
            elif type(argument) is Resident and self._private:
                sizes.append((argument.storage.nbytes, argument.name))
        if sizes and (total := sum([size for size, _ in sizes])) >= arena.SMALL:
            self._arena.require(total, f"'{max(sizes)[1]}' and the launch's other arrays")
        if inputs:
            mx.eval(inputs)

    def _place(self, argument: Argument) -> Placed | bytes | None:
        if type(argument) is Resident:
            return self._copy_resident(argument) if self._private else None
        if type(argument) is Bytes:
            small = len(argument.data) <= _MAX_INLINE
            return argument.data if small else self._copy(np.frombuffer(argument.data, np.uint8))
        if type(argument) is Input:
            elements = _elements(argument.array)
            return self._copy(elements) if argument.contiguous else self._copy_span(elements)
        if type(argument) is Output:
            return self._fill(argument)
        if type(argument) is InPlace:
            return self._copy_in_place(argument)
        assert type(argument) is Layout
        return _layout(argument)

    def _borrow(self, nbytes: int, writable: bool = False, zeroed: bool = False) -> Placed:
        # A read just past the end must not see another launch's data.
        block = self._arena.borrow(nbytes, 0 if zeroed else nbytes, self._stagger)
        if not writable:
            block.used = nbytes
        self._blocks.append(block)
        return Placed(block, nbytes, writable)

    def _copy(self, array: np.ndarray, writable: bool = False) -> Placed:
        place = self._borrow(array.nbytes, writable)
        _view(place, array.shape, array.dtype)[...] = array
        return place

    def _copy_span(self, array: np.ndarray) -> Placed:
        """All from the array's lowest element to its highest, for the kernel to apply strides."""
        if not array.size:
            return self._copy(array)
        reach = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
        lowest = array[(*(slice(-1, None) if r < 0 else slice(1) for r in reach), ...)]
        count = sum(map(abs, reach)) // array.itemsize + 1
        place = self._copy(as_strided(lowest, (count,), (array.itemsize,)))
        return place._replace(origin=-sum(r for r in reach if r < 0))

    def _copy_in_place(self, argument: InPlace) -> Placed:
        array = argument.array
        key = array.ctypes.data, array.nbytes, array.flags.c_contiguous or array.strides
        if key not in self._copied:
            self._copied[key] = self._copy(array, True)
        return self._copied[key]._replace(writable=argument.writable)

    def _copy_resident(self, argument: Resident) -> Placed:
        storage = argument.storage
        if storage not in self._copied:
            place = self._copied[storage] = self._borrow(storage.nbytes, True)
            storage.read(place.block.bytes[: storage.nbytes].data)
        return self._copied[storage]._replace(writable=argument.writable)

    def _fill(self, output: Output) -> Placed:
        count, dtype, value = math.prod(output.shape), NUMPY[output.dtype], output.init
        place = self._borrow(count * dtype.itemsize, True, zeroed=value is None)
        if value is not None:
            if output.dtype == mx.bfloat16:
                value = _elements(mx.array(float(value), mx.bfloat16))
            with np.errstate(all="ignore"):
                _view(place, (count,), dtype)[:] = np.asarray(value).astype(dtype)
        return place

    def _result(self, argument: Argument, place: Placed) -> mx.array:
        if isinstance(argument, InPlace):
            shape, dtype = argument.array.shape, _MLX.get(argument.array.dtype)
            if dtype is None:  # Structs.
                shape, dtype = (place.nbytes,), mx.uint8
        else:
            assert isinstance(argument, Output | Resident)
            shape, dtype = argument.shape, argument.dtype
        array = mx.array(_view(place, shape, NUMPY[dtype]))
        if dtype == mx.bfloat16:
            mx.eval(array := array.view(dtype))  # No other thread could evaluate it.
        return array


def _view(place: Placed, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.ndarray(shape, dtype, place.block.bytes)


def _elements(array: mx.array) -> np.ndarray:
    """A view, with the array's own strides."""
    if array.dtype == mx.bfloat16:
        array = array.view(mx.uint16)
    return np.asarray(memoryview(array))  # type: ignore[arg-type]


def _layout(layout: Layout) -> bytes:
    array = layout.of.array
    if layout.part == "ndim":
        return struct.pack("i", array.ndim)
    if layout.part == "shape":
        return struct.pack(f"{array.ndim}i", *array.shape)
    if layout.of.contiguous:
        strides = [math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim)]
    else:
        strides = [stride // array.itemsize for stride in _elements(array).strides]
    return struct.pack(f"{array.ndim}q", *strides)

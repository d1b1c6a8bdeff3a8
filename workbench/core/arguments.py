"""The kinds of argument that a launch has. Each knows its own size, identity and bytes."""

import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import mlx.core as mx
import numpy as np
from numpy.lib.stride_tricks import as_strided

from workbench.core.copying import copy
from workbench.core.dtypes import NUMPY, bits_of, to_bytes
from workbench.core.finaliser import Finaliser

Memory = np.ndarray | memoryview  # Bytes on the host, at least as many as the argument spans.
Part = Literal["shape", "strides", "ndim"]


class Storage(ABC):
    """Zero-filled memory that stays on a device. Reads and writes wait for queued launches."""

    nbytes: int
    device: str  # The label of the device that holds it.
    held: Any  # The one reference of its own to that memory, or None once it is closed.
    dlpack_device = 1, 0  # DLPack's kind and number. This is the host, which gets a copy.

    @abstractmethod
    def read(self, into: memoryview) -> None: ...

    @abstractmethod
    def write(self, data: memoryview) -> None: ...

    def fill(self, element: bytes) -> None:
        """Write this again and again, to the end."""
        self.write(memoryview(element * (self.nbytes // len(element))))

    def take(self, array: Any) -> bool:
        """Copy another library's array of its size from a card. False if only the host can."""
        return False

    def twin(self) -> "Storage | None":
        """A copy for one launch, or None if the device is no quicker at that than the host."""
        return None

    def close(self) -> None:
        """Free it once the queued launches are done."""
        self.held = None

    def share(self, shape: tuple[int, ...], dtype: mx.Dtype, options: Mapping[str, Any]) -> Any:
        """A DLPack capsule of the memory itself, or None if it cannot be shared."""
        return None

    def snapshot(self) -> np.ndarray:
        """A copy of its bytes."""
        data = np.empty(self.nbytes, np.uint8)
        if self.nbytes:
            self.read(data.data)
        return data

    def finaliser(self) -> Finaliser:
        """What closes it when dropped. A Buffer holds one, since caches may hold the storage."""
        return Finaliser(partial(setattr, self, "held", None))


class Address(NamedTuple):
    """A pointer in a struct, which an engine fills in."""

    offset: int  # In the struct's bytes.
    target: int  # Which of the launch's arguments it points to. That comes after the struct.
    itemsize: int


class Argument:
    """What a kernel gets for one buffer parameter, or for one pointer in a struct."""

    name: str
    shape: tuple[int, ...]
    dtype: mx.Dtype
    writable: bool = False
    contiguous: bool = True  # False if the kernel applies the array's own strides.
    is_output: bool = False  # Whether the call returns it.
    replaces_output: bool = False  # If so, the kernel may not read what it holds at the start.
    is_constant: bool = False  # Whether it is a few bytes, its `data`, and no array.
    data: bytes
    storage: Storage | None = None  # Its memory, if that is on a device already.
    addresses: tuple[Address, ...] = ()

    @cached_property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.size

    @property
    def strides(self) -> list[int]:
        """In elements, as the kernel finds them."""
        return [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]

    @property
    def span(self) -> tuple[int, int]:
        """The bytes that a copy of it takes, and how far into them the kernel's pointer points."""
        return self.nbytes, 0

    @property
    def identity(self) -> Hashable:
        """Equal for two arguments that are the same array, and so must share one copy."""
        return self

    @property
    def is_unset(self) -> bool:
        """Whether it starts with no contents."""
        return False

    def compact(self) -> "Argument":
        """The same, for a copy that drops its strides."""
        return self

    def cleared(self) -> "Argument":
        """An array of zeros in its place."""
        zeros = np.zeros(self.shape, NUMPY[self.dtype])
        return InPlace(self.name, zeros, self.dtype, self.writable)

    def copy_to(self, memory: Memory) -> None:
        self.view(memory)[...] = np.frombuffer(self.data, np.uint8)

    def write_back(self, memory: Memory) -> None:
        """Give the caller's own array what a kernel left in a copy of it."""

    def result(self, memory: Memory, array: mx.array | None = None) -> mx.array:
        """An array of what a kernel left in a copy of it. ``array`` is from `start_array`."""
        if array is None:
            array = mx.array(self.view(memory))  # On a Mac, `mx.asarray` would share the memory.
        else:
            copy(bits_of(array), self.view(memory))
        if self.dtype == mx.bfloat16:
            mx.eval(array := array.view(self.dtype))  # No other thread could evaluate it.
        return array

    def view(self, memory: Memory) -> np.ndarray:
        return np.ndarray(self.shape, NUMPY[self.dtype], memory)


class Input(Argument):
    """An MLX array, which the kernel cannot change. Its strides are known once it is evaluated."""

    def __init__(self, name: str, array: mx.array, contiguous: bool = True) -> None:
        self.name, self.array, self.contiguous = name, array, contiguous
        self.shape, self.dtype, self.nbytes = array.shape, array.dtype, array.nbytes

    @property
    def strides(self) -> list[int]:
        if self.contiguous:
            return super().strides
        return [stride // self.dtype.size for stride in bits_of(self.array).strides]

    @property
    def span(self) -> tuple[int, int]:
        if self.contiguous or 0 in self.shape:
            return self.nbytes, 0
        reach, size = self._reach(), self.dtype.size
        return (sum(map(abs, reach)) + 1) * size, -sum(r for r in reach if r < 0) * size

    def compact(self) -> "Input":
        return Input(self.name, self.array)

    def copy_to(self, memory: Memory) -> None:
        bits = bits_of(self.array)
        if not self.contiguous and bits.size:
            # All from its lowest element to its highest.
            lowest = bits[(*(slice(-1, None) if r < 0 else slice(1) for r in self._reach()), ...)]
            bits = as_strided(lowest, (self.span[0] // bits.itemsize,), (bits.itemsize,))
        copy(np.ndarray(bits.shape, bits.dtype, memory), bits)

    def _reach(self) -> list[int]:
        return [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]


@dataclass(eq=False)
class Output(Argument):
    """An array that the engine makes and returns."""

    name: str
    shape: tuple[int, ...]
    dtype: mx.Dtype
    init: Any = None
    writable = is_output = True

    @property
    def is_unset(self) -> bool:
        return self.init is None

    def copy_to(self, memory: Memory) -> None:
        if self.init is not None:
            element = to_bytes(self.init, self.dtype)
            self.view(memory)[...] = np.ndarray((), NUMPY[self.dtype], element)

    def blank(self) -> mx.array:
        """What a launch of no threads leaves."""
        return mx.full(self.shape, mx.array(self.init or 0, self.dtype))


class InPlace(Argument):
    """A NumPy array, with any strides. If ``writable``, it holds the result after the launch."""

    def __init__(self, name: str, array: np.ndarray, dtype: mx.Dtype, writable: bool) -> None:
        self.name, self.array, self.writable = name, array, writable
        self.shape, self.dtype, self.nbytes = array.shape, dtype, array.nbytes

    @property
    def identity(self) -> Hashable:
        facts = self.array.__array_interface__  # Its strides are None if it is contiguous.
        return facts["data"][0], self.nbytes, facts["strides"] and (self.shape, facts["strides"])

    def copy_to(self, memory: Memory) -> None:
        copy(self.view(memory), self.array)

    def write_back(self, memory: Memory) -> None:
        copy(self.array, self.view(memory))


@dataclass(eq=False)
class Resident(Argument):
    """A `Buffer`'s memory."""

    name: str
    shape: tuple[int, ...]
    dtype: mx.Dtype
    storage: Storage
    writable: bool
    owner: object = None  # What keeps the storage open, if the caller does not.

    @property
    def identity(self) -> Hashable:
        return self.storage

    def copy_to(self, memory: Memory) -> None:
        if self.nbytes:
            self.storage.read(memoryview(memory)[: self.nbytes])  # type: ignore[arg-type]

    def write_back(self, memory: Memory) -> None:
        if self.nbytes:
            self.storage.write(memoryview(memory)[: self.nbytes])  # type: ignore[arg-type]


class Bytes(Argument):
    """A scalar or a struct."""

    dtype, is_constant = mx.uint8, True

    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.data, self.shape = name, data, (len(data),)


class Table(Bytes):
    """A struct that holds pointers. If it ``may_change``, the kernel writes to a copy."""

    def __init__(
        self, name: str, data: bytes, addresses: tuple[Address, ...], may_change: bool
    ) -> None:
        super().__init__(name, data)
        self.addresses, self.may_change = addresses, may_change

    def filled(self, found: Mapping[int, int] | Sequence[int]) -> bytes:
        """Its bytes, given where the kernel finds each of the launch's arguments."""
        data = bytearray(self.data)
        for offset, target, _ in self.addresses:
            struct.pack_into("Q", data, offset, found[target])
        return bytes(data)


class Layout(Argument):
    """The `_shape`, `_strides` or `_ndim` of a body's input."""

    dtype, is_constant = mx.uint8, True

    def __init__(self, of: Argument, part: Part) -> None:
        self.name, self._of, self._part = f"{of.name}_{part}", of, part
        self.shape = ({"ndim": 4, "shape": 4 * len(of.shape), "strides": 8 * len(of.shape)}[part],)

    @property
    def data(self) -> bytes:  # type: ignore[override]
        shape = self._of.shape
        if self._part == "strides":
            return struct.pack(f"{len(shape)}q", *self._of.strides)
        numbers = shape if self._part == "shape" else (len(shape),)
        return struct.pack(f"{len(numbers)}i", *numbers)

    def compact(self) -> "Layout":
        return Layout(self._of.compact(), self._part)


class HostCopies:
    """Copies of a launch's arguments, in memory that the host can read."""

    written: list[tuple[Argument, Memory]]  # Those that have to be copied back.
    blanks: Mapping[Argument, mx.array | None] = {}  # For its outputs, if they were made ahead.

    def deliver(self) -> list[mx.array]:
        """Update the caller's arrays, and return the outputs."""
        for argument, memory in self.written:
            argument.write_back(memory)
        return [a.result(memory, self.blanks.get(a)) for a, memory in self.written if a.is_output]

    def results(self) -> dict[str, mx.array]:
        """By name, copies of all that the kernel may have written."""
        return {argument.name: argument.result(memory) for argument, memory in self.written}

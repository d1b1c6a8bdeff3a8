"""Whatever the user writes becomes a whole Metal file with an entry point, and a launch of it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import mlx.core as mx
import numpy as np

from workbench.core.finaliser import Finaliser

Size = tuple[int, int, int]
Constants = tuple[tuple[str, Any], ...]  # Function constants by name: numbers, or tuples of them.

# Apple's limits, which hold on every device.
MAX_THREADS = 1024
MAX_THREADGROUP_BYTES = 32768
MAX_BUFFERS = 31
SIMD_WIDTH = 32


@dataclass(frozen=True)
class Source:
    """A whole Metal file. Engines key what they compile on it."""

    text: str  # `#line` directives map it to `texts`.
    texts: tuple[tuple[str, str], ...]  # What the user gave, by "source", "header" or path.
    defines: tuple[tuple[str, str], ...] = ()  # Macro names and their Metal text.
    include: tuple[str, ...] = ()  # Folders to search.
    math: str = "safe"  # Or "relaxed" or "fast".
    preamble: bool = False  # Whether MLX's `utils.h` comes first, as it does for a body.
    stamp: str = ""  # Changes when an included file does.

    @cached_property
    def _hash(self) -> int:
        return hash((self.text, self.defines, self.include, self.math, self.preamble, self.stamp))

    def __hash__(self) -> int:
        return self._hash


@dataclass(frozen=True)
class Body:
    """A kernel as ``mx.fast.metal_kernel`` takes it."""

    name: str  # Holds a hash of the text.
    source: str  # With `#line`.
    header: str  # With `#line`, after the defines.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    template: tuple[tuple[str, Any], ...]
    atomic: bool
    contiguous: bool
    math: str


class Parameter(NamedTuple):
    """A buffer that a kernel takes."""

    name: str
    slot: int  # Its `[[buffer(n)]]`.
    writable: bool
    dtype: mx.Dtype | None  # Of a scalar, or of a vector's elements. None for a struct or void.
    itemsize: int  # Of what it points or refers to.
    pointer: bool  # Not a reference.


class Storage(ABC):
    """Zero-filled memory that stays on a device. Reads and writes wait for queued launches."""

    nbytes: int
    device: str  # The label of the device that holds it.

    @abstractmethod
    def read(self, into: memoryview) -> None: ...

    @abstractmethod
    def write(self, data: memoryview) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Free it once the queued launches are done."""

    def finaliser(self) -> Finaliser:
        """What closes it when dropped. A Buffer holds one, since caches may hold the storage."""
        return Finaliser()


class Input(NamedTuple):
    """A value, which the kernel cannot change."""

    name: str
    array: mx.array
    contiguous: bool = True  # False keeps the array's own strides.


class Layout(NamedTuple):
    """An input's `_shape`, `_strides` or `_ndim`. Strides are known only once it is evaluated."""

    name: str
    of: Input
    part: Literal["shape", "strides", "ndim"]


class Output(NamedTuple):
    """An array that the engine makes and returns."""

    name: str
    shape: tuple[int, ...]
    dtype: mx.Dtype
    init: Any = None


class Bytes(NamedTuple):
    """A scalar or a struct."""

    name: str
    data: bytes


class InPlace(NamedTuple):
    """A NumPy array, with any strides. If ``writable``, it holds the result after the launch."""

    name: str
    array: np.ndarray
    writable: bool


class Resident(NamedTuple):
    """A `Buffer`'s memory."""

    name: str
    storage: Storage
    shape: tuple[int, ...]
    dtype: mx.Dtype
    writable: bool


Argument = Input | Layout | Output | Bytes | InPlace | Resident


class Launch(NamedTuple):
    """One dispatch. Exactly ``grid`` threads run, so the groups at its edges may be smaller."""

    name: str  # As the user knows the kernel.
    source: Source
    entry: str  # The kernel's host name in `source`.
    arguments: tuple[Argument, ...]  # One for each `Parameter`, in slot order.
    grid: Size  # No size is zero.
    threadgroup: Size  # No larger than the grid.
    constants: Constants = ()
    threadgroup_memory: tuple[tuple[int, int], ...] = ()  # `[[threadgroup(n)]]` and its bytes.
    timeout: float | None = None
    stream: Any = None
    body: Body | None = None  # What `source` was written from, if it is a body.
    doubts: tuple[str, ...] = ()  # Why it is probably not what was meant. A call warns of them.
    hot: bool = False  # It will run many times, so the best code is worth a longer compile.


def inputs_of(launch: Launch) -> list[mx.array]:
    return [argument.array for argument in launch.arguments if type(argument) is Input]


def round_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment

"""Whatever the user writes becomes a whole Metal file with an entry point, and a launch of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import mlx.core as mx

from workbench.core.arguments import Argument, Input, Output
from workbench.core.textures import SIZES, TextureLayout, TextureSizes

Size = tuple[int, int, int]

# Apple's limits, which hold on every device.
MAX_THREADS = 1024
MAX_THREADGROUP_BYTES = 32768
MAX_BUFFERS = 31
SIMD_WIDTH = 32
DEVICE_LIMITS = {
    "max_threads_per_threadgroup": MAX_THREADS,
    "max_threadgroup_memory": MAX_THREADGROUP_BYTES,
    "simd_width": SIMD_WIDTH,
}


class Constants(tuple[tuple[str, Any], ...]):
    """Function constants by name: numbers, or tuples of them. As a key, -0.0 is not 0.0."""

    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)


NO_CONSTANTS = Constants()


@dataclass(frozen=True)
class Source:
    """A whole Metal file, with its includes in place. Engines key what they compile on it."""

    text: str  # `#line` directives map it to `texts`.
    texts: tuple[tuple[str, str], ...]  # What the user gave, by "source", "header" or path.
    defines: tuple[tuple[str, str], ...] = ()  # Macro names and their Metal text.
    include: tuple[str, ...] = ()  # Folders to search.
    math: str = "safe"  # Or "relaxed" or "fast".
    preamble: bool = False  # Whether MLX's `utils.h` comes first, as it does for a body.
    stamp: str = ""  # Unique, if an include is named in a way that only a preprocessor can follow.
    metal: str = ""  # The version of the language, if one was chosen.

    @cached_property
    def _hash(self) -> int:
        settings = self.math, self.preamble, self.stamp, self.metal
        return hash((self.text, self.defines, self.include, settings))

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
    metal: str = ""  # As in `Source`. On a Mac, MLX chooses for a launch.


class Parameter(NamedTuple):
    """A buffer, a texture or a sampler that a kernel takes."""

    name: str
    slot: int  # Its `[[buffer(n)]]`, `[[texture(n)]]` or `[[sampler(n)]]`.
    writable: bool
    dtype: mx.Dtype | None  # Of a scalar, or of a vector's elements. None for a struct or void.
    itemsize: int  # Of what it points or refers to.
    pointer: bool  # Not a reference.
    kind: str = "buffer"  # Or "sampler", or a texture's, such as "2d".


# It follows the others, in a kernel that takes textures. No caller gives it.
TEXTURE_SIZES = Parameter(SIZES, -1, False, mx.uint32, 4, True, SIZES)


class Launch(NamedTuple):
    """One dispatch. Exactly ``grid`` threads run, so the groups at its edges may be smaller."""

    name: str  # As the user knows the kernel.
    source: Source
    entry: str  # The kernel's host name in `source`.
    arguments: tuple[Argument, ...]  # One for each `Parameter`, then for each `Address`.
    grid: Size  # With a zero if the arrays are empty. No engine is given such a launch.
    threadgroup: Size  # No larger than the grid.
    constants: Constants = NO_CONSTANTS
    threadgroup_memory: tuple[tuple[int, int], ...] = ()  # `[[threadgroup(n)]]` and its bytes.
    timeout: float | None = None
    stream: Any = None
    body: Body | None = None  # What `source` was written from, if it is a body.
    warnings: tuple[str, ...] = ()  # Why it is probably not what was meant.
    hot: bool = False  # It will run many times, so the best code is worth a longer compile.

    @property
    def is_empty(self) -> bool:
        return 0 in self.grid

    @property
    def parameter_count(self) -> int:
        return len(self.arguments) - sum([len(argument.addresses) for argument in self.arguments])

    @property
    def groups(self) -> Size:
        """How many threadgroups it has along each axis."""
        x, y, z = (-(-n // size) for n, size in zip(self.grid, self.threadgroup, strict=True))
        return x, y, z

    @property
    def inputs(self) -> list[mx.array]:
        """Its MLX arrays, which may not be evaluated yet."""
        return [argument.array for argument in self.arguments if type(argument) is Input]

    @property
    def outputs(self) -> list[Output]:
        return [argument for argument in self.arguments if type(argument) is Output]

    @property
    def textures(self) -> Mapping[str, TextureLayout]:
        """By name, the arguments that are textures."""
        return next((a.layouts for a in self.arguments if type(a) is TextureSizes), {})


def thread_name(thread: Size, grid: Size) -> str:
    """Its position, along as many axes as the grid has."""
    axes = 3 if grid[2] > 1 else 2 if grid[1] > 1 else 1
    return str(thread[:axes] if axes > 1 else thread[0])


def round_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment

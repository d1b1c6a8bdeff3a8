"""The listeners that `Engine.watch` takes, and the plain data that each gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Generic, Literal, NamedTuple, TypeVar

import mlx.core as mx
import numpy as np

from workbench.core.launch import Size

Result = TypeVar("Result")
Frame = tuple[str, int]  # A file and a line.
Space = Literal["device", "threadgroup", "constant", "local"]


class Listener(Generic[Result]):
    """What to look for in a launch."""


class Object(NamedTuple):
    """A buffer or a variable."""

    name: str
    space: Space
    size: int = 0  # A parameter's comes with the launch.
    itemsize: int = 1
    shape: tuple[int, ...] = ()  # Of an array variable.
    mask: str = ""  # If its elements are padded: a 1 for each byte of one, or a 0 for padding.
    writable: bool = True
    unset: bool = False  # Whether it starts with nothing in it.
    given: bool = False  # Whether it is a parameter.


class Site(NamedTuple):
    """An access, a barrier, a SIMD call or a basic block."""

    action: str  # "read", "write", "atomic_read", "atomic_write", "atomic_update", "barrier", ...
    frames: tuple[Frame, ...]  # Its line, and then those that called it. A block's are its lines.
    copy: bool = False  # Of a whole struct or vector.
    updates: bool = False  # Whether a write adds to what its element held.
    operands: int = 0  # Of arithmetic, whose `action` is such as "+", "exp" or "half".


class Example(NamedTuple):
    thread: Size
    other_thread: Size
    offset: int  # In bytes, from the kernel's pointer. A shuffle's is the lane that it read.


@dataclass(frozen=True)
class Fault:
    """All that went wrong in one way, at one site."""

    name: str  # Such as "out_of_row". The checker's findings.py has them all.
    object: Object
    site: Site
    count: int
    examples: Sequence[Example]
    size: int = 0  # Of the access, or the alignment that it needs, or of the group.
    other_site: Site | None = None
    barrier: Site | None = None  # One that lies between two accesses, but names other memory.
    flags: np.ndarray | None = None  # Which threads arrived, or which elements are bad.
    endless: bool = False  # Whether the check stopped here.
    numbers: tuple[float, ...] = ()  # Of arithmetic: its result, and then its operands.


class Checked(NamedTuple):
    faults: list[Fault]
    results: dict[str, mx.array]


@dataclass(frozen=True)
class Checker(Listener[Checked]):
    """Finds faults."""

    sample: bool = False  # Whether a large launch may run only its edges, and some groups between.


class Count(NamedTuple):
    """Of one site and one object. A block or a barrier has no object."""

    site: Site
    object: Object | None
    requests: int  # How often a SIMD group came here; at a barrier, a threadgroup.
    lanes: int
    bytes: int
    used: int  # Bytes, counted once in a request.
    lines: int  # Of 128 bytes.
    conflicts: int
    worst: int  # The most passes through the banks that one request took.
    stride: int | None  # Bytes between neighbouring lanes, most often.
    samples: list[tuple[int, Size, int]]  # The first threads, by number and position, and offsets.


class Counted(NamedTuple):
    counts: list[Count]
    groups_run: int


@dataclass(frozen=True)
class Profiler(Listener[Counted]):
    """Counts memory traffic."""

    sample: bool  # Whether a large launch may run only some of its groups.


TypeKind = Literal[
    "bool", "int", "uint", "float", "bfloat", "pointer",
    "vector", "array", "simd_matrix", "struct", "opaque",
]  # fmt: skip


class Field(NamedTuple):
    name: str
    type: int
    offset: int
    shift: int = 0  # These two are of a bit-field, in bits.
    bits: int = 0


class Type(NamedTuple):
    """Types, marks and variables name one another by their places in an `Outline`."""

    name: str
    kind: TypeKind
    size: int
    element: int = 0  # Or what a pointer points to.
    length: int = 0  # A `simd_matrix` has the two elements that one lane holds.
    fields: tuple[Field, ...] = ()


class Variable(NamedTuple):
    name: str
    type: int  # A reference has that of what it refers to.
    file: str
    line: int
    previous: int = 0  # The one declared before it that is still in scope.


class Mark(NamedTuple):
    """A statement, or a part of one. A step is a run of marks on one line."""

    file: str
    line: int
    last_line: int
    function: str
    is_entry: bool = False
    variable: int = 0  # The latest that is in scope at its end.
    loops: tuple[int, ...] = ()  # The first mark of each loop around it, the innermost last.


class Outline(NamedTuple):
    """What a kernel's text has. The first of each list stands for none."""

    marks: Sequence[Mark]
    variables: Sequence[Variable]
    types: Sequence[Type]


class Kind(IntEnum):
    """Of an event. `size` counts its bytes of data, and `depth` the calls that it is in."""

    STEP = 0  # It comes to mark `number`, which begins a step.
    MARK = 1  # The same, within a step.
    BARRIER = 2
    DECLARE = 3  # Variable `number` lies at `offset` in `object`.
    ASSIGN = 4  # It has these bytes at `offset`. `other` tells one assignment from the next.
    REFRESH = 5  # The same, where a reference finds what another thread wrote.
    FORGET = 6  # From `offset`, `other` bytes of it were copied from bytes that are not set.
    READ = 7  # Of what thread `number` - 1 wrote in step `other`. With a `depth`, it is not set.
    WRITE = 8  # `other` counts the group's writes, in the order in which they happened.
    # An access that `object` does not allow. `number` is 1 for a write. Any data is a texel's
    # coordinates, as three ints.
    STRAY = 9


# As in debugger/events.h.
EVENT = np.dtype(
    [
        *(("kind", "u1"), ("depth", "u1"), ("object", "u2"), ("number", "u4")),
        *(("offset", "i8"), ("size", "u4"), ("other", "u4")),
    ]
)


@dataclass(frozen=True, eq=False)
class Recording:
    """What the threads of one group did. They go by their index in the group."""

    outline: Outline
    objects: Sequence[Object]
    origins: Sequence[int]  # How far into each object the kernel's pointer points.
    constants: Mapping[str, int]  # The types of the variables outside functions.
    corner: Size  # The position of its first thread in the grid.
    size: Size
    thread: int  # The chosen one, of which most is kept.
    events: np.ndarray  # Of `EVENT`, thread after thread.
    moments: np.ndarray  # When each event would come, if all threads took each mark together.
    data: bytes  # The events' bytes, end to end.
    starts: np.ndarray  # Of each thread's events, and then their end.
    cut: np.ndarray  # Whether each thread did more than was kept.
    write: int | None  # The step in which the chosen thread wrote the element that was named.


class Element(NamedTuple):
    argument: int  # Its place among the launch's.
    position: int  # In the array, counted as if that had one dimension.
    size: int


@dataclass(frozen=True)
class Debugger(Listener[Recording | None]):
    """Records the group of a thread, or of the last that writes an element. None if none does."""

    thread: Size = (0, 0, 0)
    writer: Element | None = None

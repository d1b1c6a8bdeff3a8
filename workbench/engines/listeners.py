"""The listeners that `Engine.watch` takes, and the plain data that each gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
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

"""The protocol that the Metal, CUDA and CPU engines share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import mlx.core as mx

from workbench.core.arguments import Storage
from workbench.core.launch import Constants, Launch, Parameter, Source
from workbench.core.members import DataType
from workbench.core.textures import TextureLayout
from workbench.engines.listeners import Listener, Result
from workbench.errors import CompileError, LaunchError


@dataclass(frozen=True)
class Device:
    """Somewhere that kernels run.

    ``info`` is plain data. It has ``architecture``, ``max_buffer_length``,
    ``max_recommended_working_set_size``, ``max_threads_per_threadgroup``,
    ``max_threadgroup_memory``, ``simd_width`` and whatever else the device tells.
    ``unified_memory`` is False for a card with memory of its own.
    """

    kind: str  # "metal", "cuda" or "cpu".
    name: str
    memory_size: int
    info: Mapping[str, Any] = field(compare=False, repr=False)
    index: int = 0

    def __str__(self) -> str:
        return self._label

    @cached_property
    def _label(self) -> str:
        """What ``device=`` takes."""
        return f"cuda:{self.index}" if self.kind == "cuda" else self.kind


class Usage(NamedTuple):
    """The bytes that an engine holds, which MLX's counters do not see."""

    buffers: int = 0
    cache: int = 0
    workers: int = 0  # Host memory of its worker processes.


class Staged(ABC):
    """A launch on private copies of its arguments, already on the device, to run many times."""

    wall_time = False  # Whether `run` times the wait, as it must for Python code.

    @abstractmethod
    def run(self, repeats: int = 1) -> float:
        """Launch ``repeats`` times back to back, and return the seconds that took in all."""

    @abstractmethod
    def results(self) -> dict[str, mx.array]:
        """By name, copies of the outputs and of the arrays that the kernel may write in place."""

    def close(self) -> None:  # noqa: B027
        """Give back the copies."""


class Engine(ABC):
    """Runs launches on one device, in order. Any thread may call it."""

    device: Device
    lazy = False  # Whether it can leave a body in MLX's graph, to be computed when that is.

    def kernels(self, source: Source) -> tuple[str, ...]:
        """The host names of the file's kernels."""
        from workbench.msl.lowering.lower import kernel_names  # A Mac never loads our compiler.

        return kernel_names(source)

    @abstractmethod
    def parameters(self, source: Source, entry: str, constants: Constants) -> tuple[Parameter, ...]:
        """What the kernel takes under these constants: buffers, textures and samplers, by slot."""

    def layout(self, source: Source, entry: str, constants: Constants, name: str) -> DataType:
        """The type that the parameter of this name points or refers to."""
        from workbench.msl import struct_layout

        return struct_layout.layout(source, entry, constants, name)

    @abstractmethod
    def prepare(self, launch: Launch) -> Mapping[str, Any]:
        """Compile without running, in parallel if threads call it so.

        Returns what the device tells of the kernel: any of ``threadgroup_bytes``,
        ``max_threads``, ``registers``, ``spill_bytes`` and ``occupancy``; and ``is_draft``, if
        many launches would get faster code.
        """

    @abstractmethod
    def run(self, launch: Launch) -> list[mx.array]:
        """Launch, and return an array for each `Output`. With none to return, it may queue."""

    @abstractmethod
    def stage(self, launch: Launch) -> Staged:
        """Copy the arguments to the device, also those that are resident on another."""

    @abstractmethod
    def allocate(self, nbytes: int) -> Storage: ...

    def allocate_texture(self, layout: TextureLayout) -> Storage:
        """It is read and written as the bytes of an array."""
        return self.allocate(math.prod(layout.shape) * layout.dtype.size)

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the queued launches, announce them, and raise any fault."""

    def watch(self, launch: Launch, listener: Listener[Result]) -> Result:
        """Run on private copies of the arguments, and return what the listener made of it."""
        raise LaunchError(f"a launch cannot be watched on {self.device}.")

    def adopt(self, array: Any, is_brief: bool) -> tuple[Storage, tuple[int, ...], mx.Dtype] | None:
        """A copy of another library's array, if that need not pass through the host.

        The memory of one that ``is_brief`` is kept for the next.
        """
        return None

    def invalid(self, source: Source, entry: str) -> Sequence[CompileError]:
        """What Apple's compiler would refuse, unless that compiler is the engine's own."""
        from workbench.msl.lint import verdict

        return verdict.of_launch(source, entry)

    def why_eager(self, launch: Launch) -> str:
        """Why the launch cannot wait in MLX's graph, or "" if it will."""
        return f"it is on {self.device._label}"

    def slowdowns(self) -> tuple[str, ...]:
        """What, in the way that it was set up, makes its times too long."""
        return ()

    def nan_advice(self, launch: Launch) -> str:
        """Why its results may hold NaNs here that they would not elsewhere, or ""."""
        return ""

    def shortcut(self, launch: Launch) -> Callable[[Sequence[mx.array]], list[mx.array]] | None:
        """What repeats a lazy launch that has run, on inputs of the same types and shapes."""
        return None

    def interrupt(self) -> bool:
        """From any thread, end what is running. False if the device cannot be stopped."""
        return False

    def usage(self) -> Usage:
        """Cheap, and never waits for a launch: the sampler's thread calls it."""
        return Usage()

    def telemetry(self) -> Mapping[str, float]:
        """Any of ``load`` (0 to 1), ``watts``, ``celsius`` and ``memory_used``, for the sampler."""
        return {}

    def clear_cache(self) -> None:  # noqa: B027
        """Give back the memory that `usage` calls cache."""

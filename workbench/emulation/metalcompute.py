"""Stands in for the `metalcompute` package, and for its fork `metalcomputebabel`."""

import math
import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from numbers import Real
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from workbench.calls.buffer import Buffer
from workbench.calls.call import Call, is_intercepted
from workbench.calls.options import geometry
from workbench.core.arguments import Argument, InPlace
from workbench.core.dtypes import NUMPY
from workbench.core.exporter import Exporter
from workbench.core.launch import MAX_THREADS, NO_CONSTANTS, Launch, Parameter, round_up
from workbench.emulation import scope
from workbench.errors import CompileError, LaunchError, WorkbenchError, did_you_mean
from workbench.kernels.base import remember
from workbench.msl import includes, versions
from workbench.msl.tokens import tokenize

# A Mac's page. The package runs whole threadgroups, and the spare threads of a kernel with no
# guard, such as the one in its README, land in the rest of the last page.
_PAGE = 16384
_GROUP_LIMIT = "max_total_threads_per_threadgroup"

_lock = threading.RLock()


class Error(WorkbenchError):
    """`metalcompute.error`."""


class DeviceInfo(NamedTuple):
    deviceName: str
    recommendedWorkingSetSize: int
    maxTransferRate: int
    hasUnifiedMemory: bool


class _Buffer(Exporter):
    """On the device, with a copy on the host that is brought up to date when it is looked at.

    While a view of that copy lives, each launch sends it, and fetches what it wrote.
    """

    def __init__(self, device: "Device", length: int) -> None:
        if length <= 0:
            raise Error(f"Could not make buffer: its length is {length}.")
        self._length = length
        with _as_error():
            self._device = Buffer.zeros((-(-length // _PAGE), _PAGE), mx.uint8, device._place)
        self._host = np.zeros(self._device.nbytes, np.uint8)  # Takes no memory until it is used.
        self._host_is_old = self._device_is_old = False
        self._views: list[weakref.ref] = []  # With no callbacks, which could swallow an interrupt.
        self._pinned: np.ndarray | None = None  # A view whose end cannot be seen.

    def __str__(self) -> str:
        return f"metalcompute.Buffer(length={self._length})"

    def _export(self, held: bool) -> np.ndarray:
        with _lock:
            view = np.frombuffer(self._fetch().data, np.uint8)
            self._views, self._device_is_old = [*self._live_views(), weakref.ref(view)], True
            self._pinned = self._pinned if held else view
            return view

    def _live_views(self) -> list[weakref.ref]:
        return [view for view in self._views if view() is not None]

    def _write(self, start: int, data: np.ndarray) -> None:
        with _lock:
            self._fetch()[start : start + data.size] = data
            self._device_is_old = True

    def _fetch(self) -> np.ndarray:
        if self._host_is_old:
            self._device._storage().read(self._host.data)
            self._host_is_old = False
        return self._host[: self._length]

    def _send(self) -> None:
        is_viewed = bool(self._live_views())
        self._device._storage().write(self._host.data)
        self._device_is_old = is_viewed

    def _on_host(self, parameter: Parameter) -> Argument:
        """With its true length and the parameter's type, for the checker."""
        dtype = parameter.dtype
        dtype = mx.uint8 if dtype is None or self._length % dtype.size else dtype
        array = self._fetch().view(NUMPY[dtype])
        self._device_is_old |= parameter.writable
        return InPlace(parameter.name, array, dtype, parameter.writable)


class _ForkBuffer(_Buffer):
    def modify(self, array: Any, start: int, count: int, /) -> None:
        """``start`` and ``count`` are in the array's elements."""
        data, size = _bytes_of(array), memoryview(array).itemsize
        first, length = int(start) * size, int(count) * size
        if not (0 <= length <= data.size and 0 <= first <= self._length - length):
            raise Error(
                f"modify cannot copy {length:,} bytes from an array of {data.size:,} to byte"
                f" {first:,} of a buffer of {self._length:,}."
            )
        self._write(first, data[:length])


class _Run(NamedTuple):
    """What a call returns. On a Mac, dropping it waits for the kernel."""

    function: "_Function"
    threads: int
    buffers: tuple[_Buffer, ...]  # One for each of the function's parameters.


class _Function:
    def __init__(self, kernel: "_Kernel", name: str) -> None:
        self._device, self._source, self._name = kernel._device, kernel._source, name
        self._calls: dict[tuple, Call] = {}
        self._has_run = False
        with _as_error():
            self._parameters = self._device._engine.parameters(self._source, name, NO_CONSTANTS)
        if other := next((p for p in self._parameters if p.kind != "buffer"), None):
            raise Error(f"{name} takes {other.name!r}, but metalcompute binds only buffers.")

    def __call__(self, count: Any, /, *given: Any) -> _Run:
        if not isinstance(count, Real) or not 0 <= float(count) < math.inf:
            raise Error("First argument should be an integer kernel count")
        if missing := [p for p in self._parameters if p.slot >= len(given)]:
            raise Error(
                f"Buffer not found: {self._name} takes {missing[0].name!r} as"
                f" buffer({missing[0].slot}), but it was given {len(given)} after the count."
            )
        buffers = [given[parameter.slot] for parameter in self._parameters]
        buffers = [b if isinstance(b, _Buffer) else self._device._argument(b) for b in buffers]
        self._device._submit(run := _Run(self, int(float(count)), tuple(buffers)))
        return run

    def _call(self, count: int, buffers: Sequence[_Buffer], on_host: bool) -> Call:
        pairs = zip(self._parameters, buffers, strict=True)
        if on_host:
            return self._new_call(count, [buffer._on_host(p) for p, buffer in pairs])
        key = count, *[buffer._device._held for buffer in buffers]
        if call := self._calls.get(key):
            return call
        arguments = [buffer._device._resident(p.name, p.writable) for p, buffer in pairs]
        return remember(self._calls, key, self._new_call(count, arguments))

    def _new_call(self, count: int, arguments: Sequence[Argument]) -> Call:
        """Whole threadgroups, each as large as the kernel allows."""

        def launch(group: int) -> Launch:
            sizes = geometry({"grid": round_up(count, group), "threadgroup": group}, None, 0, True)
            return Launch(self._name, self._source, self._name, tuple(arguments), *sizes[:2])

        engine = self._device._engine
        group = engine.prepare(launch(1))["max_threads"] if engine.lazy else MAX_THREADS
        return Call(engine, launch(group))


class _Kernel:
    def __init__(self, device: "Device", program: str) -> None:
        self._device = device
        with _as_error():
            text, metal = includes.clean(program, "source"), device._metal or versions.chosen()
            self._source = includes.source_of(text, "source", (), (), "fast", metal=metal)
            self._names = device._engine.kernels(self._source)
        if not self._names:
            raise Error("this source has no kernel. Mark a function `kernel void`.")
        is_limited = _GROUP_LIMIT in text and _GROUP_LIMIT in (t.text for t in tokenize(text))
        if is_limited and not device._engine.lazy:  # Only Metal tells a kernel's own limit.
            raise Error(f"[[{_GROUP_LIMIT}]] cannot set metalcompute's threadgroups off a Mac.")

    def function(self, name: str, /) -> _Function:
        if name not in self._names:
            raise Error(f"Function not found: {name!r}.{did_you_mean(str(name), self._names)}")
        return _Function(self, name)


class Device:
    _metal = versions.VERSIONS[0]  # The package asks for 2.3.
    _buffer = _Buffer

    def __init__(self, index: int = -1, /) -> None:
        if index > 0:
            raise Error(f"Cannot create device {index}: get_devices() has only one.")
        self._engine = scope.engine()
        self._place = self._engine.device

    def __str__(self) -> str:
        return f"metalcompute.Device({self._place.name})"

    def kernel(self, program: str, /) -> _Kernel:
        return _Kernel(self, program)

    def buffer(self, contents: Any, /) -> _Buffer:
        """Of so many zero bytes, or a copy of an object that has the buffer protocol."""
        if isinstance(contents, int | float):
            return self._buffer(self, int(contents))
        data = _bytes_of(contents)
        buffer = self._buffer(self, data.size)
        buffer._write(0, data)
        return buffer

    def _argument(self, value: Any) -> _Buffer:
        return self.buffer(value)

    def _submit(self, run: _Run) -> None:
        self._execute([run])

    def _execute(self, runs: Sequence[_Run]) -> None:
        """It waits, so that a fault is raised here and no view is ever behind."""
        on_host, sent, written = is_intercepted(), set[_Buffer](), set[_Buffer]()
        with _lock, _as_error():
            try:
                for function, count, buffers in (run for run in runs if run.threads):
                    call = function._call(count, buffers, on_host)
                    for parameter, buffer in zip(function._parameters, buffers, strict=True):
                        if buffer._device_is_old and not (on_host or buffer in sent):
                            buffer._send()
                            sent.add(buffer)
                        if parameter.writable and not on_host:
                            written.add(buffer)
                    scope.run(call, function._has_run)
                    function._has_run |= not on_host
                self._engine.synchronize()
            finally:
                for buffer in written:
                    buffer._host_is_old = not buffer._device_is_old
            for buffer in written:
                if buffer._device_is_old:  # It is viewed.
                    buffer._device._storage().read(buffer._host.data)


class ForkDevice(Device):
    """Its calls go into a command buffer, and run when that is committed."""

    _metal = ""
    _buffer = _ForkBuffer
    _encoded: list[_Run] | None = None

    def buffer(self, contents: Any, /) -> _Buffer:
        if np.isscalar(contents) or getattr(contents, "size", None) == 1:
            with suppress(TypeError, ValueError):  # For the fork, whatever is a number is a length.
                contents = int(contents)
        return super().buffer(contents)

    def init_command_buffer(self) -> None:
        self._encoded = []

    def commit_command_buffer(self) -> None:
        runs, self._encoded = self._open(), None
        self._execute(runs)

    def wait_command_buffer(self) -> None:
        if self._encoded is not None:
            raise Error("this would wait for ever. Call commit_command_buffer() first.")

    def set_external_gpu(self, is_external: int, /) -> None:
        """Buffers behave as shared ones either way."""

    def sync_buffers(self, buffers: tuple[_Buffer, ...], /) -> None:
        """A buffer is fetched when it is looked at."""

    def _argument(self, value: Any) -> _Buffer:
        raise Error(f"metalcomputebabel takes only Device.buffer()s, not {type(value).__name__}.")

    def _submit(self, run: _Run) -> None:
        self._open().append(run)

    def _open(self) -> list[_Run]:
        if self._encoded is None:
            raise Error("Cannot create command buffer: call init_command_buffer() first.")
        return self._encoded


class _FirstInterface:
    """The module's own functions, from its version 0.1: one kernel, one input and one output."""

    _device: Device | None = None
    _function: _Function | None = None
    _buffers: tuple[_Buffer, ...] = ()

    def init(self, index: int = -1, /) -> None:
        self._device, self._function = Device(index), None

    def release(self) -> None:
        vars(self).clear()

    def compile(self, program: str, name: str, /) -> None:
        if self._device is None:
            raise Error("Not ready to compile: call init() first.")
        self._function, self._buffers = self._device.kernel(program).function(name), ()

    def run(self, source: Any, result: Any, count: int, /) -> None:
        if self._device is None or self._function is None:
            raise Error("Not ready to compute: call compile() first.")
        into = _bytes_of(result)
        if not into.flags.writeable or {memoryview(x).format for x in (source, result)} - {*"fB"}:
            raise Error("Unsupported format: run takes float32 or uint8, and a writable output.")
        self._buffers = self._device.buffer(_bytes_of(source)), self._device.buffer(into.size)
        self.rerun(count)
        into[:] = self._buffers[1]._fetch()

    def rerun(self, count: int, /) -> None:
        if self._function is None or not self._buffers:
            raise Error("Not ready to run: call run() first.")
        self._function(count, *self._buffers)


def get_devices() -> tuple[DeviceInfo]:
    device = scope.engine().device
    size, unified = device.info["max_recommended_working_set_size"], device.info["unified_memory"]
    return (DeviceInfo(device.name, size, 0, unified),)


def _bytes_of(value: Any) -> np.ndarray:
    try:
        return np.frombuffer(memoryview(value), np.uint8)
    except (TypeError, ValueError, BufferError):
        kind = type(value).__name__
        raise Error(f"Unsupported input format: this {kind} is no C-contiguous buffer.") from None


@contextmanager
def _as_error() -> Iterator[None]:
    """Code written for a Mac catches the package's own type."""
    try:
        yield
    except (CompileError, LaunchError) as error:
        raise Error(str(error)) from None


def install(changes: ExitStack) -> None:
    for name, device in ("metalcompute", Device), ("metalcomputebabel", ForkDevice):
        module, first = module_from_spec(ModuleSpec(name, None)), _FirstInterface()
        vars(module).update(Device=device, error=Error, get_devices=get_devices)
        vars(module).update({k: getattr(first, k) for k in dir(first) if not k.startswith("_")})
        if name in sys.modules:
            changes.callback(sys.modules.update, {name: sys.modules[name]})
        else:
            changes.callback(sys.modules.pop, name, None)
        sys.modules[name] = module

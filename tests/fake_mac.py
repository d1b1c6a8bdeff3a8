"""A Mac for tests, in which only the last call is faked, and kernels really run on the CPU engine.

    with fake_mac.pretend() as mac:  # "metal" is now the first device.
        wb.kernel(...)(a, b)

`mx.fast.metal_kernel` has the real MLX write its text, in an export trace, and runs that text.
A capture only makes its folder. `fake_metal` stands for PyObjC's `Metal` and `objc` modules.
"""

import copy
import math
import os
import sys
import weakref
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import fake_metal
import mlx.core as mx

import workbench.engines.metal
from workbench import engines
from workbench.calls import eager
from workbench.core.arguments import Input, Layout, Output
from workbench.core.launch import MAX_BUFFERS, Launch, Source
from workbench.emulation import metal_kernel as emulation
from workbench.engines.metal import ioreg, lazy
from workbench.engines.metal.engine import MetalEngine
from workbench.errors import CompileError

M2 = {
    "device_name": "Apple M2",
    "architecture": "applegpu_g14g",
    "memory_size": 17179869184,
    "max_buffer_length": 8589934592,
    "max_recommended_working_set_size": 11453251584,
    "resource_limit": 499000,
}
IOREG = """+-o AGXAcceleratorG14G  <class AGXAcceleratorG14G, id 0x100000461, registered, matched>
    {
      "PerformanceStatistics" = {"In use system memory (driver)"=0,\
"Alloc system memory"=9000000000,"Device Utilization %"=7,"In use system memory"=1200000000}
      "model" = "Apple M2"
      "gpu-core-count" = 10
    }
"""
_NEED_PYOBJC = (
    "api",
    "copies",
    "direct",
    "memory",
    "pipelines",
    "queue",
    "storage",
    "struct_layout",
)
_real_kernel, _real_eval, _real_synchronize = mx.fast.metal_kernel, mx.eval, mx.synchronize


@dataclass
class Mac:
    """Set its fields to change how it behaves, and read them to see what it was asked."""

    info: dict = field(default_factory=lambda: dict(M2))
    macos: int = 15
    max_threads: int = 1024
    fail_next: Exception | str | None = None  # An error from MLX, or a command buffer's text.
    texts: list[str] = field(default_factory=list)  # All that Apple's compiler was given.
    calls: list[dict] = field(default_factory=list)  # Of MLX's kernels, with their options.
    evaluated: list[mx.array] = field(default_factory=list)  # Kernels' outputs, by `mx.eval`.
    buffers: list = field(default_factory=list)  # Each `MTLBuffer` ever made.
    committed: list = field(default_factory=list)  # Each command buffer.
    engine: MetalEngine | None = None


@contextmanager
def pretend(ioreg_text=IOREG, **settings):
    mac, package = Mac(**settings), workbench.engines.metal
    stand_in = _StandIn(mac)
    with ExitStack() as stack:
        for patch in (
            mock.patch.object(mx.fast, "metal_kernel", stand_in.metal_kernel),
            mock.patch.object(emulation, "_metal_kernel", stand_in.metal_kernel),
            mock.patch.object(emulation, "_HAS_METAL", True),
            mock.patch.object(mx, "eval", stand_in.eval),
            mock.patch.object(mx, "synchronize", lambda _=None: _real_synchronize()),
            mock.patch.object(mx.metal, "start_capture", stand_in.start_capture),
            mock.patch.object(mx.metal, "stop_capture", lambda: None),
            mock.patch.object(mx.metal, "is_available", lambda: True),
            mock.patch.object(mx, "device_info", lambda _=None: dict(mac.info)),
            mock.patch.object(ioreg, "_COMMAND", ("printf", "%s", ioreg_text)),
            mock.patch.dict(os.environ, WORKBENCH_DEVICE=""),
        ):
            stack.enter_context(patch)
        for name, module in fake_metal.modules(mac).items():
            stack.enter_context(_swapped(sys.modules, name, module))
        for name in _NEED_PYOBJC:  # Imported afresh, with empty caches, and forgotten afterwards.
            stack.enter_context(_swapped(sys.modules, f"{package.__name__}.{name}"))
            stack.enter_context(_swapped(vars(package), name))
        lazy._kernel.cache_clear()
        stack.callback(lazy._kernel.cache_clear)
        mac.engine = MetalEngine()
        stack.enter_context(_swapped(engines._found, "metal", [mac.engine]))
        yield mac


@contextmanager
def _swapped(table, key, value=None):
    old = table.pop(key, None)
    table.update({} if value is None else {key: value})
    try:
        yield
    finally:
        table.pop(key, None)
        table.update({} if old is None else {key: old})


class _StandIn:
    """As on a Mac, a kernel's errors come out only when its outputs are evaluated."""

    def __init__(self, mac):
        self.mac, self.made = mac, {}

    def eval(self, *trees):
        for array in _leaves(trees):
            if error := self.made.get(id(array)):
                raise copy.copy(error)  # Its traceback would keep the array alive.
            if id(array) in self.made:
                self.mac.evaluated.append(array)
        _real_eval(*trees)

    def start_capture(self, path):
        if os.environ.get("MTL_CAPTURE_ENABLED") != "1":
            raise RuntimeError(
                "[metal::start_capture] Failed to start: Capturing is not supported."
            )
        Path(path).mkdir()

    def metal_kernel(self, *given, **made_with):
        made_with |= dict(zip(_OPTIONS, given, strict=False))
        real = _real_kernel(**made_with)

        def call(**arguments):
            self.mac.calls.append(made_with | arguments)
            if lazy.is_traced(arguments["inputs"]):
                with suppress(RuntimeError):  # MLX refuses, unless it is tracing an export.
                    return real(**arguments)
            error, self.mac.fail_next = self.mac.fail_next, None
            try:
                outputs = self.run(real, made_with, arguments)
            except _Deferred as deferred:
                error = deferred.args[0]
                outputs = list(
                    map(mx.zeros, arguments["output_shapes"], arguments["output_dtypes"])
                )
            for array in outputs:
                self.made[id(array)] = error
                weakref.finalize(array, self.made.pop, id(array), None)
            return outputs

        return call

    def run(self, real, made_with, call):
        traced = []
        mx.export_function(traced.append, lambda _: real(**call), mx.array(0))
        entry, text, *_ = next(e["arguments"] for e in traced if e.get("name") == "CustomKernel")
        assert text.isascii(), "MLX converts its text with NSASCIIStringEncoding"
        self.mac.texts.append(text)
        mode = (made_with.get("compile_options") or {}).get("math_mode", "safe")
        if self.mac.macos >= 15 or mode == "fast":
            text = fake_metal.with_fast_functions(text)
        metal, cpu = fake_metal.LANGUAGES[self.mac.macos], engines.engine_for("cpu")
        source = Source(text, (), math=mode, preamble=True, metal=metal)
        try:
            parameters = cpu.parameters(source, entry, ())
            if len(parameters) > MAX_BUFFERS:
                raise CompileError("", log=fake_metal.TOO_MANY_BUFFERS)
        except CompileError as error:
            head = "[metal::Device] Unable to build metal library from source\n"
            raise _Deferred(RuntimeError(head + fake_metal.log_of(error))) from None
        if said := fake_metal.too_much_threadgroup_memory(source, entry):
            raise _Deferred(RuntimeError(f"[metal::Device] Unable to load kernel {entry}\n{said}"))
        if (threads := math.prod(call["threadgroup"])) > self.mac.max_threads:
            raise _Deferred(
                ValueError(
                    f"Thread group size ({threads}) is greater than  the maximum allowed threads"
                    f" per threadgroup ({self.mac.max_threads})."
                )
            )
        named = {}
        for name, array in zip(made_with["input_names"], call["inputs"], strict=True):
            named[name] = given = Input(name, array, made_with.get("ensure_row_contiguous", True))
            named |= {f"{name}_{p}": Layout(given, p) for p in _PARTS}
        columns = made_with["output_names"], call["output_shapes"], call["output_dtypes"]
        for name, shape, dtype in zip(*columns, strict=True):
            init = call.get("init_value")
            init = mx.array(_LEFT_OVER if init is None else init, mx.float32).astype(dtype).item()
            named[name] = Output(name, tuple(shape), dtype, init)
        arguments = tuple(named[parameter.name] for parameter in parameters)
        group = tuple(map(min, call["threadgroup"], call["grid"]))
        with fake_metal.unannounced():
            launch = Launch(entry, source, entry, arguments, call["grid"], group)
            return eager.run(lambda: cpu.run(launch), launch, "it stands in for a Mac")


_OPTIONS = (
    *("name", "input_names", "output_names", "source", "header"),
    *("ensure_row_contiguous", "atomic_outputs", "compile_options"),
)
_LEFT_OVER = 77  # MLX does not clear an output, whose memory was some other array's.
_PARTS = ("shape", "strides", "ndim")


class _Deferred(Exception):
    pass


def _leaves(tree):
    if isinstance(tree, list | tuple):
        return [leaf for branch in tree for leaf in _leaves(branch)]
    return [tree]

"""Stands in for `mx.fast.metal_kernel`, and makes MLX say that it has Metal."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import wraps
from typing import Any, Self

import mlx.core as mx

from workbench.calls import eager
from workbench.calls.call import Call
from workbench.calls.options import geometry
from workbench.calls.values import check_fits, to_array, to_shape
from workbench.core.arguments import Input, Output
from workbench.core.launch import MAX_BUFFERS, MAX_THREADS, Body, Launch, Size
from workbench.emulation import scope
from workbench.engines import engine_for
from workbench.errors import CompileError, LaunchError
from workbench.kernels.specialisation import specialise
from workbench.msl import versions
from workbench.msl.includes import clean

_HAS_METAL = mx.metal.is_available()
_HAS_GPU = mx.is_available(mx.Device(mx.gpu))
_metal_kernel = mx.fast.metal_kernel


# Code written for a Mac catches the types that MLX raises there.
class Refused(LaunchError, ValueError): ...


class NotBuilt(CompileError, RuntimeError): ...


class _Kernel:
    """Stands for `mx.fast.metal_kernel`, and for what that returns."""

    def __init__(
        self,
        name: str,
        input_names: Sequence[str],
        output_names: Sequence[str],
        source: str,
        header: str = "",
        ensure_row_contiguous: bool = True,
        atomic_outputs: bool = False,
        compile_options: Any = None,
    ) -> None:
        flags = ensure_row_contiguous, atomic_outputs
        self._real: Any = _metal_kernel(
            name, input_names, output_names, source, header, *flags, compile_options
        )
        texts = name, clean(source, "source"), clean(header, "header")
        self._fields = *texts, tuple(input_names), tuple(output_names)
        mode = (compile_options or {}).get("math_mode", "safe")
        self._settings = atomic_outputs, ensure_row_contiguous, mode, versions.chosen()

    def __deepcopy__(self, _: Any) -> Self:
        return self

    def __call__(self, *args: Any, **call: Any) -> list[mx.array]:
        verbose = call.pop("verbose", False)
        if not _HAS_METAL and isinstance(
            call.get("stream"), mx.Stream | mx.ThreadLocalStream | mx.Device | mx.DeviceType
        ):
            del call["stream"]
        # MLX itself judges the arguments, and only then finds that it has no Metal.
        try:
            outputs = self._real(*args, **call)
            if not _HAS_METAL or not scope.is_needed():
                return outputs  # Off a Mac, `mx.export_function` is recording it.
        except RuntimeError as error:
            if "No Metal back-end" not in str(error):
                raise
        try:
            return self._run(verbose, **call)
        except CompileError as error:
            parts = error.file, error.line, error.excerpt, error.hint, error.log
            failure = NotBuilt(error.message, *parts)
            failure.add_note(f"In the kernel {self._fields[0]!r}.")
            raise failure from None

    def _run(
        self,
        verbose: bool,
        inputs: Sequence[Any],
        output_shapes: Sequence[Sequence[int]],
        output_dtypes: Sequence[mx.Dtype],
        grid: Sequence[int],
        threadgroup: Sequence[int],
        template: Sequence[tuple[str, Any]] | None = None,
        init_value: float | None = None,
        stream: Any = None,
    ) -> list[mx.array]:
        engine = scope.engine()
        bare = Body(*self._fields, tuple((k, v) for k, v in template or ()), *self._settings)
        given = [value.dtype for value in inputs if isinstance(value, mx.array)]
        _check_limits(bare, [*given, *output_dtypes], math.prod(threadgroup))
        values = [
            Input(name, to_array(value, f"input {name!r}"), bare.contiguous)
            for name, value in zip(bare.inputs, inputs, strict=True)
        ]
        outputs = []
        for name, shape, dtype in zip(bare.outputs, output_shapes, output_dtypes, strict=True):
            shape = to_shape([*shape], f"the shape of {name!r}")
            check_fits(f"output {name!r}", shape, dtype, engine.device)
            outputs.append(Output(name, shape, dtype, _rounded(init_value, dtype)))

        special = specialise(bare, (), values, output_dtypes)
        arguments = (*special.arguments(values), *outputs)
        if len(arguments) > MAX_BUFFERS:
            raise Refused(
                f"[metal_kernel] {bare.name} needs {len(arguments)} buffer slots, but Metal has"
                f" {MAX_BUFFERS}. Each input and output takes one, and so does each _shape,"
                " _strides and _ndim in the source. Join arrays, or use wb.kernel, which packs."
            )
        if verbose:
            print(f"Generated source code for `{bare.name}`:\n```\n{special.source.text}\n```")
        sizes: tuple[Size, Size] = (0, 0, 0), (0, 0, 0)
        if 0 not in grid and any(output.nbytes for output in outputs):
            sizes = geometry({"grid": [*grid], "threadgroup": [*threadgroup]}, None, 0, False)[:2]
        where = bare.name, special.source, special.entry, arguments
        return scope.run(Call(engine, Launch(*where, *sizes, body=special.body)))


def _check_limits(bare: Body, dtypes: Sequence[mx.Dtype], threads: int) -> None:
    """What fails on a Mac only once the outputs are evaluated."""
    if mx.float64 in dtypes:
        raise Refused("float64 is not supported on the GPU")
    if threads > MAX_THREADS:
        raise Refused(
            f"Thread group size ({threads}) is greater than  the maximum allowed threads per"
            f" threadgroup ({MAX_THREADS})."
        )
    if not f"_{bare.name}".isidentifier():
        raise CompileError(
            f"MLX makes {bare.name!r} part of a function's name. Use only letters, digits and _."
        )


def _rounded(init: float | None, dtype: mx.Dtype) -> Any:
    """MLX holds the value as a float32."""
    return None if init is None else mx.array(float(init)).astype(dtype).item()


def install(changes: ExitStack) -> None:
    def replace(owner: Any, name: str, value: Any) -> None:
        changes.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    # The Metal engine finds MLX's own function as `__wrapped__`.
    replace(mx.fast, "metal_kernel", wraps(_metal_kernel)(lambda *a, **k: _Kernel(*a, **k)))

    # A kernel runs at once, which tracing forbids. Compiled functions then run step by step.
    if eager.compiles():
        changes.callback(mx.enable_compile)
        mx.disable_compile()
    else:
        changes.callback(mx.disable_compile)
    replace(mx, "enable_compile", lambda: None)

    if not _HAS_METAL:
        real_info = mx.device_info

        def device_info(*args: Any, **options: Any) -> dict[str, Any]:
            device = engine_for(None).device
            keys = "architecture", "max_buffer_length", "max_recommended_working_set_size"
            ours = {"device_name": device.name, "memory_size": device.memory_size}
            ours |= {key: device.info[key] for key in keys}
            return {"resource_limit": 499000, **ours, **real_info(*args, **options)}

        replace(mx.metal, "is_available", lambda: True)
        replace(mx.metal, "device_info", device_info)
        replace(mx, "device_info", device_info)
    if not _HAS_GPU:
        replace(mx, "gpu", mx.cpu)

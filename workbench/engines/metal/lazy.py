"""Runs a body through `mx.fast.metal_kernel`: in MLX's graph, with no copy."""

import inspect
import math
import re
import struct
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import mlx.core as mx

from workbench.core import events
from workbench.core.arguments import Argument, Input, Output
from workbench.core.launch import MAX_BUFFERS, MAX_THREADS, Body, Launch, Source
from workbench.engines.metal import failures
from workbench.engines.metal.gathering import gather
from workbench.errors import WorkbenchWarning
from workbench.msl.tokens import tokenize

_ALWAYS_ALLOWED = 256  # Threads in a group, however many registers each needs.
_HAS_FAST_FORM = re.compile(
    r"a?(sin|cos|tan)(h|pi)?|atan2|sincos|(exp|log)(2|10)?|powr?|r?sqrt|fmod"
)

Call = Callable[[Sequence[mx.array]], list[mx.array]]


def obstacle(launch: Launch) -> str:
    """Why MLX cannot run this launch, or "" if it can."""
    if launch.body is None:
        return "it is a whole file"
    if not all(type(a) is Input or a.is_output or a.is_constant for a in launch.arguments):
        return "it takes a Buffer"
    inits = {_as_float32(output) for output in launch.outputs if output.init is not None}
    if None in inits or len(inits) > 1:
        return "MLX fills all outputs from one float32, which cannot hold its init="
    return ""


def nan_advice(launch: Launch) -> str:
    """MLX sets only the math mode, which from macOS 15 leaves the functions at their fast forms."""
    if launch.body is None:
        return ""
    words = ["", "", *(t.text for t in tokenize(f"{launch.body.header}\n{launch.body.source}"))]
    called = dict.fromkeys(
        word
        for space, word, after in zip(words, words[2:], words[3:], strict=False)
        if after == "(" and space not in ("precise", "fast") and _HAS_FAST_FORM.fullmatch(word)
    )
    if not called:
        return ""
    return (
        "its results hold NaNs. From macOS 15, MLX gives a body the fast maths functions in every"
        " math mode, and those fail outside a modest range: tanh is NaN above about 45. Write"
        f" {', '.join(f'precise::{name}' for name in called)}."
    )


def is_traced(arrays: Sequence[mx.array]) -> bool:
    """Whether `mx.compile`, `mx.grad` or the like traces them. If not, they start to evaluate."""
    try:
        mx.async_eval([mx.stop_gradient(array) for array in arrays])
    except ValueError as error:
        if "transformation" not in str(error):
            raise
        return True
    return False


class LazyRoute:
    def __init__(self) -> None:
        self._proven: dict[Source, int] = {}  # The largest threadgroup that each is known to allow.
        self._warned: set[tuple[str, tuple[str, ...]]] = set()

    def run(self, launch: Launch) -> list[mx.array]:
        start = time.perf_counter()
        try:
            call, inputs = _bind(launch)
            outputs = call(inputs)
        except ValueError as error:
            raise failures.from_mlx(error, launch) or error from None
        if len(launch.arguments) > MAX_BUFFERS:
            self._warn_of_copies(launch)
        seconds = time.perf_counter() - start
        if math.prod(launch.threadgroup) > self._proven.get(launch.source, 0):
            self._prove(launch, outputs)
        if events.listeners:
            details = {"grid": launch.grid, "threadgroup": launch.threadgroup, "enqueued": True}
            events.announce(events.Event("launch", launch.name, start, seconds, "metal", details))
        return outputs

    def shortcut(self, launch: Launch) -> Call | None:
        plain = len(launch.arguments) <= MAX_BUFFERS and launch.timeout is None
        proven = math.prod(launch.threadgroup) <= self._proven.get(launch.source, 0)
        return _bind(launch)[0] if plain and proven and not obstacle(launch) else None

    def _prove(self, launch: Launch, outputs: list[mx.array]) -> None:
        """MLX compiles when it evaluates, which may be far from the call that is at fault."""
        if is_traced(inputs := launch.inputs):
            return
        mx.eval(inputs)  # Their errors are not this kernel's.
        with events.timed("compile", launch.name, "metal", and_first_run=True), _translated(launch):
            mx.eval(outputs)
        if len(self._proven) > 4096:
            self._proven.clear()
        self._proven[launch.source] = max(math.prod(launch.threadgroup), _ALWAYS_ALLOWED)

    def _warn_of_copies(self, launch: Launch) -> None:
        kernel = launch.name, launch.body.inputs if launch.body else ()
        if kernel not in self._warned:
            self._warned.add(kernel)
            warnings.warn(
                f"{launch.name} takes {len(launch.arguments)} buffers and Metal allows"
                f" {MAX_BUFFERS}, so its inputs are copied into slabs at each call."
                " A wb.Buffer is moved only once.",
                WorkbenchWarning,
                stacklevel=6,
            )


def prepare(launch: Launch) -> dict[str, int]:
    """Ask for an impossible threadgroup: MLX compiles, refuses, and names the kernel's limit."""
    blanks = tuple(map(_token, launch.arguments))
    probe = launch._replace(
        arguments=blanks, grid=(1, 1, 1), threadgroup=(MAX_THREADS + 1, 1, 1), stream=None
    )
    with events.timed("compile", launch.name, "metal"), _translated(launch):
        try:
            call, inputs = _bind(probe)
            mx.eval(call(inputs))
        except ValueError as error:
            if not (match := failures.THREAD_LIMIT.search(str(error))):
                raise
            if math.prod(launch.threadgroup) <= int(match[1]):
                return {"max_threads": int(match[1])}
            raise
    return {}


def _token(argument: Argument) -> Argument:
    """A small array for which MLX writes the same signature."""
    if argument.is_output:
        return Output(argument.name, (1,), argument.dtype)
    if argument.is_constant:
        return argument
    shape = (min(max(math.prod(argument.shape), 1), 8),) if argument.shape else ()
    return Input(argument.name, mx.zeros(shape, argument.dtype), argument.contiguous)


def _bind(launch: Launch) -> tuple[Call, list[mx.array]]:
    """MLX's kernel with all but its inputs given, and those inputs."""
    body, inputs, scatter = launch.body, launch.inputs, None
    assert body is not None
    outputs = launch.outputs
    init = next((output.init.real for output in outputs if output.init is not None), None)
    if len(launch.arguments) > MAX_BUFFERS:
        body, inputs, outputs, scatter = gather(launch, body)
    kernel, template = _kernel(body), body.template
    shapes, dtypes = [output.shape for output in outputs], [output.dtype for output in outputs]
    grid, threadgroup, stream = launch.grid, launch.threadgroup, launch.stream

    def call(arrays: Sequence[mx.array]) -> list[mx.array]:
        made = kernel(
            inputs=arrays,
            output_shapes=shapes,
            output_dtypes=dtypes,
            grid=grid,
            threadgroup=threadgroup,
            template=template,
            init_value=init,
            stream=stream,
        )
        return scatter(made) if scatter else made

    return call, inputs


@lru_cache(maxsize=1024)
def _kernel(body: Body) -> Any:
    # The real one, also while `emulate` stands in for it.
    return inspect.unwrap(mx.fast.metal_kernel)(
        name=body.name,
        input_names=body.inputs,
        output_names=body.outputs,
        source=_ascii(body.source),
        header=_ascii(body.header),
        ensure_row_contiguous=body.contiguous,
        atomic_outputs=body.atomic,
        **({} if body.math == "safe" else {"compile_options": {"math_mode": body.math}}),
    )


def _ascii(text: str) -> str:
    """MLX hands its text to Foundation as ASCII. These escapes are right in names and comments."""
    return (
        text if text.isascii() else "".join(c if c < "\x80" else f"\\U{ord(c):08x}" for c in text)
    )


def _as_float32(output: Output) -> bytes | None:
    """The float32 that gives the output its init, if there is one."""
    packed = struct.pack("f", output.init.real)
    exact = mx.issubdtype(output.dtype, mx.inexact) or struct.unpack("f", packed)[0] == output.init
    return packed if exact and not output.init.imag else None


@contextmanager
def _translated(launch: Launch) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise failures.from_mlx(error, launch) or error from None

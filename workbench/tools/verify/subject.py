"""What is verified: a kernel or a function, run with each of its launches under the checker."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.calls.buffer import Buffer
from workbench.calls.call import Call, intercepted
from workbench.core.dtypes import METAL_NAMES
from workbench.core.launch import Launch
from workbench.errors import CompileError, LaunchError
from workbench.tools.check.report import Report, check
from workbench.tools.verify.example import FLOATS, leaves, mapped

Function = Callable[..., Any]


class _Unsafe(Exception):
    """The checker found an error. On a device, such a kernel could overwrite other arrays."""


@dataclass
class Run:
    """What one call of the subject did."""

    launches: list[Launch] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    unchecked: str = ""  # Why the checker could not run a launch.
    device: str = ""
    result: Any = None


@dataclass
class Subject:
    name: str
    function: Function
    names: Sequence[str]  # Of its arguments.
    # Of a kernel: the options and defines that follow no input, and a call's options as text.
    fixed: Mapping[str, Any] = field(default_factory=dict)
    spelled: Callable[[tuple], str] | None = None
    around: Callable[[], AbstractContextManager] = nullcontext
    kept: str = "result"  # Where the user finds what `verify` returned.

    @property
    def is_kernel(self) -> bool:
        return self.spelled is not None

    def run(self, args: tuple, timeout: float, admit: Callable[[Launch], None]) -> Run:
        """It stops at a launch that is unsafe. ``admit`` sees each first, and may raise."""
        run = Run()

        def checked(call: Call) -> list[mx.array]:
            engine, launch = call = call.changed(timeout=call.launch.timeout or timeout)
            admit(launch)
            run.launches.append(launch)
            run.device = f"{engine.device} ({engine.device.name})"
            try:
                run.reports.append(report := check(call))
            except (CompileError, LaunchError) as error:
                if engine.device.kind == "cpu" and isinstance(error, CompileError):
                    raise
                run.unchecked = str(error).partition("\n")[0]
            else:
                if not report._is_safe:
                    raise _Unsafe
            return engine.run(launch)

        try:
            with self.around(), intercepted(checked):
                run.result = self.function(*args)
                mx.eval([a for a in leaves([""], [run.result]).values() if type(a) is mx.array])
        except _Unsafe:
            pass
        return run


def name_or(function: object, otherwise: str) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else otherwise


def parameters(function: Function) -> list[str]:
    """Those that need an argument. Empty if that cannot be told."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    if any(p.kind == p.VAR_POSITIONAL for p in found):
        return []
    return [p.name for p in found if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]


def taking_all(function: Function, names: Sequence[str]) -> Function:
    """A function may take only some of the arguments: those that it names, or the first."""
    try:
        inspect.signature(function).bind(*names)
    except (TypeError, ValueError):
        if wanted := parameters(function):
            by_name = set(wanted) <= set(names)
            places = [*map(names.index, wanted)] if by_name else range(len(names))[: len(wanted)]
            return lambda *args: function(*(args[place] for place in places))
    return function


def for_reference(_: str, value: Any) -> Any:
    if isinstance(value, Buffer):
        return value.array() if value._records is None else np.asarray(value)
    return value


def with_gradient(function: Function, names: Sequence[str]) -> Function:
    """Gives its outputs, and the gradient of a fixed, uneven sum of them, by name."""

    def both(*args: Any) -> dict[str, Any]:
        def weighted(floats: dict[str, mx.array]) -> tuple[mx.array, dict[str, Any]]:
            result = function(*(mapped(floats.get, *p) for p in zip(names, args, strict=True)))
            boxed = type(result) in (list, tuple) and len(result) == 1
            outputs = leaves(["out"], result if boxed else [result])
            random, total = np.random.default_rng(0), mx.array(0.0)
            for output in filter(_is_float, outputs.values()):
                eighths = random.choice([-7, -5, -2, 1, 3, 4, 8], output.shape)  # Exact in halves.
                total += (output * mx.array(eighths / 8, mx.float32)).sum()
            return total, outputs

        floats = {name: value for name, value in leaves(names, args).items() if _is_float(value)}
        (_, outputs), gradients = mx.value_and_grad(weighted)(floats)
        return outputs | {f"the gradient of {name}": value for name, value in gradients.items()}

    return both


def element_types(launch: Launch) -> list[mx.Dtype]:
    """The float types that its template arguments and defines stand for."""
    spelled = {METAL_NAMES[dtype]: dtype for dtype in FLOATS}
    texts, found = [text for _, text in launch.source.defines], []
    if launch.body:
        found = [value for _, value in launch.body.template if isinstance(value, mx.Dtype)]
        texts += re.findall(r"^#define \w+ (\w+)$", launch.body.header, re.MULTILINE)
    return [dtype for dtype in found if dtype in FLOATS] + [
        spelled[t] for t in texts if t in spelled
    ]


def _is_float(value: Any) -> bool:
    return isinstance(value, mx.array) and value.dtype in FLOATS

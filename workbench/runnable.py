"""What both kernel forms can do with a launch."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import import_module
from typing import Any, NoReturn, Self

import mlx.core as mx

from workbench.buffer import check_local
from workbench.engines.base import Engine
from workbench.errors import LaunchError, WorkbenchWarning
from workbench.launch import Input, Launch
from workbench.options import Options, merged

_MAX_REMEMBERED = 256


class NothingToRun(LaunchError):
    """The arrays are empty. A call returns ``outputs``; there is nothing to check or time."""

    def __init__(self, name: str, outputs: list[mx.array]) -> None:
        super().__init__(f"{name} has no thread to run, because its arrays are empty.")
        self.outputs = outputs


class Runnable(ABC):
    """A kernel. Every method takes the kernel's arguments, then the launch options."""

    def __init__(self, name: str) -> None:
        self.name = self.__name__ = name
        self._defaults: Options = {}
        self._remembered: dict[Any, Any] = {}

    @abstractmethod
    def _launch(self, args: tuple, options: dict[str, Any]) -> tuple[Engine, Launch]: ...

    def _plan(self, /, *args: Any, **options: Any) -> tuple[Engine, Launch]:
        return self._launch(args, merged(self._defaults, options) if self._defaults else options)

    def _remember(self, key: Any, value: Any) -> Any:
        if len(self._remembered) >= _MAX_REMEMBERED:
            self._remembered.clear()
        self._remembered[key] = value
        return value

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        try:
            engine, launch = self._plan(*args, **options)
        except NothingToRun as nothing:
            return returned(nothing.outputs)
        _vet(engine, launch)
        return returned(engine.run(launch) if engine.lazy else run_now(engine.run, launch))

    async def run_async(self, /, *args: Any, **options: Any) -> Any:
        """What a call returns, once it is computed, without blocking the event loop."""
        import asyncio

        try:
            engine, launch = self._plan(*args, **options)
        except NothingToRun as nothing:
            return returned(nothing.outputs)
        _vet(engine, launch)
        # MLX's streams belong to a thread, so lazy work starts here and is only awaited there.
        started = engine.run(launch) if engine.lazy and launch.body else None
        pending = _arrays(launch) if started is None else started
        mx.async_eval(pending)

        def finish() -> list[mx.array]:
            mx.eval(pending)
            outputs = engine.run(launch) if started is None else started
            mx.eval(outputs)
            engine.synchronize()
            return outputs

        return returned(await asyncio.wrap_future(_queue(engine).submit(finish)))

    def with_options(self, **options: Any) -> Self:
        """The same kernel, with these launch options as its defaults."""
        twin = copy.copy(self)
        twin._defaults = merged(self._defaults, options)
        return twin

    def check(self, /, *args: Any, **options: Any) -> Any:
        """Run on the CPU, and report bad accesses, races and divergence, line by line."""
        return self._analyse("check", args, options)

    def profile(self, /, *args: Any, **options: Any) -> Any:
        """Run on the CPU, and count each line's memory traffic."""
        return self._analyse("profile", args, options)

    def bench(self, /, *args: Any, **options: Any) -> Any:
        """Time the kernel alone, on copies of its arguments."""
        return self._analyse("bench", args, options)

    def tune(self, /, *args: Any, **options: Any) -> Any:
        """Search ``space=`` for the fastest configuration that agrees with ``reference=``."""
        return self._analyse("tune", args, options)

    def _analyse(self, tool: str, args: tuple, options: Options) -> Any:
        analyse = getattr(import_module(f"workbench.analysis.{tool}"), tool)
        return analyse(self._plan, args, merged(self._defaults, options))


def returned(outputs: Sequence[mx.array]) -> Any:
    """What a call gives for these outputs: one array, a tuple of several, or None."""
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


def run_now(run: Callable[[Launch], list[mx.array]], launch: Launch) -> list[mx.array]:
    """Run outside MLX's graph, yet so that MLX's transformations cannot go silently wrong."""
    arrays = _arrays(launch)
    if not arrays:
        return run(launch)
    try:
        mx.eval(arrays)
    except ValueError as error:
        if "function transformations" not in str(error):
            raise
        raise LaunchError(
            f"{launch.name} runs at once on this device, so mx.compile and mx.vmap cannot trace"
            " it. Call wb.emulate() or mx.disable_compile() first, and compiled functions run"
            " step by step; for vmap, put the batch in the grid."
        ) from None
    outputs = run(launch)
    if not outputs:
        return outputs
    name = launch.name

    def refuse(*_: Any) -> NoReturn:
        raise NoGradient(
            f"[Primitive::vjp] Not implemented for CustomKernel: {name} has no gradient."
            " Wrap the call in mx.custom_function, and give that a vjp (or a jvp, for mx.jvp)."
        )

    # MLX would take the outputs for constants, and their gradient for zero.
    tie: Any = mx.custom_function(lambda *_: outputs)
    tie.vjp(refuse)
    tie.jvp(refuse)
    return tie(*arrays)


class NoGradient(LaunchError, ValueError):
    """A ValueError too, as it is from MLX on a Mac."""


def _arrays(launch: Launch) -> list[mx.array]:
    return [argument.array for argument in launch.arguments if type(argument) is Input]


def _vet(engine: Engine, launch: Launch) -> None:
    """Only a real run minds where its Buffers are: the other tools work on copies."""
    check_local(engine, launch.arguments)
    for doubt in launch.doubts:
        warnings.warn(f"{launch.name}: {doubt}", WorkbenchWarning, stacklevel=3)


@cache
def _queue(engine: Engine) -> ThreadPoolExecutor:
    """One thread for each device, so that launches keep their order."""
    return ThreadPoolExecutor(1, f"workbench-{engine.device}")

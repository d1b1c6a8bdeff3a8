"""What both kernel forms can do with a launch."""

import copy
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, NoReturn, Self

import mlx.core as mx

from workbench import engines
from workbench.calls.buffer import check_local
from workbench.calls.options import Options, frozen, merged
from workbench.core import events
from workbench.core.deadline import Deadline
from workbench.core.launch import Launch, Resident, inputs_of
from workbench.engines.base import Engine
from workbench.errors import LaunchError, WorkbenchWarning

_MAX_REMEMBERED = 256

# While `emulate` checks, what runs a launch under the checker, on copies.
checker: Callable[[Launch], list[mx.array]] | None = None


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
        self._shortcuts: dict[Any, tuple[Engine, Callable[[tuple], list[mx.array]]]] = {}

    @abstractmethod
    def _launch(self, args: tuple, options: dict[str, Any]) -> tuple[Engine, Launch]: ...

    def _plan(self, /, *args: Any, **options: Any) -> tuple[Engine, Launch]:
        return self._launch(args, merged(self._defaults, options) if self._defaults else options)

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        if self._shortcuts and not (events.listeners or checker):
            known = self._shortcuts.get(_likeness(args, options))
            if known and known[0] in engines.active():
                return returned(known[1](args))
        try:
            engine, launch = self._plan(*args, **options)
        except NothingToRun as nothing:
            return returned(nothing.outputs)
        _vet(engine, launch)
        if checker and (checked := run_now(checker, launch)):
            return returned(checked)
        if not engine.lazy:
            return returned(run_now(engine.run, launch))
        outputs = engine.run(launch)
        # A lazy launch costs MLX less than planning it costs us, so the next one skips the plan.
        as_given = [*map(id, args)] == [*map(id, inputs_of(launch))] and not launch.doubts
        if as_given and (repeat := engine.shortcut(launch)):
            remember(self._shortcuts, _likeness(args, options), (engine, repeat))
        return returned(outputs)

    async def run_async(self, /, *args: Any, **options: Any) -> Any:
        """What a call returns, once it is computed, without blocking the event loop."""
        import asyncio

        try:
            engine, launch = self._plan(*args, **options)
        except NothingToRun as nothing:
            return returned(nothing.outputs)
        _vet(engine, launch)
        # MLX's streams belong to a thread, so lazy work starts here and is only awaited there.
        lazy = engine.lazy and launch.body and Resident not in map(type, launch.arguments)
        started = engine.run(launch) if lazy else None
        pending = inputs_of(launch) if started is None else started
        mx.async_eval(pending)

        def finish() -> list[mx.array]:
            mx.eval(pending)
            if checker:
                checker(launch)
            outputs = engine.run(launch) if started is None else started
            mx.eval(outputs)
            engine.synchronize()
            return outputs

        compiling = Deadline()
        job = _queue(engine).submit(compiling.call, finish)
        try:
            return returned(await asyncio.wrap_future(job))
        except asyncio.CancelledError:
            compiling.interrupt()
            # It may be about to launch, so try until it has ended.
            while not job.cancel() and not job.done() and engine.interrupt():
                await asyncio.sleep(0.01)
            raise

    def with_options(self, **options: Any) -> Self:
        """The same kernel, with these launch options as its defaults."""
        twin = copy.copy(self)
        twin._defaults = merged(self._defaults, options)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_remembered": {}, "_shortcuts": {}}

    def check(self, /, *args: Any, **options: Any) -> Any:
        """Run on the CPU, and report bad accesses, races and divergence, line by line."""
        from workbench.tools.check.report import check

        return check(self._plan, args, merged(self._defaults, options))

    def profile(self, /, *args: Any, **options: Any) -> Any:
        """Run on the CPU, and count each line's memory traffic."""
        from workbench.tools.profile.counts import profile

        return profile(self._plan, args, merged(self._defaults, options))

    def bench(self, /, *args: Any, **options: Any) -> Any:
        """Time the kernel alone, on copies of its arguments."""
        from workbench.tools.bench.timing import bench

        return bench(self._plan, args, merged(self._defaults, options))

    def tune(self, /, *args: Any, **options: Any) -> Any:
        """Search ``space=`` for the fastest configuration that agrees with ``reference=``."""
        from workbench.tools.tune.tuner import tune

        return tune(self._plan, args, merged(self._defaults, options))


def remember(table: dict[Any, Any], key: Any, value: Any) -> Any:
    if len(table) >= _MAX_REMEMBERED:
        table.clear()
    table[key] = value
    return value


def returned(outputs: Sequence[mx.array]) -> Any:
    """What a call gives for these outputs: one array, a tuple of several, or None."""
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


def run_now(run: Callable[[Launch], list[mx.array]], launch: Launch) -> list[mx.array]:
    """Run outside MLX's graph, yet so that MLX's transformations cannot go silently wrong."""
    arrays = inputs_of(launch)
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
    if not (outputs and _may_be_traced(arrays)):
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


_traces = 0


@partial(mx.compile, shapeless=True)
def _probe(*_: mx.array) -> None:
    global _traces
    _traces += 1


def _may_be_traced(arrays: list[mx.array]) -> bool:
    """MLX has no way to ask, but a compiled function runs its Python whenever it gets a tracer."""
    before = _traces
    _probe(*arrays)
    return _traces != before


def _likeness(args: tuple, options: Options) -> tuple:
    """Equal for calls that differ only in what their MLX arrays hold."""
    kinds = [type(value) is mx.array and (value.dtype, value.shape) for value in args]
    return os.environ.get("WORKBENCH_DEVICE"), frozen(options) if options else None, *kinds


def _vet(engine: Engine, launch: Launch) -> None:
    """Only a real run minds where its Buffers are: the other tools work on copies."""
    check_local(engine, launch.arguments)
    for doubt in launch.doubts:
        warnings.warn(f"{launch.name}: {doubt}", WorkbenchWarning, stacklevel=3)


@cache
def _queue(engine: Engine) -> ThreadPoolExecutor:
    """One thread for each device, so that launches keep their order."""
    return ThreadPoolExecutor(1, f"workbench-{engine.device}")

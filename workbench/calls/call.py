"""A launch on its engine. Calls, magics, emulation and tools all run a kernel through this."""

import os
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, Self

import mlx.core as mx

from workbench.calls import eager
from workbench.calls.launch_rules import Scope
from workbench.calls.options import Options
from workbench.calls.values import is_struct, members_of
from workbench.core import events
from workbench.core.arguments import Argument
from workbench.core.deadline import Deadline
from workbench.core.launch import Launch
from workbench.engines import engine_for
from workbench.engines.base import Engine, Staged
from workbench.engines.listeners import Listener, Result
from workbench.errors import CompileError, LaunchError, WorkbenchWarning

Interceptor = Callable[["Call"], list[mx.array]]

_SHOWN_ERRORS = 5

_interceptors: list[Interceptor] = []


class Call(NamedTuple):
    engine: Engine
    launch: Launch

    def run(self) -> list[mx.array]:
        """Launch, and return the outputs. They may be lazy, and the launch may be queued."""
        engine, launch = self
        if launch.is_empty:
            return [output.blank() for output in launch.outputs]
        self._validate()
        if _interceptors:
            interceptor = _interceptors[-1]
            return eager.run(lambda: interceptor(self), launch, "it is being checked")
        if launch.inputs and (reason := engine.why_eager(launch)):
            return eager.run(lambda: engine.run(launch), launch, reason)
        return engine.run(launch)

    async def run_async(self) -> list[mx.array]:
        """The outputs once they are computed, without blocking the event loop."""
        import asyncio

        engine, launch = self
        # MLX's streams belong to a thread, so lazy work starts here and is only awaited there.
        is_lazy = launch.is_empty or not (_interceptors or engine.why_eager(launch))
        pending = self.run() if is_lazy else launch.inputs
        mx.async_eval(pending)

        def finish() -> list[mx.array]:
            mx.eval(pending)
            mx.eval(outputs := pending if is_lazy else self.run())
            engine.synchronize()
            return outputs

        compiling = Deadline()
        job = _queue(engine).submit(compiling.call, finish)
        try:
            return await asyncio.wrap_future(job)
        except asyncio.CancelledError:
            compiling.interrupt()
            # It may be about to launch, so try until it has ended.
            while not job.cancel() and not job.done() and engine.interrupt():
                await asyncio.sleep(0.01)
            raise

    def timed(self) -> tuple[dict[str, Any], float, str]:
        """The outputs by name once they are computed, the seconds that took, and by what clock."""
        seen: list[events.Event] = []
        with events.listen(seen.append):
            start = time.perf_counter()
            mx.eval(outputs := self.run())
            self.engine.synchronize()
            seconds, clock = time.perf_counter() - start, "wall time"
        for event in seen:
            if event.kind == "launch" and not event.details.get("enqueued"):
                seconds, clock = event.duration, "kernel time"
        names = [output.name for output in self.launch.outputs]
        return dict(zip(names, outputs, strict=True)), seconds, clock

    def written(self, args: Sequence[Any], named: Options) -> dict[str, Any]:
        """Of the values that it was bound to, those that the kernel may write in place."""
        arguments = self.launch.arguments
        given = {**dict(zip((a.name for a in arguments), args, strict=False)), **named}
        for name in [name for name, value in given.items() if is_struct(value)]:
            given.update(members_of(name, given[name]))
        return {a.name: given[a.name] for a in arguments if a.writable and not a.is_output}

    def invalid(self) -> Sequence[CompileError]:
        """What Apple's compiler would refuse in a text that this engine runs."""
        launch = self.launch
        return () if launch.is_empty else self.engine.invalid(launch.source, launch.entry)

    def warn_if_invalid(self, told: set[object], stacklevel: int = 3) -> bool:
        """After a run, which has the verdict ready. False if this run had none.

        ``told`` keeps what was said before.
        """
        if _interceptors or self.launch.is_empty:
            return False
        errors = self.invalid()
        if errors and (places := (self.launch.source.texts, *(e.line for e in errors))) not in told:
            told.add(places)
            lead = f"{self.launch.name}: this runs here, but Apple's compiler would refuse it."
            text = "\n".join([lead, *map(str, errors[:_SHOWN_ERRORS])])
            warnings.warn(text, WorkbenchWarning, stacklevel=stacklevel)
        return True

    def stage(self) -> Staged:
        """On private copies of its arguments, with the code that many calls would get."""
        return self.engine.stage(self.with_threads()._replace(hot=True))

    def watch(self, listener: Listener[Result]) -> Result:
        """On private copies of its arguments, and on the CPU, since no GPU can be watched."""
        return engine_for("cpu").watch(self.with_threads(), listener)

    def changed(self, **fields: Any) -> "Call":
        """With other values for some of its launch's fields."""
        return Call(self.engine, self.launch._replace(**fields))

    def with_arguments(self, others: Iterable[Argument]) -> "Call":
        """With these in place of the arguments of their names."""
        by_name = {argument.name: argument for argument in others}
        return self.changed(arguments=tuple(by_name.get(a.name, a) for a in self.launch.arguments))

    def with_threads(self) -> Launch:
        """The launch, for what would have nothing to say of an empty one."""
        if self.launch.is_empty:
            name = self.launch.name
            raise LaunchError(f"{name} has no thread to run, because its arrays are empty.")
        return self.launch

    def _validate(self) -> None:
        """Only a real run minds where its Buffers are: the tools work on copies."""
        for argument in self.launch.arguments:
            if (held := argument.storage) and held.device != (label := self.engine.device._label):
                noun = "Texture" if argument.name in self.launch.textures else "Buffer"
                raise LaunchError(
                    f"the {noun} given for {argument.name!r} is on {held.device}, but the launch"
                    f" is on {label}. Copy it with wb.{noun}({noun.lower()}, device={label!r})."
                )
        for warning in self.launch.warnings:
            warnings.warn(f"{self.launch.name}: {warning}", WorkbenchWarning, stacklevel=4)


class Bindable(ABC):
    """A kernel, as the tools see it."""

    name: str
    _defaults: Options  # What `with_options` gave it.

    @abstractmethod
    def _bind(self, /, *args: Any, **options: Any) -> Call:
        """The call that these arguments and launch options make, not yet run."""

    @abstractmethod
    def _inputs(self, args: tuple, options: Options) -> dict[str, Any]:
        """The arguments by name, as rules see them. ``options`` hold the defaults too."""

    @abstractmethod
    def _parameters(self, args: tuple, options: Options) -> tuple[str, ...]:
        """The names of its arguments, in order. ``options`` hold the defaults too."""

    @abstractmethod
    def _texts(self) -> list[str]:
        """All that the user wrote of it, with the includes."""

    @abstractmethod
    def _scope(self, inputs: Options, options: Options) -> Scope:
        """What the rules among these options may name."""

    @abstractmethod
    def _fixed(self, args: tuple, options: Options) -> dict[str, Any]:
        """The options of this call that would stay as they are on inputs of other shapes."""

    @abstractmethod
    def with_options(self, **options: Any) -> Self:
        """The same kernel, with these launch options as its defaults."""


def returned(outputs: Sequence[mx.array]) -> Any:
    """What a call gives for these outputs: one array, a tuple of several, or None."""
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


@contextmanager
def intercepted(interceptor: Interceptor) -> Iterator[None]:
    """In the block, every thread's calls go to ``interceptor``, which returns their outputs."""
    _interceptors.append(interceptor)
    try:
        yield
    finally:
        _interceptors.remove(interceptor)


def is_intercepted() -> bool:
    return bool(_interceptors)


@cache
def _queue(engine: Engine) -> ThreadPoolExecutor:
    """One thread for each device, so that launches keep their order."""
    return ThreadPoolExecutor(1, f"workbench-{engine.device}")


os.register_at_fork(after_in_child=_queue.cache_clear)  # A child has none of the threads.

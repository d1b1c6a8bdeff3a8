"""Times Python code that uses MLX, with its lazy work forced."""

import copy
import gc
import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import replace
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import mlx.core as mx
import numpy as np

from workbench import engines
from workbench.calls.call import Bindable
from workbench.calls.values import is_tensor, shown
from workbench.core import events, units
from workbench.engines.base import Engine, Staged
from workbench.errors import LaunchError
from workbench.monitor.lazy import LazyWork
from workbench.tools.bench import sampling, timing
from workbench.tools.bench.peaks import peaks
from workbench.tools.bench.timing import Timing, busy, positive
from workbench.tracing.recording import settle

Namespace = dict[str, Any]


def bench(
    function: Callable[..., Any],
    /,
    *args: Any,
    flops: float | None = None,
    nbytes: float | None = None,
    budget: float | None = None,
    **named: Any,
) -> Timing:
    """Time ``function(*args, **named)`` with its lazy work forced, as ``%%gpu_time`` times a cell.

    Arrays and Buffers that it changes are left as one call leaves them. A kernel is timed alone,
    as by its own ``bench``.
    """
    if not callable(function):
        raise LaunchError(
            "bench takes a function and then its arguments, as in bench(mx.add, a, b), not"
            f" {shown(function)}."
        )
    if isinstance(function, Bindable):
        fresh = named.pop("fresh", None)
        return timing.bench(function._bind(*args, **named), flops, nbytes, budget, fresh)
    flops, nbytes = positive(flops, "flops"), positive(nbytes, "nbytes")
    budget = positive(budget, "budget")
    given = {f"given_{n}": v for n, v in enumerate(_named_by(function, *args, *named.values()))}
    run, code = partial(function, *args, **named), ", ".join(given)
    found = time_cell(run, given, code, flops=flops, nbytes=nbytes, budget=budget)
    return replace(found, name=getattr(function, "__name__", "function").strip("<>"))


def _named_by(function: Any, *arguments: Any) -> list[Any]:
    """These, and the variables that the function names, also through others of its module."""
    found, done = [function, *arguments], set[int]()
    home = getattr(function, "__globals__", {})
    for item in found:  # It grows as it goes.
        if isinstance(item, FunctionType | MethodType) and id(item) not in done:
            done.add(id(item))
            if getattr(item, "__globals__", None) is home:
                found += [item.__code__, *gc.get_referents(*item.__closure__ or ())]
        elif isinstance(item, CodeType):
            found += [home[name] for name in item.co_names if name in home]
            found += [inner for inner in item.co_consts if isinstance(inner, CodeType)]
    return found


def time_cell(
    run: Callable[[], Any],
    namespace: Namespace,
    code: str,
    quiet: Callable[[], Any] = lambda: redirect_stdout(io.StringIO()),
    *,
    flops: float | None = None,
    nbytes: float | None = None,
    budget: float | None = None,
    once: bool = False,
) -> Timing:
    """``run`` executes ``code`` in ``namespace``. Its first run is the one whose effects stay."""
    __tracebackhide__ = True
    flops, nbytes = positive(flops, "--flops"), positive(nbytes, "--nbytes")
    budget = positive(budget, "--budget") or sampling.BUDGET
    cell, seen = _Cell(run, namespace, code), list[events.Event]()
    with events.listen(seen.append):
        samples: sampling.Samples = (cell.run_once(),)
    launches = [event for event in seen if event.kind == "launch"]
    engine = engines.engine_for(launches[-1].device) if launches else _engine_of_mlx()
    remarks = ["It ran once, so this includes any compiling and warming up."] * once
    if own := sum(event.duration for event in launches if not event.details.get("enqueued")):
        remarks.append(
            f"In the first run, the workbench's kernels took {units.seconds(own)}. The rest is"
            " Python, MLX and copies: %%metal --bench, or k.bench, times a kernel alone."
        )
    if not once:
        with cell.undone(), quiet():
            samples = sampling.measure(cell, budget)
    work = nbytes or cell.nbytes, flops, peaks(engine, lazily=True)
    return Timing(
        "cell", engine.device, samples, True, *work, engine.slowdowns(), (*remarks, *busy())
    )


class _Cell(Staged):
    wall_time = True

    def __init__(self, run: Callable[[], Any], namespace: Namespace, code: str) -> None:
        self._run, self._namespace, self._code = run, namespace, code
        self._before = dict(namespace)
        self._first = LazyWork(namespace, code)
        self.nbytes = 0  # Of the arrays that it reads and makes.

    def run_once(self) -> float:
        __tracebackhide__ = True
        lazy = LazyWork(self._namespace, self._code)
        mx.eval(lazy.inputs())
        settle()
        start = sampling.clock()
        value = self._run()
        settle()
        paused = sampling.clock()
        made = lazy.made(value)  # Finding them is not the cell's work.
        start += sampling.clock() - paused
        mx.eval(made)
        settle()
        seconds = sampling.clock() - start
        self.nbytes = sum(x.nbytes for x in made) + sum(held.nbytes for held in lazy.buffers())
        return seconds

    def run(self, repeats: int = 1) -> float:
        __tracebackhide__ = True
        seconds = 0.0
        for _ in range(repeats):
            _rebind(self._namespace, self._before)
            seconds += self.run_once()
        return seconds

    @contextmanager
    def undone(self) -> Iterator[None]:
        """Afterwards the variables, and the arrays that the code reaches, are as they are now."""
        with ExitStack() as undo:
            undo.callback(_rebind, self._namespace, dict(self._namespace))
            for storage in self._first.buffers():
                undo.callback(storage.write, storage.snapshot().data)
            named = [value for name, value in self._before.items() if name in self._code]
            hosted = [v for v in named if type(v) is np.ndarray and v.flags.writeable]
            array: Any
            for array in (*self._first.inputs(), *hosted):
                undo.callback(array.__setitem__, ..., copy.copy(array))
            for tensor in (v.data for v in named if is_tensor(v) and not v.is_sparse):
                undo.callback(_restore, tensor, tensor.clone())
            yield

    def results(self) -> dict[str, mx.array]:
        return {}


def _restore(tensor: Any, saved: Any) -> None:
    if not tensor.equal(saved):  # An expanded one cannot be written.
        tensor.copy_(saved)


def _rebind(namespace: Namespace, bindings: Namespace) -> None:
    for name in namespace.keys() - bindings.keys():
        del namespace[name]
    namespace.update(bindings)


def _engine_of_mlx() -> Engine:
    best = engines.engine_for(engines.devices()[0])
    return best if best.lazy and mx.default_device() != mx.cpu else engines.engine_for("cpu")

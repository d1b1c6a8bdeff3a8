"""Makes launches and Python functions ready to be timed, without touching the user's data."""

import copy
import math
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.calls.buffer import Buffer
from workbench.calls.call import Call
from workbench.calls.values import is_record, is_tensor, to_array
from workbench.core.launch import Launch
from workbench.core.spelling import spelt
from workbench.engines.base import Staged
from workbench.tools.bench import sampling
from workbench.tools.reference import as_numpy
from workbench.tracing.recording import settle

_POISON = 113  # Every dtype holds it, and MLX fills all of a kernel's outputs with one number.


def stage(call: Call, fresh: bool | None = None) -> Staged:
    """With ``fresh``, each run starts from the arguments as they were given.

    That is the default for a kernel with atomics: a counter that grew from run to run would
    change its work, or lead it out of its arrays.
    """
    if fresh is None:
        fresh = any("atomic_" in text for _, text in call.launch.source.texts)
    staged = call.stage()
    return _Fresh(call, staged) if fresh else staged


class _Fresh(Staged):
    def __init__(self, call: Call, staged: Staged) -> None:
        self._call, self._staged, self._used = call, staged, False

    def run(self, repeats: int = 1) -> float:
        seconds = 0.0
        for _ in range(repeats):
            if self._used:
                self._staged.close()
                self._staged = self._call.stage()
            self._used = True
            seconds += self._staged.run()
        return seconds

    def results(self) -> dict[str, mx.array]:
        return self._staged.results()

    def close(self) -> None:
        self._staged.close()


class Function(Staged):
    """Times calls from the first to the end of the last one's lazy and queued work."""

    wall_time = True

    def __init__(self, call: Callable[[], Any]) -> None:
        self._call = call

    def run(self, repeats: int = 1) -> float:
        settle()
        start = sampling.clock()
        mx.eval([self._call() for _ in range(repeats)])
        settle()
        return sampling.clock() - start

    def results(self) -> dict[str, mx.array]:
        """A result that has no name goes by its place."""
        made = self._call()
        if not isinstance(made, Mapping):
            several = isinstance(made, tuple | list) and all(hasattr(m, "shape") for m in made)
            parts = made if several else () if made is None else (made,)
            made = {f"output {number}": part for number, part in enumerate(parts)}
        mx.eval(made := {name: _kept(value) for name, value in made.items()})
        return made


def for_function(value: Any) -> Any:
    """An argument as an MLX array, whatever holds its numbers, and apart from the caller's own."""
    if isinstance(value, Buffer):
        return value.array()
    if isinstance(value, mx.array):
        return copy.copy(value)
    if is_tensor(value) or (isinstance(value, np.ndarray) and not is_record(value)):
        return to_array(value.clone() if is_tensor(value) else value, "an input")
    return value


def _kept(value: Any) -> Any:
    """The next call may write to a Buffer or a NumPy array again."""
    return value if isinstance(value, mx.array) else as_numpy(value)[0].copy()


def first_run(call: Call) -> tuple[dict[str, mx.array], float, str]:
    """The results, the seconds taken, and a sentence on any elements that were left unwritten.

    Outputs with no ``init`` start as a poison. Where that survives, a run from zeros tells a
    true result from an element that the kernel never set.
    """
    blank = {output.name: output for output in call.launch.outputs if output.is_unset}
    floats = all(mx.issubdtype(output.dtype, mx.inexact) for output in blank.values())

    def run(init: float) -> tuple[dict[str, mx.array], float]:
        filled = (replace(output, init=init) for output in blank.values())
        with closing(call.with_arguments(filled).stage()) as staged:
            seconds = staged.run()
            return staged.results(), seconds

    def poisoned(array: mx.array) -> np.ndarray:
        values = as_numpy(array)[0]
        return np.isnan(values) if floats else values == values.dtype.type(_POISON)

    results, seconds = run(math.nan if floats else _POISON)
    suspects = {name: found for name in blank if (found := poisoned(results[name])).any()}
    again = run(0)[0] if suspects else {}
    for name, found in suspects.items():
        unset = found & (~poisoned(again[name]) if floats else as_numpy(again[name])[0] == 0)
        if count := np.count_nonzero(unset):
            problem = (
                f"it leaves {count:,} of the {unset.size:,} elements of {name!r} unwritten, or"
                f" reads them first. If that is meant, give {spelt('init=')}."
            )
            return results, seconds, problem
    return results, seconds, ""


def bytes_of(launch: Launch) -> int:
    """The size of its arrays: what it moves if it touches each element once."""
    return sum(argument.nbytes for argument in launch.arguments if not argument.is_constant)

"""Which arrays are a subject's results, and which of the reference's each is held against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.errors import LaunchError
from workbench.tools.reference import as_numpy, matches
from workbench.tools.verify.example import Example, is_array, leaves
from workbench.tools.verify.judge import Results
from workbench.tools.verify.subject import Run, Subject
from workbench.tools.verify.values import Refused


@dataclass(frozen=True)
class Outputs:
    names: Sequence[str]
    arguments: Sequence[str] = ()  # The names of all arguments, if the results are among them.

    def named(self, result: Any, args: tuple) -> Results:
        """What the subject or the reference gave: its result, or what it left in place."""
        if result is None and self.arguments:
            arrays = leaves(self.arguments, args)
            return {name: arrays[name] for name in self.names if name in arrays}
        if isinstance(result, Mapping):
            return result
        if len(several := _several(result)) != len(self.names):
            raise Refused(f"it gives {len(several)} arrays, for {', '.join(self.names)}")
        return dict(zip(self.names, several, strict=True))


def outputs_of(subject: Subject, example: Example, args: tuple, run: Run, want: Any) -> Outputs:
    """From the example's run, which left ``args`` as they are, and the reference's result."""
    last = run.launches[-1].outputs if run.launches else []
    if subject.is_kernel and last:
        return Outputs([output.name for output in last])
    if run.result is not None or last:
        result = run.result if isinstance(run.result, Mapping) else want
        if isinstance(result, Mapping):
            return Outputs(list(result))
        count = len(_several(result))
        return Outputs(["out"] if count == 1 else [f"output {n}" for n in range(count)])
    if isinstance(want, Mapping):
        return Outputs(list(want), example.names)
    now, before = (leaves(example.names, a) for a in (args, example.arguments(example.itself)))
    names = {a.name for launch in run.launches for a in launch.arguments if a.writable}
    writable = [
        name
        for name, value in now.items()
        if is_array(value) and (name in names or not subject.is_kernel) and _is_numbers(value)
    ]
    if not writable:
        raise LaunchError(f"{subject.name} returns nothing, and writes to no array of numbers.")
    count = len(writable if want is None else _several(want))
    changed = [name for name in writable if not matches(now[name], before[name], 0, 0)]
    # One that holds the answer already, from an earlier launch, does not change.
    holding = [name for name in writable if is_array(want) and matches(now[name], want)]
    fitting = (found for found in (writable, changed, holding) if len(found) == count)
    return Outputs(next(fitting, writable[-count:]), example.names)


def misfit(shapes: Mapping[str, tuple[int, ...]], wanted: Results) -> str:
    """Why results of these shapes cannot be compared with the reference's, or ""."""
    for name, want in wanted.items():
        if name not in shapes:
            return f"the reference names {name!r}, but the outputs are {', '.join(shapes)}"
        ours, theirs = shapes[name], as_numpy(want)[0]
        if ours != theirs.shape and theirs.ndim and not np.prod(ours) == theirs.size == 1:
            return f"{name} has shape {ours}, but its reference has {theirs.shape}"
    return ""


def _several(result: Any) -> Sequence[Any]:
    listed = isinstance(result, list) and result and all(map(is_array, result))
    return result if isinstance(result, tuple) or listed else [result]


def _is_numbers(array: Any) -> bool:
    return not getattr(array.dtype, "names", None) and getattr(array, "_records", None) is None

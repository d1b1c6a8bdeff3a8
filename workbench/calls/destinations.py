"""``into=``: a body's outputs go to arrays that the caller holds."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.calls import tensors
from workbench.calls.buffer import Buffer
from workbench.calls.call import Call
from workbench.calls.texture import Texture
from workbench.calls.values import is_tensor, shown, to_dtype
from workbench.core.arguments import Argument, InPlace, Input, Output
from workbench.core.dtypes import name_of
from workbench.core.spelling import spelt
from workbench.errors import LaunchError, did_you_mean


def by_output(given: Any, outputs: tuple[str, ...]) -> dict[str, Any]:
    """The arrays of ``into=``, by the name of their output."""
    option, names = spelt("into="), ", ".join(outputs)
    if not isinstance(given, Mapping):
        listed = given if isinstance(given, list | tuple) else [given]
        if len(listed) != len(outputs):
            raise LaunchError(f"{option} needs an array for each of {names}, or a dict by name.")
        given = dict(zip(outputs, listed, strict=True))
    for name in given.keys() - outputs:
        advice = did_you_mean(str(name), outputs)
        raise LaunchError(f"{option} names {shown(name)}, but the outputs are {names}.{advice}")
    found = {name: array for name, array in given.items() if array is not None}
    for name, array in found.items():
        if problem := _problem(array):
            raise LaunchError(
                f"{option} for {name!r} is {problem}. Give a wb.Buffer, a NumPy array or a torch"
                " tensor."
            )
    for (name, one), (other_name, other) in combinations(found.items(), 2):
        if _overlap(one, other):
            raise LaunchError(f"{option} gives {name!r} and {other_name!r} the same memory.")
    return found


def implied(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The launch options that follow from them, unless others are given."""
    on_devices = [array.device for array in arrays.values() if isinstance(array, Buffer)]
    return {
        "shape": {name: tuple(array.shape) for name, array in arrays.items()},
        "dtype": {name: _dtype(name, array) for name, array in arrays.items()},
        "device": on_devices[0] if on_devices else tensors.device_of(tensors.among((arrays,))),
    }


def redirected(call: Call, arrays: Mapping[str, Any]) -> Call:
    for output in call.launch.outputs:
        if (array := arrays.get(output.name)) is not None:
            shape, dtype = tuple(array.shape), _dtype(output.name, array)
            if (shape, dtype) != (output.shape, output.dtype):
                raise LaunchError(
                    f"{output.name!r} is {name_of(output.dtype)} of shape {output.shape}, but its"
                    f" {spelt('into=')} is {name_of(dtype)} of shape {shape}."
                )
    made = _Redirected(*call)
    made.arrays = arrays
    return made


class _Redirected(Call):
    """Only a run is redirected. The tools see plain outputs, and leave the arrays alone."""

    arrays: Mapping[str, Any]

    def run(self) -> list[Any]:
        arguments, held = list(self.launch.arguments), dict[str, Any]()
        loans = tensors.Loans(self.engine.device)
        for place, output in enumerate(arguments):
            if type(output) is Output and output.name in self.arrays:
                held[output.name] = loans.stand_in(self.arrays[output.name])
                arguments[place] = _argument(output, held[output.name])
        # An input must keep its values while the kernel writes.
        written = [argument for argument in arguments if argument.writable]
        arguments = [
            _copied(a) if not a.writable and any(_meet(a, other) for other in written) else a
            for a in arguments
        ]
        call = loans.repaying(self.changed(arguments=tuple(arguments)))
        filled = [o for o in self.launch.outputs if o.init is not None and o.name in held]
        if filled and not call.launch.is_empty:  # What cannot launch must not wipe the arrays.
            call.changed(warnings=())._validate()
            self.engine.prepare(call.launch)
        for output in filled:
            _fill(held[output.name], output.init)
        others = iter(call.run())
        names = [output.name for output in self.launch.outputs]
        return [self.arrays[name] if name in held else next(others) for name in names]


def _argument(output: Output, holder: Buffer | np.ndarray) -> Argument:
    if isinstance(holder, Buffer):
        return holder._resident(output.name, writable=True)
    bits = holder.view(np.uint16) if output.dtype == mx.bfloat16 else holder
    return InPlace(output.name, bits, output.dtype, writable=True)


def _meet(one: Argument, other: Argument) -> bool:
    if isinstance(one, InPlace) and isinstance(other, InPlace):
        return np.may_share_memory(one.array, other.array)
    return one.identity == other.identity


def _copied(argument: Argument) -> Argument:
    argument.copy_to(memory := np.empty(argument.nbytes, np.uint8))
    return Input(argument.name, argument.result(memory))


def _fill(holder: Buffer | np.ndarray, value: Any) -> None:
    if isinstance(holder, Buffer):
        holder.write(value)
    else:
        holder[...] = value


def _dtype(name: str, array: Any) -> mx.Dtype:
    return to_dtype(array.dtype, f"{spelt('into=')} for {name!r}")


def _problem(array: Any) -> str:
    if tensors.repeats(array):
        return "expanded, so that its elements share memory"
    if isinstance(array, np.ndarray):
        is_plain = array.flags.writeable and array.dtype.isnative
        return "" if is_plain else "read-only, or of the other byte order"
    if isinstance(array, Texture):
        return "a Texture, which only a whole file can write"
    if isinstance(array, Buffer) or is_tensor(array):
        return ""
    return "an MLX array, which cannot change" if isinstance(array, mx.array) else shown(array)


def _overlap(one: Any, other: Any) -> bool:
    one, other = tensors.viewed(one), tensors.viewed(other)
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return np.shares_memory(one, other)
    return one is other or (is_tensor(one) and is_tensor(other) and tensors.overlap(one, other))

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
from workbench.core.arguments import Argument, Bytes, InPlace, Input, Output, Resident
from workbench.core.dtypes import bits_of, name_of
from workbench.core.spelling import spelt
from workbench.errors import LaunchError, did_you_mean


def by_output(given: Any, outputs: tuple[str, ...]) -> dict[str, Any]:
    """The arrays of ``into=``, by the name of their output."""
    if type(given) is Buffer and len(outputs) == 1:  # As in a loop, where microseconds count.
        return {outputs[0]: given}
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


class Route:
    """How a call's outputs reach their arrays. It keeps no Buffer alive, so it can be remembered.

    It is ``repeated`` if it will only ever be given the same Buffers and numbers again.
    """

    def __init__(self, call: Call, arrays: Mapping[str, Any], repeated: bool) -> None:
        self.plain, self.outputs = call, call.launch.outputs
        for output in self.outputs:
            if (array := arrays.get(output.name)) is not None:
                _check_fit(output, array)
        self.filled = [o for o in self.outputs if o.init is not None and o.name in arrays]
        self.direct: Call | None = None
        if repeated and not _overwritten(arguments := _in_place(call, arrays)):
            self.direct = call.changed(arguments=tuple(map(_as_constant, arguments)))

    def to(self, arrays: Mapping[str, Any]) -> Call:
        made = _Redirected(*self.plain)
        made.route, made.arrays = self, arrays
        return made


class _Redirected(Call):
    """Only a run is redirected. The tools see plain outputs, and leave the arrays alone."""

    route: Route
    arrays: Mapping[str, Any]

    def run(self) -> list[Any]:
        route, arrays = self.route, self.arrays
        call, held = (route.direct, arrays) if route.direct else self._lent()
        if route.filled and not call.launch.is_empty:  # What cannot launch must not wipe them.
            call.changed(warnings=())._validate()
            self.engine.prepare(call.launch)
        for output in route.filled:
            _fill(held[output.name], output.init)
        others = iter(call.run())
        return [arrays[o.name] if o.name in arrays else next(others) for o in route.outputs]

    def _lent(self) -> tuple[Call, Mapping[str, Any]]:
        """The call that writes in place, and what it writes to."""
        loans = tensors.Loans(self.engine.device)
        held = {name: loans.stand_in(array) for name, array in self.arrays.items()}
        arguments = _in_place(self, held)
        # An input must keep its values while the kernel writes.
        copies = {argument: _copied(argument) for argument in _overwritten(arguments)}
        call = self.changed(arguments=tuple(copies.get(a, a) for a in arguments))
        return loans.repaying(call), held


def _check_fit(output: Output, array: Any) -> None:
    shape, dtype = tuple(array.shape), _dtype(output.name, array)
    if (shape, dtype) != (output.shape, output.dtype):
        raise LaunchError(
            f"{output.name!r} is {name_of(output.dtype)} of shape {output.shape}, but its"
            f" {spelt('into=')} is {name_of(dtype)} of shape {shape}."
        )


def _in_place(call: Call, held: Mapping[str, Any]) -> list[Argument]:
    return [
        _argument(a, held[a.name]) if type(a) is Output and a.name in held else a
        for a in call.launch.arguments
    ]


def _argument(output: Output, holder: Buffer | np.ndarray) -> Argument:
    argument: Argument
    if isinstance(holder, Buffer):
        argument = holder._resident(output.name, writable=True)
    else:
        bits = holder.view(np.uint16) if output.dtype == mx.bfloat16 else holder
        argument = InPlace(output.name, bits, output.dtype, writable=True)
    argument.replaces_output = output.is_unset
    return argument


def _overwritten(arguments: list[Argument]) -> list[Argument]:
    """The inputs that share memory with an output."""
    written = [argument for argument in arguments if argument.writable]
    return [a for a in arguments if not a.writable and any(_meet(a, other) for other in written)]


def _meet(one: Argument, other: Argument) -> bool:
    if isinstance(one, InPlace) and isinstance(other, InPlace):
        return np.may_share_memory(one.array, other.array)
    return one.identity == other.identity


def _copied(argument: Argument) -> Argument:
    if argument.storage and (twin := argument.storage.twin()):
        return Resident(argument.name, argument.shape, argument.dtype, twin, False, owner=twin)
    argument.copy_to(memory := np.empty(argument.nbytes, np.uint8))
    return Input(argument.name, argument.result(memory))


def _as_constant(argument: Argument) -> Argument:
    """A number needs neither MLX nor a copy at each launch."""
    if type(argument) is Input:
        return Bytes(argument.name, bits_of(argument.array).tobytes())
    return argument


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

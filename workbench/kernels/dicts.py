"""Fills a struct from a dict by member. The arrays that it points to become further arguments."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.calls.values import is_struct, shown, to_typed
from workbench.core.arguments import Address, Argument, Bytes, Table
from workbench.core.dtypes import bits_of
from workbench.core.launch import Parameter
from workbench.core.members import Array, DataType, Numbers, Pointer, Struct, dtype_of
from workbench.errors import LaunchError, did_you_mean
from workbench.kernels import binding

MAX_DEPTH = 64  # Of structs that point to structs.


def bind(
    parameters: Sequence[Parameter], values: Sequence[Any], layout: Callable[[str], DataType]
) -> tuple[Argument, ...]:
    """An argument for each parameter, and then one for each pointer in a dict."""
    arguments = []
    # A struct's pointers join the end of this list as it is walked.
    waiting: list[tuple[Parameter, Any, Pointer | None, int]]
    waiting = [(p, value, None, 0) for p, value in zip(parameters, values, strict=True)]
    for parameter, value, pointer, depth in waiting:
        if not is_struct(value) or parameter.dtype:
            arguments.append(binding.bind(parameter, value))
            continue
        if depth > MAX_DEPTH:
            name = parameter.name.partition(".")[0]
            raise LaunchError(f"the dicts given for {name!r} nest more than {MAX_DEPTH} deep.")
        filler = _Filler(parameter, value, pointer.target() if pointer else layout(parameter.name))
        addresses = []
        for offset, name, member, given in filler.pointers:
            addresses.append(Address(offset, len(waiting), member.itemsize))
            dtype = dtype_of(member.target())
            inner = Parameter(name, -1, member.writable, dtype, member.itemsize, True)
            waiting.append((inner, given, member, depth + 1))
        arguments.append(filler.argument(tuple(addresses)))
    return tuple(arguments)


class _Filler:
    """The bytes of one struct, or of a list of them, with null for each pointer."""

    def __init__(self, parameter: Parameter, value: Any, kind: DataType) -> None:
        self.pointers: list[tuple[int, str, Pointer, Any]] = []  # With offsets, names and values.
        self._parameter, self._has_pointers = parameter, False
        name, size = parameter.name, parameter.itemsize
        if not isinstance(value, Mapping) and parameter.pointer:
            kind, size = Array(kind, len(value), size), len(value) * size
        self._data = bytearray(size)
        self._fill(name, 0, kind, value)

    def argument(self, addresses: tuple[Address, ...]) -> Argument:
        name, writable = self._parameter.name, self._parameter.writable
        if self._has_pointers:
            return Table(name, bytes(self._data), addresses, writable)
        if writable:
            raise LaunchError(
                f"the kernel may write to {name!r}, but it was given a dict, which cannot change."
                " Pass a NumPy structured array or a wb.Buffer, or declare it const."
            )
        return Bytes(name, bytes(self._data))

    def _fill(self, name: str, offset: int, kind: DataType, value: Any) -> None:
        if isinstance(kind, Pointer):
            self._has_pointers = True
            self.pointers += [(offset, name, kind, value)] * (value is not None)
        elif isinstance(kind, Struct):
            _check_members(name, kind, value)
            for member, (start, inner) in kind.members.items():
                self._fill(f"{name}.{member}", offset + start, inner, value[member])
        elif isinstance(kind, Array):
            for index, item in enumerate(_items(name, kind, value)):
                self._fill(f"{name}[{index}]", offset + index * kind.stride, kind.element, item)
        elif isinstance(kind, Numbers):
            data = _numbers(name, kind, value)
            self._data[offset : offset + len(data)] = data
        else:
            raise LaunchError(
                f"a dict cannot give {name!r}, which is a union, a bit-field or of no known type."
                " Pass its struct as bytes or as a NumPy structured value."
            )


def _check_members(name: str, kind: Struct, value: Any) -> None:
    listed = ", ".join(kind.members)
    if not isinstance(value, Mapping):
        raise LaunchError(f"{name!r} is a struct. Pass a dict of {listed}, not {shown(value)}.")
    if unknown := [key for key in value if key not in kind.members]:
        hint = did_you_mean(str(unknown[0]), kind.members)
        raise LaunchError(f"{name!r} has no member {unknown[0]!r}.{hint} It has: {listed}.")
    if missing := [member for member in kind.members if member not in value]:
        raise LaunchError(
            f"the dict for {name!r} lacks {', '.join(missing)}. For a null pointer, give None."
        )


def _items(name: str, kind: Array, value: Any) -> Sequence[Any]:
    if isinstance(value, np.ndarray | mx.array) and dtype_of(kind):
        value = value.tolist()
    if not isinstance(value, list | tuple) or len(value) != kind.length:
        got = f"{len(value)}" if isinstance(value, list | tuple) else shown(value)
        raise LaunchError(f"{name!r} takes a list of {kind.length}, but got {got}.")
    return value


def _numbers(name: str, kind: Numbers, value: Any) -> bytes:
    if isinstance(value, np.ndarray | mx.array) and value.size <= kind.lanes:
        value = value.tolist()
    plural = f"{kind.lanes} numbers" if kind.lanes > 1 else "a number"
    if not isinstance(value, list | tuple | int | float | np.generic):
        raise LaunchError(f"{name!r} takes {plural}, not {shown(value)}.")
    array = to_typed(value, kind.dtype, repr(name))
    if array.ndim and array.size != kind.lanes:
        raise LaunchError(f"{name!r} takes {plural}, but got {array.size}.")
    return bits_of(array).tobytes() * (kind.lanes // array.size)

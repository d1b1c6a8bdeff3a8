"""Matches Python values to the parameters of a whole-file kernel."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.calls.buffer import Buffer
from workbench.calls.values import is_record, is_struct, shown, to_array, to_number, to_typed
from workbench.core.arguments import Argument, Bytes, InPlace, Input
from workbench.core.dtypes import BY_NAME, bits_of, name_of, to_bytes
from workbench.core.launch import Parameter
from workbench.core.textures import Sampler
from workbench.errors import LaunchError

_NUMBERS = (int, float, complex, np.number, np.bool_)
# A float2 may be a complex number, and a `char*` is often just bytes.
_ALIKE = {(mx.float32, 8, mx.complex64), (mx.int8, 1, mx.uint8)}


def bind(parameter: Parameter, value: Any) -> Argument:
    name, _, writable, dtype, itemsize, _, kind = parameter
    if kind != "buffer":
        return value  # textures.py has made it an argument.
    if isinstance(value, Buffer):
        resident = value._resident(name, writable)
        if value._records is not None:
            _check_records(parameter, value._records)
        elif dtype is None or resident.dtype != dtype or value._size * dtype.size < itemsize:
            _check_array(parameter, resident.dtype, value.nbytes)
        return resident
    if isinstance(value, np.ndarray):
        return _numpy(parameter, value)
    if is_struct(value):
        raise LaunchError(f"parameter {name!r} is no struct, so it cannot take a dict.")
    if isinstance(value, Sampler):
        raise LaunchError(
            f"parameter {name!r} is a buffer, but it was given a Sampler. Arguments go by name, or"
            " in this order: buffers, textures, samplers."
        )
    if writable:
        given = "an MLX array" if isinstance(value, mx.array) else shown(value)
        raise LaunchError(
            f"the kernel may write to {name!r}, but it was given {given}, which cannot change."
            " Pass a wb.Buffer or a NumPy array, or declare the parameter const."
        )
    if isinstance(value, _NUMBERS):
        _check_not_struct(parameter, value)
        assert dtype is not None
        data = to_bytes(to_number(value, dtype, f"parameter {name!r}"), dtype)
        return Bytes(name, data * (itemsize // dtype.size))  # Metal, too, fills a vector so.
    if isinstance(value, list | tuple):
        return _listed(parameter, value)
    if is_record(value):
        _check_records(parameter, value.dtype)
        return Bytes(name, value.tobytes())
    if isinstance(value, bytes | bytearray | memoryview) or hasattr(value, "_fields_"):  # ctypes
        data = bytes(value)
        _check_size(parameter, len(data))
        return Bytes(name, data)
    array = to_array(value, f"parameter {name!r}")
    _check_array(parameter, array.dtype, array.nbytes)
    return Input(name, array)


def check_apart(arguments: Sequence[Argument]) -> None:
    """NumPy arrays travel as copies, so of two that overlap only one's writes would come back."""
    written = [a for a in arguments if type(a) is InPlace and a.writable]
    for one, other in combinations(written, 2):
        if np.may_share_memory(one.array, other.array) and np.shares_memory(one.array, other.array):
            raise LaunchError(
                f"{one.name!r} and {other.name!r} share memory, and the kernel may write to both."
                " Pass one wb.Buffer for both, or separate arrays."
            )


def warnings(parameters: Sequence[Parameter], values: Sequence[Any]) -> Iterator[str]:
    """For pointers to vectors of 16 bytes or the like, which rows of three do not fill."""
    for parameter, value in zip(parameters, values, strict=True):
        dtype, shape = parameter.kind == "buffer" and parameter.dtype, getattr(value, "shape", ())
        if shape[1:][-1:] == (3,) and dtype and parameter.itemsize == 4 * dtype.size:
            yield (
                f"{parameter.name!r} has rows of 3, but a Metal vector of 3 takes the room of 4."
                " Declare it packed (packed_float3), or pad the rows."
            )


def _numpy(parameter: Parameter, array: np.ndarray) -> Argument:
    name, writable = parameter.name, parameter.writable
    if writable and not array.flags.writeable:
        raise LaunchError(
            f"the kernel may write to {name!r}, but its NumPy array is read-only, or its tensor is"
            " expanded. Pass a copy, or declare the parameter const."
        )
    if is_record(array):
        _check_records(parameter, array.dtype)
        if array.size == 1 and not writable:
            return Bytes(name, array.tobytes())
        try:
            return InPlace(name, array[..., None].view(np.uint8), mx.uint8, writable)
        except ValueError as error:
            raise LaunchError(f"parameter {name!r}: {error}") from None
    if array.dtype.isnative and (dtype := BY_NAME.get(array.dtype.name)):
        _check_array(parameter, dtype, array.nbytes)
        return InPlace(
            name, array.view(np.uint16) if dtype == mx.bfloat16 else array, dtype, writable
        )
    if writable:
        wanted = name_of(parameter.dtype or mx.float32)
        raise LaunchError(
            f"parameter {name!r} is written in place as {wanted}, but its array is {array.dtype}."
            f" Make the array with dtype=np.{wanted}."
        )
    return bind(parameter, to_array(array, f"parameter {name!r}"))


def _listed(parameter: Parameter, numbers: Sequence[Any]) -> Argument:
    name, _, _, dtype, itemsize, pointer, _ = parameter
    _check_not_struct(parameter, numbers)
    assert dtype is not None
    array, lanes = to_typed(numbers, dtype, f"parameter {name!r}"), itemsize // dtype.size
    if lanes == 4 and array.shape[-1] == 3:
        array = mx.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, 1)])
    if array.size % lanes or (not pointer and array.size != lanes):
        raise LaunchError(
            f"parameter {name!r} takes {lanes} number{'s' * (lanes > 1)}"
            f"{' at a time' * pointer}, but got {array.size}."
        )
    return Input(name, array) if pointer else Bytes(name, bits_of(array).tobytes())


def _check_array(parameter: Parameter, dtype: mx.Dtype, nbytes: int) -> None:
    wanted = parameter.dtype
    if wanted is not None and dtype != wanted and (wanted, parameter.itemsize, dtype) not in _ALIKE:
        raw = " For raw bytes, pass its .view(uint8)." if parameter.itemsize == 1 else ""
        raise LaunchError(
            f"parameter {parameter.name!r} holds {name_of(wanted)}, but it was given"
            f" {name_of(dtype)}. Convert the array with astype, or change the parameter.{raw}"
        )
    _check_size(parameter, nbytes)


def _check_size(parameter: Parameter, nbytes: int) -> None:
    if nbytes < parameter.itemsize and (nbytes or not parameter.pointer):
        raise LaunchError(
            f"parameter {parameter.name!r} takes {parameter.itemsize} bytes, but got {nbytes}."
            + " Metal pads a struct to the alignment of its members." * (parameter.dtype is None)
        )


def _check_records(parameter: Parameter, records: np.dtype) -> None:
    if parameter.itemsize > 1 and records.itemsize != parameter.itemsize:
        raise LaunchError(
            f"parameter {parameter.name!r} takes {parameter.itemsize} bytes, but got a record of"
            f" {records.itemsize}. Give the fields Metal's types, use np.dtype(..., align=True),"
            " and mind that a float3 takes 16 bytes."
        )


def _check_not_struct(parameter: Parameter, value: Any) -> None:
    if parameter.dtype is None:
        raise LaunchError(
            f"parameter {parameter.name!r} is a struct of {parameter.itemsize} bytes. Pass a dict,"
            f" bytes or a NumPy structured value, not {shown(value)}."
        )

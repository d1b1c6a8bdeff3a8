"""Turns what users pass into MLX's arrays and types."""

import math
import operator
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.core.dtypes import BY_NAME, NUMPY, SPELLINGS, name_of
from workbench.engines.base import Device
from workbench.errors import LaunchError, did_you_mean

MAX_INT = 2**31 - 1  # MLX holds sizes as ints.

_NO_STRUCTS = frozenset((mx.array, np.ndarray, int, float))


def shown(value: object) -> str:
    """A value, short enough for a message."""
    text = "a huge int" if isinstance(value, int) and value.bit_length() > 200 else repr(value)
    return text if len(text) <= 60 and "\n" not in text else f"a {type(value).__name__}"


def to_dtype(value: Any, what: str) -> mx.Dtype:
    """An MLX, NumPy or Python type, or the name of one in MLX or Metal."""
    if isinstance(value, mx.Dtype):
        name = name_of(value)
    elif isinstance(value, type):
        name = np.dtype(value).name if issubclass(value, np.number) else value.__name__
    else:
        name = value.name if isinstance(value, np.dtype) else str(value)
    name = name.strip().lower().rpartition(".")[2]
    if name in SPELLINGS:
        return SPELLINGS[name]
    if name in ("float64", "double", "complex128"):
        raise LaunchError(f"{what} is {name}, which Metal does not have. Use float32.")
    raise LaunchError(
        f"{what} must be a dtype such as mx.float32, not {shown(value)}."
        + did_you_mean(name, BY_NAME)
    )


def to_ints(value: Any, what: str) -> tuple[int, ...]:
    """One whole number, or a sequence of them."""
    if isinstance(value, np.ndarray | mx.array) and value.size <= 64:
        value = value.tolist()
    items = value if isinstance(value, tuple | list) else (value,)
    try:
        if not any(isinstance(item, bool) for item in items):
            return tuple(operator.index(item) for item in items)
    except TypeError:
        pass
    advice = " Divide with // to get one." if any(isinstance(x, float) for x in items) else ""
    raise LaunchError(f"{what} must be an int or a tuple of ints, not {shown(value)}.{advice}")


def to_shape(value: Any, what: str) -> tuple[int, ...]:
    shape = to_ints(value, what)
    if any(size < 0 for size in shape):
        raise LaunchError(f"{what} is {shown(value)}, but a size cannot be negative.")
    return shape


def check_fits(what: str, shape: tuple[int, ...], dtype: mx.Dtype, device: Device) -> None:
    limit = min(device.memory_size, device.info["max_buffer_length"])
    nbytes = math.prod(shape) * dtype.size
    if nbytes > limit:
        raise LaunchError(
            f"{what} of shape {shown(shape)} needs {min(nbytes, 10**30) / 1e9:,.1f} GB of memory,"
            f" but the largest buffer on {device} is {limit / 1e9:,.1f} GB."
        )
    if any(size > MAX_INT for size in shape):
        raise LaunchError(
            f"{what} has shape {shown(shape)}, but MLX allows at most {MAX_INT:,} along an axis."
        )


def to_array(value: Any, what: str) -> mx.array:
    """As ``mx.array`` converts it, but with float64 as float32."""
    if not isinstance(value, mx.array):
        try:
            value = _converted(value)
        except (TypeError, ValueError, RuntimeError, OverflowError, BufferError) as error:
            kind = f"array of {value.dtype}" if hasattr(value, "dtype") else type(value).__name__
            reason = f" ({error})" if isinstance(error, ValueError) else ""
            raise LaunchError(
                f"{what} must be an array, a list of numbers or a number,"
                f" but this {kind} cannot be made one{reason}."
            ) from None
    return value.astype(mx.float32, stream=mx.cpu) if value.dtype == mx.float64 else value


def pixels_of(value: Any) -> Any:
    """A PIL image as a NumPy array of greys or colours. Anything else stays as it is."""
    pil = sys.modules.get("PIL.Image")
    if not (pil and isinstance(value, pil.Image)):
        return value
    if value.mode not in ("L", "RGB", "RGBA", "F", "I") and not value.mode.startswith("I;16"):
        value = value.convert("L" if value.mode == "1" else "RGBA")
    return np.asarray(value)


def to_number(value: Any, dtype: mx.Dtype, what: str) -> bool | int | float | complex:
    """A Python number that ``dtype`` holds, to within rounding if it is a floating type."""
    if isinstance(value, np.generic | np.ndarray | mx.array) and value.size == 1:
        value = value.item()
    if not isinstance(value, int | float | complex):
        raise LaunchError(f"{what} must be a number, not {shown(value)}.")
    if isinstance(value, complex) and dtype == mx.complex64:
        return value
    if not isinstance(value, complex):
        if dtype in _FLOAT_LIMITS:
            if not _FLOAT_LIMITS[dtype] <= abs(value) < math.inf:
                return float(value)
        elif isinstance(value, int) or value.is_integer():
            low, high = _INT_LIMITS[dtype]
            if low <= value <= high:
                return bool(value) if dtype == mx.bool_ else int(value)
    raise LaunchError(f"{what} is {name_of(dtype)}, which cannot hold {shown(value)}.")


def to_typed(numbers: Any, dtype: mx.Dtype, what: str) -> mx.array:
    """A number, or nested lists of them, as an array of ``dtype``. Nothing may wrap or be cut."""
    try:
        items = np.array(numbers, object)
    except ValueError:
        raise LaunchError(f"{what} was given lists of unequal lengths.") from None
    flat = [to_number(item, dtype, what) for item in items.flat]
    held = np.array(flat, np.float32 if dtype == mx.bfloat16 else NUMPY[dtype])
    return mx.array(held.reshape(items.shape), dtype)


def is_tensor(value: Any) -> bool:
    """Whether it is torch's."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def resolved(tensor: Any) -> Any:
    """A tensor as DLPack can give it, with a type that Metal may have."""
    plain = tensor.detach().resolve_conj().resolve_neg()
    return plain.float() if plain.dtype == sys.modules["torch"].float64 else plain


def is_record(value: Any) -> bool:
    """Whether it is a NumPy structured array, or one element of one."""
    if not (isinstance(value, np.ndarray | np.void) and value.dtype.names):
        return False
    if value.dtype.hasobject:
        raise LaunchError("a structured array cannot hold Python objects on a device.")
    if value.dtype != value.dtype.newbyteorder("="):
        raise LaunchError(
            "a structured array has big-endian fields, and Metal's are little-endian."
            ' Convert it with x.astype(x.dtype.newbyteorder("=")).'
        )
    return True


def is_struct(value: Any) -> bool:
    """Whether it is a dict by member, or a list of them."""
    if type(value) in _NO_STRUCTS:  # Asking `Mapping` is slow, and each call asks.
        return False
    first = value[0] if isinstance(value, list | tuple) and value else value
    return isinstance(first, Mapping)


def members_of(name: str, value: Any, depth: int = 128) -> Iterator[tuple[str, Any]]:
    """The value and, in a dict by member, all that it holds, under names such as ``args.p[0]``."""
    yield name, value
    if isinstance(value, Mapping) and depth:
        for key, item in value.items():
            yield from members_of(f"{name}.{key}", item, depth - 1)
    elif isinstance(value, list | tuple) and depth and (name or is_struct(value)):
        for index, item in enumerate(value):
            yield from members_of(f"{name}[{index}]", item, depth - 1)


def _converted(value: Any) -> mx.array:
    if isinstance(value, list | tuple):
        try:
            return mx.array(value)
        except ValueError:  # It may hold NumPy's numbers or arrays.
            value = np.array(value)
    elif is_tensor(value):
        value = resolved(value).cpu().contiguous()
    elif not hasattr(value, "__dlpack__") and hasattr(value, "__array__"):
        value = np.asarray(value)
    if isinstance(value, np.ndarray):
        if value.dtype.name == "bfloat16":  # From ml_dtypes.
            return _converted(value.view(np.uint16)).view(mx.bfloat16)
        if not (value.dtype.isnative and value.flags.c_contiguous):
            value = value.astype(value.dtype.newbyteorder("="), order="C")
    return mx.array(value)


_INT_LIMITS = {d: (np.iinfo(t).min, np.iinfo(t).max) for d, t in NUMPY.items() if t.kind in "iu"}
_INT_LIMITS[mx.bool_] = 0, 1
# From these on, a value rounds to infinity.
_FLOAT_LIMITS = {
    mx.float16: 65520.0,
    mx.bfloat16: 2.0**128 - 2.0**119,
    **dict.fromkeys((mx.float32, mx.complex64), 2.0**128 - 2.0**103),
}

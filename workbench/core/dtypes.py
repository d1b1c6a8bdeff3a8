"""The element types that MLX and Metal share."""

from typing import Any

import mlx.core as mx
import numpy as np

# Spelled as MLX spells them in the signatures that it writes.
METAL_NAMES: dict[mx.Dtype, str] = {
    mx.bool_: "bool",
    mx.int8: "int8_t",
    mx.int16: "int16_t",
    mx.int32: "int32_t",
    mx.int64: "int64_t",
    mx.uint8: "uint8_t",
    mx.uint16: "uint16_t",
    mx.uint32: "uint32_t",
    mx.uint64: "uint64_t",
    mx.float16: "float16_t",
    mx.bfloat16: "bfloat16_t",
    mx.float32: "float",
    mx.complex64: "complex64_t",
}


def name_of(dtype: mx.Dtype) -> str:
    """``"float32"`` for ``mx.float32``."""
    return str(dtype).rpartition(".")[2]


BY_NAME: dict[str, mx.Dtype] = {name_of(dtype): dtype for dtype in METAL_NAMES}
SPELLINGS = {
    **{name.removesuffix("_t"): dtype for dtype, name in METAL_NAMES.items()},
    **{name: dtype for dtype, name in METAL_NAMES.items()},
    **BY_NAME,
    **{"half": mx.float16, "bfloat": mx.bfloat16, "complex": mx.complex64, "bool_": mx.bool_},
    **{"char": mx.int8, "short": mx.int16, "int": mx.int32, "long": mx.int64},
    **{"uchar": mx.uint8, "ushort": mx.uint16, "uint": mx.uint32, "ulong": mx.uint64},
}
# NumPy has no bfloat16, so its bits travel as uint16.
NUMPY = {d: np.dtype(np.uint16 if d == mx.bfloat16 else name) for name, d in BY_NAME.items()}


def bits_of(array: mx.array) -> np.ndarray:
    """The array's own memory and strides, once it is evaluated."""
    held = array.view(mx.uint16) if array.dtype == mx.bfloat16 else array
    return np.asarray(memoryview(held))  # type: ignore[arg-type]


def to_bytes(numbers: Any, dtype: mx.Dtype) -> bytes:
    """A number, or a list of them, as a kernel reads it."""
    if dtype == mx.bfloat16:
        return bits_of(mx.array(np.array(numbers, np.float32)).astype(dtype)).tobytes()
    return np.array(numbers, NUMPY[dtype]).tobytes()

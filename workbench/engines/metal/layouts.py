"""Numbers, and an input's `_shape`, `_strides` and `_ndim`, as the bytes that a kernel reads."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.core.dtypes import name_of
from workbench.core.launch import Layout


def layout_bytes(layout: Layout) -> bytes:
    """A copy is row-contiguous, whatever the strides of the original."""
    shape = layout.of.array.shape
    if layout.part == "ndim":
        return struct.pack("i", len(shape))
    if layout.part == "shape":
        return struct.pack(f"{len(shape)}i", *shape)
    return struct.pack(f"{len(shape)}q", *(math.prod(shape[i + 1 :]) for i in range(len(shape))))


def number_bytes(numbers: Sequence[Any], dtype: mx.Dtype) -> bytes:
    if dtype == mx.bfloat16:
        return np.array(mx.array(list(numbers), mx.float32).astype(dtype).view(mx.uint16)).tobytes()
    return np.array(numbers, name_of(dtype)).tobytes()

"""Launches of a body, for `wb.kernel` and for the emulated `mx.fast.metal_kernel`."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from workbench.calls.buffer import Buffer
from workbench.core.launch import Argument, Body, Bytes, InPlace, Input, Layout, Output, Source
from workbench.msl import signature
from workbench.msl.signature import InputType, Part


class Borrowed(NamedTuple):
    """A NumPy input for an engine that copies it anyway. Through MLX it would be copied twice."""

    array: np.ndarray
    dtype: mx.Dtype
    shape: tuple[int, ...]


Value = mx.array | Buffer | Borrowed


class Specialised(NamedTuple):
    """A body as a whole file, for one set of types."""

    body: Body
    source: Source
    entry: str
    layouts: tuple[tuple[Part, ...], ...]  # For each input.

    def arguments(self, values: Sequence[Value]) -> list[Argument]:
        """Those that come before the outputs."""
        arguments: list[Argument] = []
        contiguous = self.body.contiguous
        for name, value, parts in zip(self.body.inputs, values, self.layouts, strict=True):
            if isinstance(value, mx.array):
                arguments.append(given := Input(name, value, contiguous))
                if parts:
                    arguments += [Layout(f"{name}_{part}", given, part) for part in parts]
                continue
            if isinstance(value, Buffer):
                arguments.append(value._resident(name, writable=False))
            else:
                arguments.append(InPlace(name, value.array, writable=False))
            arguments += [Bytes(f"{name}_{part}", _layout(value.shape, part)) for part in parts]
        return arguments


def blank(outputs: Sequence[Output]) -> list[mx.array]:
    """What a launch of no threads leaves."""
    return [mx.full(output.shape, mx.array(output.init or 0, output.dtype)) for output in outputs]


def specialise(
    bare: Body,
    defines: tuple[tuple[str, str], ...],
    inputs: Sequence[Value],
    outputs: Sequence[mx.Dtype],
) -> Specialised:
    """``bare`` holds the user's own name and texts."""
    types = tuple(InputType.of(value.dtype, value.shape) for value in inputs)
    return _specialise(bare, repr(bare.template), defines, types, tuple(outputs))


@lru_cache(maxsize=512)
def _specialise(
    bare: Body,
    _template: str,  # As keys, True and 1 are the same.
    defines: tuple[tuple[str, str], ...],
    inputs: tuple[InputType, ...],
    outputs: tuple[mx.Dtype, ...],
) -> Specialised:
    body = signature.marked(bare, defines)
    entry, text = signature.whole_file(body, inputs, outputs)
    texts = ("source", bare.source), ("header", bare.header)
    source = Source(signature.GENERATED + text, texts, math=body.math, preamble=True)
    pairs = zip(body.inputs, inputs, strict=True)
    layouts = tuple(signature.layout_parts(body, name, kind) for name, kind in pairs)
    return Specialised(body, source, entry, layouts)


def _layout(shape: tuple[int, ...], part: Part) -> bytes:
    if part == "strides":
        return np.array([math.prod(shape[i + 1 :]) for i in range(len(shape))], np.int64).tobytes()
    return np.array(shape if part == "shape" else len(shape), np.int32).tobytes()

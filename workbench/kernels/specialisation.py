"""Makes a body a whole file, for `wb.kernel` and for the emulated `mx.fast.metal_kernel`."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import mlx.core as mx

from workbench.core.arguments import Argument, Layout, Part
from workbench.core.launch import Body, Source
from workbench.msl import signature
from workbench.msl.signature import InputType


class Specialised(NamedTuple):
    """A body as a whole file, for one set of types."""

    body: Body
    source: Source
    entry: str
    layouts: tuple[tuple[Part, ...], ...]  # For each input.

    def arguments(self, inputs: Sequence[Argument]) -> list[Argument]:
        """The inputs, each with the layouts that the body names."""
        arguments = []
        for given, parts in zip(inputs, self.layouts, strict=True):
            arguments.append(given)
            if parts:
                arguments += [Layout(given, part) for part in parts]
        return arguments


def specialise(
    bare: Body,
    defines: tuple[tuple[str, str], ...],
    inputs: Sequence[Argument],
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
    text = signature.GENERATED + text
    source = Source(text, texts, math=body.math, preamble=True, metal=bare.metal)
    pairs = zip(body.inputs, inputs, strict=True)
    layouts = tuple(signature.layout_parts(body, name, kind) for name, kind in pairs)
    return Specialised(body, source, entry, layouts)

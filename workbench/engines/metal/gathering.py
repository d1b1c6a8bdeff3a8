"""Fits a body with more than 31 buffers to MLX, by joining its arrays with MLX's own operations."""

import dataclasses
import math
from collections.abc import Callable
from functools import lru_cache

import mlx.core as mx

from workbench.core.arguments import Input, Output
from workbench.core.cache import digest
from workbench.core.launch import MAX_BUFFERS, Body, Launch
from workbench.errors import LaunchError
from workbench.msl import packing
from workbench.msl.declarations import BufferDeclaration, outline
from workbench.msl.packing import Slab

_LONGEST_AXIS = 2**31 - 1


def gather(launch: Launch, body: Body) -> tuple[Body, list[mx.array], list[Output], Callable]:
    """The packed body, its inputs and outputs, and what makes the user's outputs of those."""
    limit = min(int(mx.device_info().get("max_buffer_length", _LONGEST_AXIS)), _LONGEST_AXIS)
    places: dict[int, tuple[Slab, int]] = {}  # By argument.
    arrays = {
        index: a.array if isinstance(a, Input) else mx.array(list(a.compact().data), mx.uint8)
        for index, a in enumerate(launch.arguments)
        if not a.is_output
    }
    declared = _declared(launch.source.text, launch.entry)
    inputs: dict[Slab, mx.array] = {}
    for space in ("constant", "device"):
        members = {
            index: array for index, array in arrays.items() if declared[index].space == space
        }
        for group in _groups({index: array.nbytes for index, array in members.items()}, limit):
            slab = Slab(space, len(inputs))
            places |= {index: (slab, offset) for index, offset in group.items()}
            inputs[slab] = _join([members[index] for index in group], space)

    # Outputs keep their dtypes, which `init_value` is converted to.
    wanted = {index: a for index, a in enumerate(launch.arguments) if isinstance(a, Output)}
    if 1 + len(inputs) + len(wanted) <= MAX_BUFFERS:
        limit = 0  # Each gets a slab of its own.
    outputs: dict[Slab, Output] = {}
    for dtype in dict.fromkeys(output.dtype for output in wanted.values()):
        sizes = {i: o.nbytes for i, o in wanted.items() if o.dtype == dtype}
        for group in _groups(sizes, limit):
            slab, last = Slab("device", len(inputs) + len(outputs)), max(group)
            places |= {index: (slab, offset) for index, offset in group.items()}
            joined = ((group[last] + sizes[last]) // dtype.size,)
            outputs[slab] = Output(str(slab), joined if group[last] else wanted[last].shape, dtype)
    if 1 + len(inputs) + len(outputs) > MAX_BUFFERS:
        raise LaunchError(f"the arrays of {launch.name} do not fit in {packing.MAX_SLABS} slabs.")

    def scatter(made: list[mx.array]) -> list[mx.array]:
        slabs, parts = dict(zip(outputs, made, strict=True)), []
        for index, output in wanted.items():
            array, start = slabs[places[index][0]], places[index][1] // output.dtype.size
            if array.shape != output.shape:
                array = array[start : start + math.prod(output.shape)].reshape(output.shape)
            parts.append(array)
        return parts

    slabs, offsets = zip(*(places[index] for index in sorted(places)), strict=True)
    line = packing.prologue(declared, slabs)
    packed = dataclasses.replace(
        body,
        name=f"{body.name}_{digest(line)[:8]}",
        source=f"{line}\n{body.source}",
        inputs=(packing.OFFSETS, *map(str, inputs)),
        outputs=tuple(map(str, outputs)),
        atomic=False,
        contiguous=False,
    )
    table = mx.array(offsets, mx.uint64)
    return packed, [table, *inputs.values()], list(outputs.values()), scatter


@lru_cache(maxsize=256)
def _declared(text: str, entry: str) -> tuple[BufferDeclaration, ...]:
    """From the signature alone, which is sound whatever the user's own text is like."""
    start = text.index(f"[[kernel]] void {entry}(")
    return outline(text[start : text.index("{", start) + 1]).kernels[0].buffers


def _groups(sizes: dict[int, int], limit: int) -> list[dict[int, int]]:
    """For each slab, the byte offsets of its members."""
    groups: dict[int, dict[int, int]] = {}
    places = packing.arrange(list(sizes.values()), limit)
    for index, (number, offset) in zip(sizes, places, strict=True):
        groups.setdefault(number, {})[index] = offset
    return list(groups.values())


def _join(arrays: list[mx.array], space: str) -> mx.array:
    if len(arrays) == 1 and space == "device":
        return mx.contiguous(arrays[0])
    parts = []
    for array in arrays:
        parts.append(array.reshape(-1).view(mx.uint8))
        if gap := packing.padded(array.nbytes) - array.nbytes:
            parts.append(mx.zeros(gap, mx.uint8))
    slab = mx.concatenate(parts)
    # MLX binds only a short array as `constant`. This view is short, yet spans the whole slab.
    return slab[:: slab.size - 1] if space == "constant" else slab

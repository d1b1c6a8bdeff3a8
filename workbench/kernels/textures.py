"""Matches Python values to the texture and sampler parameters of a whole-file kernel."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx

from workbench.calls.buffer import Buffer
from workbench.calls.tensors import Loan
from workbench.calls.texture import Texture, layout_of, opaque, texels_of
from workbench.calls.values import is_struct, shown, to_array
from workbench.core.arguments import Argument, InPlace, Input, Resident
from workbench.core.dtypes import name_of
from workbench.core.launch import Constants, Parameter
from workbench.core.textures import (
    AXES,
    FORMATS,
    Sampler,
    SamplerState,
    TextureLayout,
    TextureSizes,
)
from workbench.errors import LaunchError

_FLOATS = "float", (mx.float32, mx.float16, mx.uint8, mx.uint16, mx.int8, mx.int16)
_SIGNED = "int", (mx.int32, mx.int16, mx.int8)
_UNSIGNED = "uint", (mx.uint32, mx.uint16, mx.uint8)
# By a texture's own type: what that is called, and the types that it can hold.
_HOLDS = {
    **dict.fromkeys((mx.float32, mx.float16), _FLOATS),
    **dict.fromkeys((mx.int32, mx.int16), _SIGNED),
    **dict.fromkeys((mx.uint32, mx.uint16), _UNSIGNED),
}


def bind(
    parameters: Sequence[Parameter], values: Sequence[Any], constants: Constants
) -> tuple[tuple[Any, ...], Constants]:
    """The values, with an `Argument` for each that is no buffer, and the launch's constants."""
    bound, layouts = list(values), dict[str, TextureLayout]()
    for place, (parameter, value) in enumerate(zip(parameters, values, strict=False)):
        if parameter.kind == "sampler":
            bound[place] = _sampler(parameter.name, value)
        elif parameter.kind in AXES:
            bound[place], layouts[parameter.name] = _texture(parameter, value)
    if not layouts:
        return tuple(bound), constants
    formats = FORMATS, tuple(layout.format for layout in layouts.values())
    return (*bound, TextureSizes(layouts)), Constants((*constants, formats))


def _sampler(name: str, value: Any) -> Argument:
    if not isinstance(value, Sampler):
        raise LaunchError(
            f"parameter {name!r} is a sampler, but it was given {shown(value)}. Pass a wb.Sampler."
            " Arguments go by name, or in this order: buffers, textures, samplers."
        )
    return SamplerState(name, value)


def _texture(parameter: Parameter, value: Any) -> tuple[Argument, TextureLayout]:
    name, kind = parameter.name, parameter.kind
    what = f"the image given for {name!r}"
    argument: Argument
    if is_lent := isinstance(value, Loan):
        tensor = value.tensor
        value = tensor if parameter.writable else Texture(tensor, value.device, kind=kind)
    if isinstance(value, Texture):
        layout = value._layout
        if layout.kind != kind:
            raise LaunchError(
                f"parameter {name!r} is a texture{kind}, but it was given a texture{layout.kind}."
                f" Make the Texture with kind={kind!r}."
            )
        argument = Resident(
            name, value.shape, value.dtype, value._storage(name), parameter.writable
        )
        argument.owner = value if is_lent else None
    elif isinstance(value, Buffer | Sampler | int | float | None) or is_struct(value):
        raise LaunchError(
            f"parameter {name!r} is a texture{kind}, but it was given {shown(value)}. Pass a"
            " wb.Texture. Arguments go by name, or in this order: buffers, textures, samplers."
        )
    elif parameter.writable:
        raise LaunchError(
            f"the kernel may write to the texture {name!r}, so it needs a wb.Texture. Make one with"
            " wb.Texture.zeros(shape, dtype) or wb.Texture(array), and read it with .array()."
        )
    elif isinstance(value, mx.array):  # It stays one, so that mx.grad sees that it is used.
        array = to_array(value, what)
        layout = layout_of(kind, array.shape, array.dtype, what)
        if layout.shape != array.shape:
            alpha = mx.full((*array.shape[:-1], 1), opaque(array.dtype), array.dtype)
            array = mx.concatenate([array, alpha], axis=-1)
        argument = Input(name, array)
    else:
        data, layout = texels_of(value, kind, what)
        argument = InPlace(name, data, layout.dtype, writable=False)
    assert parameter.dtype
    called, holds = _HOLDS[parameter.dtype]
    if layout.dtype not in holds:
        raise LaunchError(
            f"parameter {name!r} is a texture of {called}s, but it was given"
            f" {name_of(layout.dtype)}. It takes: {', '.join(map(name_of, holds))}."
        )
    return argument, layout

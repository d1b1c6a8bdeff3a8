"""`wb.Texture`: an image that stays on its device, for a kernel's texture parameters."""

import os
from typing import Any, NoReturn

import mlx.core as mx
import numpy as np

from workbench.calls.buffer import Buffer, engine_of, on_host
from workbench.calls.values import (
    check_fits,
    is_record,
    is_tensor,
    pixels_of,
    resolved,
    shown,
    to_dtype,
    to_shape,
    to_typed,
)
from workbench.core.dtypes import name_of
from workbench.core.textures import AXES, CHANNELS, DTYPES, TextureLayout
from workbench.engines import engine_for
from workbench.engines.base import Device, Engine
from workbench.errors import LaunchError, did_you_mean

# Apple's limits, which hold on every device.
MAX_SIDE = 16384
MAX_DEPTH = 2048  # Of an array's layers, and of each side of a 3-D texture.


class Texture(Buffer):
    """A copy of an array or a PIL image on a device, for a texture parameter. It is like a Buffer.

    Its shape is (height, width), or (height, width, channels) with 1, 2 or 4 channels. Three get an
    opaque alpha as a fourth. With ``kind`` "1d" it is (width), with "1d_array" (layers, width),
    with "2d_array" (layers, height, width) and with "3d" (depth, height, width), and channels may
    follow. A texture of floats sees uint8 as 0 to 1, and a texture of uints sees it as it is.
    """

    def __init__(
        self, array: Any, device: Device | str | None = None, *, kind: str | None = None
    ) -> None:
        if kind is None and isinstance(array, Texture):
            kind = array.kind
        if is_tensor(array) and array.is_cuda:
            self._from_card(resolved(array), engine_for(device), kind)
            return
        data, layout = texels_of(array, kind, "a Texture")
        self._make(engine_of(device, (array,)), layout)
        self._fill(data)

    @classmethod
    def zeros(
        cls,
        shape: Any,
        dtype: Any = mx.float32,
        device: Device | str | None = None,
        *,
        kind: str | None = None,
    ) -> "Texture":
        """A texture of zeros, but for the alpha that three channels get."""
        shape, texture = to_shape(shape, "shape"), cls.__new__(cls)
        layout = layout_of(kind, shape, to_dtype(dtype, "dtype"), "a Texture")
        texture._make(engine_for(device), layout)
        if layout.shape != shape:
            texture.write([0, 0, 0])
        return texture

    @property
    def kind(self) -> str:
        """One of "1d", "1d_array", "2d", "2d_array" and "3d"."""
        return self._layout.kind

    @property
    def channels(self) -> int:
        """The numbers in a texel: 1, 2 or 4."""
        return self._layout.channels

    def write(self, array: Any) -> None:
        """Replace the contents with an image of the same shape, one colour or one number."""
        if isinstance(array, list | tuple) and self.channels > 1 and np.ndim(array) == 1:
            colour, _ = on_host(to_typed(array, self._dtype, "this Texture"), "a colour")
            array = np.broadcast_to(colour, (*self._shape[:-1], len(colour)))
        array = pixels_of(array)
        if self.channels == 4 and np.shape(array) == (*self._shape[:-1], 3):
            array = self._with_alpha(array)
        super().write(array)

    def __repr__(self) -> str:
        place = "closed" if self.closed else f"on {self.device}"
        return f"<Texture {self.kind} {self._shape} {name_of(self._dtype)}, {place}>"

    def _make(self, engine: Engine, layout: TextureLayout) -> None:
        check_fits("a Texture", layout.shape, layout.dtype, engine.device)
        self._layout = layout
        self._hold(engine, engine.allocate_texture(layout), layout.shape, layout.dtype)

    def _with_alpha(self, colours: Any) -> Any:
        if is_tensor(colours) and colours.is_cuda:
            texels = colours.new_full(self._shape, opaque(self._dtype))
            texels[..., :3] = colours
            return texels
        if isinstance(colours, list | tuple):
            colours = to_typed(colours, self._dtype, "this Texture")
        return texels_of(colours, self.kind, "the image to write")[0]

    def _from_card(self, tensor: Any, engine: Engine, kind: str | None) -> None:
        shape, dtype = tuple(tensor.shape), to_dtype(tensor.dtype, "a Texture")
        self._make(engine, layout_of(kind, shape, dtype, "a Texture"))
        self.write(tensor)

    def _resident(self, name: str, writable: bool) -> NoReturn:
        raise LaunchError(
            f"{name!r} is a buffer, but it was given a Texture. Pass its .array(), or take it as a"
            f" texture{self.kind}<...> in a whole file."
        )


def texels_of(value: Any, kind: str | None, what: str) -> tuple[np.ndarray, TextureLayout]:
    """An image's numbers as a texture holds them, with no copy where there need be none."""
    if isinstance(value, str | os.PathLike):
        raise LaunchError(
            f"{what} must be an array or an image. Pass PIL.Image.open({shown(str(value))})."
        )
    if is_record(value := pixels_of(value)) or isinstance(value, bytes | bytearray):
        raise LaunchError(f"{what} must be an array of numbers or an image, not {shown(value)}.")
    data, dtype = on_host(value, what)
    layout = layout_of(kind, data.shape, dtype, what)
    if layout.shape != data.shape:
        data = np.concatenate([data, np.full_like(data[..., :1], opaque(dtype))], axis=-1)
    return data, layout


def opaque(dtype: mx.Dtype) -> int:
    """The alpha that a texture of floats sees as 1."""
    return mx.iinfo(dtype).max if mx.issubdtype(dtype, mx.integer) and dtype.size < 4 else 1


def layout_of(
    kind: str | None, shape: tuple[int, ...], dtype: mx.Dtype, what: str
) -> TextureLayout:
    """Of the texture that such an array makes, in which three channels have become four."""
    layout = TextureLayout(_kind_of(kind, shape), shape, dtype)
    axes = AXES[layout.kind]
    if len(shape) - len(axes) not in (0, 1) or layout.channels not in (*CHANNELS, 3):
        others = ' For layers or a volume, give kind="2d_array" or kind="3d".' * (kind is None)
        raise LaunchError(
            f"{what} has shape {shown(shape)}, but a texture{layout.kind} is ({', '.join(axes)}),"
            f" perhaps with 1 to 4 channels after that.{others}"
        )
    if dtype not in DTYPES:
        raise LaunchError(
            f"{what} is {name_of(dtype)}, which no texture holds. Convert it with astype to one"
            f" of: {', '.join(map(name_of, DTYPES))}."
        )
    for axis, size in zip(axes, shape, strict=False):
        most = MAX_DEPTH if axis == "layers" or layout.kind == "3d" else MAX_SIDE
        if not 0 < size <= most:
            raise LaunchError(
                f"{what} has shape {shown(shape)}, but the {axis} of a texture{layout.kind} must"
                f" be from 1 to {most:,}."
            )
    return layout._replace(shape=(*shape[:-1], 4)) if layout.channels == 3 else layout


def _kind_of(kind: object, shape: tuple[int, ...]) -> str:
    if kind is None:
        return "1d" if len(shape) == 1 else "2d"
    if (name := str(kind).lower().removeprefix("texture")) not in AXES:
        raise LaunchError(
            f"a Texture's kind cannot be {shown(kind)}.{did_you_mean(name, AXES)} It may be:"
            f" {', '.join(AXES)}. Cubes, depth, multisampling and mipmaps are not supported."
        )
    return name

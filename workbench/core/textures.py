"""What a launch knows of its textures and samplers. Their texels are arguments as any array is."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import mlx.core as mx

from workbench.core.arguments import Bytes
from workbench.errors import LaunchError, did_you_mean

# These are all numbered as in metal_texture.h and metal_sampler.h.
AXES = {
    "1d": ("width",),
    "1d_array": ("layers", "width"),
    "2d": ("height", "width"),
    "2d_array": ("layers", "height", "width"),
    "3d": ("depth", "height", "width"),
}
DTYPES = mx.uint8, mx.uint16, mx.uint32, mx.int8, mx.int16, mx.int32, mx.float16, mx.float32
CHANNELS = 1, 2, 4
FILTERS = "nearest", "linear"
ADDRESSES = "clamp_to_edge", "clamp_to_zero", "clamp_to_border", "repeat", "mirrored_repeat"
BORDERS = "transparent_black", "opaque_black", "opaque_white"

# No name in Metal has a space, so these cannot be a user's.
FORMATS = "texture formats"  # Among a launch's constants: the `format` of each texture.
SIZES = "texture sizes"  # The last parameter of a kernel that takes textures.


class TextureLayout(NamedTuple):
    """How an array's elements make up a texture."""

    kind: str
    shape: tuple[int, ...]  # Its `AXES`, and then perhaps its channels.
    dtype: mx.Dtype

    @property
    def size(self) -> tuple[int, ...]:
        """Along each of a kernel's coordinates, from x. An array's layer comes last."""
        return self.shape[: len(AXES[self.kind])][::-1]

    @property
    def channels(self) -> int:
        return self.shape[-1] if len(self.shape) > len(AXES[self.kind]) else 1

    @property
    def format(self) -> int:
        return DTYPES.index(self.dtype) * len(CHANNELS) + CHANNELS.index(self.channels)


def texel_bytes(format: int) -> int:
    dtype, channels = divmod(format, len(CHANNELS))
    return DTYPES[dtype].size * CHANNELS[channels]


class TextureSizes(Bytes):
    """The argument for `SIZES`. Off a Mac, it is where a kernel finds them."""

    def __init__(self, layouts: Mapping[str, TextureLayout]) -> None:
        sizes = [(*layout.size, 1, 1)[:3] for layout in layouts.values()]
        super().__init__(SIZES, b"".join(struct.pack("3I", *size) for size in sizes))
        self.layouts = layouts


@dataclass(frozen=True)
class Sampler:
    """How a kernel's ``sampler`` parameter reads a texture.

    ``filter`` is "nearest" or "linear". ``address`` says what lies outside the texture:
    "clamp_to_edge", "clamp_to_zero", "clamp_to_border", "repeat" or "mirrored_repeat". Coordinates
    run from 0 to 1 if ``normalized``, and else count pixels. ``border`` is the colour for
    "clamp_to_border": "transparent_black", "opaque_black" or "opaque_white".
    """

    filter: str = "nearest"
    address: str = "clamp_to_edge"
    normalized: bool = True
    border: str = "transparent_black"

    def __post_init__(self) -> None:
        _check_choice("filter", self.filter, FILTERS)
        _check_choice("address", self.address, ADDRESSES)
        _check_choice("border", self.border, BORDERS)
        if not isinstance(self.normalized, int):
            raise LaunchError(f"a Sampler's normalized is True or False, not {self.normalized!r}.")
        if not self.normalized and "repeat" in self.address:
            raise LaunchError(
                f"Metal has no {self.address!r} in pixel coordinates. Use normalized=True, or an"
                " address that clamps."
            )


class SamplerState(Bytes):
    """A `Sampler` as an argument. Its bytes are the `sampling` of metal_sampler.h."""

    def __init__(self, name: str, sampler: Sampler) -> None:
        addresses = [ADDRESSES.index(sampler.address)] * 3
        rest = FILTERS.index(sampler.filter), BORDERS.index(sampler.border), not sampler.normalized
        super().__init__(name, bytes((*addresses, *rest)))
        self.sampler = sampler


def _check_choice(what: str, value: object, choices: tuple[str, ...]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise LaunchError(
            f"a Sampler's {what} cannot be {value!r}.{did_you_mean(str(value), choices)}"
            f" It may be: {', '.join(choices)}."
        )

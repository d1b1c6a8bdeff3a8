"""Metal's own textures and samplers."""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.core.arguments import Argument, Memory
from workbench.core.finaliser import Finaliser
from workbench.core.launch import Constants, Launch, Parameter
from workbench.core.textures import AXES, FORMATS, Sampler, SamplerState, TextureLayout
from workbench.engines.metal.api import Metal, device, objc
from workbench.engines.metal.pipelines import TEXTURE_TYPES
from workbench.engines.metal.queue import Resources
from workbench.engines.metal.storage import TextureStorage
from workbench.errors import LaunchError

_CHANNELS = {1: "R", 2: "RG", 4: "RGBA"}
_FILTERS = {
    "nearest": Metal.MTLSamplerMinMagFilterNearest,
    "linear": Metal.MTLSamplerMinMagFilterLinear,
}
_ADDRESSES = {
    "clamp_to_edge": Metal.MTLSamplerAddressModeClampToEdge,
    "clamp_to_zero": Metal.MTLSamplerAddressModeClampToZero,
    "clamp_to_border": Metal.MTLSamplerAddressModeClampToBorderColor,
    "repeat": Metal.MTLSamplerAddressModeRepeat,
    "mirrored_repeat": Metal.MTLSamplerAddressModeMirrorRepeat,
}
_BORDERS = {
    "transparent_black": Metal.MTLSamplerBorderColorTransparentBlack,
    "opaque_black": Metal.MTLSamplerBorderColorOpaqueBlack,
    "opaque_white": Metal.MTLSamplerBorderColorOpaqueWhite,
}


class Image:
    """One `MTLTexture`. Queued launches refer to it, so it is freed only after them."""

    def __init__(self, layout: TextureLayout) -> None:
        sizes = dict(zip(AXES[layout.kind], layout.shape, strict=False))
        self._layout, self._layers = layout, sizes.get("layers", 1)
        self._size = sizes["width"], sizes.get("height", 1), sizes.get("depth", 1)
        self.nbytes = math.prod(layout.shape) * layout.dtype.size
        self._format = _pixel_format(layout, normalized=True)
        usage = Metal.MTLTextureUsageShaderRead | Metal.MTLTextureUsageShaderWrite
        if self._format != _pixel_format(layout, normalized=False):
            usage |= Metal.MTLTextureUsagePixelFormatView
        with objc.autorelease_pool():
            descriptor = Metal.MTLTextureDescriptor.alloc().init()
            descriptor.setTextureType_(TEXTURE_TYPES[layout.kind])
            descriptor.setPixelFormat_(self._format)
            descriptor.setWidth_(self._size[0])
            descriptor.setHeight_(self._size[1])
            descriptor.setDepth_(self._size[2])
            descriptor.setArrayLength_(self._layers)
            descriptor.setStorageMode_(Metal.MTLStorageModeShared)
            descriptor.setUsage_(usage)
            self._handle = device().newTextureWithDescriptor_(descriptor)
        if self._handle is None:
            raise LaunchError(f"Metal cannot allocate a texture of {self.nbytes:,} bytes.")
        purge = partial(self._handle.setPurgeableState_, Metal.MTLPurgeableStateEmpty)
        self._finaliser = Finaliser(purge)

    def handle_for(self, parameter: Parameter) -> Any:
        """A texture of integers sees them as they are, and one of floats sees them normalised."""
        wanted = _pixel_format(self._layout, parameter.dtype in (mx.float32, mx.float16))
        if wanted == self._format:
            return self._handle
        with objc.autorelease_pool():
            return self._handle.newTextureViewWithPixelFormat_(wanted)

    def write(self, data: Memory) -> None:
        replace = self._handle.replaceRegion_mipmapLevel_slice_withBytes_bytesPerRow_bytesPerImage_
        for layer, part, region, row, image in self._parts(data):
            replace(region, 0, layer, part, row, image)

    def read(self, into: Memory) -> None:
        get = self._handle.getBytes_bytesPerRow_bytesPerImage_fromRegion_mipmapLevel_slice_
        for layer, part, region, row, image in self._parts(into):
            get(part, row, image, region, 0, layer)

    def _parts(self, memory: Memory) -> Iterator[tuple[int, memoryview, Any, int, int]]:
        """For each layer. Metal wants a stride of 0 along an axis that the texture lacks."""
        kind, (width, height, _) = self._layout.kind, self._size
        region = Metal.MTLRegion(Metal.MTLOrigin(0, 0, 0), Metal.MTLSize(*self._size))
        row = width * self._layout.channels * self._layout.dtype.size
        strides = row * ("1d" not in kind), row * height * (kind == "3d")
        for layer, part in enumerate(np.frombuffer(memory, np.uint8).reshape(self._layers, -1)):
            yield layer, part.data, region, *strides


def bind_textures(
    launch: Launch, parameters: Sequence[Parameter], private: bool
) -> tuple[Resources, list[tuple[Argument, Image]]]:
    """With the copies that the kernel may write. A `Texture` is copied only if ``private``."""
    resources, written, copies = Resources([], [], []), [], dict[Hashable, Image]()
    for argument, parameter in zip(launch.arguments, parameters, strict=False):
        if type(argument) is SamplerState:
            resources.samplers.append((parameter.slot, _sampler(argument.sampler)))
        if parameter.kind not in AXES:
            continue
        layout = launch.textures[argument.name]
        if type(argument.storage) is TextureStorage and not private:
            image = argument.storage.place
        elif (key := (argument.identity, layout)) in copies:
            image = copies[key]
        else:
            image = copies[key] = Image(layout)
            argument.copy_to(memory := np.empty(image.nbytes, np.uint8))
            image.write(memory)
        if argument.writable and image in copies.values():
            written.append((argument, image))
        resources.textures.append((parameter.slot, image.handle_for(parameter)))
        resources.owners.append(image)
    return resources, written


def without_formats(launch: Launch) -> Launch:
    """Only the other engines compile for them."""
    if not (launch.constants and launch.constants[-1][0] == FORMATS):
        return launch
    return launch._replace(constants=Constants(launch.constants[:-1]))


def _pixel_format(layout: TextureLayout, normalized: bool) -> int:
    bits = 8 * layout.dtype.size
    sign = "U" if mx.issubdtype(layout.dtype, mx.unsignedinteger) else "S"
    number = sign + ("norm" if normalized and bits < 32 else "int")
    number = "Float" if mx.issubdtype(layout.dtype, mx.floating) else number
    return getattr(Metal, f"MTLPixelFormat{_CHANNELS[layout.channels]}{bits}{number}")


@cache
def _sampler(sampler: Sampler) -> Any:
    with objc.autorelease_pool():
        descriptor = Metal.MTLSamplerDescriptor.alloc().init()
        descriptor.setMinFilter_(_FILTERS[sampler.filter])
        descriptor.setMagFilter_(_FILTERS[sampler.filter])
        descriptor.setSAddressMode_(_ADDRESSES[sampler.address])
        descriptor.setTAddressMode_(_ADDRESSES[sampler.address])
        descriptor.setRAddressMode_(_ADDRESSES[sampler.address])
        descriptor.setBorderColor_(_BORDERS[sampler.border])
        descriptor.setNormalizedCoordinates_(bool(sampler.normalized))
        return device().newSamplerStateWithDescriptor_(descriptor)

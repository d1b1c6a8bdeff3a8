"""Metal's textures and samplers for `fake_metal`. Numbers and rules follow Metal's headers."""

import copy
from collections import namedtuple
from types import SimpleNamespace

import mlx.core as mx
import numpy as np

from workbench.core.arguments import InPlace
from workbench.core.dtypes import BY_NAME
from workbench.core.textures import FORMATS, Sampler, SamplerState, TextureLayout, TextureSizes

MTLOrigin = namedtuple("MTLOrigin", "x y z")
MTLRegion = namedtuple("MTLRegion", "origin size")

KINDS = {0: "1d", 1: "1d_array", 2: "2d", 3: "2d_array", 7: "3d"}
TYPES = "1D 1DArray 2D 2DArray 2DMultisample Cube CubeArray 3D 2DMultisampleArray TextureBuffer"
ADDRESSES = {
    0: ("ClampToEdge", "clamp_to_edge"),
    2: ("Repeat", "repeat"),
    3: ("MirrorRepeat", "mirrored_repeat"),
    4: ("ClampToZero", "clamp_to_zero"),
    5: ("ClampToBorderColor", "clamp_to_border"),
}
BORDERS = "transparent_black", "opaque_black", "opaque_white"
# Where each family of pixel formats starts, by channels and bits, and how far on each member is.
FAMILIES = {"R": (10, 20, 50), "RG": (30, 60, 100), "RGBA": (70, 110, 120)}
MEMBERS = {"Unorm": (0, "uint"), "Snorm": (2, "int"), "Uint": (3, "uint"), "Sint": (4, "int")}
MEMBERS["Float"] = 5, "float"
PixelFormat = namedtuple("PixelFormat", "name channels dtype number")
PIXEL_FORMATS = {
    first + step: PixelFormat(f"{letters}{bits}{number}", len(letters), f"{dtype}{bits}", number)
    for letters, firsts in FAMILIES.items()
    for first, bits in zip(firsts, (8, 16, 32), strict=True)
    for number, (step, dtype) in MEMBERS.items()
    if (bits, number) not in ((8, "Float"), (32, "Unorm"), (32, "Snorm"))
}
READ, WRITE, VIEW = 1, 2, 16


def descriptor(**defaults):
    """A class whose objects have a setter for each of these, and no other."""

    def init():
        values = dict(defaults)
        setters = {
            f"set{key}_": lambda value, key=key: values.update({key: value}) for key in values
        }
        return SimpleNamespace(values=values, **setters)

    return SimpleNamespace(alloc=lambda: SimpleNamespace(init=init))


NAMES = {
    "MTLOrigin": MTLOrigin,
    "MTLRegion": MTLRegion,
    "MTLTextureDescriptor": descriptor(
        **{"TextureType": 2, "PixelFormat": 70, "StorageMode": 1, "Usage": READ},
        **dict.fromkeys(("Width", "Height", "Depth", "ArrayLength"), 1),
    ),
    "MTLSamplerDescriptor": descriptor(
        **dict.fromkeys(("MinFilter", "MagFilter", "BorderColor"), 0),
        **dict.fromkeys(("SAddressMode", "TAddressMode", "RAddressMode"), 0),
        NormalizedCoordinates=True,
    ),
    "MTLBindingTypeTexture": 2,
    "MTLBindingTypeSampler": 3,
    "MTLStorageModeShared": 0,
    "MTLTextureUsageShaderRead": READ,
    "MTLTextureUsageShaderWrite": WRITE,
    "MTLTextureUsagePixelFormatView": VIEW,
    "MTLSamplerMinMagFilterNearest": 0,
    "MTLSamplerMinMagFilterLinear": 1,
    **{f"MTLTextureType{name}": number for number, name in enumerate(TYPES.split())},
    **{f"MTLSamplerAddressMode{name}": number for number, (name, _) in ADDRESSES.items()},
    **{f"MTLSamplerBorderColor{b.title().replace('_', '')}": n for n, b in enumerate(BORDERS)},
    **{f"MTLPixelFormat{each.name}": number for number, each in PIXEL_FORMATS.items()},
}


class Texture:
    """It starts with garbage."""

    def __init__(self, descriptor):
        given = SimpleNamespace(**descriptor.values)
        self.kind, self.format = KINDS[given.TextureType], PIXEL_FORMATS[given.PixelFormat]
        self.usage, self.size = given.Usage, (given.Width, given.Height, given.Depth)
        assert given.StorageMode == 0
        assert given.Height == 1 or "1d" not in self.kind
        assert given.Depth == 1 or self.kind == "3d"
        assert given.ArrayLength == 1 or "array" in self.kind
        shape = given.ArrayLength, *self.size[::-1], self.format.channels
        self.data, self.purged = np.full(shape, 99, self.format.dtype), []

    def newTextureViewWithPixelFormat_(self, number):
        view = copy.copy(self)
        view.format = PIXEL_FORMATS[number]
        assert self.usage & VIEW and view.format[1:3] == self.format[1:3]
        return view

    def setPurgeableState_(self, state):
        self.purged.append(state)

    def replaceRegion_mipmapLevel_slice_withBytes_bytesPerRow_bytesPerImage_(
        self, region, level, layer, data, row, image
    ):
        self.bytes_of(region, level, layer, row, image)[:] = np.frombuffer(data, np.uint8)

    def getBytes_bytesPerRow_bytesPerImage_fromRegion_mipmapLevel_slice_(
        self, into, row, image, region, level, layer
    ):
        np.frombuffer(into, np.uint8)[:] = self.bytes_of(region, level, layer, row, image)

    def bytes_of(self, region, level, layer, row, image):
        assert isinstance(region, MTLRegion) and region == ((0, 0, 0), self.size) and level == 0
        assert row == (0 if "1d" in self.kind else self.data[0, 0, 0].nbytes)
        assert image == (self.data[0, 0].nbytes if self.kind == "3d" else 0)
        assert not self.purged
        return self.data[layer].reshape(-1).view(np.uint8)


def sampler(descriptor):
    given = SimpleNamespace(**descriptor.values)
    assert given.MinFilter == given.MagFilter
    assert given.SAddressMode == given.TAddressMode == given.RAddressMode
    filter, address = ("nearest", "linear")[given.MagFilter], ADDRESSES[given.SAddressMode][1]
    return Sampler(filter, address, given.NormalizedCoordinates, BORDERS[given.BorderColor])


def reflected(parameter, data_types):
    """What the binding of a texture or a sampler tells."""
    if parameter.kind == "sampler":
        return {"type": 3}
    numbers = {kind: number for number, kind in KINDS.items()}
    return parameter.kind in numbers and {
        "type": 2,
        "access": 2 * parameter.writable,
        "textureType": numbers[parameter.kind],
        "textureDataType": data_types[parameter.dtype],
        "arrayLength": 1,
        "isDepthTexture": False,
    }


def arguments(parameters, bound):
    """Those that follow the buffers on the CPU engine, and the constants that go with them."""
    found, layouts = [], {}
    for parameter in parameters:
        name = parameter.name
        if parameter.kind == "sampler":
            found.append(SamplerState(name, bound["sampler", parameter.slot]))
        elif parameter.kind in KINDS.values():
            texture = bound["texture", parameter.slot]
            assert not texture.purged, "a queued launch uses a purged texture"
            assert texture.kind == parameter.kind
            assert texture.usage & (WRITE if parameter.writable else READ)
            is_integer = texture.format.number in ("Uint", "Sint")
            assert is_integer == mx.issubdtype(parameter.dtype, mx.integer)
            layers, depth, height, *rest = texture.data.shape
            outer = {"1d": (), "1d_array": (layers,), "2d": (height,), "3d": (depth, height)}
            data = texture.data.reshape(*outer.get(texture.kind, (layers, height)), *rest)
            layouts[name] = TextureLayout(texture.kind, data.shape, BY_NAME[data.dtype.name])
            found.append(InPlace(name, data, layouts[name].dtype, parameter.writable))
    if not layouts:
        return found, ()
    formats = tuple(layout.format for layout in layouts.values())
    return [*found, TextureSizes(layouts)], [(FORMATS, formats)]

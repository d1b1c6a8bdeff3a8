"""Textures and samplers, against a model in NumPy. On a Mac they are Metal's own."""

from itertools import product
from typing import Any

import numpy as np

import workbench as wb
from workbench.cli.selftest.checks import METAL, Checks, case, equal
from workbench.core.textures import ADDRESSES, BORDERS, FILTERS, Sampler

SHAPES = {"1d": (7,), "1d_array": (3, 7), "2d": (5, 7), "2d_array": (3, 5, 7), "3d": (3, 5, 7)}
SAMPLERS = [
    Sampler(filter, address, normalized, border)
    for filter, address, normalized in product(FILTERS, ADDRESSES, (True, False))
    for border in (BORDERS if address == "clamp_to_border" else BORDERS[:1])
    if normalized or "repeat" not in address
]

_REACH = 12  # In texels, of the coordinates beyond each edge.
_WEIGHTS = 3 / 256  # A GPU blends with weights of 8 bits, along each axis.
_PADDING = {"clamp_to_edge": "edge", "repeat": "wrap", "mirrored_repeat": "symmetric"}
_COLOURS = dict(zip(BORDERS, [(0, 0, 0, 0), (0, 0, 0, 1), (1, 1, 1, 1)], strict=True))
_TYPES = {
    "float": "uint8 int8 uint16 int16 float16 float32",
    "half": "uint8 float16",
    "int": "int8 int16 int32",
    "uint": "uint8 uint16 uint32",
}


def sampled(
    colours: np.ndarray, at: np.ndarray, sampler: Sampler, addresses: tuple[str, ...] = ()
) -> np.ndarray:
    """What a sampler finds ``at`` these places, which count texels from x on.

    The picture is first padded all round, so that no index has to be wrapped or clamped.
    """
    axes, pad = at.shape[1], _REACH + 4
    for axis, address in enumerate(addresses or (sampler.address,) * axes):
        widths = [(pad, pad) if n == axes - 1 - axis else (0, 0) for n in range(axes + 1)]
        if address in _PADDING:
            colours = np.pad(colours, widths, _PADDING[address])  # type: ignore[call-overload]
        else:
            border = _COLOURS[sampler.border if address == "clamp_to_border" else BORDERS[0]]
            inside = np.pad(np.ones(colours.shape, bool), widths)
            colours = np.where(inside, np.pad(colours, widths), border)
    at = at[:, ::-1].astype(float) + pad
    if sampler.filter == "nearest":
        return colours[tuple(at.astype(int).T)]
    total = np.zeros((len(at), 4))
    for corner in product((-0.5, 0.5), repeat=axes):
        texel = (at + corner).astype(int)
        total += np.prod(1 - abs(texel + 0.5 - at), axis=1)[:, None] * colours[tuple(texel.T)]
    return total


def places(size: tuple[int, ...], count: int = 400) -> np.ndarray:
    """Half of them near the texture. None is so near a texel's edge or centre as to be in doubt."""
    random, reach = np.random.default_rng(0), np.resize([1, _REACH], count)[:, None]
    texels = random.integers(-reach, np.add(size, reach))
    return (
        texels + random.integers(0, 2, texels.shape) / 2 + random.uniform(0.05, 0.45, texels.shape)
    )


def library(device: str, **defines: Any) -> Any:
    return wb.compile(METAL / "textures.metal", defines={"T": "float", **defines}, device=device)


def sampling(device: str, kind: str, tolerance: float = _WEIGHTS) -> Checks:
    shape, is_array = SHAPES[kind], kind.endswith("array")
    size, layer = shape[is_array:][::-1], 1
    colours = np.random.default_rng(1).random((*shape, 4), np.float32)
    texture, at = wb.Texture(colours, device, kind=kind), places(size)
    kernel = library(device)[f"sample_{kind}"]
    for sampler in SAMPLERS:
        points, got = np.zeros((2, len(at), 4), np.float32)
        points[:, : len(size)], points[:, 3] = at / size if sampler.normalized else at, layer
        kernel(points, got, texture, sampler, grid=len(at))
        want = sampled(colours[layer] if is_array else colours, at, sampler)
        yield equal(str(sampler), got, want, tolerance * (sampler.filter == "linear"))


case("textures/sample", *SHAPES)(sampling)


@case("textures/constexpr samplers")
def constant_samplers(device: str, tolerance: float = _WEIGHTS) -> Checks:
    colours, at = np.random.default_rng(2).random((5, 7, 4), np.float32), places((7, 5))
    linear, white = Sampler("linear"), Sampler(border="opaque_white")
    wanted = {
        "no options": sampled(colours, at, Sampler()),
        "linear, repeat": sampled(colours, at, Sampler("linear", "repeat")),
        "mag_filter, mirrored": sampled(colours, at, Sampler("linear", "mirrored_repeat")),
        "pixels, zero": sampled(colours, at, Sampler("linear", "clamp_to_zero")),
        "a white border": sampled(colours, at, white, ("clamp_to_border",) * 2),
        "an address for each axis": sampled(colours, at, linear, ("repeat", "clamp_to_edge")),
        "an offset": sampled(colours, np.add(at, (2, -1)), Sampler("linear", "repeat")),
        "level(0)": sampled(colours, at, linear),
    }
    corners = np.array([(-1, 1), (1, 1), (1, -1), (-1, -1)]) / 2
    around = np.stack([sampled(colours, at + c, Sampler(address="repeat")) for c in corners], 1)
    wanted |= {"gather": around[..., 0], "gather of component::z": around[..., 2]}
    got = np.zeros((len(at), len(wanted), 4), np.float32)
    library(device).constants(at.astype(np.float32), got, colours, grid=len(at))
    for number, (name, want) in enumerate(wanted.items()):
        yield equal(name, got[:, number], want, tolerance)


@case("textures/formats", *_TYPES)
def formats(device: str, element: str) -> Checks:
    """Each type is read and written with one count of channels, and each count is taken."""
    kernel = library(device, T=element).read_and_write
    is_float = element in ("float", "half")
    wide = np.dtype("float32" if is_float else f"{element}32")
    for number, dtype in enumerate(map(np.dtype, _TYPES[element].split())):
        channels, random = (4, 1, 2)[number % 3], np.random.default_rng(number)
        name, shape = f"{channels} × {dtype}", (5, 7, channels)
        if dtype.kind == "f":
            held = seen = random.normal(size=shape).astype(dtype)
        else:
            most = np.iinfo(dtype).max
            held = random.integers(-most * (dtype.kind == "i"), most, shape, dtype, endpoint=True)
            seen = held / most if is_float else held
        # One more row and column, which lie outside.
        want = np.tile([0.0, 0, 0, channels < 4], (6, 8, 1))
        want[:5, :7, :channels] = seen
        got, copy = np.zeros((6, 8, 4), wide), wb.Texture.zeros(shape, dtype, device)
        kernel(got, held, copy, grid=(8, 6))
        yield equal(f"read {name}", got, want, {"float": 1e-6, "half": 1e-3}.get(element, 0))
        yield equal(f"write {name}", copy.array(), held)


@case("textures/kinds")
def kinds(device: str) -> Checks:
    given = {k: np.arange(np.prod(s), dtype=np.int32).reshape(s) for k, s in SHAPES.items()}
    textures = [wb.Texture(array, device, kind=kind) for kind, array in given.items()]
    sizes = np.zeros(11, np.uint32)
    library(device).negate(sizes, *textures, grid=(7, 5, 3))
    yield equal("sizes", sizes, [n for shape in SHAPES.values() for n in shape[::-1]])
    for (kind, array), texture in zip(given.items(), textures, strict=True):
        yield equal(f"read_write of a texture{kind}", texture.array(), -array)


@case("textures/conversions")
def conversions(device: str) -> Checks:
    values = np.array([-2, 0, 0.2, 100.4 / 255, 100.6 / 255, 1, 7, np.inf], np.float32)
    out, lib = wb.Texture.zeros(len(values), np.uint8, device), library(device)
    lib.store(values, out, grid=len(values))
    yield equal("a write rounds and saturates", out.array(), [0, 0, 51, 100, 101, 255, 255, 255])
    got, copy = np.zeros((1, 2, 4), np.float32), wb.Texture.zeros((1, 2, 4), np.uint8, device)
    lib.read_and_write(got, np.full((1, 2, 3), 51, np.uint8), copy, grid=(2, 1))
    yield equal("three channels are opaque", got, [[[0.2, 0.2, 0.2, 1]] * 2], 1e-6)

"""Draws an array as a small PNG: a line for one axis, a heat map for two, an image for colour."""

import base64
import io
import math
import struct
import zlib
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from workbench.calls.texture import Texture
from workbench.core.textures import AXES, TextureLayout
from workbench.core.units import counted
from workbench.errors import LaunchError
from workbench.tools.reference import as_numpy, number

Kind = Literal["line", "heat map", "image"]
Span = tuple[float, float]
Palette = tuple[tuple[int, int, int], ...]

SAVED_BYTES = 96_000  # Of a PNG that a notebook keeps.
MARK = (255, 0, 200)  # For NaNs and infinities. Neither palette comes near it.
VIRIDIS = ((68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37))
GREYS = ((0, 0, 0), (255, 255, 255))

_GREY, _BLUE = "#888", "#2f86d6"  # They show on a light and on a dark page.
_MAX_SIDE, _SMALL_SIDE, _MIN_SIDE = 512, 320, 32  # In pixels.
_LINE_SIZE, _LINE_PARTS = (512, 180), 500
_HOVER_BYTES = 65_536
_FEW_MARKS = 32
_DRAFT_PIXELS = 256 * 256  # A PNG of fewer is quick enough to make and to send.


@dataclass(frozen=True, eq=False, repr=False)
class Picture:
    """Of the array it keeps only ``values``, a sample taken at ``places`` along each axis."""

    kind: Kind
    caption: str
    png: bytes  # Or a draft's JPEG, which browsers tell by its first bytes.
    size: tuple[int, int]  # The width and height at which to show it.
    shape: tuple[int, ...]  # Of what was drawn.
    span: Span  # The values at the two ends of the palette, or of a line's axis.
    palette: Palette
    places: tuple[np.ndarray, ...]
    values: np.ndarray
    tile: tuple[int, ...] = ()  # The height and width of one slice, if it shows several.

    @property
    def url(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()

    def __repr__(self) -> str:
        return f"<{self.kind} of {self.caption}>"


def draw(
    array: Any,
    name: str = "",
    *,
    span: Span | None = None,
    keep: Span | None = None,
    palette: Palette | None = None,
    side: int = _MAX_SIDE,
    budget: int | None = SAVED_BYTES,
    texture: TextureLayout | None = None,
    draft: bool = False,
) -> Picture:
    """The scale is ``span``, or ``keep`` while that suits the values, or else their range.

    It has at most ``side`` pixels each way, and fewer until it fits ``budget`` bytes. An array that
    came from a ``texture`` is drawn as that would be. A ``draft`` of a large image is a JPEG.
    """
    given, dtype = as_numpy(array, "what is drawn")
    if not given.size:
        raise LaunchError(f"there is nothing to draw: {name or 'it'} has shape {given.shape}.")
    notes = [f"{name}: " * bool(name) + f"{dtype} {given.shape}"]
    texture = array._layout if isinstance(array, Texture) else texture
    kind, values, tile = _arranged(given, texture, notes)
    bad, (low, high) = _extremes(values)
    if bad is None or not bad.all():
        notes.append(f"all {_brief(low)}" if low == high else " to ".join(_ends(low, high)))
    if bad is not None:
        notes.append(_marked(given))

    palette = palette or (GREYS if texture or given.dtype in (np.uint8, np.bool_) else VIRIDIS)
    if kind == "line":
        span = span or _steady(keep, low, high, slack=0)
        at = _outline(values)
        png, shape = _line(at, values[at], span, values.size), values.shape
        return Picture(kind, ", ".join(notes), png, _LINE_SIZE, shape, span, (), (at,), values[at])

    if kind == "image":
        span = span or _full_scale(values.dtype, high)
    elif texture and low >= 0 and high <= _full_scale(values.dtype, 0)[1]:
        keep = keep or _full_scale(values.dtype, 0)  # From black to white, as in a colour image.
    span = span or _steady(keep, low, high, slack=1)
    if low < span[0] or high > span[1]:
        notes.append("colours stop at " + " and ".join(_ends(*span)))
    colours = _with_alpha(values, span[1], notes) if values.shape[2:] == (4,) else values
    size = room = _shown_size(len(values), values.shape[1], side)
    while True:
        # Never more pixels than are shown, since a browser would drop some, and their marks.
        steps = [math.ceil(n / most) for n, most in zip(values.shape, room[::-1], strict=False)]
        image = _coloured(_averaged(colours, steps), span, palette)
        if budget and (zoom := min(room[0] // image.width, room[1] // image.height)) > 1:
            image = image.resize(
                (image.width * zoom, image.height * zoom), Image.Resampling.NEAREST
            )
        png = _encoded(image, thorough=budget is not None, draft=draft)
        if not budget or len(png) <= budget:
            break
        share = min(0.9, math.sqrt(budget / len(png)))
        room = math.ceil(image.width * share), math.ceil(image.height * share)
    if steps != [1, 1]:
        notes.append(f"each pixel is the mean of {steps[0]} × {steps[1]}")
    caption = ", ".join(notes)
    sample = _sample(values, _HOVER_BYTES // (8 if tile else 1))  # Slices also need their indices.
    return Picture(kind, caption, png, size, values.shape, span, palette, *sample, tile)


def _arranged(
    values: np.ndarray, texture: TextureLayout | None, notes: list[str]
) -> tuple[Kind, np.ndarray, tuple[int, ...]]:
    """With the size of one slice, if there are several."""
    if values.dtype.kind == "c":
        values = np.abs(values)
        notes.append("magnitudes")
    if texture:
        is_image = texture.channels > 1
        axes = values.shape[: len(AXES[texture.kind])]
    else:
        several = math.prod(values.shape[:-3]) > 1
        is_image = values.ndim >= 3 and values.shape[-1] in ((3, 4) if several else (2, 3, 4))
        axes = values.shape[:-1] if is_image else tuple(n for n in values.shape if n > 1)
    if not is_image and sum(n > 1 for n in axes) <= 1:
        return "line", values.reshape(-1), ()
    kind: Kind = "image" if is_image else "heat map"
    tile, channels = (1, *axes)[-2:], values.shape[-1:] * is_image
    if (count := math.prod(axes[:-2])) == 1:
        return kind, values.reshape(*tile, *channels), ()
    divisors = (n for n in range(1, min(count, _MAX_SIDE) + 1) if count % n == 0)
    across = min(divisors, key=lambda n: abs(math.log(n * n * tile[1] / (count * tile[0]))))
    notes.append(
        f"{count:,} slices " + (f"in rows of {across}" if across > 1 else "one under another")
    )
    sheet = values.reshape(-1, across, *tile, *channels).swapaxes(1, 2)
    return kind, sheet.reshape(-1, across * tile[1], *channels), tile


def _extremes(values: np.ndarray) -> tuple[np.ndarray | None, Span]:
    """Where it is not finite, if anywhere, and the range of the rest."""
    low, high = float(values.min()), float(values.max())
    if math.isfinite(low) and math.isfinite(high):
        return None, (low, high)
    bad = ~np.isfinite(values)
    good = values[~bad]
    return bad, (float(good.min()), float(good.max())) if good.size else (0.0, 0.0)


def _marked(given: np.ndarray) -> str:
    nans, bad = int(np.isnan(given).sum()), ~np.isfinite(given)
    counts = {"NaN": nans, "infinite value": int(bad.sum()) - nans}
    found = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
    first = [*map(int, np.unravel_index(bad.argmax(), bad.shape))]
    return f"{found} in pink (the first at {first})"


def _brief(value: float, digits: int = 4) -> str:
    return f"{value:,.0f}" if value % 1 == 0 and abs(value) < 1e10 else number(value, digits)


def _ends(low: float, high: float) -> tuple[str, str]:
    """With enough digits to tell them apart."""
    digits = next((n for n in range(4, 17) if number(low, n - 1) != number(high, n - 1)), 17)
    return _brief(low, digits), _brief(high, digits)


def _with_alpha(image: np.ndarray, full: float, notes: list[str]) -> np.ndarray:
    """An alpha of 1 is opaque however bright the colours are, except in bytes."""
    most = np.fmax.reduce(image[..., 3], axis=None)
    if most <= 0:
        notes.append("transparent, since no alpha is above 0")
    elif most <= 1 < full and image.dtype != np.uint8:
        return image * np.array([1, 1, 1, full], np.float32)
    return image


def _full_scale(dtype: np.dtype, high: float) -> Span:
    """Colours run from 0 to 1, or to 255 where the values say so."""
    if dtype.kind in "iu":
        return 0.0, 127.0 if dtype == np.int8 else max(high, 255.0)
    return 0.0, 1.0 if high <= 16 else max(high, 255.0)


def _steady(keep: Span | None, low: float, high: float, slack: float) -> Span:
    """A scale that followed every frame would hide a change of gain."""
    if keep:
        width = keep[1] - keep[0]
        fits = keep[0] - slack * width <= low and high <= keep[1] + slack * width
        if fits and (high - low > width / 20 or low == high):
            return keep
    return (low, high) if low < high else (min(low, 0.0), max(high, 0.0) if high else 1.0)


def _averaged(values: np.ndarray, steps: list[int]) -> np.ndarray:
    """A block that holds one NaN or infinity is NaN, so none is lost."""
    if steps == [1, 1]:
        return values
    for axis, step in enumerate(steps):
        starts = np.arange(0, values.shape[axis], step)
        counts = np.diff(starts, append=values.shape[axis])
        with np.errstate(invalid="ignore"):
            values = np.add.reduceat(values, starts, axis, np.float64)
        values /= counts.reshape(-1, *[1] * (values.ndim - axis - 1))
    return values


def _coloured(values: np.ndarray, span: Span, palette: Palette) -> Image.Image:
    top = 254 if values.ndim == 2 else 255  # A palette's last entry is the mark.
    if values.dtype == np.uint8 and span == (0, top):
        levels, bad = values, np.zeros(values.shape[:2], bool)  # Only an image comes here.
    else:
        wide = np.result_type(values.dtype, np.float32 if max(map(abs, span)) < 1e30 else float)
        with np.errstate(all="ignore"):
            scaled = np.subtract(values, span[0], dtype=wide)
            scaled *= top / (span[1] - span[0])
            scaled += 0.5
            levels = scaled.clip(0, top, scaled).astype(np.uint8)
        bad = ~np.isfinite(values)
        if bad.ndim == 3:
            bad = bad.any(axis=2) if bad.any() else bad[..., 0]
        _enlarge_lone(bad)
    if values.ndim == 2:
        levels[bad] = 255
        image = Image.fromarray(levels)
        at, stops = np.linspace(0, len(palette) - 1, 255), range(len(palette))
        ramp = np.transpose([np.interp(at, stops, part) for part in zip(*palette, strict=True)])
        image.putpalette([*ramp.round().astype(np.uint8).flat, *MARK])
        return image
    if levels.shape[2] == 2:
        levels = np.pad(levels, ((0, 0), (0, 0), (0, 1)))
    if bad.any():
        levels[bad] = (*MARK, 255)[: levels.shape[2]]
    return Image.fromarray(levels)


def _enlarge_lone(bad: np.ndarray) -> None:
    """In a large picture, one marked pixel would go unseen."""
    if max(bad.shape) > _SMALL_SIDE // 4 and bad.any():
        wide = np.pad(bad, 1)
        beside = wide[:-2, 1:-1] | wide[2:, 1:-1] | wide[1:-1, :-2] | wide[1:-1, 2:]
        for y, x in lone if len(lone := np.argwhere(bad & ~beside)) <= _FEW_MARKS else ():
            bad[max(y - 2, 0) : y + 3, max(x - 2, 0) : x + 3] = True


def _encoded(image: Image.Image, thorough: bool, draft: bool = False) -> bytes:
    if image.mode == "RGBA" and image.getchannel("A").getextrema() == (255, 255):
        image = image.convert("RGB")
    if draft and image.mode == "RGB" and image.width * image.height > _DRAFT_PIXELS:
        image.save(file := io.BytesIO(), "jpeg", quality=90)
        return file.getvalue()
    if not thorough and image.mode != "P":
        return _quick_png(np.asarray(image))
    image.save(file := io.BytesIO(), "png", compress_level=6 if thorough else 1)
    return file.getvalue()


def _quick_png(colours: np.ndarray) -> bytes:
    """Each row less the one above. Pillow tries every filter, which takes most of a frame."""
    height, width, channels = colours.shape
    rows = np.diff(colours.reshape(height, -1), axis=0, prepend=np.uint8(0))
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    data = packer.compress(np.insert(rows, 0, 2, axis=1).tobytes()) + packer.flush()
    header = struct.pack(">2I5B", width, height, 8, 6 if channels == 4 else 2, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + data, b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def _shown_size(height: int, width: int, side: int) -> tuple[int, int]:
    longest = max(height, width)
    zoom = max(min(side, _SMALL_SIDE) // longest, min(1, side / longest))
    return max(round(width * zoom), _MIN_SIDE), max(round(height * zoom), _MIN_SIDE)


def _sample(values: np.ndarray, nbytes: int) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """Every so many rows and columns, for hovering."""
    steps, (height, width) = [1, 1], values.shape[:2]
    while values[:: steps[0], :: steps[1]].nbytes > nbytes:
        steps[height / steps[0] < width / steps[1]] += 1 + max(steps) // 16
    places = np.arange(0, height, steps[0]), np.arange(0, width, steps[1])
    return places, values[:: steps[0], :: steps[1]].copy()


def _outline(values: np.ndarray) -> np.ndarray:
    """The indices of each part's least and greatest element, and of its first bad one."""
    if values.size <= 2 * _LINE_PARTS:
        return np.arange(values.size)
    kept = {0, values.size - 1}
    ends = np.linspace(0, values.size, _LINE_PARTS + 1, dtype=int)
    for start, part in zip(ends, np.split(values, ends[1:-1]), strict=False):
        finite = np.isfinite(part)
        good = np.flatnonzero(finite)
        if good.size:
            kept |= {start + good[part[good].argmin()], start + good[part[good].argmax()]}
        if good.size < part.size:
            kept.add(start + finite.argmin())
    return np.array(sorted(kept))


def _line(at: np.ndarray, values: np.ndarray, span: Span, length: int) -> bytes:
    """Drawn at twice its size and then halved, which smooths it."""
    width, height = (2 * n for n in _LINE_SIZE)
    (least, greatest), font = _ends(*span), ImageFont.load_default(22)
    left = max(150, 14 + font.getlength(least), 14 + font.getlength(greatest))
    right, top, bottom = width - 16, 16, height - 44
    pen = ImageDraw.Draw(image := Image.new("RGBA", (width, height)))
    pen.line([left, top, left, bottom, right, bottom], fill=_GREY, width=2)
    for text, place, anchor in (
        (greatest, (left - 10, top), "rm"),
        (least, (left - 10, bottom), "rm"),
        ("0", (left, bottom + 10), "lt"),
        (f"{length - 1:,}", (right, bottom + 10), "rt"),
    ):
        pen.text(place, text, fill=_GREY, font=font, anchor=anchor)
    xs = left + (right - left) * at / max(length - 1, 1)
    ys = bottom - (bottom - top) * ((values.astype(float) - span[0]) / (span[1] - span[0]))
    bad = np.flatnonzero(~np.isfinite(ys))
    for run in np.split(np.column_stack([xs, ys]), bad):
        points = run[np.isfinite(run[:, 1])]
        pen.line(points.ravel().tolist(), fill=_BLUE, width=3)
        for x, y in points if len(at) <= 64 or len(points) == 1 else ():
            pen.ellipse([x - 5, y - 5, x + 5, y + 5], fill=_BLUE)
    for x in xs[bad]:
        pen.line([x, top, x, bottom], fill=MARK, width=3)
    return _encoded(image.reduce(2), thorough=False)

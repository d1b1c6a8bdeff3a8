import io

import mlx.core as mx
import numpy as np
import pytest
from PIL import Image

import workbench as wb
from workbench.tools.picture import GREYS, MARK, SAVED_BYTES, VIRIDIS, draw

RANDOM = np.random.default_rng(0)


def pixels(picture, mode="RGB"):
    return np.asarray(Image.open(io.BytesIO(picture.png)).convert(mode))


def marked(picture):
    return (pixels(picture) == MARK).all(axis=2)


@pytest.mark.parametrize(
    ("shape", "kind", "drawn"),
    [
        ((), "line", (1,)),
        ((7,), "line", (7,)),
        ((1, 7), "line", (7,)),
        ((5, 3), "heat map", (5, 3)),
        ((5, 6, 1), "heat map", (5, 6)),
        ((1, 5, 6), "heat map", (5, 6)),
        ((2, 5, 6), "heat map", (10, 6)),
        ((5, 6, 2), "image", (5, 6, 2)),
        ((1, 5, 6, 4), "image", (5, 6, 4)),
        ((2, 5, 6, 3), "image", (10, 6, 3)),
    ],
)
def test_the_shape_chooses_the_kind(shape, kind, drawn):
    picture = draw(RANDOM.random(shape))
    assert (picture.kind, picture.shape) == (kind, drawn)


@pytest.mark.parametrize("dtype", [mx.bool_, mx.int64, mx.uint8, mx.bfloat16, mx.complex64])
@pytest.mark.parametrize("kind", [mx.array, wb.Buffer])
def test_the_least_and_greatest_are_at_the_ends_of_the_palette(dtype, kind):
    picture = draw(kind(mx.array([[0, 1], [1, 1]]).astype(dtype)))
    corners = pixels(picture)[[0, -1], [0, -1]]
    assert corners.tolist() == [[*picture.palette[0]], [*picture.palette[-1]]]
    assert "0 to 1" in picture.caption


def test_an_image_keeps_its_colours():
    image = RANDOM.integers(0, 256, (200, 40, 4), np.uint8)
    np.testing.assert_array_equal(pixels(draw(image), "RGBA"), image)
    np.testing.assert_array_equal(pixels(draw(image / 255), "RGBA"), image)
    for live in (image, image[..., :3]):
        np.testing.assert_array_equal(
            pixels(draw(live, budget=None), "RGBA")[..., : live.shape[2]], live
        )
    np.testing.assert_array_equal(pixels(draw(Image.fromarray(image)), "RGBA"), image)
    assert "colours stop at 0 and 1" in draw(image / 200).caption


@pytest.mark.parametrize("shape", [(2000, 3001), (1500, 1500, 3), (3, 1_000_000), (3_000_000,)])
def test_a_large_array_is_small_and_loses_no_nan(shape):
    array = RANDOM.random(shape, np.float32)
    place = tuple(n * 2 // 3 for n in shape)
    array[place] = np.nan
    picture = draw(array)
    assert len(picture.png) <= SAVED_BYTES and picture.values.nbytes <= 65_536
    assert f"1 NaN in pink (the first at {list(place)})" in picture.caption
    np.testing.assert_array_equal(picture.values, array[np.ix_(*picture.places)])
    if picture.kind == "line":
        assert marked(picture)[90].any()
        assert np.nanmax(picture.values) == np.nanmax(array)
    else:
        columns = np.flatnonzero((marks := marked(picture)).any(axis=0))
        np.testing.assert_allclose(columns / marks.shape[1], [2 / 3] * 5, atol=0.02)


@pytest.mark.parametrize("shape", [(4,), (2, 2), (1, 1, 4)])
@pytest.mark.parametrize(
    ("values", "said"),
    [
        ([np.nan] * 4, "4 NaNs"),
        ([0, np.inf, -np.inf, np.nan], "all 0, 1 NaN and 2 infinite values"),
        ([-3e38, 3e38, 0, 0], "-3e+38 to 3e+38"),
        ([1e-45, 0, 0, 0], "0 to 1.401e-45"),
        ([-2] * 4, "all -2"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_extreme_values(shape, values, said):
    picture = draw(np.array(values, np.float32).reshape(shape))
    assert said in picture.caption
    assert marked(picture).any() == ("NaN" in said)


def test_a_kept_scale_shows_a_change_of_gain():
    ramp = np.linspace(0, 1, 64).reshape(8, 8)
    np.testing.assert_array_equal(pixels(draw(ramp / 2, keep=(0, 1)))[-1, -1], VIRIDIS[2])
    assert "colours stop at 0 and 1" in draw(ramp * 1.5, keep=(0, 1)).caption
    assert draw(ramp * 100, keep=(0, 1)).span == (0, 100)
    assert draw(ramp.ravel() * 1.5, keep=(0, 1)).span == (0, 1.5)


@pytest.mark.parametrize(
    ("value", "said"),
    [(np.zeros((0, 3)), "nothing to draw"), ("text", "array of numbers, not str")],
)
def test_what_cannot_be_drawn_is_refused(value, said):
    with pytest.raises(wb.LaunchError, match=said):
        draw(value)


@pytest.mark.parametrize(
    ("kind", "shape", "drawn", "as_"),
    [
        ("1d", (7,), (7,), "line"),
        ("1d", (7, 4), (1, 7, 4), "image"),
        ("1d_array", (5, 4), (5, 4), "heat map"),
        ("2d", (5, 6, 1), (5, 6), "heat map"),
        ("2d_array", (2, 6, 4), (6, 8), "heat map"),
        ("3d", (4, 5, 3), (10, 6), "heat map"),
        ("3d", (4, 5, 6, 2), (10, 12, 2), "image"),
    ],
)
def test_a_textures_kind_tells_its_channels_from_its_axes(kind, shape, drawn, as_):
    picture = draw(wb.Texture.zeros(shape, kind=kind))
    assert (picture.kind, picture.shape) == (as_, drawn)


@pytest.mark.parametrize("full", [np.uint8(255), np.float32(1)])
def test_a_texture_of_one_channel_keeps_its_greys(full):
    greys = np.array([[0.2, 0.4], [0.6, 0.8]])
    picture = draw(wb.Texture((greys * full).astype(full.dtype)))
    assert picture.palette == GREYS
    np.testing.assert_allclose(pixels(picture)[[0, -1], [0, -1], 0], [51, 204], atol=1)


def test_many_slices_are_laid_out_in_rows():
    picture = draw(np.arange(12).repeat(30).reshape(12, 6, 5))
    assert "12 slices in rows of 4" in picture.caption
    np.testing.assert_array_equal(picture.values[::6, ::5], np.arange(12).reshape(3, 4))


def test_an_image_with_a_palette_is_drawn_in_its_colours():
    image = Image.fromarray(RANDOM.integers(0, 256, (200, 40, 3), np.uint8)).quantize(16)
    np.testing.assert_array_equal(pixels(draw(image)), image.convert("RGB"))


@pytest.mark.parametrize(("dtype", "full"), [("f4", 255), ("u4", 255), ("i4", 255), ("i1", 127)])
def test_the_alpha_that_three_channels_get_is_opaque(dtype, full):
    picture = draw(wb.Texture(np.full((2, 2, 3), [full, 0, 0], dtype)))
    assert pixels(picture, "RGBA")[0, 0].tolist() == [255, 0, 0, 255]


def test_an_image_that_cannot_be_seen_says_why():
    assert "transparent" in draw(np.full((2, 2, 4), [1.0, 1, 0, 0])).caption
    assert "transparent" not in draw(np.ones((2, 2, 4))).caption


def test_the_ends_of_a_narrow_range_differ():
    assert draw(np.float32([1000.25, 1000.26])).caption.endswith("1000.25 to 1000.26")
    assert draw(np.uint32([4e9, 4e9 + 1])).caption.endswith("4,000,000,000 to 4,000,000,001")

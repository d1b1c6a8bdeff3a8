"""Textures and samplers on each device. On a card these need no clang."""

import mlx.core as mx
import numpy as np
import pytest
from PIL import Image

import workbench as wb
from workbench.cli.selftest import textures as model

HEAD = "#include <metal_stdlib>\nusing namespace metal;\n"
AT = "uint2 p [[thread_position_in_grid]]"
FILE = f"""{HEAD}
constant half3 kLuma = half3(0.2126, 0.7152, 0.0722);
half4 grey_of(texture2d<half, access::read> in, uint2 p) {{
  half4 colour = in.read(p);
  return half4(half3(dot(colour.rgb, kLuma)), colour.a);
}}
kernel void grey(texture2d<half, access::read> in [[texture(1)]],
                 texture2d<half, access::write> out [[texture(4)]], {AT}) {{
  out.write(grey_of(in, p), p);
}}
kernel void look(sampler s [[sampler(2)]], texture2d<float> in, device float4* out,
                 const device float2* at, uint i [[thread_position_in_grid]]) {{
  out[i] = in.sample(s, at[i]);
}}
kernel void pick(texture2d_array<uint> in, sampler s, device uint4* out, const device float2* at,
                 uint i [[thread_position_in_grid]]) {{
  out[2 * i] = in.sample(s, at[i], 1);
  out[2 * i + 1] = in.gather(s, at[i], 2, int2(1, 0), component::y);
}}
kernel void store(const device float4* x, texture1d<float, access::write> out, {AT}) {{
  out.write(x[p.x], p.x);
}}
kernel void plain(device float* out) {{ *out = 7; }}
"""
RGB = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)


@pytest.fixture(params=wb.devices(), ids=str)
def device(request, monkeypatch):
    monkeypatch.setenv("WORKBENCH_DEVICE", str(request.param))
    return str(request.param)


@pytest.fixture
def lib(device):
    return wb.compile(FILE)


def test_the_model_gives_what_was_worked_out_by_hand():
    row = np.array([1.0, 2, 4])[:, None].repeat(4, 1)
    at = np.array([[-1.25], [-0.25], [1.25], [3.25]])
    for sampler, want in {
        wb.Sampler(): [1, 1, 2, 4],
        wb.Sampler(address="repeat"): [2, 4, 2, 1],
        wb.Sampler(address="mirrored_repeat"): [2, 1, 2, 4],
        wb.Sampler("linear", "clamp_to_zero"): [0, 0.25, 1.75, 1],
        wb.Sampler("linear", "repeat"): [2.5, 3.25, 1.75, 1.75],
        wb.Sampler("linear", "clamp_to_border", border="opaque_white"): [1, 1, 1.75, 1.75],
    }.items():
        assert model.sampled(row, at, sampler)[:, 0].tolist() == want


@pytest.mark.parametrize("kind", model.SHAPES)
def test_every_sampler_matches_the_model_to_rounding(device, kind):
    checks = list(model.sampling(device, kind, 1e-5))
    assert len(checks) == 24 and [str(check) for check in checks if check.problem] == []


def test_constexpr_samplers_match_the_model_to_rounding(device):
    assert [str(check) for check in model.constant_samplers(device, 1e-5) if check.problem] == []


@pytest.mark.parametrize(("dtype", "channels"), [("uint8", 1), ("float16", 2)])
def test_channels_that_a_texture_lacks_are_filled_in_even_at_its_border(lib, dtype, channels):
    held = RGB[..., :channels].astype(dtype)
    colours = np.dstack([held / (255 if dtype == "uint8" else 1), np.zeros((6, 9, 4 - channels))])
    at, got = model.places((9, 6)), np.zeros((400, 4), np.float32)
    for sampler in model.SAMPLERS:
        points = (at / (9, 6) if sampler.normalized else at).astype(np.float32)
        lib.look(got, points, held, sampler, grid=len(at))
        want = model.sampled(colours, at, sampler)
        want[:, channels:] = (0, 0, 0, 1)[channels:]
        np.testing.assert_allclose(got, want, atol=2e-6 * max(colours.max(), 1))


def test_integers_are_sampled_and_gathered_from_a_layer(lib):
    layers = np.random.default_rng(1).integers(0, 2**32, (3, 6, 9, 4), np.uint32)
    at, got = model.places((9, 6)), np.zeros((400, 2, 4), np.uint32)
    for sampler in (s for s in model.SAMPLERS if s.filter == "nearest"):
        points = (at / (9, 6) if sampler.normalized else at).astype(np.float32)
        lib.pick(got, points, layers, sampler, grid=len(at))
        np.testing.assert_array_equal(got[:, 0], model.sampled(layers[1], at, sampler))
        for lane, corner in enumerate([(0.5, 0.5), (1.5, 0.5), (1.5, -0.5), (0.5, -0.5)]):
            want = model.sampled(layers[2], at + corner, sampler)[:, 1]
            np.testing.assert_array_equal(got[:, 1, lane], want)


def test_a_wild_coordinate_stays_inside_the_texture(lib):
    at = np.array([[1e30, -1e30], [np.inf, 0.5], [np.nan, np.nan], [-3e9, 3e9]], np.float32)
    flat, got = np.full((6, 9), 51, np.uint8), np.zeros((4, 4), np.float32)
    for sampler in (s for s in model.SAMPLERS if not s.address.endswith(("zero", "border"))):
        lib.look(got, at, flat, sampler, grid=4)
        np.testing.assert_allclose(got[:, 0], 0.2, 1e-6)


def test_an_infinity_is_not_lost_in_a_blend(lib):
    row, got = np.array([[np.inf, np.inf, 1, 3e38, -3e38]], np.float32), np.zeros((4, 4), "f4")
    at = np.array([[1, 0.5], [2, 0.5], [2.5, 0.5], [4, 0.5]], np.float32)
    lib.look(got, at, row, wb.Sampler("linear", normalized=False), grid=4)
    assert got[:, 0].tolist() == [np.inf, np.inf, 1, 0]


def test_a_write_to_signed_bytes_rounds_and_saturates(lib):
    x = np.array([[-7, -1, -0.25, np.nan], [0.25, 1, 7, np.inf]], np.float32)
    lib.store(x, out := wb.Texture.zeros((2, 4), "int8", kind="1d"), grid=2)
    assert np.asarray(out).tolist() == [[-127, -127, -32, 0], [32, 127, 127, 127]]


@pytest.mark.parametrize(
    "given",
    [
        np.array,
        mx.array,
        wb.Texture,
        Image.fromarray,
        lambda rgb: Image.fromarray(rgb).convert("RGBA"),
        lambda rgb: Image.fromarray(rgb).quantize(256),
        lambda rgb: np.asfortranarray(rgb[::-1])[::-1],
        lambda rgb: mx.array(rgb.T).T,
        lambda rgb: rgb / 255,
    ],
)
def test_any_image_can_be_read(lib, given):
    lib.grey(given(RGB), out := wb.Texture.zeros((6, 9, 4), mx.uint8), grid=(9, 6))
    want = np.dstack([RGB @ [0.2126, 0.7152, 0.0722]] * 3)
    assert wb.matches(out, want, atol=0.75)


def test_a_texture_is_like_a_buffer(device):
    with wb.Texture.zeros((6, 9, 3), "uint8") as texture:
        assert repr(texture) == f"<Texture 2d (6, 9, 4) uint8, on {device}>"
        assert wb.matches(texture, np.zeros((6, 9, 3)))
        texture.write(Image.fromarray(RGB))
        np.testing.assert_array_equal(texture.array(), np.insert(RGB, 3, 255, axis=2))
        texture.write([1, 2, 3, 4])
        assert (np.asarray(wb.Texture(texture)) == [1, 2, 3, 4]).all()
        assert not wb.matches(texture, np.full((6, 9, 3), [1, 2, 3]))  # It is not opaque.
    with pytest.raises(wb.LaunchError, match="this Texture is closed"):
        texture.array()


def out():
    return wb.Texture.zeros((6, 9, 4))


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda k: k.grey(RGB, RGB), "may write to the texture 'out', so it needs a wb.Texture"),
        (lambda k: k.grey(RGB.astype("i4"), out()), "'in' is a texture of floats, .* given int32"),
        (lambda k: k.grey(RGB.astype("i8"), out()), "int64, which no texture holds"),
        (lambda k: k.grey(RGB.T, out()), r"shape \(3, 9, 6\), but a texture2d is \(height, width"),
        (lambda k: k.grey(wb.Texture(RGB, kind="3d"), out()), "but it was given a texture3d"),
        (lambda k: k.grey(wb.Buffer(RGB), out()), "given <Buffer .*Pass a wb.Texture"),
        (lambda k: k.grey("my cat.png", out()), r"Pass PIL.Image.open\('my cat.png'\)"),
        (lambda k: k.look(RGB, RGB, RGB, "linear"), "'s' is a sampler, but it was given 'linear'"),
        (lambda k: k.plain(out()), "'out' is a buffer, but it was given a Texture"),
        (lambda k: wb.Texture(np.zeros((4, 5, 6))), 'give kind="2d_array" or kind="3d"'),
        (lambda k: wb.Texture(RGB, kind="cube"), "Cubes, depth, multisampling and mipmaps are not"),
        (lambda k: wb.Texture.zeros((0, 4)), "height of a texture2d must be from 1 to 16,384"),
        (lambda k: wb.Sampler("bilinear"), "Did you mean 'linear'"),
        (lambda k: wb.Sampler(address="repeat", normalized=False), "no 'repeat' in pixel"),
    ],
)
def test_a_wrong_argument_is_named(lib, mistake, said):
    kernels = type("Kernels", (), {name: lib[name].with_options(grid=1) for name in lib})
    with pytest.raises(wb.LaunchError, match=said):
        mistake(kernels)


ANY, S = "texture2d<float> t", "constexpr sampler s"
REFUSED = [
    ("texturecube<float> t", "", "cube textures cannot run off a Mac"),
    ("depth2d<float> t", "", "depth textures cannot"),
    ("texture2d_ms<float> t", "", "multisampled textures cannot"),
    ("texture_buffer<float> t", "", "texture buffers cannot"),
    ("array<texture2d<float>, 2> t", "", "in arrays or argument buffers cannot"),
    (ANY, "*o = t.read(uint2(0), 1);", "mipmaps cannot"),
    (ANY, f"{S}; *o = t.sample(s, float2(0), level(o->x));", "mipmaps cannot"),
    (ANY, f"{S}; *o = t.sample(s, float2(0), bias(1));", "mipmaps cannot"),
    (ANY, f"{S}(filter::bicubic); *o = t.sample(s, float2(0));", "bicubic filters cannot"),
    ("texture2d<uint, access::read_write> t", "t.atomic_load(uint2(0));", "texture atomics"),
]


def test_what_needs_a_mac_is_refused_by_name_and_the_other_kernels_run(device):
    kernels = (
        f"kernel void k{n}({given}, device float4* o) {{ {body} }}\n"
        for n, (given, body, _) in enumerate(REFUSED)
    )
    lib, got = wb.compile(FILE + "".join(kernels)), np.zeros(4, np.float32)
    for number, (_, _, said) in enumerate(REFUSED):
        with pytest.raises(wb.CompileError, match=said) as refusal:
            lib[f"k{number}"](got, RGB, grid=1)
        assert refusal.value.line == FILE.count("\n") + 1 + number
    lib.look(got, np.zeros(2, np.float32), RGB, wb.Sampler(), grid=1)
    np.testing.assert_allclose(got[:3], RGB[0, 0] / 255, 1e-6)


@pytest.mark.parametrize(
    ("access", "body", "said"),
    [
        ("read", "t.write(*o, uint2(0));", "access::write or access::read_write can be written"),
        ("write", "*o = t.read(uint2(0));", "access::write cannot be read"),
        ("read", f"{S}; *o = t.sample(s, float2(0));", "access::sample can be sampled"),
        ("read", "*o = t.read(int2(0));", "a uint or a ushort for each axis"),
        ("write", "t.write(*o, uint3(0));", "a uint or a ushort for each axis"),
    ],
)
def test_a_wrong_access_or_coordinate_is_an_error_at_its_line(device, access, body, said):
    text = (
        f"{HEAD}kernel void k(texture2d<float, access::{access}> t, device float4* o) {{\n{body}}}"
    )
    with pytest.raises(wb.CompileError, match=said) as refusal:
        wb.compile(text).k(np.zeros(4, np.float32), out(), grid=1)
    assert refusal.value.line == 4

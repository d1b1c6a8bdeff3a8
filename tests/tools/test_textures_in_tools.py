"""What check, profile, debug and verify make of textures."""

import numpy as np
import pytest

import workbench as wb

LIB = wb.compile(
    """#include <metal_stdlib>
using namespace metal;
kernel void copy(texture2d<float> in, texture2d<float, access::write> out, sampler s,
                 uint2 p [[thread_position_in_grid]]) {
  float4 colour = in.sample(s, (float2(p) + 0.5f) / float2(out.get_width(), out.get_height()));
  out.write(colour, p);
}
kernel void smear(texture2d_array<float, access::read_write> t,
                  uint2 p [[thread_position_in_grid]]) {
  float4 left = t.read(uint2(p.x - 1, p.y), 1);
  if (FLAG >= 0) threadgroup_barrier(mem_flags(FLAG));
  t.write(left, p, 1);
}""",
    {"FLAG": -1},
    device="cpu",
)
RGBA = np.random.default_rng(0).integers(0, 256, (6, 8, 4), np.uint8)


def arguments():
    return RGBA, wb.Texture.zeros(RGBA.shape, "uint8", "cpu"), wb.Sampler()


def test_check_passes_sampling_and_finds_a_write_outside():
    report = LIB.copy.check(*arguments(), grid=(8, 6))
    assert report.findings == ()
    np.testing.assert_array_equal(report.results["out"], RGBA)
    (found,) = LIB.copy.check(*arguments(), grid=(9, 6)).findings
    assert (found.kind, found.line, found.buffer, found.texel) == (
        "out-of-bounds",
        6,
        "out",
        (8, 0),
    )
    assert "writes out at (8, 0), but out has 8 × 6 texels. Metal drops the write." in found.message


@pytest.mark.parametrize("flag", [None, "mem_device", "mem_texture"])
def test_check_finds_a_read_outside_and_a_race_that_only_mem_texture_cures(flag):
    layers = wb.Texture.zeros((2, 6, 40), device="cpu", kind="2d_array")
    defines = {"FLAG": f"int(mem_flags::{flag})"} if flag else {}
    report = LIB.smear.check(layers, grid=(40, 6), threadgroup=(40, 6), defines=defines)
    outside, *races = report.findings
    assert "reads t at (-1, 0) in layer 1, but t has 40 × 6 texels in 2 layers" in outside.message
    assert {(race.kind, "mem_texture" in race.cure) for race in races} == (
        set() if flag == "mem_texture" else {("race", True)}
    )


def test_profile_counts_only_texels():
    lines = LIB.copy.profile(*arguments(), grid=(8, 6)).lines
    assert (lines[5].bytes_read, lines[6].bytes_written) == (RGBA.nbytes, RGBA.nbytes)


def test_debug_shows_texels():
    trace = LIB.copy.debug(*arguments(), grid=(8, 6), writer=("out", (3, 2, 0)))
    assert trace.thread == (2, 3, 0) and len(trace.notes) == 1
    np.testing.assert_allclose(trace.values("colour"), [RGBA[3, 2] / 255], 1e-6)
    assert f"// out[26] = {tuple(RGBA[3, 2].tolist())}" in repr(trace)
    assert "__" not in repr(trace) and "texture sizes" not in repr(trace)


def test_verify_varies_the_size_of_an_image_and_not_its_channels():
    right = LIB.copy.with_options(grid=lambda out: out.shape[1::-1])
    found = right.verify(*arguments(), reference=lambda image, out, s: image)
    assert found.ok and found.trials > 20 and "shape[2]" not in repr(found)
    even = LIB.copy.with_options(grid=lambda out: (max(out.shape[1] & ~1, 1), out.shape[0]))
    (failure, *_) = even.verify(*arguments(), reference=lambda image, out, s: image).failures
    assert failure.args[1].shape == (1, 3, 4) and isinstance(failure.args[1], wb.Texture)

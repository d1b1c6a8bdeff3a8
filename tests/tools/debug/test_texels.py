"""Textures and samplers in a recording."""

import numpy as np

import workbench as wb

SOURCE = """\
#include <metal_stdlib>
using namespace metal;
float4 between(texture2d<float> any, float2 at) {
  constexpr sampler linear(filter::linear, coord::pixel);
  return any.sample(linear, at);
}
kernel void blend(texture2d<float> image, texture2d<float, access::write> out,
                  uint2 p [[thread_position_in_grid]]) {
  float mean = between(image, float2(p) + float2(1, 0.5f)).x;
  float above = image.read(p - uint2(0, 2)).x;
  out.write(float4(mean, above, 0, 1), p);
  out.write(0, p + uint2(9, 0));
}
"""


def test_texels_are_read_sampled_and_written_and_those_outside_are_marked():
    image, out = np.arange(12, dtype=np.float32).reshape(3, 4), wb.Texture.zeros((3, 4, 2))
    trace = wb.compile(SOURCE).blend.debug(image, out, grid=(4, 3), writer=("out", (1, 2)))
    assert trace.thread == (2, 1, 0) and trace.values("mean") == [6.5]
    assert trace.values("any") == [{"texels": ("image", 0)}]
    assert [row.partition("// ")[2] for row in repr(trace).split("\n")[-7:-1]] == [
        "p = (2, 1)",
        "",
        "mean = 6.5",
        "above = 0.0, bad read of image at (2, -1)",
        "out[6] = (6.5, 0.0)",
        "bad write of out at (11, 1)",
    ]

"""MLX's own kernels and SIMD-group matrices on an NVIDIA card: ``python benchmarks/nvidia_mlx.py``.

It needs torch, and the CUDA toolkit's headers for `wmma`. It times and checks as nvidia.py does.
"""

import struct
from functools import partial
from typing import Any

import numpy as np
import torch
from cuda.core import Device, LaunchConfig, Program, ProgramOptions, launch
from nvidia import HERE, Timer, peer, race, report, staged
from torch.utils.cpp_extension import CUDA_HOME

import workbench as wb

SIZE = 4096
TYPES = {torch.float16: "half", torch.bfloat16: "bfloat16_t", torch.float32: "float"}
TOLERANCES = {torch.float16: 2e-3, torch.bfloat16: 1e-2, torch.float32: 1e-4}


def from_mlx(headers: str, arguments: str) -> Any:
    includes = [f'#include "mlx/backend/metal/kernels/{name}.h"\n' for name in headers.split()]
    return wb.compile("".join(includes) + f'instantiate_kernel("instance", {arguments})').instance


def check(got: Any, want: Any) -> None:
    tolerance = TOLERANCES[want.dtype] * float(want.abs().max())
    torch.testing.assert_close(got, want, rtol=0, atol=tolerance)


def ours(kernel: Any, inputs: list[Any], want: Any, scalars: list[Any], **options: Any) -> Timer:
    return staged(kernel, inputs, want, scalars, check, **options)


def cuda_c(
    module: Any, name: str, inputs: list[Any], want: Any, *scalars: int, **sizes: Any
) -> Timer:
    out = torch.zeros_like(want)
    arguments = [tensor.data_ptr() for tensor in (*inputs, out)] + [np.uint32(n) for n in scalars]
    config, kernel = LaunchConfig(**sizes), module.get_kernel(name)

    def call() -> Any:
        launch(Device().default_stream, config, kernel, *arguments)
        return out

    check(call(), want)
    return peer(call)


def steel_gemm(dtype: Any, target: int) -> None:
    kernel = from_mlx(
        "utils steel/gemm/gemm steel/gemm/kernels/steel_gemm_fused",
        f"gemm, {TYPES[dtype]}, 64, 64, 16, 2, 2, false, false, float",
    )
    a, b = torch.randn(2, SIZE, SIZE, device="cuda", dtype=dtype)
    tiles = (SIZE // 64,) * 2
    shape = struct.pack("8i3q4i", *[SIZE] * 6, *tiles, 0, 0, 0, 0, SIZE // 16, 1, 0)
    constants = dict.fromkeys(["has_batch", "use_out_source", "do_axpby"], False)
    constants |= dict.fromkeys(["align_M", "align_N", "align_K"], True)
    options = {"groups": tiles, "threadgroup": (32, 2, 2), "constants": constants}
    times = race(peer(lambda: a @ b), ours(kernel, [a, b], a @ b, [shape], **options))
    theirs, rate = (2 * SIZE**3 / seconds / 1e12 for seconds in times)
    figure = f"{rate:.1f} TFLOP/s, {rate / theirs:.0%} of torch's {theirs:.0f}"
    report(f"steel GEMM, {TYPES[dtype]}", figure, f">= {target}", rate >= target)


def matrices(module: Any, name: str, dtype: Any = torch.float32) -> None:
    # Small whole numbers, since sums of others in half would be rounded too often to check.
    a, b = torch.randint(-2, 3, (2, SIZE, SIZE), device="cuda").half()
    want, tiles = a.to(dtype) @ b.to(dtype), (SIZE // 64,) * 2
    kernel = wb.compile(HERE / "cuda_matrices.metal")[name]
    theirs, seconds = race(
        cuda_c(module, name, [a, b], want, SIZE, grid=tiles, block=128),
        ours(kernel, [a, b], want, [np.uint32(SIZE)], groups=tiles, threadgroup=128),
    )
    figure = f"{seconds / theirs:.2f}x wmma's time, {2 * SIZE**3 / seconds / 1e12:.0f} TFLOP/s"
    report(f"half8x8, {name.replace('_', ' ')}", figure, "<= 1.5x", seconds / theirs <= 1.5)


def bandwidth(name: str, nbytes: int, theirs: Timer, metal: Timer) -> None:
    x = torch.randn(1 << 27, device="cuda")
    copy, in_c, seconds = race(peer(partial(torch.empty_like(x).copy_, x)), theirs, metal)
    share = nbytes / seconds / (2 * x.nbytes / copy)
    figure = (
        f"{nbytes / seconds / 1e12:.2f} TB/s, {share:.0%} of a copy, {seconds / in_c:.2f}x CUDA C"
    )
    report(name, figure, "<= 1.10x", seconds / in_c <= 1.1)


def softmax(module: Any) -> None:
    x = torch.randn(32768, SIZE, device="cuda")
    kernel, want = from_mlx("utils softmax", "softmax_single_row, float, float"), x.softmax(1)
    bandwidth(
        "softmax_single_row",
        2 * x.nbytes,
        cuda_c(module, "softmax", [x], want, grid=len(x), block=SIZE // 4),
        ours(kernel, [x], want, [SIZE], groups=len(x), threadgroup=SIZE // 4),
    )


def quantized(module: Any) -> None:
    rows, width = 32768, 16384
    w = torch.randint(-(2**31), 2**31, (rows, width // 8), device="cuda", dtype=torch.int32)
    scales, biases = torch.randn(2, rows, width // 64, device="cuda", dtype=torch.float16) / 16
    x = torch.randn(width, device="cuda", dtype=torch.float16)
    levels = torch.stack([w >> shift & 15 for shift in range(0, 32, 4)], -1).view(rows, -1, 64)
    weights = levels * scales.float()[..., None] + biases.float()[..., None]
    want, inputs = (
        (weights.view(rows, width) @ x.float()).half(),
        [w.view(torch.uint32), scales, biases, x],
    )
    kernel = from_mlx(
        "utils steel/gemm/gemm quantized_utils quantized",
        "affine_qmv_fast, half, 64, 4, false, false",
    )
    shape, strides = np.zeros(1, np.int32), np.zeros(1, np.int64)
    unbatched = [0, shape, strides, 0, shape, strides, strides, strides]
    groups, size = (1, rows // 8), (32, 2)
    bandwidth(
        "qmv_fast, 4 bits",
        sum(each.nbytes for each in inputs),
        cuda_c(module, "qmv", inputs, want, width, grid=groups, block=size),
        ours(kernel, inputs, want, [width, rows, *unbatched], groups=groups, threadgroup=size),
    )


def peers() -> Any:
    device = Device()
    device.set_current()
    options = ProgramOptions(arch=f"sm_{device.arch}", include_path=f"{CUDA_HOME}/include")
    return Program((HERE / "cuda_matrices.cu").read_text(), "c++", options).compile("cubin")


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    for each in ((torch.float16, 45), (torch.bfloat16, 45), (torch.float32, 15)):
        steel_gemm(*each)
    compiled = peers()
    matrices(compiled, "into_half", torch.float16)
    for name in ("into_float", "plain_tiles", "no_tiles"):
        matrices(compiled, name)
    softmax(compiled)
    quantized(compiled)

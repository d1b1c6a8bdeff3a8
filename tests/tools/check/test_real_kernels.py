"""Kernels that others wrote, and that work on Macs: a check must raise no false alarm."""

import struct

import mlx.core as mx
import numpy as np
import published_kernels
import pytest

import workbench as wb


@pytest.mark.parametrize("name", published_kernels.CASES)
def test_mlx_lm_has_a_race_only_in_its_kl_loss(name):
    with wb.emulate(check=True) as emulation:
        published_kernels.verify(name)
    found = {(finding.kind, finding.severity, finding.buffer) for finding in emulation.findings}
    assert found == ({("race", "error", "shared")} if "kl" in name else set())
    if found:
        assert "| max_q = shared[simd_lane_id * 2 + 0];" in str(emulation)


def instance(headers, arguments):
    includes = [f'#include "mlx/backend/metal/kernels/{name}.h"\n' for name in headers.split()]
    return wb.compile("".join(includes) + f'instantiate_kernel("instance", {arguments})').instance


def random(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("name", "width", "threads"), [("single_row", 1001, 256), ("looped", 5003, 1024)]
)
def test_mlx_softmax_is_clean(name, width, threads):
    kernel = instance("utils softmax", f"softmax_{name}, float, float")
    x = random(3, width)
    report = kernel.check(x, np.zeros_like(x), width, groups=3, threadgroup=threads)
    assert report.findings == ()
    np.testing.assert_allclose(report.results["out"], mx.softmax(mx.array(x), axis=-1), rtol=1e-4)

    report = kernel.check(x, np.zeros_like(x), width + 1, groups=3, threadgroup=threads)
    assert {(f.kind, f.file.rpartition("/")[2], f.buffer) for f in report.findings} == {
        ("out-of-bounds", "softmax.h", "in"),
        ("out-of-bounds", "softmax.h", "out"),
    }


def test_mlx_gemm_is_clean():
    kernel = instance(
        "utils steel/gemm/gemm steel/gemm/kernels/steel_gemm_fused",
        "gemm, float, 32, 32, 16, 2, 2, false, false, float",
    )
    m, n, k = 45, 70, 37
    a, b, out = random(m, k), random(k, n), np.zeros((m, n), np.float32)
    shape = struct.pack("8i3q4i", m, n, k, k, n, n, 3, 2, 0, 0, 0, 0, k // 16, 1, 0)
    names = "has_batch", "use_out_source", "do_axpby", "align_M", "align_N", "align_K"
    launch = {"groups": (3, 2), "threadgroup": (32, 2, 2), "constants": dict.fromkeys(names, False)}
    report = kernel.check(a, b, out, shape, **launch)
    assert report.findings == ()
    np.testing.assert_allclose(report.results["D"], a @ b, atol=1e-4)


def test_mlx_scan_drops_what_it_reads_unwritten():
    kernel = instance("utils scan", "contiguous_scan, float, float, CumSum<float>, 4, true, false")
    x = random(3, 1111)
    report = kernel.check(x, np.zeros_like(x), 1111, groups=(1, 3), threadgroup=128)
    assert report.ok
    np.testing.assert_allclose(report.results["out"], x.cumsum(1), atol=1e-3)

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
    # It also hands data across a barrier that names no memory.
    races = {("race", "error", "shared"), ("race", "warning", "shared")}
    assert found == (races if "kl" in name else set())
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


def test_mlx_attention_is_clean_under_a_mask_of_infinities():
    kernel = instance("utils sdpa_vector", "sdpa_vector, float, 64, 64")
    n, flags = 45, ("query_transposed", "do_causal", "bool_mask", "has_sinks")
    constants = dict.fromkeys(flags, False) | {"has_mask": True, "float_mask": True}
    constants["window_size"] = 0
    q, k, v = random(64), random(n, 64), random(n, 64)[::-1].copy()
    mask = np.where(np.arange(n) % 3, 0, -np.inf).astype(np.float32)
    arguments = q, k, v, np.zeros_like(q), 1, n, 0, 64, 0, 64, 0.125, mask, 1, 0, 0
    report = kernel.check(*arguments, groups=1, threadgroup=1024, constants=constants)
    assert report.findings == ()
    weights = np.array(mx.softmax(mx.array(k @ q / 8 + mask)))
    np.testing.assert_allclose(report.results["out"], weights @ v, atol=1e-4)


@pytest.mark.parametrize("size", [3, 6])
def test_a_struct_of_an_odd_size_is_returned_within_its_bytes(size):
    header = f"struct P {{ uchar a[{size}]; }}; P made(uchar v) {{ return P{{{{v, v, v}}}}; }}"
    kernel = wb.kernel("P p = made(x[0]); out[0] = p.a[x[0]];", "x", "out", header=header)
    report = kernel.check(np.array([2], np.uint8))
    assert report.findings == () and report.results["out"].tolist() == [2]

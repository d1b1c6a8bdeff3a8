"""The pass that turns the code between barriers into loops over threads."""

import numpy as np
import pytest
from cpu_kernels import body, run

import workbench as wb
from workbench.cli import selftest
from workbench.engines.cpu import program


@pytest.mark.parametrize(
    "case",
    selftest.cases(["divergence/", "threadgroup/", "simd/uint2", "matrix/float"]),
    ids=lambda case: case.name,
)
def test_the_conformance_cases_that_cooperate_pass_in_loops(case, use):
    use("loops")
    assert not [str(check) for check in case.run("cpu") if check.problem]


APART = "threads may wait at different barriers"
TREE = """
threadgroup float s[64];
s[t] = x[i];
for (uint step = threads_per_threadgroup.x / 2; step; step /= 2) {
  BARRIER;
  if (t < step) s[t] += s[t + step];
}
if (t == 0) out[threadgroup_position_in_grid.x] = s[0];
"""


@pytest.mark.parametrize(
    ("source", "verdict"),
    [
        (TREE, None),
        ("if (i >= 100) return; BARRIER; out[i] = simd_sum(x[i]);", None),
        ("for (uint k = t; k < 200; k += 64) out[i] += simd_max(x[k]);", None),
        ("for (uint k = 0; k < uint(x[9]); ++k) out[i] += x[k * 16 + i];", None),
        ("for (uint k = 0; k < uint(x[9]); ++k) out[i] += x[k + 2 * i];", "it is one plain loop"),
        ("if (t < 9) BARRIER; out[i] = x[i];", APART),
        ("for (uint k = 0; k < t; ++k) BARRIER; out[i] = 1;", APART),
        ("float a[9000]; a[t] = 1; BARRIER; out[i] = a[uint(x[i])];", "its local arrays are large"),
    ],
)
def test_it_takes_what_it_can_prove_and_declines_the_rest(source, verdict, use):
    x, options = np.arange(512, dtype=np.float32), {"grid": 128, "threadgroup": 64}
    use("fibers")
    want = run(source, x, **options)
    verdicts = use("loops", watch=True)
    np.testing.assert_array_equal(run(source, x, **options), want)
    assert set(verdicts) == {verdict}


def test_values_of_every_kind_outlive_a_barrier(use):
    source = """
    bool odd = x[i] > 40; half h = x[i]; bfloat b = bfloat(x[i]); char c = x[i]; long l = x[i];
    float4 v = ((const device float4*)x)[i / 4];
    const device float* p = odd ? x + 1 : x + uint(x[2]);
    BARRIER;
    out[i] = odd + h + float(b) + c + l + v.w + *p;
    """
    x = np.arange(64, dtype=np.float32)
    verdicts = use("loops", watch=True)
    want = (x > 40) + 4 * x + x // 4 * 4 + 3 + np.where(x > 40, 1, 2)
    np.testing.assert_array_equal(run(source, x), want)
    assert set(verdicts) == {None}


@pytest.mark.parametrize("wait", ["BARRIER", "u += simd_max(x[i] / 99)"])
def test_a_thread_that_returns_from_a_loop_leaves_the_others_their_values(wait, use):
    source = f"""
    int u = 1, j = 0;
    do {{
      u = 3 * u + x[j];
      if (x[i] == j) return;
    }} while (++j < x[0]);
    {wait};
    out[i] = u;
    """
    x = np.resize(np.int32([3, 7, 2, 1]), 64)
    verdicts = use("loops", watch=True)
    want = np.where(x < 3, 0, np.polyval([1, *x[:3]], 3))
    np.testing.assert_array_equal(run(source, x, init=0), want)
    assert set(verdicts) == {None}


def test_a_large_launch_or_a_long_run_earns_the_pass(use, monkeypatch):
    verdicts = use("fibers", watch=True)
    monkeypatch.setattr(program, "LOOPS_THREADS", 1024)
    kernel = body(TREE).with_options(threadgroup=64)
    for size, seconds, earned in (128, 9e9, False), (1024, 9e9, True), (128, 0, True):
        monkeypatch.setattr(program, "LOOPS_SECONDS", seconds)
        verdicts.clear()
        assert kernel(np.ones(size, np.float32))[1] == 64
        assert bool(verdicts) == earned


def test_if_the_pass_fails_the_kernel_still_runs(use, monkeypatch):
    use("loops")
    monkeypatch.setattr(program.Program, "in_loops", lambda *_: program.Module("this is not LLVM"))
    with pytest.warns(wb.WorkbenchWarning, match="runs this kernel a slower way"):
        assert run("BARRIER; out[i] = x[i] + 23;", np.zeros(8, np.int32))[0] == 23


@pytest.mark.parametrize("groups", [1, 512])
def test_a_product_of_some_lanes_leaves_the_next_one_whole(groups):
    source = """
        uint i = thread_position_in_grid.x;
        simdgroup_float8x8 m, part, whole;
        simdgroup_load(m, x, 8);
        if (i % 32 < 9) simdgroup_multiply(part, m, m);
        simdgroup_multiply(whole, m, m);
        simdgroup_store(whole, out + i / 32 * 64, 8);"""
    x = np.arange(64, dtype=np.float32).reshape(8, 8)
    kernel = wb.kernel(source, ["x"], ["out"])
    out = kernel(x, shape=(groups, 8, 8), grid=32 * groups, threadgroup=32, device="cpu")
    np.testing.assert_array_equal(out, np.broadcast_to(x @ x, out.shape))

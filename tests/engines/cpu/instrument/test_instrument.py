"""The rewrite must leave what a kernel computes alone, and work for a Mac's processor too."""

import numpy as np
import pytest
from conformance_launches import launches_of

import workbench as wb
from workbench.calls.call import Call
from workbench.cli import selftest
from workbench.engines import engine_for
from workbench.engines.cpu.instrument.checker.rewriter import CheckRewriter
from workbench.engines.cpu.instrument.session import Built
from workbench.engines.cpu.llvm import build
from workbench.engines.cpu.program import Program
from workbench.engines.listeners import Profiler
from workbench.tools.check.report import check


@pytest.mark.parametrize(
    "name", ["geometry/float3", "divergence/helper functions", "files/structs"]
)
def test_the_conformance_suite_computes_the_same_and_has_no_error(name):
    (case,) = (case for case in selftest.cases([name]) if case.name == name)
    for launch in launches_of(case):
        report = check(Call(engine_for("cpu"), launch))
        assert report.ok, report
        for output, want in zip(launch.outputs, engine_for("cpu").run(launch), strict=True):
            got = report.results[output.name]
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)
        assert any(count.bytes for count in engine_for("cpu").watch(launch, Profiler(False)).counts)


SOURCE = """using namespace metal;
constant float taps[3] = {1, 2, 1};
struct Wide { float4 rows[3]; };
float4 pick(Wide wide, uint j) { return wide.rows[j]; }
kernel void k(const device Wide* x, device float4* out, uint i [[thread_position_in_grid]]) {
  threadgroup float4 tile[32];
  float4 sum;
  sum += pick(x[i], i) * taps[i];
  tile[i] = simd_shuffle_xor(sum, 1);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  out[i] = tile[31 - i];
}"""


def test_it_builds_for_a_mac_with_the_same_objects_and_lines():
    arrays = np.zeros((2, 384), np.float32)
    launch = wb.compile(SOURCE).k._bind(*arrays, grid=32, device="cpu")[1]
    mac = Program(launch.source, "k", (), build.Target("arm64-apple-macos13", "apple-m1"))
    built = Built(mac, CheckRewriter)
    assert {(item.name, item.space) for item in built.objects[1:]} >= {
        *(("x", "device"), ("out", "device"), ("taps", "constant")),
        *(("tile", "threadgroup"), ("sum", "local")),
    }
    assert {(site.action, site.frames[0][1]) for site in built.sites if site.frames} >= {
        *(("read", 4), ("read", 8), ("shuffle", 9), ("write", 9)),
        *(("barrier", 10), ("read", 11), ("write", 11)),
    }
    assert b"___wb_hooks" in built.library(verify=False).read_bytes()

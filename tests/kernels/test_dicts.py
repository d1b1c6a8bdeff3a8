"""A struct takes a dict by member, and its pointers take arrays."""

import re
from contextlib import nullcontext

import fake_mac
import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.cli import selftest

X = np.arange(8, dtype=np.float32)
TEXT = """#include <metal_stdlib>
using namespace metal;
struct Args { device float* p; const device float* x; float scale; };
kernel void axpy(device Args& a, uint i [[thread_position_in_grid]]) { a.p[i] += a.scale * a.x[i]; }

enum class Mode : short { off, on };
struct Base { char tag; };
template <class T> struct Rich : Base {
  static constant constexpr int unused = 1;
  packed_float3 packed; Mode mode; T grid[2][3]; array<const device T*, 2> rows; float2x3 m;
  struct { bool flag; } inner;
};
kernel void rich(constant Rich<int>* r, device float* out) {
  float seen[] = {float(r[1].tag), r[1].packed.z, float(r[1].mode), float(r[1].grid[1][0]),
                  float(r[1].rows[1][2]), r[1].m[1].y, float(r[1].inner.flag), float(r[0].tag)};
  for (int k = 0; k < 8; ++k) out[k] = seen[k];
}

struct Node { float value; const device Node* next; };
kernel void walk(const device Node* node, device float* out) {
  for (; node; node = node->next) *out += node->value;
}

struct Plain { float a; uint b; };
kernel void plain(constant Plain& p, device Plain* q) { *q = p; }
"""


@pytest.fixture(params=["cpu", "metal"])
def library(request):
    with fake_mac.pretend() if request.param == "metal" else nullcontext():
        yield wb.compile(TEXT, device=request.param), request.param


def test_pointers_take_buffers_and_arrays(library):
    (library, device), host = library, np.ones(16, np.float32)
    with wb.Buffer(X, device=device) as p:
        for x in X, mx.array(X), p, X.tolist():
            library.axpy({"p": p, "x": x, "scale": 1}, grid=8)
        assert np.array(p).tolist() == (7 * X).tolist()
        library.axpy(a={"p": host[::2], "x": p, "scale": -1}, grid=8)
    assert host.tolist() == np.c_[1 - 7 * X, np.ones(8)].ravel().tolist()


def test_members_of_every_kind(library):
    rows, out = [None, np.arange(3, 6, dtype=np.int32)], np.zeros(8, np.float32)
    one = {"tag": -1, "packed": np.array([0.0, 0, 2]), "mode": 1, "grid": [[0] * 3, [4, 0, 0]]}
    one |= {"rows": rows, "m": np.array([[0, 0, 0], [0, 6, 0]]), "inner": {"flag": True}}
    library[0].rich([one | {"tag": 8}, one], out, grid=1)
    assert out.tolist() == [-1, 2, 1, 4, 5, 6, 1, 8]


def test_a_struct_may_point_to_its_own_kind(library):
    chain, out = {"value": 1, "next": {"value": 20, "next": None}}, np.zeros(1, np.float32)
    library[0].walk({"value": 300, "next": chain}, out, grid=1)
    assert out[0] == 321
    chain["next"] = chain
    with pytest.raises(wb.LaunchError, match="nest more than 64 deep"):
        library[0].walk(chain, out, grid=1)


def test_the_selftest_passes_on_the_stand_in():
    (case,) = (case for case in selftest.cases() if case.name == "files/structs of pointers")
    with fake_mac.pretend():
        assert [check.problem for check in case.run("metal")] == ["", ""]


def test_check_names_the_member():
    axpy, p = wb.compile(TEXT).axpy, np.zeros(8, np.float32)
    report = axpy.check({"p": p, "x": X, "scale": 2}, grid=8)
    assert report.ok and report.results["a.p"].tolist() == (2 * X).tolist() and not p.any()
    finding = axpy.check({"p": p[:6], "x": X, "scale": 2}, grid=7).findings[0]
    assert finding.kind == "out-of-bounds" and "a.p[6]" in str(finding)
    assert not axpy.check({"p": p, "x": None, "scale": 2}, grid=8).ok


def test_timing_works_on_copies():
    with wb.Buffer(X) as p:
        timing = wb.compile(TEXT).axpy.bench({"p": p, "x": X, "scale": 1}, grid=8, budget=0.01)
        assert timing.nbytes == 64 and np.array(p).tolist() == X.tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scal": 1}, "'a' has no member 'scal'. Did you mean 'scale'?"),
        ({"p": mx.array(X)}, "may write to 'a.p', but it was given an MLX array"),
        ({"x": X.astype(np.int32)}, "'a.x' holds float32, but it was given int32"),
        ({"x": {"a": 1}}, "'a.x' is no struct"),
        ({"scale": X}, "'a.scale' takes a number, not"),
        ({"scale": [1, 2]}, "'a.scale' takes a number, but got 2"),
    ],
)
def test_a_wrong_member_is_named(change, message):
    with pytest.raises(wb.LaunchError, match=re.escape(message)):
        wb.compile(TEXT).axpy({"p": X.copy(), "x": X, "scale": 1} | change, grid=8)


def test_a_dict_must_be_whole_and_cannot_take_results():
    library, out = wb.compile(TEXT), np.zeros(1, [("a", "f4"), ("b", "u4")])
    library.plain({"b": 2, "a": 0.5}, out, grid=1)
    assert out.tolist() == [(0.5, 2)]
    with pytest.raises(wb.LaunchError, match="the dict for 'p' lacks b"):
        library.plain({"a": 1}, out, grid=1)
    with pytest.raises(wb.LaunchError, match="'q', but it was given a dict, which cannot change"):
        library.plain({"a": 1, "b": 2}, {"a": 1, "b": 2}, grid=1)

"""After an edit, a long file gives the same results and errors as if it were read whole."""

from collections import deque

import numpy as np
import pytest

import workbench as wb
from workbench.msl.lint import verdict
from workbench.msl.lowering import lower, pruning

FILE = """#include <metal_stdlib>
using namespace metal;
constant float table[] = {1, 2, 3};
constant float unused[] = {4, 5};
constexpr int width() { return 4; }
static_assert(width() == 4, "}");
struct Pair { float a, b; };
Pair operator+(Pair p, Pair q) { return {p.a + q.a, p.b + q.b}; }
float inner(float v) { return v + 100; }
struct Wrapper { float get(float v) { return inner(v); } };
template <class T> T twice(T v) { return v + v; }
float pick(int n) { return table[n]; }
float pick(float v) { return -v; }
kernel void other(device Pair* out) {
  *out = twice(*out);
}
template <class T> kernel void scaled(device T* out) {
  #pragma unroll
  for (int n = 0; n < 2; ++n) out[n] = twice(T(n + 1));
}
typedef decltype(scaled<float>) scaled_t;
template [[host_name("scaled_float")]] kernel scaled_t scaled<float>;
namespace far { float away() { return 7; } }
kernel void middle(device float* out) { *out = 0; }
kernel void last(device float* out) {
  out[0] = pick(2) + far::away();
  out[1] = Wrapper().get(pick(1.0f));
}
"""


def launch(text, name="last"):
    wb.compile(text, device="cpu")[name](out := np.zeros(2, np.float32), grid=1)
    return out.tolist()


@pytest.fixture(autouse=True)
def compiled_whole(monkeypatch, request):
    monkeypatch.setattr(pruning, "MIN_LENGTH", 0)
    monkeypatch.setattr(pruning, "_outlines", deque())
    lower.lower.cache_clear()
    verdict.of_launch.cache_clear()
    assert launch(f"{FILE}// {request.node.name!a}") == [10, 99]


@pytest.mark.parametrize(
    ("old", "new", "name", "want"),
    [
        ("pick(2) +", "\n" * 20 + "unused[1] +", "last", [12, 99]),
        ("return -v;", "return twice(v);", "last", [10, 102]),
        ("v + 100", "v + 200", "last", [10, 199]),
        ("return 7", "return 8", "last", [11, 99]),
        ("{1, 2, 3}", "{1, 2, 5}", "last", [12, 99]),
        ("v + v", "v + v + v", "scaled_float", [3, 6]),
        ("*out = 0; }", "} kernel void added(device float* out) { *out = 6; }", "added", [6, 0]),
    ],
)
def test_an_edit_takes_effect(old, new, name, want):
    assert launch(FILE.replace(old, new), name) == want


def test_what_the_kernel_does_not_need_is_left_out():
    library = wb.compile(FILE.replace("pick(2)", "pick(0)"), device="cpu")
    assert list(library) == ["other", "scaled_float", "middle", "last"]
    _, call = library.last._bind(np.zeros(2, np.float32), grid=1)
    text = lower.lower(call.source, "last").text
    assert [word for word in ("table", "unused", "other", "scaled") if word in text] == ["table"]


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("twice(*out);", "twice(missing);", 15),
        ("twice(*out);", "twice(*out); double d;", 15),
        ("v + v", "v * 2", 11),  # Only `other` gives it a type that cannot do that.
        ("return 4", "return 5", 6),
        ("out[1] = Wrapper", "out[1] = Missing", 27),
    ],
)
def test_an_error_anywhere_stops_the_launch_at_its_line(old, new, line):
    with pytest.raises(wb.CompileError) as caught:
        launch(FILE.replace(old, new))
    assert caught.value.line == line


def test_what_apple_refuses_elsewhere_warns_after_each_edit():
    refused = FILE.replace("twice(*out);", "twice(*out); out->a = min(1u, 2);")
    for text in refused, refused.replace("pick(2)", "pick(1)"):
        with pytest.warns(wb.WorkbenchWarning, match="line 15"):
            launch(text)

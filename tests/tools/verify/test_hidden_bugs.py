"""Bugs that the example hides. Each must be found and made small, and its cure must pass.

In a body, `{{bug ## cure}}` gives the two versions.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb

START = """uint i = thread_position_in_grid.x, t = thread_position_in_threadgroup.x;
"""
SYNC = "#define SYNC threadgroup_barrier(mem_flags::mem_threadgroup)"
BY_ROW = {"shape": lambda x: len(x)}


def positive(*shape):
    return mx.array(np.random.default_rng(0).uniform(1, 2, shape))


class Bug(NamedTuple):
    body: str
    example: mx.array
    reference: Callable
    inputs: str  # Of the smallest failure.
    finding: str | None = None
    options: dict = {}  # noqa: RUF012


BUGS = {
    "a last tile that is not cleared": Bug(
        """threadgroup float tile[32]; float sum = 0; uint n = x_shape[0];
        for (uint start = 0; start < n; start += 32) {
          if (start + t < n) tile[t] = x[start + t]; {{ ## else tile[t] = 0;}}
          SYNC;
          for (uint j = 0; j < 32; ++j) sum += tile[j];
          SYNC;
        }
        if (t == 0) out[0] = sum;""",
        *(positive(64), lambda x: x.sum(keepdims=True), "x (1,)", "uninitialized"),
        {"shape": 1, "grid": 32},
    ),
    "a length that is written into the text": Bug(
        "out[i] = x[{{63 ## x_shape[0] - 1}} - i];",
        *(positive(64), lambda x: x[::-1], "x (1,)", "out-of-bounds", {"threadgroup": 64}),
    ),
    "a place in the group, for one in the grid": Bug(
        "out[i] = x[{{t ## i}}];", positive(40), lambda x: x, "x (97,)", None, {"threadgroup": 96}
    ),
    "a maximum that starts at zero": Bug(
        """uint n = x_shape[1]; float best = {{0 ## x[i * n]}};
        for (uint j = i * n; j < i * n + n; ++j) if (!(best >= x[j] || isnan(best))) best = x[j];
        out[i] = best;""",
        *(positive(4, 9), lambda x: x.max(1), "x (1, 1), with negative values", None, BY_ROW),
    ),
    "a sign that is never zero": Bug(
        "out[i] = {{ ## x[i] == 0 || isnan(x[i]) ? x[i] :}} x[i] > 0 ? 1 : -1;",
        *(positive(9), np.sign, "x (1,), with zeros"),
    ),
    "the last of equal maxima": Bug(
        """uint n = x_shape[1], at = 0; auto row = x + i * n;
        for (uint j = 1; j < n && !isnan(row[at]); ++j) if (!(row[j] {{< ## <=}} row[at])) at = j;
        out[i] = at;""",
        *(
            positive(4, 9),
            lambda x: np.argmax(np.array(x), 1),
            "x (1, 2), with zeros",
            None,
            BY_ROW,
        ),
    ),
    "a softplus that overflows": Bug(
        "out[i] = {{ ## x[i] > 20 ? x[i] :}} log1p(exp(x[i]));",
        *(positive(9), lambda x: mx.logaddexp(x, 0), "with large values", "nan"),
    ),
    "a mask that stops short": Bug(
        "out[i] = i % 2 {{&& i < 64 ## }} ? -INFINITY : x[i];",
        *(positive(40), lambda x: np.where(np.arange(x.size) % 2, -np.inf, x), "x (66,)"),
    ),
    "a sum that is kept in T": Bug(
        """{{T ## float}} sum = 0; uint n = x_shape[1];
        for (uint j = 0; j < n; ++j) sum += x[i * n + j];
        out[i] = T(sum / n);""",
        *(positive(2, 9), lambda x: x.mean(1), "in float16", None, BY_ROW),
    ),
    "a view that is read in storage order": Bug(
        "out[i] = x[{{i ## elem_to_loc<long>(i, x_shape, x_strides, x_ndim)}}];",
        *(positive(4, 6), lambda x: x, "x (2, 1), reversed", "out-of-bounds"),
        {"contiguous": False},
    ),
}


def build(bug, version):
    options = dict(bug.options)
    body = re.sub(r"\{\{(.*?)##(.*?)\}\}", rf"\{version}", bug.body)
    contiguous = options.pop("contiguous", True)
    made = wb.kernel(START + body, ["x"], ["out"], name="k", header=SYNC, contiguous=contiguous)
    return made.with_options(**options)


@pytest.mark.parametrize("bug", BUGS.values(), ids=BUGS)
def test_it_is_found_and_repeated_and_its_cure_passes(bug):
    kernel = build(bug, 1)
    assert kernel.check(bug.example).findings == ()
    assert wb.matches(kernel(bug.example), bug.reference(bug.example))

    result = kernel.verify(bug.example, reference=bug.reference)
    assert not result and not result.ok
    first = result.failures[0]
    assert bug.inputs in first.inputs, result
    assert [finding.kind for finding in first.findings[:1]] == [bug.finding] * bool(bug.finding)
    sizes = [failure.args[0].size for failure in result.failures]
    assert sizes == sorted(sizes)
    for failure in result.failures:
        assert failure.severity == "error"
        again = eval(failure.repeat, {"k": kernel, "mx": mx, "np": np, "result": result})
        if failure.findings:
            assert [f.message for f in again.findings] == [f.message for f in failure.findings]
        else:
            assert mx.array_equal(again, kernel(*failure.args))
            (x,) = failure.args
            assert not wb.matches(again, bug.reference(x.astype(mx.float32)))

    cured = build(bug, 2).verify(bug.example, reference=bug.reference)
    assert cured.ok and not (cured.failures or cured.notes or cured.warnings), cured

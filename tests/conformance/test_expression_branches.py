"""SIMD calls see the lanes that got there, and clang's extensions work, on every device."""

import numpy as np
import pytest
from extension_samples import DERIVED, EXTENSIONS

import workbench as wb

HEADER = "struct Sum { uint operator()(uint v) const { return simd_sum(v); } };"
LANE = np.arange(32, dtype=np.uint32)


def sum_of(active):
    return np.where(active, LANE[active].sum(), 0)


ODD, THIRD, ALL = LANE % 2 == 1, LANE % 3, LANE.sum()
CASES = {
    "v = (i % 2 ? simd_sum(i) : 0) + simd_sum(i);": sum_of(ODD) + ALL,
    "v = i % 2 ? simd_sum(i) : i < 9 ? simd_max(i) : simd_min(i);": np.where(
        ODD, sum_of(ODD), np.where(LANE < 9, 8, 10)
    ),
    "if (i % 2 && i < 99 && (v = simd_sum(i)) > 999) v = 1;": sum_of(ODD),
    "bool b = i % 2 == 0 || (v = simd_sum(i)); v += simd_sum(i * b);": sum_of(ODD) + ALL,
    "switch (i % 3) { case 0: case 2: v = simd_sum(i); break; } v += simd_sum(i);": (
        sum_of(THIRD != 1) + ALL
    ),
    "switch (i % 3) { case 1: break; default: v = simd_sum(i); }": sum_of(THIRD != 1),
    "if (uint odd = i % 2) v = simd_sum(i * odd);": sum_of(ODD),
    "uint n = 0; do { v += simd_sum(i); } while (++n <= i % 2);": sum_of(ODD) + ALL,
    "auto f = [&](uint a) -> uint { if (a % 3) return 0; return simd_sum(a); };"
    " if (i % 2) v = f(i);": sum_of(ODD & (THIRD == 0)),
    "Sum add; if (i % 2) v = add(i); v += add(i);": sum_of(ODD) + ALL,
}


@pytest.mark.parametrize("statement", CASES)
@pytest.mark.parametrize("where", wb.devices(), ids=str)
def test_lanes_at_a_simd_call(where, statement):
    source = f"uint i = x[thread_position_in_grid.x], v = 0;\n{statement}\nout[i] = v;"
    kernel = wb.kernel(source, ["x"], ["out"], header=HEADER * ("Sum" in statement))
    np.testing.assert_array_equal(kernel(LANE, device=where), CASES[statement])


@pytest.mark.parametrize("where", wb.devices(), ids=str)
def test_clangs_extensions_and_derived_constants(where):
    out = wb.kernel(EXTENSIONS, ["x"], ["out"], header=DERIVED)(LANE, device=where, grid=1, init=0)
    np.testing.assert_array_equal(out[:4], [11, 7, 0, 8])

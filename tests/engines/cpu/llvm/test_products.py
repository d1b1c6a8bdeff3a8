"""Chains of matrix products, which the loops pass runs on the threads' own values."""

import random

import numpy as np
import pytest
from cpu_kernels import body, run

from workbench.engines.cpu import program

NAMES = "abcd"
GROUPS = 6  # SIMD groups, in two threadgroups.


class Chain:
    """Random statements on four matrices, as Metal and as Python. `g` is the SIMD group."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.metal, self.python = self.block(0, 6)

    def block(self, depth, length):
        metal, python = zip(*(self.statement(depth) for _ in range(length)), strict=True)
        return " ".join(metal), "\n".join(python)

    def statement(self, depth):
        d, a, b, c = self.random.choices(NAMES, k=4)
        kind = self.random.choice(["product"] * 4 + ["copy", "fill"] + ["loop", "if"] * (2 - depth))
        if kind == "product":
            return f"simdgroup_multiply_accumulate({d}, {a}, {b}, {c});", f"{d} = {a} @ {b} + {c}"
        if kind == "copy":
            return f"{d} = {a};", f"{d} = {a}"
        if kind == "fill":
            value = self.random.choice(["0.0625f", "x[3]", "x[g + 2]"])
            filled = f"{d} = np.full((8, 8), {value.removesuffix('f')})"
            return f"{d} = make_filled_simdgroup_matrix<float, 8, 8>({value});", filled
        metal, python = self.block(depth + 1, self.random.randint(1, 3))
        python = " " + python.replace("\n", "\n ")
        count = self.random.choice(["g % 3", "g % 2", "int(x[0])", "int(x[1])", "2"])
        if kind == "if":
            return f"if ({count}) {{ {metal} }}", f"if {count}:\n{python}"
        loop = f"for (int k = 0; k < int({count}); ++k) {{ {metal} }}"
        return loop, f"for _ in range({count}):\n{python}"


@pytest.mark.parametrize("seed", range(4))
def test_a_chain_equals_numpy(seed, each_way):
    chain = Chain(seed)
    loads = (f"simdgroup_load({m}, x + 64 + g * 256 + {64 * n}, 8);" for n, m in enumerate(NAMES))
    stores = (f"simdgroup_store({m}, out + g * 256 + {64 * n}, 8);" for n, m in enumerate(NAMES))
    source = "\n".join(
        ["uint g = i / 32; simdgroup_float8x8 a, b, c, d;", *loads, chain.metal, *stores]
    )
    x = np.random.default_rng(seed).uniform(-0.1, 0.1, 64 + GROUPS * 256).astype(np.float32)
    x[:2], want = (2, 0), []
    for g, matrices in enumerate(x[64:].reshape(GROUPS, 4, 8, 8).astype(float)):
        values = dict(zip(NAMES, matrices, strict=True), g=g, x=x.astype(float), np=np)
        exec(chain.python, values)
        want.append([values[name] for name in NAMES])
    got = run(source, x, shape=(GROUPS, 4, 8, 8), grid=32 * GROUPS, threadgroup=16 * GROUPS)
    scale = np.abs(want).max(axis=(2, 3), keepdims=True) + 1e-30
    np.testing.assert_allclose(got / scale, want / scale, atol=1e-3, err_msg=source)


def test_a_result_that_only_the_next_product_needs_is_not_copied():
    source = """
    simdgroup_float8x8 m;
    simdgroup_load(m, x, 8);
    simdgroup_store(m * m * m, out, 8);"""
    _, launch = body(source)._bind(np.zeros(64, np.float32), grid=32)
    code = program.Program(launch.source, launch.entry, ())
    regions = code.in_loops(program.Variant(True, (32, 1, 1))).functions["wb.regions"]
    first, second = (each.operands for each in regions if each.callee == "__wb_multiply")
    assert first[6:8] == second[:2]
    assert first[:2] == first[2:4] == second[2:4]


# A round of a loop, and what it makes of the factor `m` and the sum `s`.
ROUNDS = {
    "ADD(s, m, m, s);": lambda m, s: (m, m @ m + s),
    "ADD(s, s, m, s); ADD(s, m, s, m);": lambda m, s: (m, m @ (s @ m + s) + m),
    "auto old = s; ADD(s, m, m, s); ADD(m, old, m, m);": lambda m, s: (s @ m + m, m @ m + s),
    "auto old = s; int n = 0; do ADD(s, m, m, old); while (++n < x[1]);": lambda m, s: (
        m,
        m @ m + s,
    ),
}


@pytest.mark.parametrize("round", ROUNDS)
def test_a_running_sum_keeps_its_old_value_while_that_is_needed(round, each_way):
    source = f"""
    simdgroup_float8x8 m, s(1);
    simdgroup_load(m, x, 8);
    for (int k = 0; k < x[0]; ++k) {{ {round.replace("ADD", "simdgroup_multiply_accumulate")} }}
    simdgroup_store(s, out, 8);"""
    x = np.random.default_rng(0).random(64, np.float32)
    x[:2] = 3, 2
    m, s = x.reshape(8, 8).astype(float), np.eye(8)
    for _ in range(3):
        m, s = ROUNDS[round](m, s)
    np.testing.assert_allclose(run(source, x, grid=32).reshape(8, 8), s, rtol=1e-5)

"""Long code is cut before the passes that are slow on it, and still gives the right result."""

import numpy as np
import pytest
from cpu_kernels import run

import workbench as wb
from workbench.engines.cpu.llvm import long_code

X = np.random.default_rng(0).integers(0, 1 << 32, 256, np.uint32)


@pytest.fixture
def longest_block(monkeypatch):
    """Fails the test if a long block is left for clang, on a cold cache."""
    tame = long_code.tame

    def watched(module):
        options = tame(module)
        blocks = (block for f in module.functions.values() for block in f.blocks.values())
        assert max(map(len, blocks)) <= 2 * long_code.PIECE
        return options

    monkeypatch.setattr(long_code, "tame", watched)


@pytest.mark.parametrize("way", ["plain", "fibers", "loops"])
def test_a_long_chain(way, use, longest_block):
    use(way)
    source = "uint a = x[i];" + "BARRIER;" * (way != "plain")
    source += "a = a * 3 + (7 ^ (a >> 3));\n" * 700 + "out[i] = a;"
    want = X
    for _ in range(700):
        want = want * 3 + (7 ^ (want >> 3))
    np.testing.assert_array_equal(run(source, X), want)


def test_a_long_loop_with_branches(longest_block):
    step = "if (a & {0}) a = a * 5 + x[{0}]; else out[i] = a += j;\n"
    steps = "".join(map(step.format, range(1, 256)))
    got = run(
        f"uint a = x[i]; for (uint j = 0; j < x[0] % 2 + 2; ++j) {{ {steps} }} out[i] = a;", X
    )
    want = X
    for j in range(X[0] % 2 + 2):
        for n in range(1, 256):
            want = np.where(want & n, want * 5 + X[n], want + j)
    np.testing.assert_array_equal(got, want)


def test_a_long_multiplication_with_one_buffer_given_twice(longest_block):
    lines = ["ulong c; x += 32 * i; out += 2048 + 32 * i;"]
    for a in range(16):
        lines.append("c = 0;")
        for b in range(16):
            lines.append(f"c += ulong(x[{a}]) * x[{16 + b}] + out[{a + b}];")
            lines.append(f"out[{a + b}] = uint(c); c >>= 32;")
        lines.append(f"out[{a + 16}] = uint(c);")
    head = "kernel void k(device uint* x, device uint* out, uint i [[thread_position_in_grid]])"
    both = wb.Buffer(np.pad(X, (0, 2048)), device="cpu")
    wb.compile(f"{head} {{ {' '.join(lines)} }}").k(both, both, grid=8, device="cpu")
    products = np.array(both.array())[2048:].reshape(8, 32)
    for (a, b), product in zip(X.reshape(8, 2, 16), products, strict=True):
        a, b, product = (int.from_bytes(v.tobytes(), "little") for v in (a, b, product))
        assert a * b == product

"""Masked accesses give the same results with a plain twin beside them."""

import re

import numpy as np
import pytest
from cpu_kernels import body, run

from workbench.engines.cpu import program
from workbench.engines.cpu.llvm import build, masks

X = np.random.default_rng(0).integers(-1, 30, 5000).astype(np.int32)
AT = np.arange(X.size)
GUARDED = {
    "if (i >= 4001) return; out[i] = 2 * x[i];": np.where(AT < 4001, 2 * X, -7),
    "if (x[i] >= 0) out[i] = x[i] + 1;": np.where(X >= 0, X + 1, -7),
    "if (i && i < 4999) out[i] = x[i - 1] - x[i + 1];": np.pad(
        X[:-2] - X[2:], 1, constant_values=-7
    ),
    "int s = 0; if (i % 50 > 2) s = x[i - 3]; out[i] = s;": np.where(AT % 50 > 2, np.roll(X, 3), 0),
}


@pytest.mark.parametrize("source", GUARDED)
def test_guarded_accesses_are_right(source, monkeypatch):
    monkeypatch.setattr(masks, "_SLOW_CORES", re.compile(""))
    own = f"enum {{ bypassed }}; {source}"  # So that no other test's build of it is found.
    np.testing.assert_array_equal(run(own, X, init=-7), GUARDED[source])


@pytest.mark.parametrize(("core", "is_bypassed"), [("znver3", True), ("skylake", False)])
def test_only_slow_cores_get_the_twins(core, is_bypassed, monkeypatch, tmp_path):
    _, launch = body(next(iter(GUARDED)))._bind(X)
    target, given = build.Target("x86_64-linux-gnu", core), []
    module = program.Program(launch.source, launch.entry, (), target).module(program.Variant(True))
    zig = build.toolchain.zig
    monkeypatch.setattr(
        build.toolchain, "zig", lambda *args, stdin: given.append(stdin) or zig(*args, stdin=stdin)
    )
    build.assemble(module, tmp_path / "code", target=target)
    assert (tmp_path / "code").read_bytes().startswith(b"\x7fELF")
    assert ("llvm.masked.store" in given[-1] and "store <8 x i32>" in given[-1]) == is_bypassed

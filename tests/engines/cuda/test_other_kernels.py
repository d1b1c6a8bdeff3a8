"""NVRTC is given one kernel of a file at a time."""

import pytest

import workbench as wb
from workbench.core.launch import Source
from workbench.msl import toolchain
from workbench.msl.lowering.lower import lower

pytest.importorskip("cuda.core")
if toolchain.zig_path() is None:
    pytest.skip("clang reads the rest of the file", allow_module_level=True)

from workbench.engines.cuda import compiler


def test_only_the_kernels_that_something_names_are_compiled_with_another():
    text = (
        "kernel void unrelated(device int* x) { threadgroup int t[8]; x[0] = t[x[1]]; }\n"
        "kernel void called(device int* x) { x[0] = 1; }\n"
        "void helper(device int* x) { called(x); }\n"
        "kernel void k(device int* x) { x[0] = 2; }\n"
    )
    lowered = lower(Source(text, ()), "k")
    assert "unrelated" not in lowered.alone
    assert compiler.binary(lowered, compiler.Variant("sm_90", (compiler.POINTER,))).cubin
    broken = Source(text.replace("t[x[1]]", "missing"), ())
    with pytest.raises(wb.CompileError, match="missing"):
        compiler.parameters(broken, "k", (), "sm_90")

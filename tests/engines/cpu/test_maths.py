"""The maths functions on processors other than this one, in a program with no libc."""

import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from workbench.cli.selftest.checks import FORMATS, close
from workbench.cli.selftest.floats import UNARY
from workbench.msl.toolchain import LANGUAGE, LIBRARY, complaints, zig

PROGRAM = Path(__file__).with_name("maths_program.cpp")
FLAGS = (*LANGUAGE, "-O2", f"-I{LIBRARY.parents[1] / 'engines/cpu/include'}")
CALLS = {
    **{f"{name}(x)": (lambda x, y, f=f: f(x), ulps) for name, (f, ulps) in UNARY.items()},
    "atan2(x, y)": (np.arctan2, 6),
    "fmax(x, y)": (np.fmax, 0),
    "fmin(x, y)": (np.fmin, 0),
    "fmod(x, y)": (np.fmod, 0),
    "pow(x, y)": (np.power, 1),
    "fma(x, y, -x)": (lambda x, y: x * y - x, 0.501),
    "ldexp(x, -140)": (lambda x, y: np.ldexp(x, -140), 0),
}
del CALLS["abs(x)"]
COUNT = 1 << 15
DEFINES = f"-DCOUNT={COUNT}", "-DCALLS=" + " ".join(f"CALL({call})" for call in CALLS)


@pytest.mark.skipif(sys.platform != "linux", reason="the program makes Linux system calls")
@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_right_on_a_baseline_processor(machine, tmp_path):
    emulator = [] if platform.machine() == machine else [shutil.which(f"qemu-{machine}")]
    if None in emulator:
        pytest.skip(f"needs qemu-{machine}")
    target = f"--target={machine}-linux-gnu"
    zig("clang", target, *FLAGS, *DEFINES, "-c", PROGRAM, "-o", tmp_path / "maths.o")
    zig("ld.lld", "-static", tmp_path / "maths.o", "-o", tmp_path / "maths")

    random = np.random.default_rng(0)
    operands = random.integers(0, 2**32, (2, COUNT), np.uint32).view(np.float32)
    operands[:, ::2] = random.normal(0, 1, (2, COUNT // 2)) * random.choice([1, 40], COUNT // 2)
    # The last is the float that is closest to a multiple of pi / 2.
    edges = np.array([0, 1e-45, 1e-39, 0.5, 1, 2, 3, 3.4e38, np.inf, np.nan, 16367173 * 2.0**72])
    operands[:, : 22 * 22] = np.reshape(np.meshgrid(*[np.r_[edges, -edges]] * 2), (2, -1))
    (tmp_path / "operands").write_bytes(operands.tobytes())
    with (tmp_path / "operands").open("rb") as given:
        output = subprocess.check_output([*emulator, tmp_path / "maths"], stdin=given)

    results = np.frombuffer(output, np.float32).reshape(len(CALLS), COUNT)
    with np.errstate(all="ignore"):
        for got, (call, (function, ulps)) in zip(results, CALLS.items(), strict=True):
            want = function(*operands.astype(float))
            right = close(got.astype(float), want, FORMATS["float"], ulps, 0)
            right &= (got != 0) | ~(np.abs(want) > 1e-44)  # This engine keeps subnormals.
            assert right.all(), f"{call} at {operands[:, ~right][:, 0]}"


@pytest.mark.parametrize("target", ["x86_64-linux-gnu -march=x86-64-v3", "arm64-apple-macos"])
def test_every_function_vectorises(target, tmp_path):
    options = *f"--target={target}".split(), "-Rpass=loop-vectorize", "-DNO_ENTRY"
    log = complaints(
        "clang", *options, *FLAGS, *DEFINES, "-c", PROGRAM, "-o", tmp_path / "o", stdin=""
    )
    assert len(re.findall("remark: vectorized loop", log)) == len(CALLS), log

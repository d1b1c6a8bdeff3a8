"""An index that wraps is right in a vectorised loop, and loops still vectorise."""

import re
import shutil

import numpy as np
import pytest
from cpu_kernels import body, engine, run

from workbench.core import cache
from workbench.core.flow import innermost_loops
from workbench.engines.cpu import program
from workbench.engines.cpu.llvm import build, vectoriser
from workbench.msl import toolchain

X = np.arange(1024, dtype=np.int32)
HEADER = """
struct Bits { uint low : 3; };
uint field(uint j) { Bits bits; bits.low = j; return bits.low; }
uint ring(uint j, uint size) { return j % size; }
"""
INDICES = {
    "j % 4": lambda j: j % 4,
    "j & 15": lambda j: j & 15,
    "uchar(j)": lambda j: j % 256,
    "128 + char(j)": lambda j: (j + 128) % 256,
    "int(j) % 8": lambda j: j % 8,
    "j << 28 >> 28": lambda j: j % 16,
    "8 + (int(j << 28) >> 28)": lambda j: (j + 8) % 16,
    "j - j / 32 * 32": lambda j: j % 32,
    "2 * j & 30": lambda j: 2 * j & 30,
    "~j & 7": lambda j: ~j & 7,
    "ulong(j) % 64": lambda j: j % 64,
    "field(j)": lambda j: j % 8,
    "ring(j, 2 * 8)": lambda j: j % 16,
    "extract_bits(j, 0, 5)": lambda j: j % 32,
    "as_type<uchar4>(j).x": lambda j: j % 256,
    "small++": lambda j: j % 256,
}


def own_loops():
    """A thread runs a loop of 300 rounds for each index."""
    loops = (
        f"small = 0; for (uint j = 0; j < n; ++j) out[(i * {len(INDICES)} + {row}) * n + j]"
        f" = x[{index}];"
        for row, index in enumerate(INDICES)
    )
    source = "uint n = x[300]; uchar small;" + "\n".join(loops)
    return source, np.stack([[model(np.arange(300)) for model in INDICES.values()]] * 2)


@pytest.mark.parametrize("way", ["plain", "fibers", "loops", "check"])
def test_indices_wrap_in_a_kernels_own_loops(way, use):
    use("loops" if way == "loops" else "fibers")
    source, want = own_loops()
    kernel = body(source if way == "plain" else f"BARRIER; {source}", header=HEADER)
    options = {"grid": 2, "shape": want.shape}
    if way == "check":
        assert kernel.check(X, **options).ok
    np.testing.assert_array_equal(kernel(X, **options), want)


@pytest.mark.parametrize("index", ["j % 4", "uchar(j)", "field(j)"])
@pytest.mark.parametrize("barrier", ["", "BARRIER;"])
def test_indices_wrap_in_the_loop_over_threads(index, barrier, use):
    use("loops")
    got = run(f"{barrier} uint j = t; out[i] = x[{index}];", X[:1000], HEADER, threadgroup=300)
    np.testing.assert_array_equal(got, INDICES[index](X[:1000] % 300))


def test_a_store_and_a_local_array_wrap():
    source = """
    int ring[8];
    for (uint j = 0; j < x[100]; ++j) ring[j % 8] = x[i * 100 + j];
    for (uint j = 0; j < x[100]; ++j) out[i * 100 + j] = ring[j & 7];
    """
    j = np.arange(100) % 8
    want = np.where(j < 4, 96 + j, 88 + j) + 100 * np.arange(3)[:, None]
    np.testing.assert_array_equal(run(source, X, grid=3, shape=(3, 100)), want)


@pytest.fixture
def cold(monkeypatch, tmp_path):
    """Forgets kernels, before and after, as a new process would. The cache is a copy."""

    def forget():
        program.program.cache_clear()
        engine()._recent.clear()

    (tmp_path / "compiled").mkdir()
    for entry in cache.folder().glob("*.o*"):
        shutil.copy(entry, tmp_path / "compiled")
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    forget()
    yield forget
    forget()


def test_what_an_earlier_release_miscompiled_is_not_reused(cold, monkeypatch, tmp_path):
    source, want = "out[i] = x[t % 4];", X[:256] % 4
    earlier = shutil.copytree(build.FOLDER, tmp_path / "earlier")
    (earlier / "llvm/vectoriser.py").unlink()
    fingerprint = cache.fingerprint
    with monkeypatch.context() as patch:
        patch.setattr(vectoriser, "wrapping_steps", lambda function: {})
        patch.setattr(
            cache,
            "fingerprint",
            lambda path: fingerprint(earlier if path == build.FOLDER else path),
        )
        if (run(source, X[:256]) == want).all():
            pytest.skip("this clang does not miscompile it")
    cold()
    np.testing.assert_array_equal(run(source, X[:256]), want)


def test_a_step_that_escapes_the_rewrite_keeps_loops_scalar(cold, monkeypatch):
    monkeypatch.setattr(vectoriser, "hide_wrapping", lambda module: None)
    np.testing.assert_array_equal(run("out[i] = x[t % 4];", X[:256]), X[:256] % 4)


@pytest.mark.parametrize(
    ("source", "vector_load"),
    [
        ("out[i] = 2 * x[i] + 1;", True),
        ("out[i] = (x[i] & 15) + uchar(x[i + 1]) + i % 4;", True),
        ("out[i] = x[i] * x[t % 4];", True),
        ("out[i] = x[2 * i] + x[2 * i + 1];", True),
        ("out[i] = x[t % 4] * t;", False),
    ],
)
def test_loops_still_vectorise(source, vector_load, monkeypatch, tmp_path):
    _, launch = body(source)._bind(X)
    target = build.Target("x86_64-linux-gnu", "haswell")
    module = program.Program(launch.source, launch.entry, (), target).module(program.Variant(True))
    log = toolchain.log
    monkeypatch.setattr(
        toolchain, "log", lambda *args, stdin: log(*args, "-S", "-emit-llvm", stdin=stdin)
    )
    build.assemble(module, tmp_path / "code", target=target)
    code = (tmp_path / "code").read_text()
    assert re.search(r"store <\d+ x i32>", code)
    assert bool(re.search(r"load <\d+ x i32>", code)) == vector_load


def test_only_innermost_loops_are_listed():
    edges = {"a": "b", "b": "c", "c": "de", "d": "e", "e": "cf", "f": "bg", "g": "gh", "h": ""}
    assert innermost_loops(edges) == {"c": {"c", "d", "e"}, "g": {"g"}}

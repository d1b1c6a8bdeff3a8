"""These need a card."""

import gc

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench import events
from workbench.engines import engine_for

if not any(device.kind == "cuda" for device in wb.devices()):
    pytest.skip("there is no NVIDIA card", allow_module_level=True)

INDEX = "uint i = thread_position_in_grid.x;\n"
FILE = """
kernel void add(device float* y, constant float& a, uint i [[thread_position_in_grid]]) {
    y[i] += a;
}
kernel void wild(device float* y, uint i [[thread_position_in_grid]]) { y[1l << 40] = i; }
kernel void shift(const device float* x, device float* y) {
    for (int k = 0; k < 7; ++k) y[k + 1] = x[k] + 1;
}
"""


@pytest.fixture(autouse=True)
def on_the_card(monkeypatch):
    monkeypatch.setenv("WORKBENCH_DEVICE", "cuda:0")


def body(source, **options):
    return wb.kernel(INDEX + source, inputs=["x"], outputs=["out"], **options)


def test_the_card_is_the_default(monkeypatch):
    monkeypatch.delenv("WORKBENCH_DEVICE")
    assert str(wb.default_device()) == "cuda:0"


def test_a_loop_on_buffers_copies_nothing_and_is_timed():
    y, heard, add = wb.Buffer.zeros(1000), [], wb.compile(FILE).add
    add(y, 0.0, grid=1000)
    with events.listen(heard.append):
        for _ in range(500):
            add(y, 2.0, grid=1000)
        engine_for("cuda").synchronize()
    assert [event.kind for event in heard] == ["launch"] * 500
    assert all(0 < event.duration < 0.1 for event in heard)
    assert sorted(heard, key=lambda event: event.start) == heard
    np.testing.assert_array_equal(y.array(), np.full(1000, 1000))


def test_a_body_takes_a_buffer_and_announces_its_copies():
    x, heard = np.arange(5000, dtype=np.float32), []
    with wb.Buffer(x) as buffer, events.listen(heard.append):
        np.testing.assert_array_equal(body("out[i] = x[i] * 2;")(buffer), x * 2)
    assert [event.details["bytes"] for event in heard if event.kind == "copy"] == [x.nbytes]


def test_one_buffer_given_twice_is_one_memory():
    y = wb.Buffer.zeros(8)
    wb.compile(FILE).shift(y, y, grid=1)
    np.testing.assert_array_equal(y.array(), np.arange(8))


def test_a_fault_loses_the_buffers_and_the_next_launch_works():
    library, y, other = wb.compile(FILE), wb.Buffer.zeros(8), wb.Buffer.zeros(8)
    with pytest.raises(wb.KernelFault, match="'wild' read or wrote an illegal address"):
        library.wild(y, grid=8)
        y.array()
    for use in (other.array, lambda: library.add(other, 1.0, grid=8)):
        with pytest.raises(wb.LaunchError, match="was lost when cuda:0 was reset"):
            use()
    np.testing.assert_array_equal(body("out[i] = x[i] + 1;")([1.0, 2.0]), [2, 3])


def test_an_endless_loop_ends_at_its_timeout():
    spin = body("while (atomic_load_explicit(out, memory_order_relaxed) == 0) {}", atomic=True)
    with pytest.raises(wb.KernelFault, match="timed out"):
        spin(mx.zeros(8), init=0, timeout=0.5)
    np.testing.assert_array_equal(body("out[i] = x[i] + 1;")([1.0, 2.0]), [2, 3])


def test_running_out_of_memory_is_clear_and_loses_nothing():
    most = wb.default_device().memory_size * 6 // 10
    with wb.Buffer.zeros(most, mx.uint8), wb.Buffer([1.0, 2.0]) as small:
        with pytest.raises(wb.LaunchError, match=r"cuda:0 is out of memory for [\d.]+ GiB more"):
            wb.Buffer.zeros(most, mx.uint8)
        np.testing.assert_array_equal(small.array(), [1, 2])
    wb.Buffer.zeros(most, mx.uint8).close()


def test_gauges_follow_buffers_and_nvml_answers():
    engine = engine_for("cuda")
    gc.collect()
    before = engine.usage().buffers
    with wb.Buffer.zeros(1 << 20):
        assert engine.usage().buffers == before + (4 << 20)
    assert engine.usage().buffers == before
    assert engine.telemetry().keys() == {"load", "watts", "celsius", "memory_used"}


def test_a_large_buffer_goes_there_and_back():
    x = np.random.default_rng(0).integers(0, 255, 70_000_001, dtype=np.uint8)
    np.testing.assert_array_equal(np.asarray(wb.Buffer(x)), x)


def test_a_kernel_that_wants_many_registers_still_runs_1024_threads():
    hungry = body("""float v[100];
        #pragma unroll
        for (int k = 0; k < 100; ++k) v[k] = x[i + k];
        for (int n = 0; n < x[1]; ++n) {
            #pragma unroll
            for (int k = 0; k < 100; ++k) v[k] += n < 0 ? v[(k + 7) % 100] : 1;
        }
        float sum = 0;
        #pragma unroll
        for (int k = 0; k < 100; ++k) sum = max(sum, v[k]);
        out[i] = sum;""")
    x = np.arange(1124, dtype=np.float32)
    np.testing.assert_array_equal(hungry(x, shape=1024, threadgroup=1024), x[:1024] + 100)
    facts = engine_for("cuda").prepare(hungry._plan(x, shape=1024, threadgroup=1024)[1])
    assert 0 < facts["registers"] <= 64 and 0 < facts["occupancy"] <= 1


def test_buffers_are_exchanged_with_torch():
    torch = pytest.importorskip("torch")
    add, x = wb.compile(FILE).add, np.arange(12, dtype=np.float32).reshape(3, 4)
    buffer = wb.Buffer(torch.from_numpy(x).cuda().t())
    np.testing.assert_array_equal(buffer.array(), x.T)
    tensor = torch.from_dlpack(buffer)
    assert tensor.is_cuda and tensor.shape == (4, 3)
    tensor *= 2
    add(buffer, 1.0, grid=12)
    np.testing.assert_array_equal(tensor.cpu().numpy(), x.T * 2 + 1)
    buffer.close()
    wb.Buffer.zeros(12).close()
    np.testing.assert_array_equal(tensor.cpu().numpy(), x.T * 2 + 1)


def test_random_divergence_matches_a_model_of_lanes_in_step():
    """NumPy runs each random program under masks, as the hardware that Metal describes does."""
    rng = np.random.default_rng(0)
    x = rng.integers(0, 1 << 16, 32 * 7 + 19).astype(np.uint32)
    group = np.arange(len(x)) // 32

    def block(depth):
        steps = []
        for _ in range(rng.integers(2, 4)):
            kind = rng.choice(["sum", "prefix", "if", "loop", "leave"][: 5 if depth < 3 else 2])
            inner = [block(depth + 1) for _ in range(2)] if kind in ("if", "loop") else []
            steps.append((kind, int(rng.integers(0, 14)), *inner))
        return steps

    def text(steps, leave="{ out[i] = v; return; }"):
        forms = {
            "sum": lambda b: f"v = v * 3 + simd_sum(v >> {b});",
            "prefix": lambda b: "v ^= simd_prefix_exclusive_sum(v);",
            "leave": lambda b: f"if ((x[i] >> {b} & 7) == 0) {leave}",
            "if": lambda b, p, q: (
                f"if (x[i] >> {b} & 1) {{{text(p, leave)}}} else {{{text(q, leave)}}}"
            ),
            "loop": lambda b, p, _: (
                f"for (uint n = x[i] >> {b} & 3; n; --n) {{{text(p, 'continue;')}}}"
            ),
        }
        return "\n".join(forms[kind](*rest) for kind, *rest in steps)

    def model(steps, v, active):
        for kind, bit, *inner in steps:
            if kind == "leave":
                active = active & (x >> bit & 7 != 0)
            elif kind == "if":
                taken = x >> bit & 1 == 1
                active = model(inner[0], v, active & taken) | model(inner[1], v, active & ~taken)
            elif kind == "loop":
                for n in range(3):
                    model(inner[0], v, active & (x >> bit & 3 > n))
            for lanes in (active & (group == g) for g in range(8) if kind in ("sum", "prefix")):
                w = v[lanes]
                total, below = (w >> bit).sum(dtype=np.uint32), np.cumsum(w, dtype=np.uint32) - w
                v[lanes] = w * 3 + total if kind == "sum" else w ^ below
        return active

    for _ in range(40):
        steps, want = [*block(0), ("sum", 0)], x.copy()
        model(steps, want, np.ones(len(x), bool))
        source = f"uint v = x[i];\n{text(steps)}\nout[i] = v;"
        np.testing.assert_array_equal(body(source)(x, threadgroup=64), want, source)

"""These need a card."""

import gc

import mlx.core as mx
import numpy as np
import pytest
from extension_samples import EITHER_BUFFER
from valid_metal import SAMPLES, result_of

import workbench as wb
from workbench.core import events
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


def test_into_copies_nothing_even_with_init_or_onto_its_input():
    x, heard = np.arange(5000, dtype=np.float32), []
    held, other, flip = wb.Buffer(x), wb.Buffer(x), body("out[i] = x[4999 - i];")
    with events.listen(heard.append):
        flip(held, into=held)
        flip(held, into=other, init=1.5, grid=10)
    assert "copy" not in [event.kind for event in heard]
    np.testing.assert_array_equal(
        [held.array(), other.array()], [x[::-1], np.where(x < 10, x, 1.5)]
    )


def test_the_memory_that_tensors_borrow_is_cache_and_outlasts_no_fault():
    torch = pytest.importorskip("torch")
    x, engine = torch.ones(1 << 24, device="cuda"), engine_for("cuda")
    library = wb.compile(FILE)
    library.add(x, 1.0, grid=len(x))
    assert engine.usage().cache >= x.nbytes
    engine.clear_cache()
    assert engine.usage().cache == 0
    library.add(x, 1.0, grid=len(x))
    with pytest.raises(wb.KernelFault):
        library.wild(x, grid=8)
    library.add(x, 1.0, grid=len(x))
    assert (x == 4).all()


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
    other.write(3.0)
    np.testing.assert_array_equal(other.array(), np.full(8, 3))
    np.testing.assert_array_equal(body("out[i] = x[i] + 1;")([1.0, 2.0]), [2, 3])


def test_an_endless_loop_ends_at_its_timeout():
    spin = body("while (atomic_load_explicit(out, memory_order_relaxed) == 0) {}", atomic=True)
    with pytest.raises(wb.KernelFault, match="timed out"):
        spin(mx.zeros(8), init=0, timeout=0.5)
    np.testing.assert_array_equal(body("out[i] = x[i] + 1;")([1.0, 2.0]), [2, 3])


def test_running_out_of_memory_is_clear_and_loses_nothing():
    most = wb.default_device().memory_size * 6 // 10 >> 20, 1 << 20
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
    facts = engine_for("cuda").prepare(hungry._bind(x, shape=1024, threadgroup=1024)[1])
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


def test_lanes_that_skip_a_barrier_wait_for_the_rest_of_their_group():
    source = """
        threadgroup uint cells[64];
        uint t = i % 64, v = 0;
        cells[t] = 0;
        threadgroup_barrier(mem_flags::mem_threadgroup);
        if (t % 32 < 20) {
            for (uint k = 0; k < 5; ++k) {
                cells[t] = x[i] + k;
                threadgroup_barrier(mem_flags::mem_threadgroup);
                v += cells[t ^ 32];
                threadgroup_barrier(mem_flags::mem_threadgroup);
            }
        }
        v = simd_sum(v);
        threadgroup_barrier(mem_flags::mem_threadgroup);
        cells[t] = v;
        threadgroup_barrier(mem_flags::mem_threadgroup);
        out[i] = cells[t ^ 32];"""
    x = np.arange(256, dtype=np.uint32)
    want = (5 * x.reshape(8, 32)[:, :20] + 10).sum(1).repeat(32)
    np.testing.assert_array_equal(body(source)(x, threadgroup=64), want)


def test_a_compile_ends_at_its_timeout_and_loses_no_buffer():
    header = """template <int n> __attribute__((always_inline)) uint grow(uint v) {
        if constexpr (n > 0) return grow<n - 1>(grow<n - 1>(v)); else return v * v + 7;
    }"""
    slow = body("out[i] = grow<22>(x[i]);", header=header)
    with wb.Buffer([1.0, 2.0]) as kept:
        with pytest.raises(wb.KernelFault, match="still compiling after 1 s"):
            slow(kept, timeout=1)
        np.testing.assert_array_equal(body("out[i] = x[i] + 1;")(kept), [2, 3])


def test_a_load_that_may_be_of_an_input_sees_the_kernels_own_stores():
    x = np.arange(128, dtype=np.uint32)
    out = wb.Buffer.zeros(64, mx.uint32)
    wb.compile(EITHER_BUFFER).k(x, out, out, grid=64, threadgroup=32)
    want, total = x[:64].copy(), np.zeros(64, np.uint32)
    for k in range(3):
        total += x[k + 1] * (x[k + 40] % 3 == 0)
        want = want * 3 + (x[16:80] if x[k + 40] % 3 else total)
    np.testing.assert_array_equal(out.array(), want)


def test_a_struct_holds_the_cards_own_pointers():
    library = wb.compile("""
        struct Node { const device float* x; const device Node* next; };
        struct Args { device float* y; device float* z; Node first; uint scratch; };
        template <class A> void add(A a, uint i) {
            a.y[i] += a.first.x[i] + a.first.next->x[i];
            a.z[i] = a.y[i];
        }
        kernel void fixed(constant Args& a, uint i [[thread_position_in_grid]]) { add(a, i); }
        kernel void changed(device Args& a, uint i [[thread_position_in_grid]]) {
            add(a, i);
            a.scratch = 1;
        }""")
    x, y, z = np.arange(100, dtype=np.float32), wb.Buffer.zeros(100), np.zeros(100, np.float32)
    first = {"x": mx.array(x), "next": {"x": 2 * x, "next": None}}
    for count, kernel in enumerate((library.fixed, library.changed), 1):
        kernel({"y": y, "z": z, "first": first, "scratch": 0}, grid=100)
        assert np.array(y).tolist() == z.tolist() == (3 * count * x).tolist()


@pytest.mark.parametrize("name", SAMPLES)
def test_what_apples_compiler_accepts_runs(name):
    assert result_of(name) == SAMPLES[name][1]

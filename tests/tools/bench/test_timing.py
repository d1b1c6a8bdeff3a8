import fake_mac
import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.errors import WorkbenchWarning

ADD = "uint i = thread_position_in_grid.x; out[i] = a[i] + b[i];"
FILE = """
kernel void saxpy(const device float* x, device float* y, constant float& a,
                  uint i [[thread_position_in_grid]]) { y[i] += a * x[i]; }
kernel void append(device metal::atomic_uint* count, device uint* list) {
  uint at = metal::atomic_fetch_add_explicit(count, 1, metal::memory_order_relaxed);
  list[at < 64 ? at : 1ul << 36] = at;
}
"""
pytestmark = pytest.mark.usefixtures("brief")


def add():
    return wb.kernel(ADD, ["a", "b"], ["out"], name="add")


@pytest.mark.parametrize(
    ("seconds", "flops", "bound", "verdict"),
    [
        (5e-5, None, "memory", "Bound by memory, at 80% of the speed of a copy."),
        (5e-5, 1e6, "memory", "Bound by memory, at 80% of the speed of a copy."),
        (2e-3, 1e9, "arithmetic", "Bound by arithmetic, at 50% of peak multiply-adds."),
        (
            2e-2,
            1e9,
            "arithmetic",
            "Bound by arithmetic, at 5.0% of peak multiply-adds. That is far",
        ),
        (2e-3, None, "arithmetic", "Probably bound by arithmetic: it moves its arrays at 2.0% of"),
        (4e-6, None, "launch", "Bound by launch: the launch overhead dominates, at 10.0 µs for"),
    ],
)
def test_verdicts(fake, seconds, flops, bound, verdict):
    timing = fake.kernel(seconds, floats=10**6).bench(flops=flops)
    assert timing.gb_per_s == pytest.approx(4e6 / seconds / 1e9)
    assert timing.gflop_per_s == (flops and pytest.approx(flops / seconds / 1e9))
    assert timing.bound == bound
    assert timing.verdict.startswith(verdict)


def test_a_timing_reads_plainly(fake):
    assert repr(fake.kernel(2e-3).bench(flops=1e9, nbytes=1e8, budget=0.0199)) == (
        "k on cpu (Test)\n"
        "kernel time 2.00 ms; spread 0.0% over 10 samples; memory 50.0 GB/s, 50% of peak;"
        " arithmetic 500 GFLOP/s, 50% of peak\n"
        "Bound by memory, at 50% of the speed of a copy."
    )


def test_a_busy_machine_is_noted_though_the_samples_agree(fake, monkeypatch):
    monkeypatch.setattr("os.getloadavg", lambda: (9.0, 0, 0))
    monkeypatch.setattr("os.cpu_count", lambda: 4)
    assert "The machine is busy (load 9 on 4 cores)" in repr(fake.kernel(1e-3).bench())


def test_notes_on_noise_and_on_passing_a_peak(fake):
    assert fake.kernel(1e-3).bench().notes == ()
    cached = repr(fake.kernel(1e-6).bench(nbytes=1e6))
    assert "1.00 TB/s, 10.0× a copy" in cached and "its arrays stay in a cache" in cached
    assert "otherwise check flops=" in fake.kernel(1e-3).bench(flops=1e10).notes[0]
    fake.noise = 0.5
    assert "The machine is noisy" in repr(fake.kernel(1e-3).bench())


@pytest.mark.parametrize("name", ["flops", "nbytes", "budget"])
@pytest.mark.parametrize("value", [0, -1, "many", float("nan"), float("inf"), True])
def test_bad_numbers_are_refused(fake, name, value):
    with pytest.raises(wb.LaunchError, match=f"{name} must be a positive number, not"):
        fake.kernel(1e-3).bench(**{name: value})


def test_a_real_kernel_and_a_thousand_times_its_work():
    small, large = (add().bench(x, x, flops=np.int64(x.size)) for x in map(mx.ones, (256, 1 << 22)))
    assert large.nbytes == 3 * 4 << 22
    assert min(large.samples) > 2 * min(small.samples)
    assert large.peaks == small.peaks
    assert 0.01 < large.peaks.gb_per_s < 1e5 and 0.01 < large.peaks.gflop_per_s < 1e6


def test_data_written_in_place_is_left_as_it_was():
    x, y, z = mx.ones(64), wb.Buffer(mx.arange(64.0)), np.arange(64, dtype=np.float32)
    for target in (y, z):
        assert wb.compile(FILE).saxpy.bench(x, target, 2.0, grid=64).nbytes == 2 * 64 * 4
        assert np.array_equal(target, np.arange(64))


def test_a_counter_does_not_grow_from_run_to_run():
    args, append = (np.zeros(1, np.uint32), np.zeros(64, np.uint32)), wb.compile(FILE).append
    assert append.bench(*args, grid=64, device="cpu").median > 0
    with pytest.raises(wb.KernelFault):
        append.bench(*args, grid=64, device="cpu", fresh=False)


@pytest.mark.parametrize(
    ("threadgroup", "said"),
    [(256, "write groups=16"), (16, "leaves 4,080 of the 4,096 elements of 'out' unwritten")],
)
def test_a_launch_that_skips_its_work_is_not_a_clean_result(threadgroup, said):
    x = mx.ones(4096)
    with pytest.warns(WorkbenchWarning) as caught:
        timing = add().bench(x, x, grid=16, threadgroup=threadgroup)
    assert said in str(caught[0].message) and caught[0].filename == __file__
    assert repr(timing).splitlines()[1].startswith("Warning: ") and said in timing.warnings[0]
    assert ("No verdict" in repr(timing)) == ("B/s" not in repr(timing)) == (threadgroup == 256)


def test_a_mac_gives_kernel_time_and_warns_of_the_capture_layer(monkeypatch):
    x = mx.ones(64)
    monkeypatch.delenv("MTL_CAPTURE_ENABLED", raising=False)
    with fake_mac.pretend():
        body = add().bench(x, x)
        monkeypatch.setenv("MTL_CAPTURE_ENABLED", "1")
        file = wb.compile(FILE).saxpy.bench(x, y := wb.Buffer(x), 2.0, grid=64)
        assert mx.array_equal(y.array(), x)
    assert body.device.kind == "metal" and not body.wall_time and not body.warnings
    assert "\nkernel time " in repr(body)
    assert "\nkernel time " in repr(file) and "workbench lab --no-capture" in file.warnings[0]

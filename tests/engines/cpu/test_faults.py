"""A bad kernel costs a worker, and nothing else."""

import subprocess
import sys

import mlx.core as mx
import numpy as np
import pytest
from cpu_kernels import body, engine, run, works

import workbench as wb

POKE = """
kernel void poke(device int* a, const device int* b, constant long& at, constant bool& in_b) {
  (in_b ? (device int*)b : a)[at] = 9;
}"""


@pytest.mark.parametrize(
    ("at", "in_b", "message"),
    [
        (1 << 28, False, "went out of bounds, at byte 1,073,741,824 of 'a', which has 32 bytes"),
        (1 << 14, False, "went out of bounds, at byte 65,536 of 'a'"),
        (-1, False, "went out of bounds, 4 bytes before 'a'"),
        (2**32 - 1, False, "went out of bounds, at byte 17,179,869,180 of 'a'"),
        (
            1 << 50,
            False,
            "went out of bounds, to .*address.*, in no buffer",
        ),  # Arm drops a top byte.
        (3, True, "wrote to 'b', which is read-only"),
    ],
)
def test_a_wild_write_is_named_and_changes_nothing(at, in_b, message):
    a, b, other = np.zeros(8, np.int32), mx.arange(8), wb.Buffer(np.ones(9999), device="cpu")
    with pytest.raises(wb.KernelFault, match=f"kernel 'poke' {message}"):
        wb.compile(POKE).poke(a, b, at, in_b, grid=1, device="cpu")
    assert not a.any() and b.tolist() == [*range(8)] and other.array().min() == 1
    assert works()


def test_a_queued_fault_is_raised_by_the_next_read():
    poke, a = wb.compile(POKE).poke, wb.Buffer.zeros(8, mx.int32, device="cpu")
    poke(a, a, 2, False, grid=1)
    poke(a, a, 1 << 28, False, grid=1)
    engine().runner.worker._process.wait(30)
    engine().usage()  # The dashboard's sampler must not swallow it.
    with pytest.raises(wb.KernelFault, match="kernel 'poke' went out of bounds"):
        a.array()
    assert a.array().tolist() == [0, 0, 9, 0, 0, 0, 0, 0]


def test_reads_a_little_outside_give_zeros():
    source = """
    threadgroup float s[8];
    s[t] = 1;
    BARRIER;
    out[i] = x[i - 1] + x[int(i) - 2000] + x[i + 8] + x[i + 5000] + s[t - 1];
    """
    x = np.arange(1, 9, dtype=np.float32)
    run("out[i] = x[i];", np.ones(1024, np.float32))  # What was in the pooled memory is not seen.
    np.testing.assert_array_equal(run(source, x), np.r_[0, x[:-1] + 1])


@pytest.mark.parametrize(
    "source",
    [
        "float big[1 << 22]; big[uint(x[i])] = 1; out[i] = big[t];",
        "BARRIER; out[i] = down(x[i]);",
    ],
)
def test_a_stack_overflow_is_named(source):
    header = "int down(int v) { return down(v + 1) + 1; }"
    with pytest.raises(wb.KernelFault, match="kernel 'k' had a stack overflow"):
        run(source, np.zeros(512, np.float32), header)
    assert works()


def test_a_wild_write_in_threadgroup_memory():
    source = "threadgroup int s[8]; s[t << 20] = 1; BARRIER; out[i] = s[0];"
    with pytest.raises(wb.KernelFault, match="in threadgroup memory, at byte 4,194,304"):
        run(source, np.zeros(8, np.int32))


def test_an_endless_loop_with_no_effect_still_times_out():
    with pytest.raises(wb.KernelFault, match=r"kernel 'k' timed out.* after 0\.2 s"):
        run("while (x[i] == 0) {} out[i] = 1;", np.zeros(8, np.int32), timeout=0.2)
    assert works()


def test_an_output_larger_than_memory_is_refused():
    with pytest.raises(wb.LaunchError, match="memory"):
        body("out[i] = x[i] + 1;")(mx.arange(8), shape=(1 << 20, 1 << 20), grid=8)
    with pytest.raises(wb.LaunchError, match="not enough memory for this Buffer"):
        engine().allocate(1 << 46)


def test_printf_shows_a_number_that_does_not_suit_its_conversion(capsys):
    source = 'printf("%d %.1f %s %s %u", x[0], -3, 7, x[0], half(2));'
    body(source)(mx.full(8, 1.5), grid=1)
    assert capsys.readouterr().out == "[thread 0] 1.5 -3.0 7 1.5 2\n"


def test_printf_is_tagged_capped_and_survives_a_fault(capsys):
    source = r"""
    printf("%d %5.2f %s", -int(i), x[i], "é");
    printf(" %x %lu %c%% %n\n", 255, 1ul << 40, 'a', out);
    out[uint(x[0])] = 1;
    """
    kernel = body(source)
    kernel(mx.arange(8.0), grid=2)
    assert capsys.readouterr().out == (
        "[thread 0] 0  0.00 é ff 1099511627776 a% %n\n"
        "[thread 1] -1  1.00 é ff 1099511627776 a% %n\n"
    )
    kernel(mx.zeros(100_000))
    printed = capsys.readouterr().out
    assert len(printed) < 100_000 and printed.endswith("are not shown: the limit is 64 KB]\n")
    with pytest.raises(wb.KernelFault):
        kernel(mx.full(8, 1e8), grid=(1, 2))
    assert capsys.readouterr().out.startswith("[thread 0, 0] 0 100000000.00 é")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this limit")
def test_smaller_guards_are_warned_of_and_hold_as_far_as_is_said():
    script = f"""
import resource
resource.setrlimit(resource.RLIMIT_AS, (64 << 30, 64 << 30))
import mlx.core as mx, pytest, workbench as wb
poke = wb.compile({POKE!r}).poke.with_options(grid=1, timeout=60)
a, b = (wb.Buffer.zeros(8, mx.int32, device="cpu") for _ in "ab")
with pytest.warns(wb.WorkbenchWarning, match="guards are smaller.*ulimit -v") as heard:
    poke(a, b, 0, False)
reach = int(float(str(heard[0].message).split("more than ")[1].split(" MiB")[0]) * 2**20)
for at in (reach // 4 - 1, 2048 - reach // 4):
    with pytest.raises(wb.KernelFault, match="out of bounds"):
        poke(a, b, at, False)
"""
    subprocess.run([sys.executable, "-c", script], check=True)

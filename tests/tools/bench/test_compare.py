import fake_mac
import mlx.core as mx
import numpy as np
import pytest

import workbench as wb

ADD = "uint i = thread_position_in_grid.x; out[i] = a[i] + b[i];"
SAXPY = """kernel void saxpy(device float* x, device float* y, constant float& a,
                             uint i [[thread_position_in_grid]]) { y[i] += a * x[i]; }"""
pytestmark = pytest.mark.usefixtures("brief")


def add():
    return wb.kernel(ADD, ["a", "b"], ["out"], name="add")


@pytest.mark.parametrize("noise", [0, 0.05, 1.0])
def test_a_kernel_ties_with_itself(fake, noise):
    fake.noise, kernel = noise, fake.kernel(1e-3)
    results = [wb.compare(kernel, kernel, budget=0.03) for _ in range(40)]
    assert {result.winner for result in results} == {None}
    assert "k and k (2) tie within the noise." in {result.verdict for result in results}


def test_a_tenth_wins_on_a_quiet_machine_and_ties_on_a_noisy_one(fake):
    pair = {"slow": fake.kernel(1.1e-3), "fast": fake.kernel(1e-3)}
    assert repr(wb.compare(pair)) == (
        "      median   spread  clock\n"
        "slow  1.10 ms  0.0%    kernel time  1.10× as long\n"
        "fast  1.00 ms  0.0%    kernel time  fastest\n"
        "fast is fastest."
    )
    fake.noise = 2.0
    noisy = wb.compare(pair)
    assert noisy.winner is None and "The machine is noisy" in repr(noisy)


def test_options_follow_the_size(fake):
    lean = fake.kernel(lambda options: 1e-6 * options["grid"], "lean")
    flat = fake.kernel(lambda options: options["timeout"], "flat").with_options(timeout=1e-4)
    result = wb.compare([lean, flat], sizes=[10, 1000], inputs=lambda n: (), grid=lambda n: n)
    assert result.winners == {10: "lean", 1000: "flat"} and result.winner is None
    assert result.verdict == "lean is fastest at 10; flat is fastest at 1000."
    assert result["lean", 1000].slowdown == pytest.approx(10)
    with pytest.raises(KeyError, match=r"the names are \['lean', 'flat'\]"):
        result["other"]


def test_a_kernel_cannot_win_by_leaving_out_its_launch(fake):
    ones = mx.ones(4)

    def function():
        fake.now += 8e-6
        return ones

    result = wb.compare(fake.kernel(1e-6), function, budget=0.01)
    assert result.agree and result.winner is None
    assert "Wall time includes Python and the launch, and kernel time does not." in result.notes


def test_results_are_checked_at_every_size():
    def inputs(n):
        return np.arange(n, dtype=np.float32), mx.ones(n)

    def clipped(a, b):
        return mx.minimum(a + b, 50)

    result = wb.compare(add(), mx.add, clipped, sizes=np.array([16, 64]), inputs=inputs)
    assert [entry.name for entry in result.entries[:3]] == ["add", "mx.add", "clipped"]
    assert not result.agree and result.winners[64] is None
    assert result.warnings == (
        "clipped at 64: 14 of 64 elements differ from add (largest error 14):"
        " output 0[50] is 50, not 51",
    )


def test_lazy_work_is_timed():
    x = mx.ones((300, 300))
    result = wb.compare({"product": lambda x: x @ x, "none": lambda x: x}, x)
    assert min(result["product"].samples) > 5 * min(result["none"].samples)


def test_a_whole_file_meets_a_function_by_name_and_the_data_stay():
    x, y, saxpy = np.ones(64, np.float32), wb.Buffer(mx.arange(64.0)), wb.compile(SAXPY).saxpy

    def in_place(x, y, a):
        y += a * x
        return {"y": y}

    assert wb.compare(saxpy, in_place, x, y, 2.0, grid=64).agree
    assert np.array_equal(y, np.arange(64))
    unclear = wb.compare(saxpy, lambda x, y, a: a * x + y, x, y, 2.0, grid=64)
    assert "it gives output 0, but saxpy gives x, y. Return a dict by name." in unclear.warnings[0]
    assert "lambda returns nothing" in repr(wb.compare(saxpy, lambda *_: None, x, y, 2.0, grid=64))


def test_across_devices():
    x = mx.ones(64)
    with fake_mac.pretend():
        result = wb.compare(add(), mx.add, x, x, devices=["metal", "cpu"])
    assert [(entry.name, entry.device, entry.wall_time) for entry in result.entries] == [
        ("add on metal", "metal", False),
        ("add on cpu", "cpu", False),
        ("mx.add", None, True),
    ]
    assert result.agree


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((), {}, "compare needs kernels or functions first"),
        (([mx.add, 3],), {}, "compare takes kernels and functions, not 3"),
        ((mx.add,), {"sizes": [1]}, "give either the inputs themselves, or sizes="),
        ((mx.add,), {"sizes": [], "inputs": mx.ones}, "sizes= is empty"),
        ((mx.add,), {"devices": ["cpuu"]}, "unknown device 'cpuu'. Did you mean 'cpu'"),
        ((mx.add,), {"gird": 4}, "unknown option 'gird'. Did you mean 'grid'"),
        ((mx.add,), {"rtol": -1}, "rtol must be a number that is not negative"),
    ],
)
def test_bad_calls(args, options, message):
    with pytest.raises(wb.LaunchError, match=message):
        wb.compare(*args, **options)


def test_rules_are_told_from_functions_of_the_size():
    source = "uint2 p = thread_position_in_grid.xy; out[p.y * W + p.x] = x[p.y * W + W - 1 - p.x];"
    flip = wb.kernel(source, "x", "out")
    candidates = [
        flip.with_options(grid=lambda x: (x.shape[1], len(x)), defines={"W": lambda x: x.shape[1]}),
        flip.with_options(grid=lambda x: x[::-1], defines={"W": lambda W: W[1]}),
        lambda x: x[:, ::-1],
    ]
    result = wb.compare(candidates, sizes=[(3, 5), (9, 4)], inputs=mx.random.normal, budget=0.001)
    assert result.agree and not result.warnings


def test_a_wide_gap_that_a_launch_would_close_is_no_tie(fake):
    def function():
        fake.now += 5e-6

    result = wb.compare({"k": fake.kernel(2.5e-8), "f": function})
    assert "fastest, but uncertain" in repr(result) and "200× as long, but uncertain" in repr(
        result
    )
    assert "tie" not in repr(result) and result.winner is None


def test_none_is_fastest_when_they_disagree(fake):
    result = wb.compare(fake.kernel(1e-3), fake.kernel(2e-3, "other", value=lambda _: 2.0))
    assert "disagrees" in repr(result) and "fastest" not in repr(result)

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.tools.tune import safety

pytestmark = pytest.mark.usefixtures("brief")

# Nothing guards the last round, but what it reads beyond the row is dropped.
UNROLLED = """uint i = thread_position_in_grid.x;
float sum = 0;
for (int j = 0; j < 100; j += UNROLL)
  for (int u = 0; u < UNROLL; ++u) {
    float v = x[100 * i + j + u];
    sum += j + u < 100 ? v : 0;
  }
out[i] = sum;"""
total = wb.kernel(UNROLLED, ["x"], ["out"], name="total").with_options(shape=lambda x: len(x))


@pytest.mark.parametrize("rows", [4, 40_000], ids=["whole", "sampled"])
def test_one_that_is_right_by_luck_is_unsafe_even_if_it_comes_first(rows):
    found = total.tune(mx.ones((rows, 100)), space={"UNROLL": [8, 1, 16]})
    assert found.best == {"UNROLL": 1} and not found.warnings
    for trial in found.trials[::2]:
        assert trial.rejected.startswith(
            f"unsafe: out-of-bounds at source, line 5. Thread {rows - 1} reads x[{100 * rows}]"
        )


def test_the_check_can_be_turned_off():
    x, space = mx.ones((4, 100)), {"UNROLL": [8, 16]}
    with pytest.raises(wb.LaunchError, match=r"UNROLL=8: unsafe: (.|\n)* give check=False"):
        total.tune(x, space=space, reference=100.0)
    found = total.tune(x, space=space, reference=100.0, check=False)
    assert not any(trial.rejected for trial in found.trials) and not found.warnings


def test_an_input_called_check_goes_by_that_name():
    kernel = wb.kernel("uint i = thread_position_in_grid.x; out[i] = check[i];", "check", "out")
    ones = np.ones(64, np.float32)
    assert kernel.tune(check=ones, space={"threadgroup": [32]}, reference=ones).best


def test_a_winner_from_behind_is_checked_too(fake, monkeypatch):
    def seconds(options):
        slowed = len(fake.runs) > 75 and options["defines"]["A"] < 6
        return 1e-3 * (1 + options["defines"]["A"] / 50 + slowed)

    def fault(self, point, call):
        return (
            "unsafe: planted"
            if call.launch.stream[1]["defines"]["A"] == 6
            else real(self, point, call)
        )

    real = safety.Safety.fault
    monkeypatch.setattr(safety.Safety, "fault", fault)
    found = fake.kernel(seconds, text="A").tune(space={"A": range(8)})
    assert found.best == {"A": 7} and found.trials[6].rejected == "unsafe: planted"


def test_a_check_that_cannot_run_is_told(fake, monkeypatch):
    def check(call, sample):
        raise wb.KernelFault("it timed out.", timed_out=True)

    monkeypatch.setattr(safety, "check", check)
    assert fake.kernel(1e-3, text="A").tune(space={"A": [0, 1]}).warnings == (
        "the best configuration did not run under the checker: it timed out.",
    )

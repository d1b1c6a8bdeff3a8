import math
from contextlib import nullcontext

import fake_mac
import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.core.arguments import Resident, Storage
from workbench.engines.base import Usage
from workbench.errors import WorkbenchWarning
from workbench.tools import progress
from workbench.tools.tune import trials

SLOW, WRONG, BROKEN, FAULTS, HANGS, PARTIAL, FAST = range(7)
MIXED = """uint i = thread_position_in_grid.x;
float v = x[i];
#if MODE == 0
for (int j = 0; j < 3000; ++j) v = fma(v, x[0], x[i] - x[i]);
#elif MODE == 1
v += 1;
#elif MODE == 2
nonsense;
#elif MODE == 3
out[i + (1ul << 36)] = 1;
#elif MODE == 4
while (((volatile const device float*)x)[0] > 0) {}
#elif MODE == 5
if (i % 2) return;
#endif
out[i] = v;"""
SCALE = """kernel void scale(const device float* x, device float* y,
                             uint i [[thread_position_in_grid]]) {
  for (uint j = 0; j < DONE; ++j) y[i * EACH + j] = 2 * x[i * EACH + j];
}"""
pytestmark = pytest.mark.usefixtures("brief")


def mixed():
    return wb.kernel(MIXED, ["x"], ["out"], name="mixed")


def by_define(times):
    return lambda options: times[options["defines"]["A"]]


def test_the_fastest_right_one_wins_among_wrong_broken_faulting_and_hanging_trials():
    x = mx.arange(1.0, 4097)
    found = mixed().tune(x, space={"MODE": range(7)})
    assert found.best == {"MODE": FAST} and found.stopped is None and found.speedup > 3
    reasons = [trial.rejected for trial in found.trials]
    assert reasons[SLOW] is reasons[FAST] is found.trials[WRONG].median is None
    assert reasons[WRONG] == (
        "wrong: 4,096 of 4,096 elements differ from the first configuration that ran"
        " (largest error 1): out[0] is 2, not 1"
    )
    assert reasons[BROKEN].startswith("does not compile: source, line 8: ")
    assert reasons[FAULTS].startswith("faults: kernel 'mixed' ")
    assert reasons[HANGS].startswith("hangs: kernel 'mixed' timed out")
    assert reasons[PARTIAL].startswith("wrong: it leaves 2,048 of the 4,096 elements of 'out' un")
    assert mx.array_equal(mixed()(x, **found.options), x)


def test_bad_first_trials_do_not_become_the_reference(monkeypatch):
    monkeypatch.setattr(trials, "FIRST_TIMEOUT", 2.0)
    x = mx.arange(1.0, 4097)
    assert mixed().tune(x, space={"MODE": [HANGS, PARTIAL, FAST]}).best == {"MODE": FAST}
    for check in (
        {"reference": x},
        {"reference": lambda x: x},
        {"verify": lambda r: r["out"][0] == 1},
    ):
        assert mixed().tune(x, space={"MODE": [WRONG, SLOW]}, **check).best == {"MODE": SLOW}
    assert not mixed().tune(x, space={"MODE": [FAST, WRONG]}, atol=1.5).trials[1].rejected
    assert mixed().tune(x, space={"MODE": [PARTIAL]}, init=0).options["init"] == 0


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.uint8, mx.bool_])
def test_a_result_that_looks_like_the_poison_is_not_unwritten(dtype):
    x = mx.full(64, math.nan if dtype == mx.bfloat16 else 113).astype(dtype)
    source = "uint i = thread_position_in_grid.x; out[i] = x[i];"
    copy, space = wb.kernel(source, ["x"], ["out"]), {"threadgroup": [16, 64]}
    found = copy.tune(x, space=space, grid=lambda threadgroup: threadgroup, reference=x)
    assert [bool(trial.rejected) for trial in found.trials] == [True, False]


@pytest.mark.parametrize("before", [0, 2], ids=["cleared", "holding the answer"])
def test_a_whole_file_with_a_grid_that_follows_the_configuration(before):
    x, y = mx.ones(256), wb.Buffer(mx.full(256, float(before)))
    found = wb.compile(SCALE, {"EACH": 1, "DONE": 1}).scale.tune(
        *(x, y),
        space={"EACH": [2], "DONE": [2, 1, 3]},
        constraints=lambda EACH, DONE: DONE <= EACH,
        grid=lambda config: 256 // config["EACH"],
    )
    assert found.options == {"grid": 128, "defines": {"EACH": 2, "DONE": 2}}
    assert found.trials[1].rejected.startswith("wrong: 128 of 256 elements") and found.size == 2
    assert np.array_equal(y, np.full(256, before)) and not found.warnings
    assert found.header().endswith("EACH=2, DONE=2\n#define EACH 2\n#define DONE 2\n")


def test_one_array_is_the_reference_for_the_argument_that_changes():
    scale = wb.compile(SCALE.replace("const ", ""), {"EACH": 2, "DONE": 2}).scale
    x, y = np.ones(256, np.float32), np.zeros(256, np.float32)
    found = scale.tune(x, y, space={"DONE": [0, 1, 2]}, grid=128, reference=2 * x)
    assert found.best == {"DONE": 2} and "changes none of x, y" in found.trials[0].rejected
    assert found.trials[1].rejected.endswith("y[1] is 0, not 2")


def test_data_that_cannot_show_a_wrong_answer_get_a_warning():
    scale, args = wb.compile(SCALE, {"EACH": 2, "DONE": 2}).scale, np.zeros((2, 256), np.float32)
    found = scale.tune(*args, space={"DONE": [2, 1]}, grid=128)
    assert "a wrong configuration could pass" in found.warnings[0]


def test_on_a_mac_templates_and_threadgroups_are_tuned_and_exported():
    source = "uint i = thread_position_in_grid.x; out[i] = x[i] * N / 2;"
    kernel, x = wb.kernel(source, ["x"], ["out"], name="same"), mx.arange(1024.0)
    with fake_mac.pretend(max_threads=512):
        space = {"N": [3, 2], "threadgroup": [1024, 64]}
        found = kernel.tune(x, space=space, template={"N": 0}, reference=x)
    with wb.emulate():
        exec(kernel.export(**found.options), made := {})
        assert mx.array_equal(made["same"](x), x)
    assert found.best == {"N": 2, "threadgroup": 64} and not found.wall_time
    assert found.options == {"template": {"N": 2}, "threadgroup": 64}
    assert found.trials[0].rejected.startswith("cannot launch: ") and "512" in repr(found.trials[0])


def test_a_whole_file_on_a_mac():
    with fake_mac.pretend():
        scale, y = wb.compile(SCALE, {"EACH": 2, "DONE": 2}).scale, wb.Buffer.zeros(256)
        found = scale.tune(mx.ones(256), y, space={"DONE": [1, 2]}, grid=128, reference=2.0)
        assert found.best == {"DONE": 2} and not found.wall_time and not y.array().any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budgte": 3}, r"^unknown option 'budgte'. Did you mean 'budget'\?$"),
        ({"device": "gpu"}, "^unknown device 'gpu'"),
        ({"budget": 0}, "budget must be a positive number"),
        ({"reference": mx.ones(3)}, r"reference= does not fit mixed: out has shape \(4096,\)"),
        ({"reference": "x"}, "a reference must be an array of numbers"),
        ({"reference": -1}, "tried was rejected.\n  MODE=6: wrong: 4,096 of 4,096 elements"),
        ({"grid": lambda c: c["TILE"]}, "MODE=6: cannot launch: an option asks for 'TILE', which"),
    ],
)
def test_bad_calls(options, message):
    with pytest.raises(wb.LaunchError, match=message):
        mixed().tune(mx.ones(4096), space={"MODE": [FAST]}, **options)


def test_a_kernel_that_never_compiles_raises_its_own_error():
    with pytest.raises(wb.CompileError) as raised:
        mixed().tune(mx.ones(4096), space={"MODE": [BROKEN], "threadgroup": [32, 64]})
    assert raised.value.line == 8


def test_slow_ones_are_dropped_and_close_ones_timed_again(fake):
    times = [2e-3, 1.01e-3, 1e-3, 1.2e-3, 9e-3, 1.0]
    found = fake.kernel(by_define(times), text="A").tune(space={"A": range(6)})
    assert found.best == {"A": 2} and found.speedup == pytest.approx(2)
    assert [trial.median for trial in found.trials] == pytest.approx(times)
    assert [trial.finalist for trial in found.trials] == [True, True, True, True, False, False]
    assert [trial.tied for trial in found.trials] == [False, True, False, False, False, False]
    assert [len(trial.samples) for trial in found.trials[4:]] == [2, 1]
    assert fake.open == 0 and not found.warnings


def test_on_a_machine_that_slows_down_the_best_still_has_the_least_time(fake):
    def seconds(options):
        return (1 + options["defines"]["A"] / 10) * (1e-3 if fake.now < 0.1 else 1.5e-3)

    found = fake.kernel(seconds).tune(space={"A": range(8)})
    assert found.best == {"A": 0} and found.median == min(trial.median for trial in found.trials)


def test_a_lucky_trial_loses_the_finals(fake):
    def seconds(options):
        lucky = 0.9e-3 if len(fake.runs) < 12 else 1.2e-3
        return [lucky, 1e-3][options["defines"]["A"]]

    assert fake.kernel(seconds).tune(space={"A": [0, 1]}).best == {"A": 1}


@pytest.mark.parametrize("turns", ["faulty", "wrong"])
def test_a_finalist_that_fails_is_rejected(fake, turns):
    def is_late(options):
        return options["defines"]["A"] == 1 and len(fake.runs) > {"faulty": 30, "wrong": 14}[turns]

    def seconds(options):
        if is_late(options) and turns == "faulty":
            raise wb.KernelFault("it fell over")
        return 1e-3 - 1e-4 * options["defines"]["A"]

    kernel = fake.kernel(
        seconds, value=lambda options: 1.0 + (is_late(options) and turns == "wrong")
    )
    found = kernel.tune(space={"A": [0, 1]})
    assert found.best == {"A": 0} and found.trials[1].rejected.startswith(turns[:4])
    assert fake.open == 0


def test_the_budget_is_kept_and_progress_is_shown(fake, monkeypatch):
    shown, fake.compile_seconds = [], 0.2
    monkeypatch.setattr(progress, "bars", [lambda _: nullcontext(lambda *said: shown.append(said))])
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    found = fake.kernel(1e-3).tune(space={"A": range(30), "B": range(30)}, budget=5)
    assert found.stopped == "budget" and 4 < found.seconds <= 5.2
    assert found.trials[0].config == {"A": 0, "B": 0}
    assert "The time budget ran out" in repr(found)
    assert [done for done, _ in shown] == sorted(done for done, _ in shown)
    assert "timing; 1 tried of 900; best 1.00 ms with A=0, B=0" in [text for _, text in shown]


def test_an_interrupt_keeps_the_results_and_the_search_can_resume(fake, tmp_path):
    stop = {3}

    def seconds(options):
        if options["defines"]["A"] in stop:
            raise KeyboardInterrupt
        return 2e-3 / (1 + options["defines"]["A"])

    kernel, space = fake.kernel(seconds), {"A": range(6)}
    found = kernel.tune(space=space)
    assert (found.best, len(found.trials), found.stopped) == ({"A": 2}, 3, "interrupt")
    assert "The search was interrupted" in repr(found) and fake.open == 0
    with pytest.raises(KeyboardInterrupt):
        kernel.tune(space={"A": [3]})

    stop.clear()
    fake.runs.clear()
    whole = kernel.tune(space=space, resume=found.save(tmp_path / "k.json"))
    assert (whole.best, len(whole.trials), whole.stopped) == ({"A": 5}, 6, None)
    assert {options["defines"]["A"] for _, options, _ in fake.runs} == {0, 3, 4, 5}
    with pytest.raises(wb.LaunchError, match="for another kernel text, other shapes or another"):
        fake.kernel(seconds, text="changed").tune(space=space, resume=found)


def test_a_name_that_nothing_uses_gets_a_warning(fake):
    space = {"threadgroups": [32, 64], "ROWS": [1, 2]}
    found = fake.kernel(1e-3).tune(space=space, grid=lambda ROWS: ROWS)
    assert found.warnings == (
        "the kernel never uses 'threadgroups', so its values make no difference."
        " Did you mean 'threadgroup'?",
    )


class CardMemory(Storage):
    nbytes, device, data = 4, "cuda:0", b"keep"

    def read(self, into):
        into[:] = self.data

    def write(self, data):
        self.data = bytes(data)

    def close(self):
        self.data = None


def test_buffers_that_a_reset_loses_are_put_back(fake, monkeypatch):
    memory, seen = CardMemory(), []

    def on_the_card(args, options):
        return bind(args, options).changed(arguments=(Resident("y", (1,), mx.float32, memory),))

    def stage(launch, stage=fake.stage):
        launch.arguments[0].copy_to(memoryview(data := bytearray(4)))
        seen.append(bytes(data))
        return stage(launch)

    def seconds(options):
        if options["defines"]["A"] == 0:
            memory.close()
            raise wb.KernelFault("the card was reset")
        return 1e-3

    kernel = fake.kernel(seconds, text="A")
    bind, kernel._call = kernel._call, on_the_card
    monkeypatch.setattr(fake, "stage", stage)
    monkeypatch.setattr(fake, "usage", lambda: Usage(len(memory.data or b"")))
    with pytest.warns(
        WorkbenchWarning, match="Buffers were lost. Those given to tune have been re"
    ):
        found = kernel.tune(space={"A": [0, 1]})
    assert found.best == {"A": 1} and set(seen) == {b"keep"} and memory.data == b"keep"
    assert "Buffers were lost" in repr(found)

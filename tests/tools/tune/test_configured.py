import pickle

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb

pytestmark = [
    pytest.mark.usefixtures("brief"),
    pytest.mark.filterwarnings("error::workbench.errors.WorkbenchWarning"),
]
SOURCE = """uint i = thread_position_in_grid.x * EACH;
for (uint j = i; j < i + EACH; ++j) out[j] = 2 * c[j];"""
TWICE = wb.kernel(SOURCE, "c", "out", name="twice")
SMALL, LARGE = mx.arange(64.0), mx.arange(256.0)


def tuned(x=SMALL, **options):
    return TWICE.tune(x, space={"EACH": [4]}, **options)


def exported(options):
    exec(TWICE.export(**options), made := {})
    return made["twice"]


@pytest.mark.parametrize(
    "options",
    [
        {"grid": lambda c, EACH: c.size // EACH},
        {"grid": lambda c: len(c) // 4},
        {"grid": lambda N: N, "defines": {"N": lambda c, EACH: c.size // EACH}},
    ],
)
def test_rules_last_through_the_result_its_file_and_export(options, tmp_path):
    found = tuned(**options)
    loaded = wb.load_tuning(found.save(tmp_path / "twice.json"))
    assert mx.array_equal(found.kernel(LARGE), 2 * LARGE) and not found.warnings
    for kept in (found.options, loaded.options):
        assert mx.array_equal(TWICE(LARGE, **kept), 2 * LARGE)
        with wb.emulate():
            assert mx.array_equal(exported(kept)(LARGE), 2 * LARGE)
    assert ("#define N 16" in loaded.header()) == ("defines" in options)


@pytest.mark.parametrize("grid", [16, lambda c: 64 // c["EACH"], lambda EACH: 64 // EACH])
def test_a_fixed_grid_warns_on_other_shapes(grid, tmp_path):
    found = tuned(grid=grid)
    loaded = wb.load_tuning(found.save(tmp_path / "twice.json"))
    assert mx.array_equal(found.kernel(SMALL), 2 * SMALL)
    for kept in (found.options, loaded.options, pickle.loads(pickle.dumps(found)).options):
        assert kept == {"grid": 16, "defines": {"EACH": 4}}
        with pytest.warns(wb.WorkbenchWarning, match=r"grid=16 was tuned for c of shape \(64,\)"):
            TWICE.with_options(**kept)(LARGE)
    assert mx.array_equal(found.kernel(LARGE, grid=64), 2 * LARGE)
    with wb.emulate():
        twice = exported(found.options)
        assert mx.array_equal(twice(SMALL), 2 * SMALL)
        assert mx.array_equal(twice(LARGE, grid=64), 2 * LARGE)
        with pytest.raises(ValueError, match=r"was tuned for inputs of shapes \[\(64,\)\]"):
            twice(LARGE)


def test_a_rule_that_cannot_be_saved_leaves_its_values_and_a_warning(tmp_path):
    found = tuned(grid=lambda c: np.max(c.shape) // 4)
    with pytest.warns(wb.WorkbenchWarning, match="a rule of twice cannot be saved"):
        loaded = wb.load_tuning(found.save(tmp_path / "twice.json"))
    assert mx.array_equal(TWICE(SMALL, **loaded.options), 2 * SMALL)
    with pytest.warns(wb.WorkbenchWarning, match="was tuned for"):
        TWICE(LARGE, **loaded.options)


def test_a_whole_file_is_tuned_with_rules():
    text = """kernel void twice(const device float* c, device float* out,
                                uint3 thread_position_in_grid [[thread_position_in_grid]]) {"""
    twice, out = wb.compile(f"{text}{SOURCE}}}").twice, np.zeros(256, "f")
    found = twice.tune(
        SMALL, out[:64], space={"EACH": [4]}, grid=lambda out, EACH: out.size // EACH
    )
    found.kernel(LARGE, out)
    np.testing.assert_array_equal(out, 2 * LARGE)


def test_times_for_other_types_are_not_resumed():
    with pytest.raises(wb.LaunchError, match="arrays of float32, float32, but these are float16"):
        tuned(SMALL.astype(mx.float16), grid=16, resume=tuned(grid=16))


@pytest.mark.parametrize("seed", range(10))
def test_among_equals_on_a_noisy_machine_the_first_stands(fake, seed):
    fake.noise = 1.0
    fake.random.seed(seed)
    found = fake.kernel(1e-3, text="A").tune(space={"A": range(4)})
    assert (found.best, found.speedup) == ({"A": 0}, 1)
    assert "The machine is noisy" in repr(found)


def test_an_interrupt_does_not_crown_one_that_ran_at_a_quieter_moment(fake):
    def seconds(options):
        if options["defines"]["A"] == 2:
            raise KeyboardInterrupt
        return 1e-3 if any(given["defines"]["A"] for _, given, _ in fake.runs) else 2e-3

    found = fake.kernel(seconds, text="A").tune(space={"A": range(3)})
    assert (found.best, found.stopped) == ({"A": 0}, "interrupt")


def test_a_real_gain_shows_through_noise(fake):
    fake.noise = 0.5
    kernel = fake.kernel(lambda options: 1e-3 / options["defines"]["A"], text="A")
    assert kernel.tune(space={"A": [1, 2]}).best == {"A": 2}


def test_a_reference_gets_the_inputs_that_went_by_name():
    found = TWICE.tune(c=SMALL, space={"EACH": [1]}, reference=lambda c: 2 * c)
    assert mx.array_equal(found.kernel(LARGE), 2 * LARGE)

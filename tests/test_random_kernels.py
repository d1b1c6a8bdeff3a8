"""Generated kernels agree with their models, and do not once a known fault is put back."""

import numpy as np
import pytest
from cpu_kernels import run
from random_kernels.kernel import Kernel
from random_kernels.trials import trials

import workbench as wb
from workbench.engines.cpu import vectoriser

SEEDS = [seed for seed in range(60) if Kernel(seed).family not in ("step", "mixed")]


def problems(found):
    return "\n".join(str(trial) for trial in found if trial.problem)


def test_they_agree_in_every_way_on_the_cpu():
    found = list(trials(SEEDS))
    assert not problems(found)
    ways = {trial.way.partition(",")[0] for trial in found}
    assert ways == {"plain loop", "loops pass", "fibers", "check"}


@pytest.mark.parametrize("device", [str(d) for d in wb.devices() if str(d).startswith("cuda")])
def test_they_agree_on_a_card(device):
    assert not problems(trials(SEEDS[:20], device))


# Below, a kernel has a name of its own, so that no other test finds its wrong code in the cache.


def test_they_find_a_wrapped_index_that_is_miscompiled(monkeypatch):
    monkeypatch.setattr(vectoriser, "wrapping_steps", lambda function: {})
    x = np.arange(256, dtype=np.int32)
    if (run("int uncured = t % 4; out[i] = x[uncured];", x) == x % 4).all():
        pytest.skip("this clang does not miscompile it")
    found = trials(range(400), name="with_wrapping_in_sight")
    assert any("elements differ" in trial.problem for trial in found if Kernel(trial.seed).is_plain)

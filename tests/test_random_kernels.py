"""Generated kernels agree with their models, and do not once a known fault is put back."""

import numpy as np
import pytest
from cpu_kernels import run
from random_kernels.kernel import Kernel, family_of
from random_kernels.trials import trials

import workbench as wb
from workbench.engines.cpu.llvm import lockstep, vectoriser

SEEDS = range(40)


def problems(found):
    return "\n".join(str(trial) for trial in found if trial.problem)


def is_wrong(trial):
    return "elements differ" in trial.problem


def test_they_agree_in_every_way_on_the_cpu():
    found = list(trials(SEEDS))
    assert not problems(found)
    ways = {trial.way.partition(",")[0] for trial in found}
    assert ways == {"plain loop", "loops pass", "fibers", "check"}


@pytest.mark.parametrize("device", [str(d) for d in wb.devices() if str(d).startswith("cuda")])
def test_they_agree_on_a_card(device):
    assert not problems(trials(SEEDS, device))


# Below, a kernel has a name of its own, so that no other test finds its wrong code in the cache.


def test_they_find_a_wrapped_index_that_is_miscompiled(monkeypatch):
    monkeypatch.setattr(vectoriser, "wrapping_steps", lambda function: {})
    x = np.arange(256, dtype=np.int32)
    if (run("int uncured = t % 4; out[i] = x[uncured];", x) == x % 4).all():
        pytest.skip("this clang does not miscompile it")
    seeds = [seed for seed in range(400) if Kernel(seed).is_plain]
    assert any(map(is_wrong, trials(seeds, name="with_wrapping_in_sight")))


def test_they_find_lanes_that_are_out_of_step(monkeypatch):
    monkeypatch.setattr(lockstep, "meetings", lambda *_: [])
    seeds = [seed for seed in range(100) if family_of(seed) == "step"]
    assert any(map(is_wrong, trials(seeds, name="with_no_meetings")))

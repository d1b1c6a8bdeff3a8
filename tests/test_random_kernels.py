"""Generated kernels agree with their models."""

import pytest
from random_kernels.trials import trials

import workbench as wb


@pytest.mark.parametrize("device", [str(d) for d in wb.devices() if str(d) != "metal"])
def test_they_agree_with_their_models(device):
    assert not [str(trial) for trial in trials([5, 15, 18, 25, 35, 38], device) if trial.problem]

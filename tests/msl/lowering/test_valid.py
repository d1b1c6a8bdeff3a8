"""What Apple's compiler accepts runs on the CPU, and compiles for a card."""

import numpy as np
import pytest
from valid_metal import SAMPLES, TOP

import workbench as wb


@pytest.mark.parametrize("name", SAMPLES)
def test_it_runs(name):
    text, want = SAMPLES[name]
    out = np.zeros(len(want), np.float32)
    wb.compile(TOP + text).k(out, grid=1)
    assert out.tolist() == want


@pytest.mark.parametrize("name", SAMPLES)
def test_it_compiles_for_a_card(name):
    assert for_a_card(SAMPLES[name][0]).cubin


def for_a_card(text):
    pytest.importorskip("cuda.core")
    from workbench.engines.cuda import engine

    launch = wb.compile(TOP + text).k._bind(np.zeros(8, np.float32), grid=1).launch
    return engine._fitted(launch, engine.passing(launch), "cuda:0", "sm_90")[0]


def test_threadgroup_memory_that_is_used_needs_a_size():
    text = SAMPLES["threadgroup parameters that nothing uses"][0].replace("<false>", "<true>")
    with pytest.raises(wb.LaunchError, match="'s' of k needs a size"):
        wb.compile(TOP + text).k(np.zeros(1, np.float32), grid=1)
    with pytest.raises(wb.LaunchError, match="'s' of k needs a size"):
        for_a_card(text)


def test_a_kernel_with_tensor_operations_is_refused_by_name():
    library = wb.compile(TOP + SAMPLES["a plain kernel beside tensor operations"][0])
    with pytest.raises(wb.CompileError, match="tensor ops cannot run off a Mac"):
        library.product(np.zeros(1, np.float16), grid=1)


def test_a_misspelt_position_is_still_refused():
    library = wb.compile("kernel void k(device float* out, uint i [[thread_position_in_gird]]) {}")
    with pytest.raises(wb.CompileError, match="Did you mean 'thread_position_in_grid'"):
        library.k(np.zeros(1, np.float32), grid=1)

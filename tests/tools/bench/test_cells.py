import mlx.core as mx
import numpy as np
import pytest

import workbench as wb

pytestmark = pytest.mark.usefixtures("brief")


def test_bench_forces_a_functions_lazy_work():
    made = []
    x = mx.ones((64, 64))
    timing = wb.bench(lambda a, by: made.append(a @ a * by) or made[-1], x, by=2, flops=2 * 64**3)
    assert (timing.name, timing.wall_time, timing.flops) == ("lambda", True, 2 * 64**3)
    assert len(made) > len(timing.samples) > 1
    before = mx.get_active_memory()
    mx.eval(made)
    assert mx.get_active_memory() == before


def test_bench_leaves_what_one_call_leaves():
    step = wb.compile("kernel void step(device int* a, device int* b) { ++*a; ++*b; }").step
    on_host, on_device = np.zeros(1, np.int32), wb.Buffer.zeros(1, mx.int32)
    wb.bench(lambda a, b: step(a, b, grid=1), on_host, on_device)
    assert on_host.tolist() == on_device.array().tolist() == [1]
    assert wb.bench(step, on_host, on_device, grid=1).name == "step" and on_host[0] == 1


def test_bench_needs_a_function():
    with pytest.raises(wb.LaunchError, match="takes a function and then its arguments"):
        wb.bench(mx.ones(3) + 1)
    with pytest.raises(wb.LaunchError, match=r"^budget must be a positive number"):
        wb.bench(mx.ones, 3, budget=0)


def test_bench_leaves_the_variables_that_the_function_names_as_one_call_does():
    step = wb.compile("kernel void step(device int* a, device int* b) { ++*a; ++*b; }").step
    names = {"step": step, "a": np.zeros(1, np.int32), "b": wb.Buffer.zeros(1, mx.int32)}
    exec("def inner(): step(a, b, grid=1)\ndef outer(): [inner() for _ in range(2)]", names)
    wb.bench(names["outer"])
    assert names["a"].tolist() == names["b"].array().tolist() == [2]
    a, b = np.zeros((2, 1), np.int32)
    wb.bench(lambda: step(a, b, grid=1))
    assert a.tolist() == b.tolist() == [1]


def test_bench_leaves_a_tensor_as_one_call_does():
    torch = pytest.importorskip("torch")
    total = torch.zeros(3)
    wb.bench(torch.Tensor.add_, total, torch.ones(1).expand(3))
    assert total.tolist() == [1] * 3

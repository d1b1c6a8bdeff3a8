"""Arguments, grids, Buffers and what the engine announces."""

import gc
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx
import numpy as np
import psutil
import pytest
from cpu_kernels import body, engine, run, works

import workbench as wb
from workbench.core import events
from workbench.engines.cpu import dispatch
from workbench.engines.worker import arena

STEPS = """
kernel void step(device int* y, const device int* x, constant int& k,
                 uint i [[thread_position_in_grid]]) {
  y[i] = 3 * y[i] + k;
  y[i] += x[i];
}"""


@pytest.mark.parametrize("grid", [(70, 5, 3), (9001, 1, 1), (1000, 70, 1), (50, 97, 4)])
@pytest.mark.parametrize("sees_groups", ["", "(void)threadgroups_per_grid;"])
def test_exactly_the_grid_runs(grid, sees_groups):
    kernel = wb.kernel(
        sees_groups + "uint3 p = thread_position_in_grid; out[(p.z * 99 + p.y) * 9999 + p.x] += x;",
        inputs=["x"],
        outputs=["out"],
    )
    want = np.zeros((4, 99, 9999), np.int32)
    want[: grid[2], : grid[1], : grid[0]] = 1
    group = np.minimum((8, 4, 2), grid).tolist()
    got = kernel(1, shape=want.shape, grid=grid, threadgroup=group, device="cpu")
    np.testing.assert_array_equal(got, want)


def test_a_kernel_that_can_see_its_groups_gets_those_it_asked_for():
    source = "out[i] = 1000 * threadgroup_position_in_grid.x + threads_per_threadgroup.x + 100 * t;"
    i = np.arange(30_001, dtype=np.int32)
    want = 1000 * (i // 7) + np.where(i < 29_995, 7, 6) + 100 * (i % 7)
    np.testing.assert_array_equal(run(source, i, threadgroup=7), want)


def test_launches_on_buffers_run_in_order():
    step, y = wb.compile(STEPS).step, wb.Buffer.zeros(100, mx.int32, device="cpu")
    want = np.zeros(100, np.int32)
    for k in range(300):
        with wb.Buffer(np.full(100, k, np.int32), device="cpu") as x:
            step(y, x, k, grid=100)
        want = 3 * want + 2 * k
    np.testing.assert_array_equal(y.array(), want)


def test_an_array_given_twice_is_one_array():
    step, start = wb.compile(STEPS).step, np.arange(5000, dtype=np.int32)
    for y in (wb.Buffer(start, device="cpu"), start.copy()):
        step(y, y, 1, grid=5000, device="cpu")
        np.testing.assert_array_equal(np.asarray(y), 2 * (3 * start + 1))


def test_memory_is_counted_and_given_back():
    def committed():
        return os.fstat(arena.shared().file).st_blocks * 512

    gc.collect()
    engine().clear_cache()
    before, files, held = committed(), psutil.Process().num_fds(), engine().usage().buffers
    buffers = [wb.Buffer(np.ones(1 << 16, np.float32), device="cpu") for _ in range(100)]
    assert engine().usage().buffers - held == 100 << 18 <= committed() - before
    assert psutil.Process().num_fds() == files
    buffers.clear()
    assert engine().usage().buffers == held
    run("out[i] = x[i] + 1;", np.zeros(1 << 20, np.int32))
    assert 8 << 20 <= engine().usage().cache < 9 << 20
    engine().clear_cache()
    assert engine().usage().cache == 0 and committed() - before < 1 << 20


def test_large_arrays_start_apart_in_their_pages_and_keep_their_slack():
    source = "out[i] = i ? x[int(i) - 99] + x[i + 99] : ulong(x) % 4096 - ulong(out) % 4096;"
    x = np.arange(1, 1 + (1 << 15), dtype=np.int32)
    engine().clear_cache()
    got, padded = run(source, x), np.pad(x, 99)
    assert got[0] and got[0] % 64 == 0
    np.testing.assert_array_equal(got[1:], (padded[:-198] + padded[198:])[1:])


def test_more_buffers_than_the_worker_keeps_mapped():
    step = wb.compile(STEPS).step
    buffers = [wb.Buffer([k], device="cpu") for k in range(700)]
    for y, x in zip(buffers[1:], buffers, strict=False):
        step(y, x, 0, grid=1)
    assert buffers[-1].array().item() == 3 * sum(range(700))


def test_old_kernels_are_unloaded_and_come_back(monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_LIBRARIES", 2)
    worker, kernel = engine().runner.worker, body("out[i] = x[i] + N;")
    worker.stop()
    for n in (1, 2, 3, 1):
        assert kernel(mx.zeros(8), defines={"N": n})[0] == n
    if hasattr(process := psutil.Process(worker._process.pid), "memory_maps"):
        ours = [each for each in process.memory_maps() if "/compiled/" in each.path]
        assert len(ours) == 3  # With the runtime.


def test_a_cleared_or_damaged_cache_does_no_harm(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "a folder, é"))
    kernel, worker = body("out[i] = x[i] + 31;"), engine().runner.worker
    assert kernel(mx.zeros(8))[0] == 31
    worker.stop()
    for library in tmp_path.rglob("*.so"):
        library.write_bytes(library.read_bytes()[:100])
    assert kernel(mx.zeros(8))[0] == 31
    worker.stop()
    shutil.rmtree(tmp_path / "a folder, é")
    assert kernel(mx.zeros(8))[0] == 31


def test_threads_share_the_engine():
    assert works()
    kernel = body("out[i] = x[i] + 1;")

    def total(k):
        return sum(np.array(kernel(np.full(8, k, np.int32)))[0] for _ in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, range(4))) == [50, 100, 150, 200]


def test_a_staged_launch_works_on_copies():
    y = wb.Buffer(np.ones(8, np.int32), device="cpu")
    _, launch = wb.compile(STEPS).step._bind(y, np.zeros(8, np.int32), 1, grid=8)
    staged = engine().stage(launch)
    assert 0 < staged.run(3) < 10
    assert {name: a.tolist() for name, a in staged.results().items()} == {"y": [40] * 8}
    staged.close()
    assert y.array().tolist() == [1] * 8


def test_compiles_and_launches_are_announced():
    heard, kernel = [], body("out[i] = x[i] + 17;")
    with events.listen(heard.append):
        kernel(mx.zeros(8))
        kernel(mx.zeros(8))
    compiled, first, second = (event for event in heard if event.kind != "copy")
    assert (compiled.kind, first.kind, first.name, first.device) == (
        "compile",
        "launch",
        "k",
        "cpu",
    )
    assert first.details["grid"] == (8, 1, 1)
    assert compiled.start + compiled.duration < first.start < first.start + first.duration
    assert first.start + first.duration < second.start


def test_large_copies_are_announced():
    heard = []
    with events.listen(heard.append):
        run("out[i] = x[i] + 1;", np.zeros(1 << 20, np.int32))
    copies = [(event.name, event.details["bytes"]) for event in heard if event.kind == "copy"]
    assert copies == [("to k", 8 << 20), ("from k", 4 << 20)]

import threading
import time

import mlx.core as mx
import pytest

from workbench.core.events import Event
from workbench.monitor import history as module
from workbench.monitor import sampler
from workbench.monitor.history import History
from workbench.monitor.memory import Memory

MB = 1 << 20


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def samplers():
    return sum(thread.name == sampler.THREAD_NAME for thread in threading.enumerate())


def test_watchers_share_one_thread_that_ends_with_the_last():
    seen = [set() for _ in range(5)]
    stops = [sampler.every(0.001, lambda s=s: s.add(threading.get_ident())) for s in seen]
    until(lambda: all(seen))
    assert len(set.union(*seen)) == 1
    for stop in stops:
        stop()
    until(lambda: samplers() == 0)


def test_a_watcher_that_fails_is_dropped_and_the_others_go_on(caplog):
    ticks = []
    sampler.every(0.001, lambda: 1 / 0)
    stop = sampler.every(0.002, lambda: ticks.append(1))
    until(lambda: len(ticks) > 3)
    stop()
    assert caplog.text.count("Memory sampling stopped") == 1


def test_a_cells_peak_is_sampled_and_mlxs_own_is_left_alone():
    mx.eval(mx.ones(96 * MB, mx.uint8))
    record, history = mx.get_peak_memory(), History()
    history.begin_cell(7, "\n  x = work()\nmore")
    start = history.samples[-1].active
    passing, kept = mx.ones(32 * MB, mx.uint8), mx.ones(8 * MB, mx.uint8)
    mx.eval(passing, kept)
    until(lambda: history.samples[-1].active >= start + 40 * MB)
    del passing
    history.end_cell()
    (cell,) = history.cells
    assert (cell.label, cell.title) == ("cell 7", "x = work()")
    assert cell.change == pytest.approx(8 * MB, abs=MB)
    assert cell.peak - start == pytest.approx(40 * MB, abs=MB)
    assert mx.get_peak_memory() == record


def test_a_spike_that_sets_a_record_is_never_missed(monkeypatch):
    monkeypatch.setattr(module, "CELL_PERIOD", 1000)
    mx.reset_peak_memory()
    history = History()
    history.begin_cell(1, "")
    mx.eval(mx.ones(16 * MB, mx.uint8))
    history.end_cell()
    assert history.cells[0].peak >= 16 * MB


def test_history_is_bounded_and_keeps_peaks_but_no_repeats(monkeypatch):
    history, level = History(), 0
    monkeypatch.setattr(module, "pools", lambda device: (Memory(level, 0, 0, 1, 1),))
    for level in (1, 1, 1, 2, 3, 900, 4, 4):  # noqa: B007
        history.sample()
    assert [sample.active for sample in history.samples][-2:] == [900, 4]
    assert history.revision == 5
    monkeypatch.setattr(module, "_RESOLUTION", 0)
    for level in range(5000):
        history.sample()
        history.record(Event("launch", "k", level, 0, "cpu"))
    assert (len(history.samples), len(history.launches)) == (2000, 500)

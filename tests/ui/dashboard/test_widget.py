import asyncio
import gc
import json
import re
import threading
import time

import fake_mac
import mlx.core as mx
import pytest
from fake_card import card  # noqa: F401

import workbench as wb
from workbench.core import cache_limit, events
from workbench.monitor import memory, sampler
from workbench.monitor.history import history
from workbench.monitor.memory import Memory
from workbench.ui.dashboard import panels

MB = 1 << 20
BIG = "mx.ones(256 << 20, mx.uint8)"


@pytest.fixture
def board(shell, tmp_path, monkeypatch):
    """The dashboard, with the messages that it sends in ``sent``."""
    monkeypatch.setenv("WORKBENCH_CAPTURES", str(tmp_path / "captures"))
    gc.collect()
    board, sent = wb.dashboard(), []
    monkeypatch.setattr(board, "_send", lambda message, buffers=None: sent.append(message))
    board.sent = sent
    limits = mx.set_cache_limit(1 << 30), memory.pools()[0].limit
    yield board
    mx.set_cache_limit(limits[0])
    cache_limit.read()
    mx.set_memory_limit(limits[1])
    mx.clear_cache()


def click(board, action, value="", **fields):
    board._receive(board, {"action": action, "value": value, "gputrace": False, **fields}, [])
    return text(board._message)


def text(markup):
    return " ".join(re.sub("<[^>]*>", " ", markup).split())


def figure(board, name):
    number, unit = re.search(rf'data-figure="{name}">([\d.]+) (\w+)', board._gauges).groups()
    return float(number) * 1024 ** ["B", "KiB", "MiB", "GiB"].index(unit)


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def held(shell):
    return {h.name: h.hidden for h in wb.holders(shell.user_ns) if h.nbytes >= 256 * MB}


def test_a_shown_array_is_held_by_the_output_history_until_released(shell, board, run):
    start = mx.get_active_memory()
    run("'a small result'")
    shell.run_cell(f"big = {BIG}; mx.eval(big); big", store_history=True)
    shell.run_cell("mine = mx.ones(2); del big", store_history=True)
    assert held(shell) == {"Out[2]": True, "_": True}
    click(board, "tab", "holders")
    assert "Out[2] 256 MiB uint8 [268435456] hidden shared" in text(board._holders)
    assert "Sizes are logical" in board._holders
    assert mx.get_active_memory() - start >= 255 * MB
    assert click(board, "release") == "✓ Released Out[2], _, which freed 256 MiB."
    assert mx.get_active_memory() - start < MB
    assert "Out[" not in board._holders and "mine" in board._holders
    shell.run_cell("41 + 1", store_history=True)
    assert shell.user_ns["_"] == 42  # IPython still keeps its history.
    assert click(board, "release") == "✓ No hidden holder has an array."


@pytest.mark.parametrize("prefix", ["", "%%gpu_capture --no-gputrace\n"])
def test_a_stored_traceback_holds_its_frames_until_released(shell, board, run, prefix):
    start = mx.get_active_memory()
    run(f"def fail():\n    big = {BIG}\n    mx.eval(big)\n    return big.nothing\nkept = {BIG}")
    shell.run_cell(f"{prefix}fail()", store_history=True)
    assert held(shell) == {"last traceback": True, "kept": False}
    assert "last traceback, which freed 256 MiB" in click(board, "release")
    assert mx.get_active_memory() - start < MB


@pytest.mark.parametrize("later", ["prnt(1)", "x = = 1"])
def test_an_earlier_traceback_is_a_holder_too(shell, board, run, later):
    start = mx.get_active_memory()
    run(f"def fail():\n    mx.eval(big := {BIG})\n    raise ValueError")
    gc.disable()
    try:
        for code in ("fail()", later):
            shell.run_cell(code, store_history=True)
        ((name, hidden),) = held(shell).items()
        assert "traceback" in name and hidden
        assert f"{name}, which freed 256 MiB" in click(board, "release")
    finally:
        gc.enable()
    assert mx.get_active_memory() - start < MB


def test_a_traceback_that_lives_on_is_not_said_to_be_released(shell, board, run, monkeypatch):
    monkeypatch.setattr(json, "kept", None, raising=False)
    run(f"import json\ndef fail():\n    big = {BIG}\n    raise ValueError")
    run("try:\n    fail()\nexcept ValueError as error:\n    json.kept = error")
    assert held(shell) == {"earlier tracebacks": True}
    assert wb.holders(shell.user_ns).release() == []


def test_what_has_no_name_is_a_remainder(shell, board, run):
    before = wb.holders(shell.user_ns).remainder
    run(f"mx.eval(big := {BIG}); total = big.sum(); del big")
    assert wb.holders(shell.user_ns).remainder - before == pytest.approx(256 * MB, abs=MB)
    click(board, "tab", "holders")
    assert re.search(r"Remainder \d{3} MiB", text(board._holders))


def test_freed_arrays_show_as_reclaimable_until_the_cache_is_cleared(board, run):
    click(board, "clear_cache")  # Of what earlier tests left with the engines.
    run(f"big = {BIG}; mx.eval(big)")
    assert figure(board, "active") >= 256 * MB
    run("del big")
    assert figure(board, "active") < 256 * MB <= figure(board, "cache")
    assert figure(board, "peak") >= 256 * MB and "Cache, reclaimable" in board._gauges
    assert click(board, "clear_cache").startswith("✓ Cleared 2")
    click(board, "reset_peak")
    assert figure(board, "cache") == 0 and figure(board, "peak") < 256 * MB


def test_the_gauge_moves_with_no_cell_ending(board):
    big = mx.ones(256 * MB, mx.uint8)
    mx.eval(big)
    until(lambda: figure(board, "active") >= 256 * MB)


def test_limits_can_be_set_and_the_gauge_warns_near_one(board, run):
    run(f"big = {BIG}; mx.eval(big)")
    click(board, "tab", "limits")
    assert "⚠" not in board._gauges
    assert click(board, "memory_limit", memory_limit="100 mib").endswith("is now 100 MiB.")
    assert "⚠ Over the limit" in board._gauges and board._memory_limit == "now 100 MiB"
    click(board, "cache_limit", cache_limit="0")
    assert "such as 4 GiB" in click(board, "memory_limit", memory_limit="8")
    assert "at least 1 MiB" in click(board, "memory_limit", memory_limit="0")
    assert (wb.memory("cpu").limit, cache_limit.read()) == (100 * MB, 0)


@pytest.mark.parametrize(
    ("active", "workers", "cache", "warning"),
    [
        (60, 0, 39, None),
        (80, 0, 0, "Over the recommended working set"),
        (80, 11, 0, "Near the limit"),
    ],
)
def test_warnings_count_workers_but_not_the_cache(active, workers, cache, warning):
    markup = panels.gauge(Memory(active, cache, 99, 100, 200, workers=workers), working_set=70)
    assert re.findall("⚠ ([^<]*)", markup) == [warning] * bool(warning)


def test_the_table_of_cells(board, run):
    run(f"big = {BIG}; mx.eval(big)  # <b>")
    run("del big; 1 / 0", fails=True)
    click(board, "tab", "cells")
    rows = [text(row) for row in board._cells.split("<tr>")[1:4]]
    assert rows[0] == "Cell Time Memory change Peak (sampled) Code"
    assert re.match(r"\[2\] ✗ [\d.]+ \w+ −256 MiB 2\d\d MiB del big; 1 / 0", rows[1])
    assert re.match(r"\[1\] [\d.]+ \w+ \+256 MiB 2\d\d MiB big = .* # &lt;b&gt;", rows[2])


def test_the_history_marks_cells_and_launches_whichever_tab_is_open(board, run):
    run("wb.kernel('out[0] = x[0];', inputs=['x'], outputs=['out'], name='once')(mx.ones(1))")
    recent = json.loads(board._recent)
    (start, duration, number, title), (launched, name) = recent["cells"][0], recent["launches"][0]
    assert number == 1 and title.startswith("cell 1: wb.kernel(")
    assert name == f"once on {wb.default_device()}"
    assert start <= launched <= start + duration <= recent["now"]


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
@pytest.mark.parametrize("way", ["dashboard", "mlx"])
def test_the_cache_limit_also_binds_what_launches_keep(board, run, way, device):
    if device not in map(str, wb.devices()):
        pytest.skip("there is no NVIDIA card")
    launch = f"wb.kernel('out[0] = x[0];', ['x'], ['out'])(mx.ones(1 << 22), device={device!r});"
    run(launch)
    assert wb.memory(device).cache >= 32 * MB
    if way == "dashboard":
        click(board, "cache_limit", cache_limit="0")
        assert figure(board, "cache") == 0
    else:
        run("mx.set_cache_limit(0); mx.clear_cache()")
    run(launch)
    assert figure(board, "cache") == wb.memory(device).cache == 0


def test_nothing_is_sent_while_nothing_changes(board, monkeypatch):
    steady = memory.pools()
    for module in ("memory", "history"):
        monkeypatch.setattr(f"workbench.monitor.{module}.pools", lambda *_: steady)
    monkeypatch.setattr("workbench.tools.info.readings", lambda _: {})
    click(board, "tab", "history")
    for _ in range(2):
        board.sent.clear()
        board._board._read_telemetry(), board._board._tick()
    assert board.sent == []


def test_the_capture_buttons(board, run):
    assert click(board, "stop") == "✗ No capture is running, so there is none to stop."
    click(board, "arm")
    assert (board._capturing, board._status) == ("armed", "The next cell will be captured.")
    click(board, "stop")
    click(board, "start", name="<i>mine")
    assert "&lt;i&gt;mine" in board._status
    assert "do not nest" in click(board, "start")
    run("x = mx.ones(2)")
    assert click(board, "stop") == "✓ Saved the capture in captures/i-mine."
    assert re.search(r"Show &lt;i&gt;mine [-\d]+ [:\d]+ [\d.]+ \w*B i-mine", text(board._captures))
    assert "no longer in" in click(board, "show", "../i-mine")
    assert "no .gputrace" in click(board, "xcode", "i-mine")


def test_a_card_as_the_default_comes_first_with_its_telemetry(board, run, card):  # noqa: F811
    card.held = card.held._replace(buffers=5 << 30)
    run("pass")
    own, host = text(board._gauges).split("Host memory")
    assert own.startswith("Memory of cuda:0 5.00 GiB of 80.0 GiB Active 5.00 GiB")
    assert "Load 42% Power 310 W Temperature 61 °C" in own and "Load" not in host
    assert "Test &lt;b&gt;Card&lt;/b&gt; cuda:0 default" in text(board._devices)
    click(board, "select", "cpu")
    assert str(wb.default_device()) == "cpu" and "cpu default" in text(board._devices)


def test_on_a_mac_it_shows_the_gpus_load_and_offers_a_gputrace(shell, monkeypatch):
    monkeypatch.delenv("WORKBENCH_DEVICE", raising=False)
    monkeypatch.setenv("MTL_CAPTURE_ENABLED", "1")
    with fake_mac.pretend():
        board = wb.dashboard()
        board.close()
    assert re.search(r"metal default Architecture \w+ Cores 10", text(board._devices))
    assert "Load 7%" in text(board._gauges)
    assert "Metal back end" in board._frame and "a .gputrace for Xcode." in board._frame


def test_a_click_on_another_thread_is_handled_on_the_cells(shell, monkeypatch):
    threads = []
    monkeypatch.setattr(memory, "reset_peak", lambda: threads.append(threading.current_thread()))

    async def cell():
        await asyncio.to_thread(click, wb.dashboard(), "reset_peak")

    asyncio.run(cell())
    assert threads == [threading.current_thread()]


def test_showing_it_often_and_reloading_leave_one_sampler_and_no_leak(shell, run):
    def census():
        gc.collect()
        boards = sum(type(x).__name__ == "Dashboard" for x in gc.get_objects())
        hooks = len(shell.events.callbacks["post_run_cell"])
        return boards, len(sampler._watches), events.listeners.count(history.record), hooks

    run("%gpu")
    first = census()
    for _ in range(5):
        run("%reload_ext workbench\nfor _n in range(10):\n    %gpu")
    assert census() == first
    assert sum(thread.name == sampler.THREAD_NAME for thread in threading.enumerate()) == 1
    shell.extension_manager.unload_extension("workbench")
    until(lambda: all(thread.name != sampler.THREAD_NAME for thread in threading.enumerate()))


def test_it_reads_without_a_kernel_or_a_browser(run):
    shown = run("%gpu")
    for form in (shown.html, shown.text):
        assert wb.default_device().name in form and "reclaimable" in form
    saved = json.dumps([shown.bundles, wb.dashboard().get_state()])
    assert len(saved) < 80_000 and "http" not in saved.replace("http://www.w3.org/2000/svg", "")
    assert "takes no arguments" in run("%gpu now", fails=True).text


def test_results_have_cards(run):
    shown = run("globals()['<b>x'] = mx.ones(2); display(wb.memory(), wb.holders())")
    assert "Cache, reclaimable" in shown.html and "&lt;b&gt;x" in shown.html

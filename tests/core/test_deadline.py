"""A timeout or an interrupt stops a compile, and leaves no compiler and no damage behind."""

import _thread
import asyncio
import os
import signal
import threading
import time
import uuid

import numpy as np
import psutil
import pytest
from cpu_kernels import body, works

import workbench as wb
from workbench.core import deadline
from workbench.msl import toolchain

X = np.arange(8, dtype=np.uint32)


def slow_header(rounds=100_000):
    """Text that is new to the cache, for which clang's front end needs a second or more."""
    return f"""
    constexpr uint spin(uint v) {{ for (uint n = 0; n < {rounds}; ++n) v += 1; return v; }}
    template <int n> constexpr uint slow_{uuid.uuid4().hex} = 0;
    template <int n> constexpr uint slow = spin(slow<n - 1>);
    template <> constexpr uint slow<0> = 0;
    """


def slow_kernel(steps=400):
    return body(f"out[i] = x[i] + slow<{steps}>;", header=slow_header())


def compilers():
    return [p for p in psutil.Process().children(recursive=True) if p.name() == "zig"]


def when_compiling(action):
    def watch():
        while not any(sum(p.cpu_times()[:2]) > 0.2 for p in compilers()):
            time.sleep(0.02)
        action()

    def patiently():
        while True:
            try:
                return watch()
            except psutil.Error:
                continue

    threading.Thread(target=patiently, daemon=True).start()


@pytest.fixture(autouse=True)
def sound_afterwards(monkeypatch):
    assert works()
    monkeypatch.setattr(deadline, "GRACE_SECONDS", 0.2)
    yield
    assert not compilers()
    assert works()


@pytest.mark.parametrize("how", ["body", "check", "file"])
def test_a_timeout_stops_a_compile(how):
    text = slow_header() + "kernel void k(device uint* x) { x[0] = slow<400>; }"
    with pytest.raises(wb.KernelFault, match="'k' timed out: it was still compiling after"):
        if how == "file":
            wb.compile(text).k(X.copy(), grid=1, device="cpu", timeout=0.1)
        else:
            (slow_kernel().check if how == "check" else slow_kernel())(X, timeout=0.1)


def test_an_ordinary_compile_outlasts_a_short_timeout(monkeypatch):
    monkeypatch.undo()
    new = body(f"uint v{uuid.uuid4().hex}; out[i] = x[i] + 1;")
    with deadline.Deadline("k", 0.001).enforced():
        np.testing.assert_array_equal(new(X), X + 1)


def test_shared_builds_count_against_no_timeout():
    with deadline.Deadline("k", 0.2).enforced():
        with deadline.paused():
            time.sleep(0.3)
            deadline.check(100)
        deadline.check(100)
        time.sleep(0.3)
        with pytest.raises(wb.KernelFault, match="timed out"):
            deadline.check()


def test_an_interrupt_stops_a_compile():
    when_compiling(_thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        slow_kernel()(X)


def test_cancelling_stops_a_compile():
    async def cancel():
        task, loop = asyncio.ensure_future(slow_kernel().run_async(X)), asyncio.get_running_loop()
        when_compiling(lambda: loop.call_soon_threadsafe(task.cancel))
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel())
    assert sum(sum(p.cpu_times()[:2]) for p in compilers()) == 0


def test_what_an_interrupted_compiler_said_is_not_kept():
    text = slow_header() + "static_assert(slow<8> == 0);"
    when_compiling(lambda: [os.kill(p.pid, signal.SIGINT) for p in compilers()])
    with pytest.raises(wb.KernelFault, match="compiling was interrupted"):
        toolchain.opinion("", text)
    assert "static assertion failed" in toolchain.opinion("", text)

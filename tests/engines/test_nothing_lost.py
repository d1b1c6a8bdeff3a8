"""A queued launch runs or its Buffers say that it did not; an interrupt always arrives."""

import asyncio
import ctypes
import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import fake_mac
import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.core.finaliser import Finaliser
from workbench.engines import engine_for
from workbench.engines.worker import arena
from workbench.monitor.lazy import LazyWork

KERNELS = """
kernel void up(device int* y, const device int* by) { y[0] += by[0]; }
kernel void spin(volatile device int* y) { while (y[0]) {} }
kernel void crash(volatile device long* y) {
  while (y[0]) y[0] = y[0] - 1;
  y[1ul << 40] = 1;
}
"""
STALE = r"is out of date: .* Fill it again with write\(\)"


def one(device="cpu"):
    return wb.Buffer(np.ones(1, np.int32), device)


@pytest.fixture(scope="module")
def library():
    return wb.compile(KERNELS, device="cpu")


@contextmanager
def alarm(seconds):
    """A real signal, with the handler of Ctrl-C."""
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def on_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def interrupt_a_read(library, slow):
    with pytest.raises(KeyboardInterrupt), alarm(0.2):
        slow.array()


def cancel_another_launch(library, slow):
    other = wb.Buffer.zeros(1, mx.int32, "cpu")
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(library.up.run_async(other, other, grid=1), 0.3))


def read_the_fault_elsewhere(library, slow):
    engine_for("cpu").interrupt()
    engine_for("cpu").usage()  # As the dashboard does.
    with pytest.raises(wb.KernelFault):
        on_another_thread(partial(np.asarray, slow))


@pytest.mark.parametrize(
    "stop", [interrupt_a_read, cancel_another_launch, read_the_fault_elsewhere]
)
def test_the_buffers_of_lost_launches_say_so_until_they_are_written(library, stop):
    library.spin(wb.Buffer.zeros(1, mx.int32, "cpu"), grid=1)
    library.up(twice := one(), twice, grid=1)  # Loading a kernel waits for the queue.
    before, slow, after, step = one(), one(), one(), one()
    library.up(before, step, grid=1)
    engine_for("cpu").synchronize()
    library.up(before, step, grid=1)
    library.spin(slow, grid=1)
    for _ in range(5):
        library.up(after, step, grid=1)
    time.sleep(0.2)
    stop(library, slow)
    assert (before.array().item(), step.array().item()) == (3, 1)
    for read in (after.array, after.array, slow.array, partial(wb.Buffer, after)):
        with pytest.raises(wb.LaunchError, match=f"this Buffer {STALE}"):
            read()
    with pytest.raises(wb.LaunchError, match=f"the Buffer given for 'by' {STALE}"):
        library.up(before, after, grid=1)
    after.write(7)
    library.up(after, step, grid=1)
    assert after.array().item() == 8


def test_a_fault_that_its_own_thread_hears_spoils_only_the_launches_behind_it(library):
    countdown, after = wb.Buffer(np.array([1 << 28]), "cpu"), one()
    library.up(after, step := one(), grid=1)
    library.crash(countdown, grid=1)
    library.up(after, step, grid=1)
    with pytest.raises(wb.KernelFault, match="kernel 'crash' went out of bounds"):
        countdown.array()
    assert countdown.array().item() == 0
    with pytest.raises(wb.LaunchError, match=r"kernel 'up' was queued, .* kernel 'crash' went out"):
        after.array()


def test_a_timeout_loses_nothing_that_was_queued(library):
    y = one()
    library.up(y, one(), grid=1)
    with pytest.raises(wb.KernelFault, match="timed out"):
        library.spin(y, grid=1, timeout=0.05)
    assert y.array().item() == 2


def test_on_a_mac_a_failed_launch_spoils_what_it_wrote_and_what_follows_from_that():
    with fake_mac.pretend() as mac:
        up = wb.compile(KERNELS).up
        failed, derived, apart, step = (one("metal") for _ in range(4))
        mac.fail_next = "Caused GPU Timeout Error"
        for y, by in ((failed, step), (derived, failed), (apart, step)):
            up(y, by, grid=1)
        with pytest.raises(wb.KernelFault):
            on_another_thread(partial(np.asarray, apart))
        assert apart.array().item() == 2
        for use in (failed.array, derived.array, partial(up, apart, failed, grid=1)):
            with pytest.raises(wb.LaunchError, match=STALE):
                use()
        failed.write(3)
        assert failed.array().item() == 3


class Swallower:
    def __del__(self):
        pass


def watched_array():
    namespace = {"x": mx.zeros(1)}
    watchers.append(LazyWork(namespace, "x"))
    return namespace.pop("x")


watchers = []


def mapped_block():
    return arena.shared().allocate(1).bytes


def interrupt_arrives(make):
    """Whether a signal that comes just before the last reference goes is raised afterwards."""
    held = [make()]
    send = partial(ctypes.PyDLL(None).pthread_kill, ctypes.c_ulong(threading.get_ident()), 2)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        Finaliser(send, held.clear)  # No Python code runs between the two.
        time.sleep(0)
    except KeyboardInterrupt:
        return True
    finally:
        signal.signal(signal.SIGINT, previous)
    return False


@pytest.fixture
def no_second_chance(monkeypatch):
    monkeypatch.setattr(sys, "unraisablehook", lambda _: None)


def test_a_python_finaliser_would_swallow_an_interrupt(no_second_chance):
    assert not interrupt_arrives(Swallower)


def test_an_interrupt_that_anothers_finaliser_drops_comes_again():
    program = """
import os, signal, time, workbench.core.finaliser
signal.signal(2, signal.default_int_handler)
class Swallower:
    def __del__(self):
        os.kill(os.getpid(), 2)
        time.sleep(5)
class Broken:
    def __del__(self):
        1 / 0
Broken()
try:
    Swallower()
    time.sleep(0)
except KeyboardInterrupt:
    print("arrived")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "arrived\n" and "ZeroDivisionError" in done.stderr


@pytest.mark.parametrize("make", [one, mapped_block, watched_array])
def test_no_finaliser_swallows_an_interrupt(make, no_second_chance):
    gc.collect()
    assert interrupt_arrives(make)


@pytest.mark.skipif("cuda" not in {d.kind for d in wb.devices()}, reason="needs a card")
def test_nor_on_a_card(no_second_chance):
    def mapping():
        held = one("cuda")
        return held._held._mapping()

    def twin():
        held = one("cuda")
        (made := held._held.twin())._mapping()
        return made

    gc.collect()
    before = wb.memory("cuda").buffers
    assert all(map(interrupt_arrives, (partial(one, "cuda"), mapping, twin)))
    assert wb.memory("cuda").buffers == before


def test_the_package_has_no_finaliser_written_in_python():
    words = "def __del__", "weakref.finalize", "weakref.Weak"
    files = Path(wb.__file__).parent.rglob("*.py")
    assert not [path for path in files if any(w in path.read_text("utf-8") for w in words)]


def test_a_moved_or_deleted_cache_still_compiles(tmp_path):
    program = """
import os, shutil, sys, workbench as wb
def compile(n):
    assert wb.kernel(f"out[0] = {n};", [], ["out"])(shape=1, dtype="int32", device="cpu") == n
compile(1)
os.rename(os.environ["WORKBENCH_CACHE"], sys.argv[1])
os.environ["WORKBENCH_CACHE"] = sys.argv[1]
compile(2)
shutil.rmtree(sys.argv[1])
compile(3)
"""
    environment = os.environ | {"WORKBENCH_CACHE": str(tmp_path / "old")}
    subprocess.run([sys.executable, "-c", program, tmp_path / "new"], env=environment, check=True)

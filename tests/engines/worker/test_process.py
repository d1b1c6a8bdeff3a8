"""The worker's life: it ends with its parent, at a timeout or an interrupt, and at nothing else."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
import time

import psutil
import pytest

from workbench.engines.worker.process import Job, Worker
from workbench.errors import KernelFault, LaunchError

HANDLERS = """
import ctypes, os, sys
from os import getpid
from operator import add

def spin():
    while True:
        ctypes.CDLL(None).sleep(100)

def modules():
    return list(sys.modules)
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "handlers.py").write_text(HANDLERS)
    return tmp_path / "handlers.py"


@pytest.fixture
def worker(script):
    worker = Worker(script, lambda: (("getpid",), []))
    yield worker
    worker.stop()


def is_gone(pid):
    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.02)
    return False


def test_it_is_light_and_carries_large_messages(worker):
    assert not {"mlx", "numpy", "workbench"} & set(worker.call(("modules",)))
    assert worker.call(("add", bytes(3 << 20), b"!")) == bytes(3 << 20) + b"!"
    assert 0 < worker.memory() < 64 << 20


def test_queued_jobs_finish_in_order(worker):
    job, replies = Job(), []
    job.finish = replies.append
    for number in range(1000):
        worker.post(("add", number, 0), job)
    worker.drain()
    assert replies == [*range(1000)]


def test_an_error_in_a_handler_leaves_it_running(worker):
    pid = worker.call(("getpid",))
    with pytest.raises(LaunchError, match="the worker could not run: unsupported operand"):
        worker.call(("add", 1, ""))
    assert worker.call(("getpid",)) == pid


def test_a_death_names_what_was_lost(worker):
    with worker.lock:
        pid = worker.call(("getpid",))
        worker.post(("spin",), Job())
        worker.post(("getpid",), Job())
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(KernelFault, match=r"want of memory.* after it did not run \(1\)"):
            worker.drain()
    assert worker.call(("add", 1, 2)) == 3


def test_a_death_while_idle_is_not_blamed_on_the_next_job(worker):
    os.kill(pid := worker.call(("getpid",)), signal.SIGKILL)
    worker._process.wait()
    assert worker.call(("getpid",)) != pid


@pytest.mark.parametrize("how", ["timeout", "signal", "interrupt"])
def test_an_endless_job_is_stopped(worker, how):
    pid = worker.call(("getpid",))

    def stop():
        while not worker._queued:
            time.sleep(0.01)
        worker.interrupt() if how == "interrupt" else signal.raise_signal(signal.SIGINT)

    if how != "timeout":
        threading.Thread(target=stop).start()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt if how == "signal" else KernelFault):
        worker.call(("spin",), timeout=0.1 if how == "timeout" else 60)
    signal.signal(signal.SIGINT, previous)
    assert is_gone(pid) and worker.call(("add", 1, 2)) == 3


def test_it_outlives_the_thread_that_started_it(worker):
    pids = []
    thread = threading.Thread(target=lambda: pids.append(worker.call(("getpid",))))
    thread.start()
    thread.join()
    assert worker.call(("getpid",)) == pids[0]


def test_it_ignores_the_terminal_and_a_fork_but_not_its_parents_death():
    program = """
    import os, signal, time
    import workbench as wb

    library = wb.compile('''
      kernel void up(device int* y) { y[0] += 1; }
      kernel void spin(device int* y) { while (y[0]) {} }''')
    y, worker = wb.Buffer([1], device="cpu"), wb.engines.engine_for("cpu").runner.worker
    library.up(y, grid=1)
    pid = worker._process.pid
    signal.signal(signal.SIGINT, lambda *_: None)
    os.killpg(0, signal.SIGINT)
    if not (child := os.fork()):
        import numpy as np
        library.up(own := np.array([5], np.int32), grid=1, device="cpu")
        y.close()
        os._exit(int(own[0]))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    library.up(y, grid=1)
    print(status, y.array().item(), worker._process.pid == pid, pid, flush=True)
    library.spin(y, grid=1)
    time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGKILL)
    """
    command = sys.executable, "-c", textwrap.dedent(program)
    done = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
    *results, pid = done.stdout.split() or [done.stderr]
    assert results == ["6", "3", "True"], done.stderr
    assert is_gone(int(pid))

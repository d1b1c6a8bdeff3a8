"""Gives the tests, and the notebooks that run as tests, the same setting on every machine."""

import os
import signal
import sys
import tempfile


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory(prefix="workbench-captures-")
    config.add_cleanup(folder.cleanup)
    os.environ["WORKBENCH_CAPTURES"] = folder.name
    # A shell starts a background job with interrupts ignored, and some tests send them.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if sys.platform == "darwin":
        keep_off_the_gpu()


def keep_off_the_gpu():
    """The tests fault and hang on purpose. `workbench selftest` is what tests a Mac's GPU."""
    import mlx.core as mx

    from workbench import engines

    engines._found["metal"] = []
    mx.set_default_device(mx.cpu)
    # For the notebooks and other processes, which do see the GPU, and capture on it.
    os.environ.setdefault("WORKBENCH_DEVICE", "cpu")
    os.environ["MTL_CAPTURE_ENABLED"] = "1"

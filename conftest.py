"""Keeps the tests, and the notebooks that run as tests, out of the user's captures."""

import os
import tempfile


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory(prefix="workbench-captures-")
    config.add_cleanup(folder.cleanup)
    os.environ["WORKBENCH_CAPTURES"] = folder.name

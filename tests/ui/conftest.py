"""An IPython shell in this process."""

import atexit
import sys
from dataclasses import dataclass

import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config


@dataclass
class Cell:
    """What running a cell showed."""

    error: BaseException | None
    result: object
    printed: str  # stdout, where tracebacks go too, and stderr.
    bundles: list[dict]

    @property
    def text(self):
        return self.printed + "\n".join(bundle.get("text/plain", "") for bundle in self.bundles)

    @property
    def html(self):
        return "\n".join(bundle.get("text/html", "") for bundle in self.bundles)


@pytest.fixture
def bare_shell(tmp_path, monkeypatch):
    """A fresh shell, working in a temporary folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    config = Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell.instance(config=config, colors="nocolor")
    yield shell
    atexit.unregister(shell.atexit_operations)  # Each would collect garbage again, at the exit.
    shell.reset(new_session=False)
    InteractiveShell.clear_instance()


@pytest.fixture
def shell(bare_shell):
    """A fresh shell with the extension loaded, and ``mx``, ``np`` and ``wb`` imported."""
    bare_shell.extension_manager.load_extension("workbench")
    bare_shell.ex("import mlx.core as mx, numpy as np, workbench as wb")
    yield bare_shell
    bare_shell.extension_manager.unload_extension("workbench")


@pytest.fixture
def run(shell):
    """Runs a cell, and returns a `Cell`. Fails the test if the cell does, unless ``fails``."""

    def run(code, fails=False):
        with capture_output() as shown:
            outcome = shell.run_cell(code, store_history=True)
        error = outcome.error_before_exec or outcome.error_in_exec
        assert (error is not None) == fails, shown.stdout
        bundles = [output.data for output in shown.outputs]
        return Cell(error, outcome.result, shown.stdout + shown.stderr, bundles)

    return run

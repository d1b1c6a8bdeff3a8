"""Imports point down, and the public interface is what it was."""

import ast
import subprocess
import sys
from pathlib import Path

import workbench as wb

PACKAGE = Path(wb.__file__).parent
# From the bottom up. A folder may import from itself and from those before it.
LAYERS = [
    "errors",
    "core",
    "msl",
    "engines",
    "calls",
    "monitor",
    "tracing",
    "tools",
    "kernels",
    "emulation",
    "ui",
    "cli",
    "__main__",
]
LEVEL = {name: level for level, name in enumerate(LAYERS)}


def imports(text):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def upward(parts, text):
    """The imports that the module at ``parts`` may not make."""
    for name in imports(text):
        top, *rest = name.split(".")
        if top == "workbench":
            below = LEVEL.get(rest[0], 0) if rest else 0
            crosses = (
                parts[0] != "engines" and rest[:1] == ["engines"] and {"metal", "cuda"} & {*rest}
            )
            if below > LEVEL[parts[0]] or crosses:
                yield name


def test_imports_point_down():
    found = {}
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        if parts != ("__init__",) and (wrong := list(upward(parts, path.read_text("utf-8")))):
            found["/".join(parts)] = wrong
    assert not found


def test_an_upward_import_is_seen():
    text = "def f():\n from workbench import ui, errors\nimport workbench.engines.cuda.engine"
    assert set(upward(("tools", "x"), text)) == {"workbench.ui", "workbench.engines.cuda.engine"}


def test_only_the_ui_loads_notebook_libraries():
    program = (
        "import sys, workbench as wb\n"
        "[getattr(wb, name) for name in wb.__all__ if name != 'dashboard']\n"
        "print({'IPython', 'ipywidgets', 'plotly', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_released_names_stay():
    released = """Buffer CaptureError CompileError Device KernelFault LaunchError WorkbenchError
        WorkbenchWarning capture captures compare compile dashboard default_device devices emulate
        holders kernel load_tuning memory"""
    assert set(wb.__all__) == set(released.split())
    assert all(callable(getattr(wb, name)) for name in wb.__all__)

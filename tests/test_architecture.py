"""Imports point down, and the public interface is what it was.

The layers are the folders: in each, no file or subfolder may lead back to itself by imports.
"""

import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import workbench as wb

PACKAGE = Path(wb.__file__).parent


def imported_names(text):
    """Wherever they are imported: in functions and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports(package):
    """Each module that imports one of the package, and that one. Both are tuples of names."""
    files = {
        path.relative_to(package).with_suffix("").parts: path for path in package.rglob("*.py")
    }
    for importer, path in files.items():
        for name in imported_names(path.read_text("utf-8")):
            top, *rest = name.split(".")
            if top == "workbench" and rest != ["__version__"]:
                meant = (*rest, "__init__"), tuple(rest), tuple(rest[:-1]), (*rest[:-1], "__init__")
                yield importer, next(module for module in meant if module in files)


def cycles(package):
    """By folder, a cycle among its children."""
    graphs = defaultdict(TopologicalSorter)
    for importer, imported in imports(package):
        for depth, (ours, theirs) in enumerate(zip(importer, imported, strict=False)):
            if ours != theirs:
                graphs["/".join(importer[:depth])].add(ours, theirs)
                break
    found = {}
    for folder, graph in graphs.items():
        try:
            graph.prepare()
        except CycleError as error:
            found[folder] = set(error.args[1])
    return found


def test_no_folder_has_a_cycle_of_imports():
    assert not cycles(PACKAGE)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("import os", {}),
        ("def f():\n from workbench import high", {"": {"low", "high"}}),
        ("if TYPE_CHECKING:\n from workbench.low.b import B", {"low": {"a", "b"}}),
    ],
)
def test_a_planted_cycle_is_seen(tmp_path, text, expected):
    files = {
        "high/__init__.py": "import workbench.low.b",
        "low/b.py": "from workbench.low import a",
        "low/a.py": text,
    }
    for name, source in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
    assert cycles(tmp_path) == expected


def test_there_is_no_loose_module_at_the_top():
    assert {path.stem for path in PACKAGE.glob("*.py")} == {"__init__", "__main__", "errors"}


@pytest.mark.parametrize("kind", ["metal", "cuda", "cpu"])
def test_nothing_outside_the_engines_imports_one(kind):
    inside = (ours for ours, theirs in imports(PACKAGE) if theirs[:2] == ("engines", kind))
    assert {ours[0] for ours in inside} == {"engines"}


def test_only_the_ui_loads_notebook_libraries():
    program = (
        "import sys, workbench as wb\n"
        "[getattr(wb, name) for name in wb.__all__ if name not in ('dashboard', 'show')]\n"
        "print({'IPython', 'ipywidgets', 'plotly', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_released_names_stay():
    released = """Buffer CaptureError CompileError Device KernelFault LaunchError WorkbenchError
        WorkbenchWarning capture captures compare compile dashboard default_device devices emulate
        holders kernel lint load_tuning memory bench matches show verify Texture Sampler"""
    assert set(wb.__all__) == set(released.split())
    assert all(callable(getattr(wb, name)) for name in wb.__all__)

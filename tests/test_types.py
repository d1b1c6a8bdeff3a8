"""What an editor and a type checker see of the public interface."""

import re
import subprocess
import sys
from pathlib import Path

import jedi
import pytest

import workbench as wb

ROOT = Path(wb.__file__).parents[1]
KERNEL = 'wb.kernel("", "x", "y")'
TYPES = {
    f"{KERNEL}.check().findings[0].line": "int | None",
    f"{KERNEL}.with_options().profile().lines[1].coalescing": "float",
    f"{KERNEL}.inputs": "tuple[str, ...]",
    'wb.compile("").k.bench().median': "float",
    'wb.compile("")["k"].tune().trials[0].rejected': "str | None",
    "wb.compare().entries[0].name": "str",
    "wb.Buffer(0).nbytes": "int",
    "wb.emulate().findings[0].message": "str",
    "wb.devices()[0].name": "str",
}


def test_an_editor_completes_a_finding():
    typed = f"import workbench as wb\n{KERNEL}.check().findings[0].li"
    script = jedi.Script(typed, project=jedi.Project(ROOT))
    assert [found.name for found in script.complete()] == ["line"]


def test_mypy_knows_every_public_name(tmp_path):
    pytest.importorskip("mypy")
    shown = [*TYPES, *(f"wb.{name}" for name in wb.__all__)]
    lines = "import workbench as wb", *(f"reveal_type({each})" for each in shown), "wb.kernal"
    (program := tmp_path / "program.py").write_text("\n".join(lines))
    command = sys.executable, "-m", "mypy", program
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    types = re.findall(r'Revealed type is "(.*)"', said.replace("builtins.", ""))
    assert types[: len(TYPES)] == list(TYPES.values())
    for each, revealed in zip(shown, types, strict=True):
        assert revealed.rpartition("-> ")[2] != "Any", each
    assert 'Module has no attribute "kernal"' in said

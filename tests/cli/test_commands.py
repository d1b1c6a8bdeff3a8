import json
import subprocess
import sys

import pytest

import workbench as wb
from workbench import cli


def test_version():
    said = subprocess.check_output([sys.executable, "-m", "workbench", "--version"], text=True)
    assert said == f"workbench {wb.__version__}\n"


def test_with_no_command_it_lists_them(capsys):
    assert cli.main([]) == 0
    said = capsys.readouterr().out
    assert all(f"\n  {name} " in said for name in ("lab", "doctor", "info", "run", "selftest"))


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_each_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main([command, "--help"])
    assert capsys.readouterr().out.startswith(f"usage: workbench {command}")


def test_a_misspelt_command(capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["docter"])
    assert "unknown command 'docter'. Did you mean 'doctor'?" in capsys.readouterr().err


def test_info(capsys):
    name = wb.default_device().name
    assert cli.main(["info"]) == 0
    assert name in capsys.readouterr().out
    assert cli.main(["info", "--json"]) == 0
    assert name in [device["name"] for device in json.loads(capsys.readouterr().out)["devices"]]


def test_run_passes_on_the_arguments_and_the_exit_status(tmp_path):
    script = tmp_path / "a script.py"
    script.write_text("import sys; print(sys.argv[1:]); sys.exit(3)")
    command = [sys.executable, "-m", "workbench", "run", script, "--version", "-h"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "['--version', '-h']\n")

import subprocess
import sys

import mlx.core as mx
import pytest

from workbench import cli
from workbench.cli.run import main

KERNEL = """
import mlx.core as mx

assert mx.metal.is_available()
kernel = mx.fast.metal_kernel("k", ["x"], ["out"], "out[thread_position_in_grid.x] = 2 * x[0];")

def double(threads):
    shapes = {"output_shapes": [(1,)], "output_dtypes": [mx.int32]}
    return kernel(inputs=[mx.array([21])], grid=(threads, 1, 1), threadgroup=(1, 1, 1), **shapes)
"""


@pytest.fixture
def script(tmp_path):
    def write(text):
        (tmp_path / "my script.py").write_text(text)
        return str(tmp_path / "my script.py")

    return write


def test_a_script_gets_its_arguments_and_its_neighbours(script, tmp_path, capsys):
    (tmp_path / "neighbour_of_script.py").write_text(KERNEL)
    path = script(
        "import sys, neighbour_of_script as n\nprint(__name__, sys.argv[1:], n.double(1)[0].item())"
    )
    before = sys.argv[:], sys.path[:], mx.fast.metal_kernel
    assert main(["--device", "CPU", path, "--check", "-m", "--", "a b"]) == 0
    assert capsys.readouterr().out == "__main__ ['--check', '-m', '--', 'a b'] 42\n"
    assert (sys.argv, sys.path, mx.fast.metal_kernel) == before


@pytest.mark.parametrize(
    ("text", "status", "said"),
    [
        ("raise SystemExit(3)", 3, ""),
        ("raise SystemExit", 0, ""),
        ("raise SystemExit('no data')", 1, "no data\n"),
        ("\n1 / 0", 1, 'script.py", line 2'),
        ("def (", 1, "SyntaxError"),
    ],
)
def test_the_programs_own_ending(script, capsys, text, status, said):
    assert main([script(text)]) == status
    error = capsys.readouterr().err
    assert said in error
    assert "runpy" not in error


@pytest.mark.parametrize(
    ("argv", "said"),
    [
        (["absent.py"], "there is no file 'absent.py'"),
        (["-m", "absent.tool"], "there is no module 'absent.tool'"),
        (["--device", "tpu", __file__], "unknown device 'tpu'"),
    ],
)
def test_what_cannot_start(capsys, argv, said):
    assert cli.main(["run", *argv]) == 2
    assert said in capsys.readouterr().err


@pytest.mark.parametrize(("threads", "status", "said"), [(1, 0, "0 errors"), (2, 1, "1 error,")])
def test_checking_decides_the_status(script, capsys, threads, status, said):
    assert main(["--check", script(f"{KERNEL}\ndouble({threads})")]) == status
    assert said in capsys.readouterr().err


def test_pytest_runs_under_it(tmp_path):
    (tmp_path / "test_k.py").write_text(f"{KERNEL}\ndef test():\n    assert double(1)[0] == 42")
    command = [sys.executable, "-m", "workbench", "run", "-m", "pytest", "-q", "test_k.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "1 passed" in done.stdout) == (0, True), done

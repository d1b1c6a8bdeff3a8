"""`workbench run`: a whole program under `wb.emulate`."""

import argparse
import os
import runpy
import sys
import traceback
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

from workbench.emulation import emulate
from workbench.engines import select
from workbench.errors import WorkbenchError
from workbench.msl import versions


def main(argv: Sequence[str]) -> int:
    """The program's exit status, or 1 if it passed and the checker found an error."""
    parser = argparse.ArgumentParser(
        prog="workbench run",
        usage="%(prog)s [--check] [--device DEVICE] [--metal VERSION]"
        " (script.py | -m module) [arguments ...]",
        description="Run a Python program with mx.fast.metal_kernel and metalcompute working here.",
        allow_abbrev=False,
    )
    parser.add_argument("--check", action="store_true", help="check each kernel; fail on errors")
    parser.add_argument("--device", help="where kernels run: cpu, cuda, cuda:N or metal")
    parser.add_argument("--metal", metavar="VERSION", help="of the language off a Mac: 3.0 to 4.1")
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as python -m")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the program and its arguments")
    flags = parser.parse_args(argv)
    program = flags.program[flags.program[:1] == ["--"] :]
    if not program:
        parser.error("name a script, or a module with -m")

    with ExitStack() as stack:
        home = Path.cwd() if flags.module else Path(program[0]).resolve().parent
        stack.enter_context(mock.patch.object(sys, "path", [str(home), *sys.path]))
        stack.enter_context(mock.patch.object(sys, "argv", program))
        _check_exists(program[0], flags.module)
        if flags.device:
            stack.enter_context(mock.patch.dict(os.environ))
            select(flags.device)
        if flags.metal:
            version = versions.chosen(flags.metal)
            stack.enter_context(mock.patch.dict(os.environ, WORKBENCH_METAL=version))
        emulation = stack.enter_context(emulate(flags.check))
        status = _run(program[0], flags.module)
    if flags.check:
        sys.stdout.flush()
        print(emulation, file=sys.stderr)
    return status or int(not emulation.ok)


def _check_exists(target: str, is_module: bool) -> None:
    # Only the top package: finding the rest would import it before MLX is changed.
    top = target.partition(".")[0]
    if is_module and not (top and find_spec(top)):
        raise WorkbenchError(f"there is no module {target!r}.")
    if not is_module and not Path(target).exists():
        raise WorkbenchError(f"there is no file {target!r}. To run a module, put -m before it.")


def _run(target: str, is_module: bool) -> int:
    try:
        if is_module:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(target, run_name="__main__")
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return int(stop.code or 0)
        print(stop.code, file=sys.stderr)
        return 1
    except Exception as error:
        frames = error.__traceback__  # Start at the program's own first frame, as Python would.
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0

"""BabelViscoFDTD's Metal back end, unchanged, beside its others: ``python benchmarks/solver.py``.

It needs ``pip install BabelViscoFDTD "numpy<2.4" setuptools``, and CuPy on a card. There the peer
is its CUDA back end, at 128³ and 256³. On the CPU it is its C solver, at 64³. A wave crosses water
and a ball of bone, and the Metal back end's fields must match the peer's, and up to 128³ the C
solver's.

A step's time is the median over a run, from the solver's own loop. The C solver's loop cannot be
seen, so its time is the difference between a long run and a short one.
"""

import argparse
import io
import os
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.util import find_spec
from itertools import pairwise
from typing import Any
from unittest import mock

import numpy as np

import workbench as wb

C, CUDA, METAL = 0, 1, 3  # Its COMPUTING_BACKEND.
TOLERANCE = 1e-4  # Of a field's largest value.

FREQUENCY, SPACING, DT, BORDER = 500e3, 3e-4, 4e-8, 12
# Density, the two speeds of sound, and their attenuations.
MATERIALS = np.array([[1000.0, 1500, 0, 0, 0], [1900, 2800, 1500, 80, 160]])

Fields = dict[str, np.ndarray]


@contextmanager
def quiet() -> Iterator[None]:
    """It prints a great deal, from C too."""
    sys.stdout.flush()
    saved = os.dup(1)
    with open(os.devnull, "w") as null, redirect_stdout(io.StringIO()):  # noqa: PTH123
        os.dup2(null.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(saved, 1)
            os.close(saved)


def load() -> Any:
    if not (package := find_spec("BabelViscoFDTD")):
        sys.exit('This needs: pip install BabelViscoFDTD "numpy<2.4" setuptools')
    sys.path += package.submodule_search_locations  # It imports its C solver as a top-level module.
    with quiet():
        from BabelViscoFDTD.PropagationModel import PropagationModel
    return PropagationModel()


def problem(model: Any, size: int, steps: int) -> dict[str, Any]:
    """What the package hands to a back end. It is slow to make, so all of them share it."""
    x, y, z = np.ogrid[:size, :size, :size]
    middle, radius = size // 2, (size - 2 * BORDER) // 3
    bone = (x - middle) ** 2 + (y - middle) ** 2 + (z - middle) ** 2 < radius**2
    source, sensors = np.zeros((2, size, size, size), np.uint32)
    source[BORDER:-BORDER, BORDER:-BORDER, middle - radius - 1] = 1
    sensors[middle, middle, BORDER:-BORDER] = 1
    wave = np.sin(2 * np.pi * FREQUENCY * DT * np.arange(steps))[None]
    given = bone.astype(np.uint32), MATERIALS, FREQUENCY, source, wave, SPACING, (steps - 0.5) * DT
    with quiet(), mock.patch.object(model, "ExecuteSimulation", side_effect=StopIteration) as stop:
        try:
            model.StaggeredFDTD_3D_with_relaxation(
                *given, sensors, NDelta=BORDER, DT=DT, TypeSource=2, DefaultGPUDeviceName=""
            )
        except StopIteration:
            return stop.call_args.args[0]
    raise AssertionError("it ran no back end")


def solve(model: Any, arguments: dict[str, Any], backend: int) -> tuple[Fields, float]:
    """Its results, and the seconds of a step."""
    ticks: list[float] = []

    def timed_range(*limits: Any) -> Any:
        if limits != (arguments["TimeSteps"],) or sys._getframe(1).f_code.co_name != "_Execution":
            return range(*limits)
        return (ticks.append(time.perf_counter()) or step for step in range(*limits))

    kind = {C: "", CUDA: "_CUDA", METAL: "_METAL"}[backend]
    module = sys.modules.get(f"BabelViscoFDTD.StaggeredFDTD_3D_With_Relaxation{kind}")
    if module is None:
        sys.exit(f"BabelViscoFDTD could not load its {kind[1:] or 'C'} back end.")
    with quiet(), mock.patch.object(module, "range", timed_range, create=True):
        copy = dict(arguments)  # A back end leaves them unfit for the next.
        start = time.perf_counter()
        sensors, last, squares, _ = model.ExecuteSimulation(copy, backend)
        seconds = time.perf_counter() - start
    fields = {**last, "sensors": sensors, "squares": squares}
    if backend == C:
        return fields, seconds
    # Sensors are read at every other step.
    return fields, statistics.median(b - a for a, b in pairwise(ticks[::2])) / 2


def difference(ours: Fields, theirs: Fields) -> float:
    """The worst of any field, as a part of its largest value."""
    names = ours.keys() & theirs.keys()
    worst = np.max([abs(ours[k] - theirs[k]).max() / abs(theirs[k]).max() for k in names])
    assert worst < TOLERANCE, f"the results differ by {worst:.1e}"
    return float(worst)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition(":")[0])
    parser.add_argument("sizes", nargs="*", type=int, help="cells along each axis, from 32")
    parser.add_argument("--steps", type=int, default=100)
    flags = parser.parse_args()
    if min(flags.sizes, default=32) < 32 or flags.steps < 20:
        parser.error("it needs at least 32 cells and 20 steps")
    device, model = wb.default_device(), load()
    peer, name = (CUDA, "its CUDA") if device.kind == "cuda" else (C, "its C solver")
    print(f"{device.name}, {flags.steps} steps", flush=True)
    for size in flags.sizes or ([128, 256] if peer == CUDA else [64]):
        arguments = problem(model, size, flags.steps)
        ours, step = solve(model, arguments, METAL)
        theirs, peer_step = solve(model, arguments, peer)
        if peer == C:
            short = solve(model, arguments | {"TimeSteps": np.uint32(2)}, C)[1]
            peer_step = (peer_step - short) / (flags.steps - 2)
        verdict = "" if peer == C else "  <= 1, met" if step <= peer_step else "  <= 1, MISSED"
        print(
            f"{size}³: Metal {step * 1e3:.2f} ms a step, {name} {peer_step * 1e3:.2f} ms,"
            f" ratio {step / peer_step:.2f}{verdict}",
            flush=True,
        )
        print(f"  It differs from {name} by {difference(ours, theirs):.1e}.", flush=True)
        if peer == CUDA and size <= 128:
            theirs = solve(model, arguments, C)[0]
            print(f"  It differs from its C solver by {difference(ours, theirs):.1e}.", flush=True)


if __name__ == "__main__":
    with wb.emulate():
        main()

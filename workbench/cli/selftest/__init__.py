"""The suite behind ``workbench selftest``: Metal by the specification, on any device.

``cases()`` lists it, and ``case.run(device)`` runs one case through the public interface.
"""

import argparse
import platform
import sys
import time
from collections.abc import Sequence

import mlx.core as mx
import numpy as np

import workbench as wb
from workbench.cli.selftest import (  # noqa: F401  (each registers its cases)
    bodies,
    files,
    floats,
    integers,
    language,
    runtime,
    simd,
    textures,
    verdicts,
)
from workbench.cli.selftest.checks import REGISTERED, Case
from workbench.engines import engine_for
from workbench.engines.base import Device
from workbench.errors import WorkbenchError, did_you_mean

_SHOWN = 8  # Failures of one case. One fault can fail every check in it.


def cases(words: Sequence[str] = ()) -> list[Case]:
    """Every case, or those whose name holds one of ``words``."""
    found = [c for c in REGISTERED if not words or any(w.lower() in c.name.lower() for w in words)]
    return sorted(found, key=lambda case: case.name)


def main(argv: Sequence[str] | None = None) -> int:
    """Print a report. Return 0 if all passed, and 1 if a check failed."""
    parser = argparse.ArgumentParser(
        prog="workbench selftest",
        description="Check each device against the Metal specification and NumPy.",
    )
    add = parser.add_argument
    add("--device", action="append", help="test only this device (may be repeated)")
    add("-k", action="append", metavar="TEXT", help="run only cases with TEXT in their name")
    add("--list", action="store_true", help="name the cases and run none")
    options = parser.parse_args(argv)
    chosen = _choose(options.k or ())
    if options.list:
        print("\n".join(case.name for case in chosen))
        return 0
    devices = [engine_for(name).device for name in options.device or wb.devices()]
    system = f"macOS {platform.mac_ver()[0]}" if sys.platform == "darwin" else platform.system()
    print(
        f"workbench {wb.__version__}, MLX {getattr(mx, '__version__', '?')}, "
        f"NumPy {np.__version__}, Python {platform.python_version()}, {system} {platform.machine()}"
    )
    return int(sum(_report(device, chosen) for device in devices) > 0)


def _choose(words: Sequence[str]) -> list[Case]:
    for word in words:
        if not cases([word]):
            hint = did_you_mean(word, {case.name.partition("/")[0] for case in cases()})
            raise WorkbenchError(f"no case has {word!r} in its name.{hint} --list names them all.")
    return cases(words)


def _report(device: Device, chosen: list[Case]) -> int:
    """Run the cases, printing each as it ends. Return how many checks failed."""
    print(f"\n{device}: {device.name} ({device.info['architecture']})", flush=True)
    start, total, failed = time.perf_counter(), 0, 0
    for case in chosen:
        checks = case.run(device)
        failures = [check for check in checks if check.problem]
        total, failed = total + len(checks), failed + len(failures)
        verdict = "FAIL" if failures else "ok"
        print(f"  {verdict:4}  {case.name:44} {len(checks) - len(failures):3}/{len(checks)}")
        for failure in failures[:_SHOWN]:
            print(" " * 10 + str(failure).replace("\n", "\n" + " " * 12))
        if len(failures) > _SHOWN:
            print(" " * 10 + "also: " + "; ".join(check.name for check in failures[_SHOWN:]))
        sys.stdout.flush()
    seconds = time.perf_counter() - start
    print(f"{device}: {total - failed} passed, {failed} failed, in {seconds:.0f} s")
    return failed

"""Xcode's GPU trace, which Metal writes on a Mac."""

import os
import subprocess
from pathlib import Path

import mlx.core as mx

from workbench import engines
from workbench.errors import CaptureError

CURE = (
    "Metal captures only in a process that had MTL_CAPTURE_ENABLED=1 when it started. Start"
    " Jupyter with `workbench lab`; or run `workbench install-kernel` and pick that kernel; or run"
    " a script as `MTL_CAPTURE_ENABLED=1 python script.py`."
)
_WITHOUT = " For the timeline alone, pass gputrace=False (--no-gputrace in a magic)."


def supported() -> bool:
    # Not mx.metal.is_available(), which wb.emulate() makes true.
    return any(device.kind == "metal" for device in engines.devices())


def obstacle() -> str | None:
    """Why a capture would give no GPU trace, as far as one can tell without starting it."""
    if not supported():
        return "A .gputrace for Xcode needs a Mac."
    if os.environ.get("MTL_CAPTURE_ENABLED") != "1":
        return _cure()
    return None


def start(path: Path) -> None:
    try:
        mx.metal.start_capture(str(path))
    except RuntimeError as error:
        reason = str(error).rpartition("Failed to start: ")[2].rstrip(". ")
        if "not supported" in reason or "not inserted" in reason:
            advice = _cure()
        elif "already capturing" in reason.lower():
            advice = "Stop the other capture with mx.metal.stop_capture(), or in Xcode."
        else:
            advice = f"Check that {path.parent} can be written, and that its disk has room."
        raise CaptureError(f"Metal cannot start a capture: {reason}. {advice}{_WITHOUT}") from None


def open_in_xcode(path: Path) -> None:
    """Open it on the Mac that runs Python, which may not be the one that shows the notebook."""
    command = ["/usr/bin/open", "-a", "Xcode", str(path.absolute())]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
        problem = (done.stderr.strip() or "it did not start") if done.returncode else None
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    if problem:
        raise CaptureError(
            f"cannot open {path} in Xcode: {problem.rstrip('.')}."
            " It needs a Mac with the whole of Xcode, from the App Store."
        )


def _cure() -> str:
    if os.environ.get("MTL_CAPTURE_ENABLED") == "1":
        return f"MTL_CAPTURE_ENABLED is 1 now, but may have been set too late. {CURE}"
    if "METAL_CAPTURE_ENABLED" in os.environ:
        return f"METAL_CAPTURE_ENABLED is set, but MLX documents another name. {CURE}"
    return CURE

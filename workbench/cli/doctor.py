"""``workbench doctor``: checks the set-up, and says what to fix."""

import argparse
import platform
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Literal, NamedTuple

import workbench as wb
from workbench.core import cache
from workbench.errors import LaunchError, WorkbenchError

_REINSTALL = "Reinstall the package in the environment that runs Jupyter."
_EXTENSIONS = {
    "metal-workbench": ("the side panel and highlighting", _REINSTALL),
    "@jupyter-widgets/jupyterlab-manager": ("widgets", "pip install ipywidgets"),
    "anywidget": ("the dashboard", "pip install anywidget"),
    "jupyterlab-plotly": ("plots", "pip install 'plotly>=6.1'"),
}
_PROBES = Path(__file__).with_name("doctor.metal")


class Finding(NamedTuple):
    state: Literal["ok", "note", "FAIL"]
    subject: str
    detail: str
    fix: str = ""

    def __str__(self) -> str:
        fix = textwrap.fill(self.fix, 100, initial_indent=" " * 19, subsequent_indent=" " * 19)
        return f"{self.state:<6}{self.subject:<13}{self.detail}\n{fix}".rstrip()


def main(argv: Sequence[str]) -> int:
    argparse.ArgumentParser(
        "workbench doctor", description="Check the set-up, and run a kernel on each device."
    ).parse_args(argv)
    failures = 0
    for finding in examine():
        print(finding, flush=True)
        failures += finding.state == "FAIL"
    print(f"\n{failures} to fix." if failures else "\nAll is well.")
    return 1 if failures else 0


def examine() -> Iterator[Finding]:
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    yield Finding("ok", "workbench", f"{wb.__version__} on {system}")
    yield (mlx := _mlx())
    checks: dict[str, Callable[[], Iterator[Finding]]] = {"cache": _cache}
    if mlx.state == "ok":
        checks |= {"devices": _devices, "default": _default, "capture": _capture}
    for subject, check in (checks | {"JupyterLab": _jupyter}).items():
        try:
            yield from check()
        except Exception as error:  # One broken part must not hide the state of the others.
            yield Finding("FAIL", subject, _describe(error))


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, WorkbenchError) else f"{type(error).__name__}: {error}"


def _mlx() -> Finding:
    try:
        import mlx.core  # noqa: F401
    except ImportError as error:
        if sys.platform != "darwin":
            fix = "MLX needs exactly one back end: pip install --force-reinstall 'mlx[cpu]'"
        elif platform.machine() != "arm64":
            fix = "MLX needs Apple silicon, and a Python that does not run under Rosetta."
        else:
            fix = "pip install --force-reinstall mlx"
        return Finding("FAIL", "MLX", f"cannot be imported: {error}", fix)
    return Finding("ok", "MLX", metadata.version("mlx"))


def _cache() -> Iterator[Finding]:
    folder = cache.folder()
    if folder.name == "compiled":
        yield Finding("ok", "cache", str(folder))
    else:
        fix = "Set WORKBENCH_CACHE to a folder that you can write."
        yield Finding("note", "cache", "cannot be written, so each session compiles afresh", fix)


def _devices() -> Iterator[Finding]:
    from workbench import engines
    from workbench.engines.worker import arena

    present = engines.devices()
    for kind in engines.KINDS:
        if reason := engines.why_absent(kind):
            yield Finding("note", kind, reason)
    if arena.ON_DISK:
        fix = "macOS may write large ones to disk. TMPDIR chooses the folder."
        yield Finding("note", "cpu", f"its arrays are a file in {tempfile.gettempdir()}", fix)
    for device in present:
        try:
            _probe(str(device))
        except Exception as error:
            fix = f"`workbench selftest --device {device}` shows what else fails."
            yield Finding("FAIL", str(device), f"{device.name}: {_describe(error)}", fix)
        else:
            yield Finding("ok", str(device), f"{device.name}: compiled and ran both kernel forms")


def _probe(device: str) -> None:
    import numpy as np

    from workbench.tools.reference import matches

    x = np.arange(64, dtype=np.float32)
    # New text each time, or the cache would answer for a compiler that no longer works.
    body = f"uint i = thread_position_in_grid.x; out[i] = simd_sum(x[i]); (void){time.time_ns()};"
    sums = wb.kernel(body, ["x"], ["out"], name="doctor")(x, device=device)
    with wb.Buffer(x, device) as held:
        wb.compile(_PROBES, device=device).reverse(held, grid=64, threadgroup=64)
        found = matches((sums, held), (x.reshape(2, 32).sum(1).repeat(32), x[::-1]))
    if not found.ok:
        raise WorkbenchError(f"a kernel gave a wrong answer: {found.describe()}")


def _default() -> Iterator[Finding]:
    try:
        yield Finding("ok", "default", str(wb.default_device()))
    except LaunchError as error:
        yield Finding("FAIL", "default", str(error), "Change or unset WORKBENCH_DEVICE.")


def _capture() -> Iterator[Finding]:
    from workbench.tracing import gputrace, store

    folder = store.folder()
    try:
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        fix = "Set WORKBENCH_CAPTURES to a folder that you can write."
        yield Finding("FAIL", "capture", f"cannot write {folder}: {error.strerror}", fix)
        return
    if obstacle := gputrace.obstacle():
        yield Finding("note", "capture", f"timelines, but no .gputrace, go to {folder}", obstacle)
    else:
        yield Finding("ok", "capture", f"timelines and GPU traces go to {folder}")


def _jupyter() -> Iterator[Finding]:
    from jupyter_core.paths import jupyter_path

    yield Finding("ok", "JupyterLab", metadata.version("jupyterlab"))
    if metadata.version("ipykernel") == "7.0.0":
        detail = "7.0.0 drops the dashboard's updates"
        yield Finding("FAIL", "ipykernel", detail, "pip install --upgrade ipykernel")
    if metadata.version("ipywidgets").startswith("7."):
        detail = "7 suits Colab, but JupyterLab cannot show its widgets"
        yield Finding("note", "ipywidgets", detail, "For JupyterLab: pip install -U ipywidgets")
    for name, (purpose, fix) in _EXTENSIONS.items():
        if not any(
            Path(at, name, "package.json").is_file() for at in jupyter_path("labextensions")
        ):
            yield Finding("FAIL", "JupyterLab", f"lacks the extension {name}, for {purpose}", fix)

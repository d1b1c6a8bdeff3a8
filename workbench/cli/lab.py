"""Starts JupyterLab on a copy of the course, and registers kernels for other servers."""

import argparse
import contextlib
import json
import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError

COURSE_FOLDER = "metal-course"
TOUR = "01-tour.ipynb"
_NOT_COURSE = {"__pycache__", "captures", "sanitize.cfg", "conftest.py", COURSE_FOLDER}


def main(argv: Sequence[str]) -> int:
    parser = _parser(
        "lab",
        f"Open JupyterLab on the tour, in a copy of the course at {COURSE_FOLDER}/."
        " Any other argument, such as --port or a folder to serve, goes to `jupyter lab`.",
    )
    parser.add_argument("--no-course", action="store_true", help="do not copy or open the course")
    options, rest = parser.parse_known_args(argv)
    if options.no_capture:
        os.environ.pop("MTL_CAPTURE_ENABLED", None)
    os.environ.update(_environment(options))
    arguments = prepare(rest, course=not options.no_course)

    from jupyterlab.labapp import LabApp

    with tempfile.TemporaryDirectory(prefix="workbench-lab-") as data:
        _shadow_default_kernel(Path(data))
        os.environ["JUPYTER_PATH"] = os.pathsep.join(
            filter(None, (data, os.getenv("JUPYTER_PATH")))
        )
        LabApp.launch_instance(arguments)
    return 0


def _shadow_default_kernel(data: Path) -> None:
    """Put a copy of the python3 kernel that knows the magics in ``data``, for this server only."""
    from jupyter_client.kernelspec import KernelSpecManager, NoSuchKernel

    with contextlib.suppress(NoSuchKernel):
        spec, copy = KernelSpecManager().get_kernel_spec("python3"), data / "kernels/python3"
        if "ipykernel_launcher" in spec.argv:
            copy.mkdir(parents=True)
            for logo in Path(spec.resource_dir).glob("logo*"):
                shutil.copyfile(logo, copy / logo.name)
            _write_with_magics(spec.to_dict(), copy)


def _write_with_magics(spec: dict[str, Any], folder: Path) -> None:
    argv = [*spec["argv"], "--ext=workbench.ui.loading"]
    (folder / "kernel.json").write_text(json.dumps({**spec, "argv": argv}, indent=1), "utf-8")


def prepare(argv: Sequence[str], course: bool = True) -> list[str]:
    """Copy the course to the folder that JupyterLab will serve, and return its arguments."""
    from jupyterlab.labapp import LabApp
    from traitlets.config.loader import KVArgParseConfigLoader

    flags, aliases = LabApp().flatten_flags()
    loader = KVArgParseConfigLoader(list(argv), aliases=aliases, flags=flags)
    config = loader.load_config()
    server, lab = config.ServerApp, config.LabApp
    added = ["--allow-root"] if os.geteuid() == 0 and "allow_root" not in server else []

    named = (
        server.get("root_dir") or server.get("notebook_dir") or next(iter(loader.extra_args), "")
    )
    root = Path(str(named)).expanduser().absolute()
    if not root.exists():
        raise WorkbenchError(f"there is no file or folder {str(named)!r}.")
    if not course or not root.is_dir():
        return [*added, *argv]
    if not named:
        added.append(f"--ServerApp.root_dir={root}")

    folder = root if root.name == COURSE_FOLDER else root / COURSE_FOLDER
    try:
        copy_course(folder)
    except OSError as error:
        print(f"Cannot copy the course to {folder}: {error.strerror}.", file=sys.stderr)
    if (folder / TOUR).is_file() and "default_url" not in {*server, *lab}:
        added.append(f"--LabApp.default_url=/lab/tree/{(folder / TOUR).relative_to(root)}")
    return [*added, *argv]


def course_source() -> Path:
    """The notebooks: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return inside if (inside := package / "notebooks").is_dir() else package.parent / "notebooks"


def copy_course(folder: Path) -> None:
    """Copy the files of the course that ``folder`` lacks. What is there is never touched."""
    source = course_source()
    for path in sorted(source.rglob("*")):
        name = path.relative_to(source)
        if path.is_dir() or any(part[0] == "." or part in _NOT_COURSE for part in name.parts):
            continue
        target = folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with target.open("xb") as copy:
                copy.write(path.read_bytes())
        except FileExistsError:
            continue
        except OSError:
            target.unlink(missing_ok=True)  # Half a copy would pass for an edit.
            raise
        if target.suffix == ".ipynb":
            _trust(path)


def _trust(notebook: Path) -> None:
    """As ``jupyter trust`` does. JupyterLab drops the pictures and styles of other notebooks."""
    import nbformat
    from nbformat.sign import NotebookNotary

    with contextlib.suppress(OSError, sqlite3.Error):
        notary = NotebookNotary()
        Path(notary.data_dir).mkdir(parents=True, exist_ok=True)
        with contextlib.closing(notary.store):
            notary.sign(nbformat.read(notebook, as_version=4))


def install_kernel(argv: Sequence[str]) -> int:
    parser = _parser(
        "install-kernel",
        "Register this Python as a Jupyter kernel with the magics and capture enabled,"
        " for a server of your own or VS Code.",
    )
    parser.add_argument("--name", default="metal-workbench", help="default: %(default)s")
    parser.add_argument("--display-name", default="Python (Metal Workbench)", metavar="TEXT")
    parser.add_argument("--prefix", help="install under this environment, not for this user")
    options = parser.parse_args(argv)

    from ipykernel.kernelspec import install

    try:
        place = install(
            kernel_name=options.name,
            display_name=options.display_name,
            user=not options.prefix,
            prefix=options.prefix,
            env=_environment(options),
        )
        _write_with_magics(json.loads(Path(place, "kernel.json").read_bytes()), Path(place))
    except (OSError, ValueError) as error:
        raise WorkbenchError(f"cannot register the kernel: {error}") from error
    print(f"Installed in {place}.\nChoose {options.display_name!r} as your notebook's kernel.")
    return 0


def _parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"workbench {command}", description=description, allow_abbrev=False
    )
    parser.add_argument(
        "--no-capture",
        action="store_true",
        help="leave Metal's capture layer off: no .gputrace, and none of its cost in timings",
    )
    parser.add_argument(
        "--fast-synch",
        action="store_true",
        help="set MLX_METAL_FAST_SYNCH=1, for faster hand-overs between MLX's CPU and GPU streams",
    )
    return parser


def _environment(options: argparse.Namespace) -> dict[str, str]:
    """Metal and MLX read these once, as they start, so a notebook cannot set them for itself."""
    wanted = {
        "MTL_CAPTURE_ENABLED": not options.no_capture,
        "MLX_METAL_FAST_SYNCH": options.fast_synch,
    }
    return {name: "1" for name, on in wanted.items() if on}

"""The captures folder. Each capture has a folder of its own in it, which nothing reuses."""

import contextlib
import itertools
import os
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from workbench.errors import CaptureError
from workbench.tracing import timeline

TIMELINE = "timeline.json"
MAX_NAME = 200


@dataclass(frozen=True)
class Capture:
    """A capture's files. They exist once it has stopped."""

    name: str
    timeline: Path  # Chrome-trace JSON, which Perfetto opens.

    @property
    def gputrace(self) -> Path | None:
        """The trace for Xcode, if Metal wrote one."""
        return next(self.timeline.parent.glob("*.gputrace"), None)

    @property
    def nbytes(self) -> int:
        """What its files take on disk."""
        total = 0
        for path in self.timeline.parent.rglob("*"):
            with contextlib.suppress(OSError):
                total += path.lstat().st_size if path.is_file() else 0
        return total

    def __str__(self) -> str:
        files = filter(None, (self.timeline, self.gputrace))
        return f"capture {self.name!r}: {', '.join(str(short(file)) for file in files)}"


def folder() -> Path:
    path = Path(os.environ.get("WORKBENCH_CAPTURES") or "captures")
    with contextlib.suppress(OSError, RuntimeError):  # The working folder is gone, or the home.
        path = path.expanduser().absolute()
    return path


def captures() -> list[Capture]:
    """The captures in the captures folder, newest first."""
    dated = []
    for path in folder().glob(f"*/{TIMELINE}"):
        try:
            header = timeline.read_header(path)
            name, time = header.name, header.started.timestamp()
        except CaptureError:  # Listed all the same: opening it tells what is wrong.
            name, time = path.parent.name, 0.0
        dated.append((time, Capture(name, path)))
    return [capture for _, capture in sorted(dated, key=lambda pair: -pair[0])]


def claim(name: str) -> Capture:
    """Make a new, empty folder: ``name``, or else ``name-2`` and so on."""
    if not isinstance(name, str):
        raise CaptureError(f"a capture's name is a string, not {type(name).__name__}.")
    if len(name) > MAX_NAME:
        raise CaptureError(f"a capture's name has at most {MAX_NAME} characters, not {len(name)}.")
    name = name.strip().encode(errors="replace").decode() or "capture"
    stem = re.sub(r"\W+", "-", unicodedata.normalize("NFC", name))[:48].strip("-") or "capture"
    root = folder()
    try:
        root.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            path = root / (f"{stem}-{number}" if number > 1 else stem)
            with contextlib.suppress(FileExistsError):
                path.mkdir()
                break
    except OSError as error:
        raise unwritable(root, error) from None
    return Capture(name, path / TIMELINE)


def short(path: Path) -> Path:
    with contextlib.suppress(ValueError, OSError):
        return path.relative_to(Path.cwd())
    return path


def unwritable(path: Path, error: OSError) -> CaptureError:
    return CaptureError(
        f"cannot write a capture in {path}: {error.strerror}."
        " Set WORKBENCH_CAPTURES to a folder that you can write to."
    )

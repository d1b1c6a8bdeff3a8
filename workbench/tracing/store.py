"""The captures folder. Each capture has a folder of its own in it, which nothing reuses."""

import contextlib
import fcntl
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from workbench.errors import CaptureError
from workbench.tracing import timeline

TIMELINE = "timeline.json"
UNFINISHED = "unfinished.json"  # An empty timeline, from the start until the real one is saved.
MAX_NAME = 200


@dataclass(frozen=True)
class Capture:
    """A capture's files. They exist once it has stopped."""

    name: str
    timeline: Path  # Chrome-trace JSON, which Perfetto opens.

    @property
    def unfinished(self) -> bool:
        """Whether its process ended first. Its timeline is then empty."""
        return self.timeline.name == UNFINISHED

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
        kind = "unfinished capture" if self.unfinished else "capture"
        return f"{kind} {self.name!r}: {', '.join(str(short(file)) for file in files)}"


def folder() -> Path:
    path = Path(os.environ.get("WORKBENCH_CAPTURES") or "captures")
    with contextlib.suppress(OSError, RuntimeError):  # The working folder is gone, or the home.
        path = path.expanduser().absolute()
    return path


def changed() -> tuple[Path, int]:
    """Differs after a capture has been added or removed."""
    root = folder()
    with contextlib.suppress(OSError):
        return root, root.stat().st_mtime_ns
    return root, 0


def captures() -> list[Capture]:
    """The captures in the captures folder, newest first. Running ones are left out."""
    dated = []
    cut_short = filter(_is_abandoned, folder().glob(f"*/{UNFINISHED}"))
    for path in (*folder().glob(f"*/{TIMELINE}"), *cut_short):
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


@contextlib.contextmanager
def in_progress(capture: Capture) -> Iterator[None]:
    """Leave a mark that outlasts a crash. Its lock, which does not, says that the capture runs."""
    mark = capture.timeline.with_name(UNFINISHED)
    header = timeline.Header(capture.name, datetime.now().astimezone(), 0.0)
    try:
        timeline.write(timeline.Timeline(header, (), ()), mark)
        file = mark.open("r+b")
    except OSError as error:
        raise unwritable(mark.parent, error) from None
    with file:
        with contextlib.suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                mark.unlink()


def _is_abandoned(mark: Path) -> bool:
    try:
        with mark.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError):
        return False
    except OSError:
        pass
    return not mark.with_name(TIMELINE).exists()


def short(path: Path) -> Path:
    with contextlib.suppress(ValueError, OSError):
        return path.relative_to(Path.cwd())
    return path


def unwritable(path: Path, error: OSError) -> CaptureError:
    return CaptureError(
        f"cannot write a capture in {path}: {error.strerror}."
        " Set WORKBENCH_CAPTURES to a folder that you can write to."
    )

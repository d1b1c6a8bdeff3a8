"""Compiled code, kept by content in a folder that only the user can open."""

import contextlib
import hashlib
import os
import stat
import tempfile
import time
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

import platformdirs

from workbench.errors import WorkbenchError

MAX_BYTES = 1 << 30
_IDLE_SECONDS = 24 * 3600  # An entry used since then may be in use by another process.

_Stamp = tuple[int, int]
_verified: dict[Path, _Stamp] = {}


def folder() -> Path:
    """``WORKBENCH_CACHE``, or the user's cache folder; a temporary one if that is read-only."""
    return _open(
        os.environ.get("WORKBENCH_CACHE") or platformdirs.user_cache_dir("metal-workbench")
    )


@cache
def scratch(process: int) -> tempfile.TemporaryDirectory[str]:
    """A folder that lasts as long as that process."""
    return tempfile.TemporaryDirectory(prefix=f"metal-workbench-{process}-")


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(errors="replace"), digest_size=16).hexdigest()


@cache
def fingerprint(path: Path) -> str:
    """A digest of the sources under a folder of the package, for the keys of what they build."""
    files = sorted(p for p in path.rglob("*") if p.suffix in (".py", ".h", ".cpp", ".metal"))
    return digest(*(zlib.crc32(file.read_bytes()) for file in files))


def entry(key: str, suffix: str, build: Callable[[Path], object]) -> Path:
    """The file for ``key``. If it is missing or damaged, ``build`` writes it at a given path."""
    path = folder() / (key + suffix)
    if not _is_whole(path):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix="build-") as scratch:
            made, seal = Path(scratch, path.name), Path(scratch, "seal")
            build(made)
            seal.write_text(_checksum(made))
            made.replace(path)
            seal.replace(_seal_of(path))
    return path


def text(key: str, build: Callable[[], str]) -> str:
    """Like `entry`, for text."""
    return entry(key, ".txt", lambda path: path.write_bytes(build().encode())).read_bytes().decode()


def _seal_of(path: Path) -> Path:
    return path.with_name(path.name + ".sum")


def _checksum(path: Path) -> str:
    data = path.read_bytes()
    return f"{len(data)} {zlib.crc32(data)}"


def _is_whole(path: Path) -> bool:
    try:
        status = path.stat()
        stamp = status.st_size, status.st_mtime_ns
        if _verified.get(path) != stamp:
            if _seal_of(path).read_bytes() != _checksum(path).encode():
                return False
            _seal_of(path).touch()  # Marks it as used. clang minds the times of the entry itself.
            _verified[path] = stamp
    except OSError:
        return False
    return True


@cache
def _open(name: str) -> Path:
    # A folder of our own inside it, since it is made private and pruned.
    path = Path(name).expanduser().absolute() / "compiled"
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
        if status.st_uid != os.getuid():
            raise WorkbenchError(
                f"the cache folder {path} belongs to another user, and code from it would be run."
                " Set WORKBENCH_CACHE to a folder of your own."
            )
        if stat.S_IMODE(status.st_mode) != 0o700:
            path.chmod(0o700)
        tempfile.TemporaryFile(dir=path).close()
    except OSError:
        return Path(scratch(os.getpid()).name)
    _prune(path)
    return path


def _prune(path: Path) -> None:
    """Once a day, drop the entries that were used longest ago until the rest fit."""
    marker, idle = path / "pruned", time.time() - _IDLE_SECONDS
    with contextlib.suppress(OSError):
        if marker.exists() and marker.stat().st_mtime > idle:
            return
        marker.touch()
        total = 0
        seals = [(seal.stat().st_mtime, seal) for seal in path.glob("*.sum")]
        for used, seal in sorted(seals, reverse=True):
            with contextlib.suppress(OSError):
                total += seal.with_suffix("").stat().st_size
                if total > MAX_BYTES and used < idle:
                    seal.with_suffix("").unlink()
                    seal.unlink()

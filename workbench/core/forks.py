"""Tells a forked child, in which a wait for MLX's threads may never end."""

import sys
from pathlib import Path

_FORKED_WITH_NO_EXEC = 0x40


def is_forked() -> bool:
    """The system is asked, since the fork may have come before this package was imported."""
    if sys.platform != "linux":
        return False
    flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    return bool(int(flags) & _FORKED_WITH_NO_EXEC)

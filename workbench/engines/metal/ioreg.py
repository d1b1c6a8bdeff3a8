"""The GPU's core count and load, which only the I/O registry tells. Its keys are undocumented."""

import re
import subprocess
import time

_COMMAND = ("/usr/sbin/ioreg", "-r", "-d", "1", "-w", "0", "-c", "IOAccelerator")
_SHORTEST_PAUSE = 1.0
_SHARE_OF_A_CORE = 0.01


class Registry:
    """Asks seldom, since each answer costs a process."""

    def __init__(self) -> None:
        self._text = ""
        self._stale_at = 0.0

    def number(self, key: str) -> int | None:
        if (start := time.monotonic()) >= self._stale_at:
            self._stale_at = start + _SHORTEST_PAUSE
            self._text = _ask()
            self._stale_at += (time.monotonic() - start) / _SHARE_OF_A_CORE
        match = re.search(rf'"{re.escape(key)}"\s*=\s*(\d+)', self._text)
        return int(match[1]) if match else None


def _ask() -> str:
    try:
        done = subprocess.run(_COMMAND, capture_output=True, stdin=subprocess.DEVNULL, timeout=2)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace")

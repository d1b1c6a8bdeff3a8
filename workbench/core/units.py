"""Quantities as people read them, to three figures."""

import math
from collections.abc import Sequence


def size(nbytes: float) -> str:
    """``"1.50 MiB"``."""
    return _scaled(nbytes, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def seconds(value: float) -> str:
    """``"12.3 µs"``."""
    return _scaled(value * 1e9, 1000, ("ns", "µs", "ms", "s")) if value else "0 s"


def rate(per_second: float, unit: str = "B") -> str:
    """``"1.20 GB/s"``, or ``"1.20 GFLOP/s"``."""
    return _scaled(per_second, 1000, [f"{prefix}{unit}/s" for prefix in ("", *"kMGTP")])


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    index = 0
    while math.isfinite(value) and abs(value) >= 999.5 and index < len(units) - 1:
        value, index = value / step, index + 1
    digits = 0 if index == 0 or abs(value) >= 99.95 else 1 if abs(value) >= 9.995 else 2
    return f"{value:.{digits}f} {units[index]}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"

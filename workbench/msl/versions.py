"""The versions of the Metal language, and which one a text is read as."""

import os
import platform

from workbench.core.launch import Source
from workbench.errors import LaunchError

VERSIONS = ("3.0", "3.1", "3.2", "4.0", "4.1")
DEFAULT = "3.2"  # Off a Mac.

_BY_MACOS = (27, "4.1"), (26, "4.0"), (15, "3.2"), (14, "3.1"), (13, "3.0")


def chosen(value: object = None) -> str:
    """What ``metal=`` or, off a Mac, ``WORKBENCH_METAL`` asks for. Empty if neither does."""
    name = "metal="
    if value is None:
        name, value = "WORKBENCH_METAL", os.environ.get("WORKBENCH_METAL", "").strip()
        if not value or platform.system() == "Darwin":
            return ""
    text = str(value).strip().lower().removeprefix("metal").strip()
    if (version := text if "." in text else f"{text}.0") not in VERSIONS:
        raise LaunchError(
            f"there is no Metal version {str(value)[:40]!r}. {name} takes {', '.join(VERSIONS)}."
        )
    return version


def of_system() -> str:
    """A Mac's own version, which is also the newest that it has. Elsewhere, the default."""
    if platform.system() != "Darwin":
        return DEFAULT
    macos = int(platform.mac_ver()[0].partition(".")[0] or 0)
    return next((version for first, version in _BY_MACOS if macos >= first), VERSIONS[0])


def of(source: Source) -> str:
    return source.metal or of_system()


def number(source: Source) -> int:
    """The value of ``__METAL_VERSION__``."""
    return int(of(source).replace(".", "")) * 10

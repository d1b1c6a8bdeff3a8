"""Advice names an option as its reader would write it: a flag in a magic, a keyword in Python."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

flags: ContextVar[Collection[str]] = ContextVar("flags", default=())  # Of the running magic.


@contextmanager
def with_flags(known: Collection[str]) -> Iterator[None]:
    token = flags.set(known)
    try:
        yield
    finally:
        flags.reset(token)


def spelt(python: str, flag: str = "") -> str:
    """``"grid="`` gives ``--grid``, and ``"grid=4"`` gives ``--grid 4``, where that flag exists."""
    name, _, value = python.partition("=")
    written = flag or f"--{name.replace('_', '-')} {value}".rstrip()
    return written if written.split()[0] in flags.get() else python

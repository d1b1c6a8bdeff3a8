"""The errors that users catch."""

import difflib
from collections.abc import Iterable
from dataclasses import astuple, dataclass


class WorkbenchError(Exception):
    """Base of every error that the workbench raises."""


@dataclass(eq=False, repr=False)
class CompileError(WorkbenchError):
    """The Metal text does not compile.

    ``file`` is ``"source"``, ``"header"`` or a path, and ``line`` counts from 1 in that text.
    Both are None for an error that has no place.
    """

    message: str
    file: str | None = None
    line: int | None = None
    excerpt: str = ""  # The user's line, with a caret under it.
    hint: str = ""  # What to do about it.
    log: str = ""  # All that the compiler said.
    text: str | None = None  # The whole of ``file``, if it is a text that the user gave.
    column: int | None = None

    def __post_init__(self) -> None:
        super().__init__(*astuple(self))

    def describe(self, source: str = "source") -> str:
        """The whole report, calling the kernel's own text ``source`` (a cell, say)."""
        file = source if self.file == "source" else self.file
        place = f"{file}, line {self.line}: " if self.line else ""
        return "\n".join(part for part in (place + self.message, self.excerpt, self.hint) if part)

    def __str__(self) -> str:
        return self.describe()


class LaunchError(WorkbenchError):
    """The arguments, options or device of a launch are wrong. Nothing ran."""

    def __init__(self, *args: object, wrong_call: bool = False, unknown: str = "") -> None:
        super().__init__(*args)
        self.wrong_call = wrong_call  # Whether no value of a launch option would cure it.
        self.unknown = unknown  # The option or variable that does not exist, if that is the cause.


class KernelFault(WorkbenchError):
    """A kernel started and did not finish: a wild access, a stack overflow or a timeout."""

    def __init__(self, *args: object, timed_out: bool = False) -> None:
        super().__init__(*args)
        self.timed_out = timed_out


class CaptureError(WorkbenchError):
    """A capture cannot start, stop or be opened."""


class WorkbenchWarning(UserWarning):
    """A launch ran, but probably not as it was meant."""


def unfinished(name: str | None, reason: str) -> LaunchError:
    """For a Buffer, given for the parameter ``name`` if any, whose queued launch was lost."""
    which = f"the Buffer given for {name!r}" if name else "this Buffer"
    return LaunchError(
        f"{which} is out of date: {reason} Fill it again with write(), or make a new one."
    )


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or "" when nothing is close."""
    close = difflib.get_close_matches(word, list(known), n=1, cutoff=0.7)
    return f" Did you mean {close[0]!r}?" if close else ""

"""The errors that users catch."""

import difflib
from collections.abc import Iterable


class WorkbenchError(Exception):
    """Base of every error that the workbench raises."""


class CompileError(WorkbenchError):
    """The Metal text does not compile.

    ``file`` is ``"source"``, ``"header"`` or a path, and ``line`` counts from 1 in that text.
    Both are None for an error that has no place.
    """

    def __init__(
        self,
        message: str,
        file: str | None = None,
        line: int | None = None,
        excerpt: str = "",
        hint: str = "",
        log: str = "",
        text: str | None = None,
        column: int | None = None,
    ) -> None:
        super().__init__(message, file, line, excerpt, hint, log, text, column)
        self.message = message
        self.file = file
        self.line = line
        self.column = column
        self.excerpt = excerpt  # The user's line, with a caret under it.
        self.hint = hint  # What to do about it.
        self.log = log  # All that the compiler said.
        self.text = text  # The whole of ``file``, if it is a text that the user gave.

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

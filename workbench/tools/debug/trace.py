"""What `k.debug` returns: one thread's steps, and the record of its threadgroup."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from workbench.core.launch import Size, thread_name
from workbench.core.units import counted
from workbench.errors import LaunchError, did_you_mean
from workbench.tools.debug.replay import Replay, Span

MAX_LINES = 200  # Of one file, that are listed whether they ran or not.
MAX_LISTED = 400  # Of all files, outside the widget.

# Lines that have nothing to run.
_NO_CODE = re.compile(
    r"\W*(else\W*|(case .*|\w+\s*):\W*|(//|/\*|\*\s|#|template\b|using |typedef ).*)?"
    r"|\s*(struct|class|union|enum|namespace|constant|static)\b[^(]*|constexpr .*;"
    r"|\s*(?!return|else|goto)\w[\w:<>]*[\s*&][\w\s:,*&\[\]]+;\s*(//.*)?"  # A member.
)


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """One run of a line. A statement of several lines is at its first."""

    file: str  # "source", "header" or a path.
    line: int
    function: str
    depth: int  # 0 in the kernel, 1 in a function that it calls, and so on.
    _replay: Replay
    _span: Span

    @cached_property
    def variables(self) -> dict[str, Any]:
        """Those in scope that are set, as the step leaves them. A part that is not set is None."""
        replay, span = self._replay, self._span
        values = {
            name: replay.value(number, span.depth, span.end, span.moment)
            for name, number in replay.in_scope(span).items()
        }
        return {name: value for name, value in values.items() if value is not None}

    def __repr__(self) -> str:
        return f"<step at {self.file}, line {self.line}>"


class Line(NamedTuple):
    """Of a listing."""

    number: int
    text: str
    runs: int | None  # None if it has no code of its own, or may run after the steps kept.
    values: str  # What its last run assigned and wrote.
    padding: str = ""  # That lines the values up.

    @property
    def margin(self) -> str:
        runs = "" if self.runs in (None, 1) else f"{self.runs}×" if self.runs else "-"
        return f"{self.number:4} {runs:>6} | "


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """One thread's way through a kernel. It ran on copies, so its arguments are unchanged."""

    name: str
    thread: Size  # Its position in the grid.
    steps: Sequence[Step]
    notes: Sequence[str]  # Why it is this thread, and what was not kept.
    _replay: Replay = field(kw_only=True)
    _grid: Size = field(kw_only=True)
    _texts: Mapping[str, str] = field(kw_only=True)
    _start: int = field(kw_only=True)  # The step to show first.

    @property
    def complete(self) -> bool:
        """Whether all the thread's steps were kept."""
        return not self._replay.recording.cut[self._replay.recording.thread]

    def values(self, name: str) -> list[Any]:
        """Each value that a variable of this name was given, in order.

        A threadgroup variable has one for each statement in which any thread wrote to it.
        """
        replay = self._replay
        names = {variable.name: None for variable in replay.variables[1:]}
        if name not in names:
            raise LaunchError(
                f"{self.name} has no variable {name!r}.{did_you_mean(str(name), names)}"
                f" It has: {', '.join([*names][:40])}."
            )
        declared = (each for each in replay.declared() if replay.variables[each[0]].name == name)
        given = [pair for number, depth in declared for pair in replay.given(number, depth)]
        return [value for _, value in sorted(given, key=lambda pair: pair[0])]

    def __repr__(self) -> str:
        parts = [f"debug of {self.name}: {self._summary()}", *self.notes]
        for file, lines in (listings := self._listings()).items():
            parts += [file] * (len(listings) > 1)
            for line in lines:
                values = line.values and f"{line.padding}// {line.values}"
                parts.append(f"{line.margin}{line.text}{values}".rstrip())
        return "\n".join(parts)

    def _summary(self) -> str:
        return f"thread {thread_name(self.thread, self._grid)}, {counted(len(self.steps), 'step')}"

    def _codeless(self, file: str) -> set[int]:
        """The lines that would be said never to run, though they have nothing to run."""
        replay, lines = self._replay, self._texts[file].split("\n")
        found = {n for n, text in enumerate(lines, 1) if _NO_CODE.fullmatch(text)}
        found |= {variable.line for variable in replay.variables if variable.file == file}
        return found - {mark.line for mark in replay.marks if mark.file == file}

    def _listings(self) -> dict[str, list[Line]]:
        """The source with its values. A long file has only the lines near those that ran."""
        runs: dict[tuple[str, int], list[int]] = {}
        for number, step in enumerate(self.steps):
            runs.setdefault((step.file, step.line), []).append(number)
        listings, room = {}, MAX_LISTED
        for file, text in self._texts.items():
            marks = {span.mark for span in self._replay.spans if span.mark.file == file}
            ran = {n for mark in marks for n in range(mark.line, mark.last_line + 1)}
            codeless, lines = self._codeless(file) | ran, text.rstrip().split("\n")
            near = {n + d for n in ran for d in (-1, 0, 1)}
            shown = [
                n
                for n, line in enumerate(lines, 1)
                if (len(lines) <= MAX_LINES or n in near) and (n > 1 or line.strip())
            ][:room]
            if ran and shown:
                room -= len(shown)
                rows = [
                    self._line(n, lines[n - 1], runs.get((file, n), []), n in codeless)
                    for n in shown
                ]
                listings[file] = _aligned(rows)
        return listings

    def _line(self, number: int, text: str, steps: list[int], is_codeless: bool) -> Line:
        if not steps:
            return Line(number, text, None if is_codeless or not self.complete else 0, "")
        spans = self._replay.spans
        # A line that calls a function has a step before the call, and one after.
        runs = sum(
            n == 0 or spans[n - 1].depth <= spans[n].depth or spans[n].mark.is_entry for n in steps
        )
        return Line(number, text, runs, self._replay.effects(steps[-1]))


def _aligned(lines: list[Line]) -> list[Line]:
    width = min(56, max((len(line.text) for line in lines if line.values), default=0))
    return [line._replace(padding=" " * max(2, width + 2 - len(line.text))) for line in lines]

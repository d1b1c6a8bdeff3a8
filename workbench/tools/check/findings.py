"""What the checker found, in the user's terms: lines, names, indices, threads and cures."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from workbench.core.launch import Launch, Size
from workbench.engines.listeners import Example, Fault, Site
from workbench.errors import CompileError
from workbench.msl.includes import text_of
from workbench.tools.check.wording import Words

Kind = Literal[
    "out-of-bounds",
    "misaligned",
    "race",
    "divergence",
    "uninitialized",
    "unwritten",
    "assert",
    "nan",
    "overflow",
    "invalid",
]
Severity = Literal["error", "warning"]

# How much harm a fault does. A warning has changed a value, or may on a GPU, or did not.
_ERROR, _CHANGES, _MAY_CHANGE, _HARMLESS = range(4)

_KINDS: dict[str, tuple[Kind, int]] = {
    "assertion": ("assert", _ERROR),
    "out_of_bounds": ("out-of-bounds", _ERROR),
    "outside_texture": ("out-of-bounds", _ERROR),
    "read_only": ("out-of-bounds", _ERROR),
    "missing_lane": ("out-of-bounds", _ERROR),
    "dead_local": ("out-of-bounds", _ERROR),
    "out_of_row": ("out-of-bounds", _MAY_CHANGE),
    "misaligned": ("misaligned", _ERROR),
    "race_between_groups": ("race", _ERROR),
    "race_in_group": ("race", _ERROR),
    "race_of_atomics": ("race", _ERROR),
    "lost_update": ("race", _ERROR),
    "race_at_once": ("race", _ERROR),
    "race_in_simd_group": ("race", _MAY_CHANGE),
    "race_past_atomic": ("race", _MAY_CHANGE),
    "race_past_bare_barrier": ("race", _MAY_CHANGE),
    "race_of_same_value": ("race", _HARMLESS),
    "different_barriers": ("divergence", _ERROR),
    "skipped_barrier": ("divergence", _ERROR),
    "exited_before_barrier": ("divergence", _MAY_CHANGE),
    "partial_product": ("divergence", _ERROR),
    "inactive_lane": ("divergence", _ERROR),
    "dropped_lane": ("divergence", _HARMLESS),
    "unset_read": ("uninitialized", _ERROR),
    "no_return": ("uninitialized", _ERROR),
    "dropped_read": ("uninitialized", _HARMLESS),
    "unwritten": ("unwritten", _ERROR),
    "not_finite": ("nan", _CHANGES),
    "fast_tanh": ("nan", _CHANGES),
    "overflow": ("overflow", _CHANGES),
}
_CAST_TO_BYTE = re.compile(r"\b(?:uchar|uint8_t|unsigned char)\s*[()>]")
_WRITES_FIRST = "write", "atomic_write", "atomic_update", "read", "atomic_read"


@dataclass(frozen=True)
class Finding:
    """All the faults of one kind at one line, in one buffer. The details are of the first.

    ``file`` and ``line`` are None only for an output that nothing writes.
    """

    kind: Kind
    severity: Severity
    file: str | None
    line: int | None
    buffer: str | None  # Or the name of a variable.
    index: int | None  # In elements, counted as if the buffer had one dimension; or in texels.
    thread: Size | None
    count: int
    message: str
    cure: str
    other_file: str | None = None
    other_line: int | None = None
    other_thread: Size | None = None
    callers: tuple[tuple[str, int], ...] = ()  # The files and lines that led here, innermost first.
    operation: str | None = None  # Of `nan` and `overflow`: such as "*", "exp" or "half".
    operands: tuple[float, ...] = ()
    _fault: Fault | None = field(default=None, repr=False, compare=False)
    column: int | None = None  # Of an `invalid` one, from 1.
    _excerpt: str = field(default="", repr=False, compare=False)
    texel: tuple[int, ...] | None = None  # In a texture: its coordinates from x, and any layer.

    def __str__(self) -> str:
        return f"{self._heading()}\n{self.message}\n{self.cure}"

    def __repr__(self) -> str:
        return f"<{self._heading()}: {self.message}>"

    def _heading(self) -> str:
        place = f", {self.file}, line {self.line}" if self.line else ""
        return f"{self.severity}: {self.kind}{place}"


def findings_of(faults: Iterable[Fault], launch: Launch) -> tuple[Finding, ...]:
    """The most harmful first, and then by line."""
    groups: dict[object, list[Fault]] = {}
    for fault in (_write_first(fault) for fault in faults if not _is_meant(fault, launch)):
        kind = _KINDS[fault.name][0]
        others = fault.other_site.frames[:1] if fault.other_site and kind == "race" else ()
        lines = frozenset((*fault.site.frames[:1], *others))
        key = kind, lines, fault.object.name, fault.site.action == "shuffle"
        groups.setdefault(key, []).append(fault)
    firsts = []
    for group in groups.values():
        worst = [fault for fault in group if _KINDS[fault.name][1] == _ERROR] or group
        count, endless = sum(f.count for f in worst), any(f.endless for f in worst)
        firsts.append(replace(min(worst, key=_telling), count=count, endless=endless))
    firsts.sort(key=lambda f: (_KINDS[f.name][1], f.name == "unwritten", f.site.frames[:1]))
    return tuple(_finding(fault, launch) for fault in firsts)


def invalid(error: CompileError) -> Finding:
    """For what Apple's compiler refuses."""
    place = error.file, error.line, None, None, None, 1
    words = error.message, error.hint
    return Finding("invalid", "error", *place, *words, column=error.column, _excerpt=error.excerpt)


def _is_meant(fault: Fault, launch: Launch) -> bool:
    """A cast to a byte wraps on purpose. Only the text tells it from a silent narrowing."""
    if fault.name != "overflow" or fault.site.action != "unsigned 8" or not fault.site.frames:
        return False
    file, line = fault.site.frames[0]
    return any(map(_CAST_TO_BYTE.search, text_of(launch.source, file).split("\n")[line - 1 : line]))


def _telling(fault: Fault) -> tuple[int, bool]:
    """Sorts first the fault that says most: the graver, and then one of writes alone."""
    reads = any(site and site.action == "read" for site in (fault.site, fault.other_site))
    return list(_KINDS).index(fault.name), reads


def _write_first(fault: Fault) -> Fault:
    other = fault.other_site
    if not (other and _KINDS[fault.name][0] == "race"):
        return fault
    if _WRITES_FIRST.index(fault.site.action) <= _WRITES_FIRST.index(other.action):
        return fault
    examples = [Example(other, own, offset) for own, other, offset in fault.examples]
    return replace(fault, site=other, other_site=fault.site, examples=examples)


def _finding(fault: Fault, launch: Launch) -> Finding:
    kind, harm = _KINDS[fault.name]
    severity: Severity = "error" if harm == _ERROR else "warning"
    words = Words(fault, launch)
    message, cure = words.of(kind)
    if fault.count > 1 and kind != "unwritten":
        message += f" It happens {fault.count:,} times."
    if fault.endless:
        message += " The check stopped there, because the loop may never end."
        cure = f"Check the loop's condition: a uint is never below 0. {cure}"
    file, line = (*fault.site.frames, (None, None))[0]
    other_file, other_line = (*(fault.other_site or Site("", ())).frames, (None, None))[0]
    example = fault.examples[0] if fault.examples else None
    return Finding(
        *(kind, severity, file, line, fault.object.name or None),
        words.index if fault.object.name else None,
        example.thread if example else None,
        *(fault.count, message, cure, other_file, other_line),
        example.other_thread if example and kind in ("race", "divergence") else None,
        fault.site.frames[1:],
        operation=words.operation if fault.site.operands else None,
        operands=words.operands,
        _fault=fault,
        texel=words.texel,
    )

"""What the checker found, in the user's terms: lines, names, indices, threads and cures."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from workbench.core.launch import Launch, Size
from workbench.core.units import counted
from workbench.engines.listeners import Example, Fault, Object, Site
from workbench.errors import CompileError

Kind = Literal[
    "out-of-bounds", "misaligned", "race", "divergence", "uninitialized", "unwritten", "invalid"
]
Severity = Literal["error", "warning"]

_KINDS: dict[str, tuple[Kind, Severity]] = {
    "out_of_bounds": ("out-of-bounds", "error"),
    "read_only": ("out-of-bounds", "error"),
    "out_of_row": ("out-of-bounds", "warning"),
    "misaligned": ("misaligned", "error"),
    "race_between_groups": ("race", "error"),
    "race_in_group": ("race", "error"),
    "race_in_simd_group": ("race", "warning"),
    "race_past_atomic": ("race", "warning"),
    "race_of_same_value": ("race", "warning"),
    "different_barriers": ("divergence", "error"),
    "skipped_barrier": ("divergence", "error"),
    "exited_before_barrier": ("divergence", "warning"),
    "inactive_lane": ("divergence", "warning"),
    "unset_read": ("uninitialized", "error"),
    "dropped_read": ("uninitialized", "warning"),
    "unwritten": ("unwritten", "error"),
}
_VERBS = {
    "read": "reads",
    "write": "writes",
    "atomic_read": "atomically reads",
    "atomic_write": "atomically writes",
    "atomic_update": "atomically updates",
}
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
    index: int | None  # In elements, counted as if the buffer had one dimension.
    thread: Size | None
    count: int
    message: str
    cure: str
    other_file: str | None = None
    other_line: int | None = None
    other_thread: Size | None = None
    callers: tuple[tuple[str, int], ...] = ()  # The files and lines that led here, innermost first.
    _fault: Fault | None = field(default=None, repr=False, compare=False)
    column: int | None = None  # Of an `invalid` one, from 1.
    _excerpt: str = field(default="", repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self._heading()}\n{self.message}\n{self.cure}"

    def __repr__(self) -> str:
        return f"<{self._heading()}: {self.message}>"

    def _heading(self) -> str:
        place = f", {self.file}, line {self.line}" if self.line else ""
        return f"{self.severity}: {self.kind}{place}"


def findings_of(faults: Iterable[Fault], launch: Launch) -> tuple[Finding, ...]:
    """Errors first, and then by line."""
    groups: dict[object, list[Fault]] = {}
    for fault in map(_write_first, faults):
        kind = _KINDS[fault.name][0]
        others = fault.other_site.frames[:1] if fault.other_site and kind == "race" else ()
        lines = frozenset((*fault.site.frames[:1], *others))
        key = kind, lines, fault.object.name, fault.name == "inactive_lane"
        groups.setdefault(key, []).append(fault)
    findings = []
    for group in groups.values():
        worst = [fault for fault in group if _KINDS[fault.name][1] == "error"] or group
        first = min(worst, key=_telling)
        count, endless = sum(f.count for f in worst), any(f.endless for f in worst)
        findings.append(_finding(replace(first, count=count, endless=endless), launch))
    return tuple(
        sorted(
            findings, key=lambda f: (f.severity, f.kind == "unwritten", f.file or "", f.line or 0)
        )
    )


def invalid(error: CompileError) -> Finding:
    """For what Apple's compiler refuses."""
    place = error.file, error.line, None, None, None, 1
    words = error.message, error.hint
    return Finding("invalid", "error", *place, *words, column=error.column, _excerpt=error.excerpt)


def thread_name(thread: Size, grid: Size) -> str:
    axes = 3 if grid[2] > 1 else 2 if grid[1] > 1 else 1
    return str(thread[:axes] if axes > 1 else thread[0])


def _telling(fault: Fault) -> tuple[int, bool]:
    """Sorts first the fault that says most: the graver, and then one of writes alone."""
    reads = any(site and site.action == "read" for site in (fault.site, fault.other_site))
    return list(_KINDS).index(fault.name), reads


def _write_first(fault: Fault) -> Fault:
    other = fault.other_site
    if not (other and fault.name.startswith("race")):
        return fault
    if _WRITES_FIRST.index(fault.site.action) <= _WRITES_FIRST.index(other.action):
        return fault
    examples = [Example(other, own, offset) for own, other, offset in fault.examples]
    return replace(fault, site=other, other_site=fault.site, examples=examples)


def _finding(fault: Fault, launch: Launch) -> Finding:
    kind, severity = _KINDS[fault.name]
    words = _Words(fault, launch)
    message, cure = getattr(words, kind.replace("-", "_"))()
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
        fault,
    )


class _Words:
    """A method for each kind gives the message and the cure."""

    def __init__(self, fault: Fault, launch: Launch) -> None:
        self.fault, self.launch, self.object = fault, launch, fault.object
        self.name, self.verb = fault.object.name, _VERBS.get(fault.site.action, "")
        if fault.examples:
            own, other, self.offset = fault.examples[0]
            self.thread, self.other = (thread_name(t, launch.grid) for t in (own, other))
        else:
            assert fault.flags is not None
            self.offset = int(fault.flags.argmax()) * self.object.itemsize
        self.index = self.offset // (self.object.itemsize if self.object.shape else fault.size or 1)
        self.element = _element(self.object, self.offset)

    def out_of_bounds(self) -> tuple[str, str]:
        item, does = self.object, f"Thread {self.thread} {self.verb}"
        if not item.name:
            return (
                f"{does} through a pointer that points at nothing.",
                "Look for a pointer that is null, was never set, or was made from an integer.",
            )
        if self.fault.name == "read_only":
            return (
                f"{does} {self.element}, but {self.name} is read-only.",
                "Write to an output or a Buffer, and do not cast const away.",
            )
        if self.fault.name == "out_of_row":
            return (
                f"{does} outside a row or a member of {self.name}, and lands on {self.element}.",
                f"That stays inside {self.name}. If it is meant, index a pointer to the start.",
            )
        extent = counted(item.size, "byte")
        what = f"{self.fault.size} bytes at byte {self.offset:,} of {self.name}"
        if item.shape and self.fault.size <= item.itemsize <= item.size:
            what, extent = self.element, counted(item.size // item.itemsize, "element")
            if len(item.shape) > 1 and not item.given:
                extent = " × ".join(map(str, item.shape)) + " elements"
        message = f"{does} {what}, but {self.name} has {extent}."
        if 2**32 - 2**20 <= self.index < 2**32:
            return message, (
                f"That is {self.index - 2**32} as a uint. Test the index before you subtract."
            )
        if self.offset < 0:
            return message, "Test the index against 0 first, or clamp it."
        if item.given and item.space != "threadgroup":
            return message, (
                "Check the index, and guard it if the grid is larger than the data:"
                " if (i < n) { ... }."
            )
        return message, f"Make {self.name} larger, or keep the index below its length."

    def misaligned(self) -> tuple[str, str]:
        return (
            f"Thread {self.thread} {self.verb} {self.name} at byte {self.offset:,}, through a type"
            f" that must lie at a multiple of {self.fault.size} bytes.",
            "Round the offset to a multiple of the vector's size, or use a packed type such as"
            " packed_float4.",
        )

    def race(self) -> tuple[str, str]:
        fault, other = self.fault, self.fault.other_site
        assert other
        flag = f"mem_flags::mem_{self.object.space}"
        message = (
            f"Thread {self.thread} {self.verb} {self.element}, and thread {self.other}"
            f" {_VERBS[other.action]} it {self._at(other)}"
        )
        if fault.name == "race_of_same_value":
            return f"{message}, with the same value.", (
                "That is harmless while the values are equal. One thread could write it alone."
            )
        if fault.name == "race_between_groups":
            return f"{message}. They are in different threadgroups, which nothing orders.", (
                "Give each thread its own element, make both accesses atomic, or split the work"
                " into two launches."
            )
        if fault.name == "race_past_atomic":
            return f"{message}. Only a barrier and a relaxed atomic order their threadgroups.", (
                "Metal does not promise that this is enough. Put an atomic_thread_fence on each"
                " side of the atomic, or split the work into two launches."
            )
        if fault.name == "race_in_simd_group":
            return f"{message}, with no barrier between them. They are in one SIMD group.", (
                "That works while its lanes move in step, which Metal does not promise. Put"
                f" simdgroup_barrier({flag}) between the two."
            )
        if fault.barrier:
            return (
                f"{message}. The barrier {self._at(fault.barrier)} does not order"
                f" {self.object.space} memory.",
                f"Give that barrier {flag}.",
            )
        cure = f"Put threadgroup_barrier({flag}) between the two"
        if other.action == "write" and other.frames == fault.site.frames:
            cure = "Give each thread its own element, let one thread write it, or use an atomic"
        elif other.frames == fault.site.frames:
            cure = f"Read into a variable, wait at threadgroup_barrier({flag}), and then write"
        return f"{message}, with no barrier between them.", f"{cure}."

    def divergence(self) -> tuple[str, str]:
        fault = self.fault
        if fault.name == "inactive_lane":
            return (
                f"Thread {self.thread} shuffles from lane {self.offset}, which is not active here,"
                " so it gets an undefined value.",
                "That is harmless if the value is dropped. Otherwise shuffle outside the branch, in"
                " whole SIMD groups.",
            )
        assert fault.flags is not None
        arrived = f"{fault.flags.sum()} of {fault.size} threads arrived at this barrier."
        if fault.name == "exited_before_barrier":
            return f"{arrived} Thread {self.other} had already exited.", (
                "Many working kernels do this, but Metal does not promise that it works. Keep"
                " every thread to the last barrier, and guard only the accesses."
            )
        if fault.other_site:
            elsewhere = self._at(fault.other_site).replace("the same line", "another call of it")
            return f"{arrived} Thread {self.other} is waiting {elsewhere}.", (
                "Every thread of a group must reach the same barrier. Move it out of the branch, or"
                " give the loop the same count in every thread."
            )
        return f"{arrived} Thread {self.other} went round it, and carried on.", (
            "Every thread of a group must reach a barrier. Move it out of the branch, or give the"
            " loop the same count in every thread."
        )

    def uninitialized(self) -> tuple[str, str]:
        message = f"Thread {self.thread} {self.verb} {self.element}, which nothing has written"
        if self.fault.name == "dropped_read":
            return f"{message}. The value did not change this launch's results.", (
                "That is harmless if the value is always dropped. Otherwise write it first."
            )
        cures = {
            "local": f"Give {self.name} a value where it is declared.",
            "threadgroup": "Threadgroup memory starts with garbage. Write each element that is"
            " read, also at the edges, and then wait at a barrier.",
            "device": "Outputs start with garbage. Pass init=0 (init_value=0 to MLX), or write"
            " before reading.",
        }
        return f"{message}, and the results depend on it.", cures[self.object.space]

    def unwritten(self) -> tuple[str, str]:
        total, count = self.object.size // self.object.itemsize, self.fault.count
        message = (
            f"{count} of the {counted(total, 'element')} of {self.name}"
            f" {'is' if count == 1 else 'are'} never written. The first is {self.element}."
        )
        return message, " ".join(text[0].upper() + text[1:] for text in self.launch.warnings) or (
            "They hold garbage on a GPU. Check that the grid, which counts threads, covers the"
            " output, or pass init= (init_value= to MLX)."
        )

    def _at(self, site: Site) -> str:
        if not site.frames or site.frames[:1] == self.fault.site.frames[:1]:
            return "at the same line"
        file, line = site.frames[0]
        same_file = self.fault.site.frames and file == self.fault.site.frames[0][0]
        return f"at line {line}" if same_file else f"at line {line} of {file}"


def _element(item: Object, offset: int) -> str:
    """As the kernel would index it: a buffer is flat, and a variable has its own dimensions."""
    if not item.shape:
        return item.name if not offset else f"byte {offset} of {item.name}"
    index, inner = offset // item.itemsize, list[int]()
    for extent in () if item.given else reversed(item.shape[1:]):
        index, place = divmod(index, extent)
        inner.insert(0, place)
    return item.name + "".join(f"[{place}]" for place in (index, *inner))

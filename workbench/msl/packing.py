"""Rewrites kernels that take more buffers than Metal allows, to take slabs and offsets instead.

A slab is one buffer that holds many arrays. A packed kernel takes a table of byte offsets in slot
0, with an entry for each buffer that it declared, and then its slabs. Its first line declares the
old parameters as variables, so the rest of its text stays as it is, on the same lines.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from workbench.core.launch import MAX_BUFFERS, round_up
from workbench.errors import CompileError
from workbench.msl.declarations import BufferDeclaration, KernelDeclaration, Outline
from workbench.msl.expansion import rewrite

ALIGNMENT = 256  # Of each array in a slab: enough for any type, and for a whole cache line.
MAX_SLABS = MAX_BUFFERS - 1
OFFSETS = "wb_offsets"
WINDOW = MAX_SLABS - 2  # How many parameters `exposed` has room for, beside a slab of each space.


class Slab(NamedTuple):
    """A pointer cannot change its address space, so each slab is bound in one."""

    space: str
    number: int

    def __str__(self) -> str:
        return f"wb_{self.space}{self.number}"


Slabs = Sequence[Slab | None]  # For each declared buffer. None leaves it a parameter.


def oversized(kernel: KernelDeclaration) -> bool:
    slots = [buffer.slot or 0 for buffer in kernel.buffers]
    return len(slots) > MAX_BUFFERS or max(slots, default=0) >= MAX_BUFFERS


def slots(slabs: Slabs) -> dict[Slab, int]:
    """The ``[[buffer(n)]]`` of each slab."""
    return {slab: n for n, slab in enumerate(sorted({slab for slab in slabs if slab}), 1)}


def pack(file: Outline, name: str, slabs: Slabs) -> str:
    """The file with the kernel ``name`` on ``slabs``, and its other large kernels packed too."""
    return _rewrite(file, lambda kernel: slabs if kernel.name == name else _around(kernel, ()))


def exposed(file: Outline, first: int) -> str:
    """The file with only `WINDOW` buffers of each large kernel left, for reflection to describe."""
    return _rewrite(file, lambda kernel: _around(kernel, range(first, first + WINDOW)))


def prologue(buffers: Sequence[BufferDeclaration], slabs: Slabs) -> str:
    """One line that declares each packed buffer, from its slab and its entry in the table."""
    lines = []
    for index, (buffer, slab) in enumerate(zip(buffers, slabs, strict=True)):
        if slab:
            variable = " ".join(word or buffer.name for word in buffer.type)
            pointer = " ".join("*" if word == "&" else word for word in buffer.type if word)
            address = f"({pointer})(({slab.space} char*){slab} + {OFFSETS}[{index}])"
            lines.append(f"{variable} = {'*' * buffer.reference}{address};")
    return " ".join(lines)


def arrange(sizes: Sequence[int], limit: int) -> list[tuple[int, int]]:
    """A slab number and a byte offset for each size. Only an array past ``limit`` overfills one."""
    ends: list[int] = []
    places = []
    for size in sizes:
        number = next((n for n, end in enumerate(ends) if end + padded(size) <= limit), len(ends))
        if number == len(ends):
            ends.append(0)
        places.append((number, ends[number]))
        ends[number] += padded(size)
    return places


def padded(size: int) -> int:
    return round_up(max(size, 1), ALIGNMENT)


def _around(kernel: KernelDeclaration, kept: Sequence[int]) -> Slabs:
    return [None if i in kept else Slab(b.space, 0) for i, b in enumerate(kernel.buffers)]


def _rewrite(file: Outline, choose: Callable[[KernelDeclaration], Slabs]) -> str:
    edits: dict[int, str] = {}
    large = {k.name: k for k in file.kernels if k.brace is not None and oversized(k)}
    for kernel in file.kernels:
        # A prototype or an instantiation repeats the parameters, and must change to match.
        if kernel.name not in large or len(kernel.buffers) != len(large[kernel.name].buffers):
            continue
        if unknown := next((b.name for b in kernel.buffers if b.slot is None), None):
            raise CompileError(
                f"kernel {kernel.name!r} has more than {MAX_BUFFERS} buffers, and cannot be packed"
                f" because the index of {unknown!r} cannot be worked out",
                hint="Write it as a number or a macro, or leave the [[buffer]] attributes out.",
            )
        slabs = choose(large[kernel.name])
        taken = slots(slabs)
        new = [f"constant unsigned long* {OFFSETS} [[buffer(0)]]"]
        new += [f"{slab.space} char* {slab} [[buffer({n})]]" for slab, n in taken.items()]
        for buffer, slab in zip(kernel.buffers, slabs, strict=True):
            if slab is None:
                variable = " ".join(word or buffer.name for word in buffer.type)
                gate = f", function_constant({buffer.condition})" if buffer.condition else ""
                new.append(f"{variable} [[buffer({len(new)}){gate}]]")
        kept = {index for where in kernel.others for index in where}
        edits |= {index: "" for index in kernel.parameters if index not in kept}
        edits |= {where.start: f", {file.words[where.start].text}" for where in kernel.others}
        edits[kernel.parameters.start - 1] = f"({', '.join(new)}"
        if kernel.brace is not None:
            edits[kernel.brace] = "{ " + prologue(kernel.buffers, slabs)
    return rewrite(file.text, file.words, edits)

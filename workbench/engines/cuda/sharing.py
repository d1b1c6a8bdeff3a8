"""Finds, in a probe's PTX, the steps at which two lanes may share an element between barriers.

That is an element of threadgroup memory, or one that is reached through `volatile`, which one lane
writes and another reads or writes.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.core.flow import spread
from workbench.core.launch import SIMD_WIDTH
from workbench.engines.cuda.addresses import ANYWHERE, UNKNOWN, Registers
from workbench.engines.cuda.ptx import Block, Instruction, Kernel
from workbench.errors import WorkbenchWarning

_Stack = tuple[int, ...]  # The latest step of each function that has been called.
_TALLIES = {"add", "min", "max", "and", "or", "xor"}
_MAX_TOUCHES = 1 << 22  # With more, every access is taken to be shared.


class _Access(NamedTuple):
    steps: frozenset[int]  # Those that it may follow directly.
    space: str  # "shared", "global", or "" for either.
    variable: str
    writes: bool
    volatile: bool
    tally: str  # The operation of an atomic whose result is dropped. Their order does not matter.
    size: int
    addresses: Any  # For each thread, give or take any multiple of the modulus.
    modulus: int
    threads: Any  # Whether each may get there.


def steps(text: str, sizes: Sequence[Sequence[int]], volatile: bool) -> frozenset[int]:
    """For threadgroups of these sizes. Without ``volatile``, such accesses are only atomics."""
    kernel = Kernel(text)
    if kernel.calls_may_write and max(map(math.prod, sizes)) > 1:
        warnings.warn(
            "cuda cannot keep lanes in step inside a recursive function, or one called through a"
            " pointer, and this kernel has one that may write threadgroup memory. If lanes share"
            " what it writes, put a simdgroup_barrier between them, or write it as a loop.",
            WorkbenchWarning,
            stacklevel=1,
        )
    wanted = [each.address[0] for each in kernel.instructions if _space(each) in ("shared", "")]
    wanted += [each.guard.lstrip("!") for each in kernel.instructions]
    registers = Registers(kernel, sizes, wanted)
    threads, stacks = _threads(kernel, registers), _stacks(kernel)
    accesses = {
        block: list(_accesses(kernel, registers, block, stacks[block], threads[block]))
        for block in threads
    }
    found = set[int]()
    for interval in _intervals(kernel):
        together = [access for block in interval for access in accesses.get(block, ())]
        for access in _in_threadgroup_memory([a for a in together if a.space != "global"]):
            found |= access.steps
        for access in _through_volatile([a for a in together if a.space != "shared" and volatile]):
            found |= access.steps
    return frozenset(found)


def _space(each: Instruction) -> str | None:
    if each.name not in ("ld", "st", "atom", "red") or "nc" in each.suffixes:
        return None
    return each.space


def _threads(kernel: Kernel, registers: Registers) -> dict[Block, Any]:
    """Which threads may reach each block."""
    reached, waiting = {kernel.blocks[0]: registers.threads}, [kernel.blocks[0]]
    while waiting:
        block = waiting.pop()
        for successor, guard in block.successors:
            condition, threads = registers[guard.lstrip("!")], reached[block]
            if not condition.modulus:
                threads = threads & ((condition.residues == 0) == guard.startswith("!"))
            if (threads & ~reached.get(successor, np.False_)).any():
                reached[successor] = threads | reached.get(successor, False)
                waiting.append(successor)
    return reached


def _stacks(kernel: Kernel) -> dict[Block, set[_Stack]]:
    """Those with which each block may start."""
    found: dict[Block, set[_Stack]] = {kernel.blocks[0]: {(0,)}}
    waiting = [kernel.blocks[0]]
    while waiting:
        stacks = found[block := waiting.pop()]
        for each in block.instructions:
            stacks = _after(each, stacks)
        for successor, _ in block.successors:
            if not stacks <= found.setdefault(successor, set()):
                found[successor] |= stacks
                waiting.append(successor)
    return found


def _after(each: Instruction, stacks: set[_Stack]) -> set[_Stack]:
    if each.name != "probe" or each.suffixes[0] == "volatile":
        return stacks
    if each.suffixes[0] == "enter":
        # The bound is for a recursion that became a loop.
        return {(*stack[-64:], stack[-1]) for stack in stacks}
    if each.suffixes[0] == "leave":
        return {stack[:-1] or stack for stack in stacks}
    return {(*stack[:-1], int(each.suffixes[0])) for stack in stacks}


def _accesses(
    kernel: Kernel, registers: Registers, block: Block, stacks: set[_Stack], threads: Any
) -> Iterator[_Access]:
    for each in block.instructions:
        stacks, space = _after(each, stacks), _space(each)
        if each.name == "call" and kernel.calls_may_share:
            space, value, offset, size = "", UNKNOWN, 0, 1
        elif each.suffixes == ("volatile",):  # The note of `mark_volatile` in engine.h.
            space, value, offset, size = "global", UNKNOWN, 0, 1
        elif space in ("shared", "global", ""):
            register, offset = each.address
            value = registers[register]
            space = space or kernel.spaces.get(value.base, "")
            size = each.size
        else:
            continue
        if space in ("shared", "global", ""):
            yield _Access(
                frozenset(stack[-1] for stack in stacks),
                space,
                value.base or ANYWHERE,
                each.name != "ld",
                "volatile" in each.suffixes,
                "".join(_TALLIES.intersection(each.suffixes))
                * kernel.read.isdisjoint(each.results),
                size,
                np.broadcast_to(value.residues + offset, threads.shape),
                value.modulus,
                threads,
            )


def _intervals(kernel: Kernel) -> Iterator[set[Block]]:
    """The blocks that may run between the start, or a barrier, and the next barrier."""
    barriers = [block for block in kernel.blocks if block.ends_at_barrier]
    onward = {b: [to for to, _ in b.successors] for b in kernel.blocks if not b.ends_at_barrier}
    for first in (kernel.blocks[0], *(after for b in barriers for after, _ in b.successors)):
        yield spread([first], onward, set())


def _through_volatile(accesses: list[_Access]) -> list[_Access]:
    """Any two pointers to device memory may be the same."""
    volatile = [access for access in accesses if access.volatile]
    if not volatile or not any(access.writes for access in accesses):
        return []
    is_written = any(access.writes for access in volatile)
    return [access for access in accesses if access.volatile or access.writes or is_written]


def _in_threadgroup_memory(accesses: list[_Access]) -> Iterator[_Access]:
    strays = [a._replace(modulus=1) for a in accesses if a.variable == ANYWHERE]
    for variable in {access.variable for access in accesses}:
        own = [access for access in accesses if access.variable == variable != ANYWHERE]
        tallies = {access.tally for access in own + strays}
        if any(access.writes for access in own + strays) and (len(tallies) > 1 or "" in tallies):
            yield from _overlapping(own + strays)


def _overlapping(accesses: list[_Access]) -> Iterator[_Access]:
    """Those that touch a cell which is written, and which two lanes of one warp touch."""
    modulus = math.gcd(*(access.modulus for access in accesses))
    starts = np.concatenate([access.addresses for access in accesses])
    cell = math.gcd(modulus, int(np.gcd.reduce(starts)), *(access.size for access in accesses))
    if sum(access.size * access.threads.sum() for access in accesses) > cell * _MAX_TOUCHES:
        return iter(accesses)
    touches = []
    for number, access in enumerate(accesses):
        (threads,) = access.threads.nonzero()
        cells = access.addresses[threads, None] + np.arange(0, access.size, cell)
        columns = cells % (modulus or 2**32), threads[:, None], number, access.writes
        touches.append([column.ravel() for column in np.broadcast_arrays(*columns)])
    cells, threads, numbers, writes = map(np.concatenate, zip(*touches, strict=True))
    keys = cells * len(accesses[0].threads) + threads // SIMD_WIDTH
    _, first, key = np.unique(keys, return_index=True, return_inverse=True)
    is_shared = np.bincount(key, threads != threads[first][key]) * np.bincount(key, writes) > 0
    return (accesses[number] for number in np.unique(numbers[is_shared[key]]))

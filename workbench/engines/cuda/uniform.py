"""Finds the branches at which the lanes of a warp cannot part, so that they need no vote."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from workbench.core.flow import spread
from workbench.engines.cuda.addresses import Registers
from workbench.engines.cuda.ptx import LANES, PURE, Block, Instruction, Kernel

_SHARED_BY_A_GROUP = {"%ctaid", "%ntid", "%nctaid"}
_NAME = re.compile(r"(?<![%\w.$])[A-Za-z_$][\w$]*")


class Lanes(NamedTuple):
    needless: list[Instruction]  # Each would leave the mask of lanes.h as it is.
    whole: list[Instruction]  # Each reads that mask where it is as it started.
    together: set[Block]  # Those at whose products every lane that started is active.
    divergent: set[Block]  # Those that some of the active lanes may skip.
    alike: set[str]  # The registers that hold the same in every lane.


def analyse(kernel: Kernel, block: Sequence[int]) -> Lanes:
    """Everything is taken to be uniform until it is seen to depend on something that is not."""
    onward = {each: [to for to, _ in each.successors] for each in kernel.blocks}
    joins, steady = _post_dominators(kernel), _steady(kernel, block)
    written = {register for each in kernel.instructions for register in each.results}
    varying = kernel.read - written - _SHARED_BY_A_GROUP
    flows = {
        at: [(each, each.sources, set(each.results) - steady) for each in at.instructions]
        for at in kernel.blocks
    }
    start, *restores = (each for each in kernel.instructions if each.sets_lanes)
    forks, divergent = set[Block](), set[Block]()
    votes, size = set[Instruction](), -1
    while size < (size := len(varying) + len(forks) + len(votes)):
        apart = _apart(kernel, start, votes)
        for at in kernel.blocks:
            for each, sources, results in flows[at]:
                differs = at in divergent or not varying.isdisjoint(sources)
                if results - varying and (differs or not _is_uniform(kernel, each, each in apart)):
                    varying |= results
                elif each.name == "part" and (differs or each in apart):
                    # NVRTC may give the lanes that leave a loop their own copy of a vote, with a
                    # constant answer. Those that stay wait for it.
                    votes.add(each)
                elif differs and each.name in ("bra", "brx", "ret", "exit") and at not in forks:
                    forks.add(at)
                    if each.guard or each.name == "brx":
                        after = joins[at] - {at}
                        divergent |= spread(onward[at], onward, set(after)) - after
    needless = [each for each in kernel.instructions if each.name == "part" and each not in votes]
    needless += [each for each in restores if each not in apart]
    partial = {each for each in apart if each.name == "multiply"}
    together = {at for at in kernel.blocks if partial.isdisjoint(at.instructions)}
    reads = (
        each for each in kernel.instructions if each.name == "mov" and each.operands[1] == LANES
    )
    whole = [each for each in reads if each not in apart]
    return Lanes(needless, whole, together, divergent, written - varying)


def _apart(kernel: Kernel, start: Instruction, votes: set[Instruction]) -> set[Instruction]:
    """Where lanes may be missing: from a vote, until a mask that was saved with all is put back."""
    setters = [each for each in kernel.instructions if each.results]
    # What holds the starting mask, as far as has been seen.
    whole = {"-1", *(r for each in setters for r in each.results)}
    whole -= {r for each in setters if each.name != "mov" for r in each.results}
    found, entered, size = set[Instruction](), set[Block](), None
    while size != (size := (len(whole), len(entered))):
        for at in kernel.blocks:
            is_apart = at in entered
            for each in at.instructions:
                was_apart, is_apart = is_apart, is_apart or each in votes
                if each.name == "mov" and each is not start:
                    source = each.operands[1]
                    lacks = is_apart if source == LANES else source not in whole
                    if each.sets_lanes:
                        is_apart = lacks or (is_apart and bool(each.guard))
                    elif lacks:
                        whole.difference_update(each.results)
                if was_apart or is_apart:
                    found.add(each)
            entered.update(to for to, _ in at.successors if is_apart)
    return found


def _is_uniform(kernel: Kernel, each: Instruction, is_apart: bool) -> bool:
    """Whether lanes that give it the same operands get the same result."""
    names = set(_NAME.findall(" ".join(each.operands))) - kernel.spaces.keys()
    names = {name for name in names if not name.startswith("__wb_kernel_param_")}
    if each.name in ("vote", "match") or names == {LANES}:
        return not is_apart
    # Other memory may change between one lane's read and another's.
    is_fixed = each.name == "ld" and (each.space in ("param", "const") or "nc" in each.suffixes)
    return not names and (each.name in PURE or is_fixed)


def _steady(kernel: Kernel, block: Sequence[int]) -> set[str]:
    """Registers that come from a thread's position and are alike in a warp, as its index is."""
    if not block:
        return set()
    wanted = {r for each in kernel.instructions if each.name in PURE for r in each.results}
    registers, found = Registers(kernel, [block], wanted), set()
    for register in wanted:
        if not (value := registers[register]).modulus:
            warps = registers.by_warp(value.residues)
            if (warps == warps[:, :1]).all():
                found.add(register)
    return found


def _post_dominators(kernel: Kernel) -> dict[Block, set[Block]]:
    """The blocks on every way from each block to the end. An endless loop has only itself."""
    before: dict[Block, list[Block]] = {}
    for block in kernel.blocks:
        for successor, _ in block.successors:
            before.setdefault(successor, []).append(block)
    ends = [b for b in kernel.blocks if not b.successors or _may_return(b)]
    ending = spread(ends, before, set())
    found = {b: {b} if b in ends or b not in ending else ending for b in kernel.blocks}
    inner, changed = [b for b in reversed(kernel.blocks) if found[b] is ending], True
    while changed:
        changed = False
        for block in inner:
            new = set.intersection(*(found[to] for to, _ in block.successors)) | {block}
            changed |= len(new) != len(found[block])
            found[block] = new
    return found


def _may_return(block: Block) -> bool:
    return any(each.name in ("ret", "exit") for each in block.instructions[-1:])

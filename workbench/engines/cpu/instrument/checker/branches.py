"""Finds the branches by which a thread goes round a barrier and carries on with its work."""

from functools import reduce
from itertools import count
from operator import and_

from workbench.core.flow import spread
from workbench.engines.cpu.llvm.ir import Function, Instruction, parse

_NO_WORK = "__wb_unset", "__wb_alive"


def mark_skips(function: Function, barriers: dict[Instruction, int]) -> None:
    """Tell the checker of each such branch. ``barriers`` has the site of each."""
    blocks, targets = function.blocks, function.successors()
    sites = {
        label: {barriers[e] for e in block if e in barriers} for label, block in blocks.items()
    }
    names = (f"%skip.{n}" for n in count())
    for label, join in _joins(targets).items():
        if len(targets[label]) < 2 or _only_returns(join, function):
            continue
        between = (spread([start], targets, {join}) - {join} for start in targets[label])
        sides = [{site for block in side for site in sites[block]} for side in between]
        branch = blocks[label][-1]
        tests = [[("ne", case) for case in branch.cases], *([("eq", c)] for c in branch.cases)]
        for own, test in zip(sides, tests, strict=True):
            if missed := set().union(*sides) - own:
                taken, code = "true", []
                for relation, case in test:
                    name = next(names)
                    code.append(f"{name}.is = icmp {relation} {branch.parts[0]}, {case}")
                    code.append(f"{name} = and i1 {name}.is, {taken}")
                    taken = name
                given = f"i1 zeroext {taken}, i32 {min(missed)}, i32 {max(missed)}"
                blocks[label][-1:-1] = parse([*code, f"call void @__wb_skip({given})"])


def _joins(targets: dict[str, list[str]]) -> dict[str, str]:
    """For each block, the first that every way out of it passes through."""
    bits = {label: 1 << number for number, label in enumerate(targets)}
    after, changed = dict.fromkeys(targets, -1), True
    while changed:
        changed = False
        for label, following in reversed(targets.items()):
            common = reduce(and_, (after[t] for t in following)) if following else 0
            changed |= after[label] != common | bits[label]
            after[label] = common | bits[label]
    owners = {passed: label for label, passed in after.items()}
    joins = {label: owners.get(passed ^ bits[label]) for label, passed in after.items()}
    return {label: join for label, join in joins.items() if join}


def destination(function: Function, label: str) -> str:
    """Where a jump leads, past blocks that only jump on."""
    for _ in function.blocks:
        *work, last = _work(function, label)
        if work or len(last.targets) != 1:
            break
        label = last.targets[0]
    return label


def _only_returns(label: str, function: Function) -> bool:
    *work, last = _work(function, destination(function, label))
    return not work and not last.targets


def _work(function: Function, label: str) -> list[Instruction]:
    return [each for each in function.blocks[label] if each.callee not in _NO_WORK]

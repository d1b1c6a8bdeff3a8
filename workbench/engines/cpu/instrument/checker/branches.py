"""Finds the branches by which a thread goes round a barrier and carries on with its work."""

import re
from collections.abc import Iterator
from functools import reduce
from itertools import count
from operator import and_

from workbench.engines.cpu.llvm.ir import TARGET

Blocks = dict[str, list[str]]

_BRANCH = re.compile(r"  (br|switch) (i\d+ \S+), ")
_CASE = re.compile(r" i\d+ (\S+), label")


def mark_skips(blocks: Blocks, barriers: dict[str, list[int]]) -> None:
    """Tell the checker of each such branch. ``barriers`` has the sites in each block."""
    targets = {label: TARGET.findall(block[-1]) for label, block in blocks.items()}
    names = (f"%skip.{n}" for n in count())
    for label, join in _joins(targets).items():
        branch = _BRANCH.match(last := blocks[label][-1])
        if not branch or _only_returns(join, blocks, targets):
            continue
        sides = [
            {site for block in _between(start, join, targets) for site in barriers.get(block, ())}
            for start in targets[label]
        ]
        # A `br` is a switch whose default is its first target.
        cases = _CASE.findall(last, branch.end()) if branch[1] == "switch" else ["false"]
        tests = [[("ne", case) for case in cases], *([("eq", case)] for case in cases)]
        for own, test in zip(sides, tests, strict=True):
            if missed := set().union(*sides) - own:
                taken, lines = "true", []
                for relation, case in test:
                    lines.append(
                        f"  {(name := next(names))}.is = icmp {relation} {branch[2]}, {case}"
                    )
                    lines.append(f"  {name} = and i1 {name}.is, {taken}")
                    taken = name
                span = f"i32 {min(missed)}, i32 {max(missed)}"
                blocks[label][-1:-1] = *lines, f"  call void @__wb_skip(i1 zeroext {taken}, {span})"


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


def _between(start: str, join: str, targets: dict[str, list[str]]) -> Iterator[str]:
    seen, queue = {join}, [start]
    while queue:
        if (label := queue.pop()) not in seen:
            seen.add(label)
            queue += targets[label]
            yield label


def _only_returns(label: str, blocks: Blocks, targets: dict[str, list[str]]) -> bool:
    for _ in blocks:
        if len(blocks[label]) > 1 or len(targets[label]) != 1:
            break
        label = targets[label][0]
    return len(blocks[label]) == 1 and not targets[label]

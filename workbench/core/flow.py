"""Graphs, as mappings from a node to those that it leads to: what they reach, and their loops."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

Node = TypeVar("Node")
Edges = Mapping[Node, Iterable[Node]]


def spread(starts: Iterable[Node], edges: Edges[Node], seen: set[Node]) -> set[Node]:
    """Add to ``seen`` all that the edges reach from the starts, without passing through it."""
    queue = list(starts)
    while queue:
        if (node := queue.pop()) not in seen:
            seen.add(node)
            queue += edges.get(node, ())
    return seen


def reverse(edges: Edges[Node]) -> dict[Node, list[Node]]:
    sources: dict[Node, list[Node]] = {node: [] for node in edges}
    for node, targets in edges.items():
        for target in targets:
            sources.setdefault(target, []).append(node)
    return sources


def natural_loops(successors: Edges[str]) -> dict[str, set[str]]:
    """The blocks of each loop, by its header. The first block is the entry."""
    entry, predecessors = next(iter(successors)), reverse(successors)
    loops: dict[str, set[str]] = {}
    seen, path = {entry}, {entry: iter(successors[entry])}  # Of a depth-first search.
    while path:
        label = next(reversed(path))
        if (target := next(path[label], None)) is None:
            del path[label]
        elif target in path:
            spread([label], predecessors, loops.setdefault(target, {target}))
        elif target not in seen:
            seen.add(target)
            path[target] = iter(successors.get(target, ()))
    return loops


def innermost_loops(successors: Edges[str]) -> dict[str, set[str]]:
    loops = natural_loops(successors)
    return {header: body for header, body in loops.items() if len(body & loops.keys()) == 1}

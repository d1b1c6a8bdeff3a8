"""Puts lazy work where it belongs: a block's own inside it, and its inputs' before it."""

import ast
import re
import types
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import mlx.core as mx

from workbench.core.arguments import Storage
from workbench.monitor.holders import variables
from workbench.monitor.reach import Search


class LazyWork:
    """Make one before ``code`` runs. It keeps no array alive.

    Evaluate `inputs` before the block and `made` after it. Earlier arrays that the code does not
    read are in neither, and stay lazy.
    """

    def __init__(self, namespace: Mapping[str, Any], code: str = "") -> None:
        self._namespace = namespace
        everything = Search(namespace).reach(variables(namespace).values())
        self._earlier = _weakly(_arrays(everything))
        read = list(self._read_by(code))
        self._inputs = _weakly(_arrays(read))
        self._buffers = _weakly(x for x in read if issubclass(type(x), Storage))

    def inputs(self) -> list[mx.array]:
        """The earlier arrays that the code reads, also through the notebook's functions."""
        return list(_alive(self._inputs).values())

    def buffers(self) -> list[Storage]:
        """The memory of the Buffers that the code reads, which it may also write."""
        return list(_alive(self._buffers).values())

    def made(self, *results: object) -> list[mx.array]:
        """The new arrays in the variables and ``results``, and the inputs, which `+=` changes."""
        now = Search(self._namespace).reach([*results, *variables(self._namespace).values()])
        untouched = _alive(self._earlier).keys() - _alive(self._inputs).keys()
        return [x for x in _arrays(now) if id(x) not in untouched]

    def _read_by(self, code: str) -> Iterator[Any]:
        namespace, search = self._namespace, Search(self._namespace)
        names, done = _names_read(code), set[str]()
        own = variables(namespace)
        while names := names - done:
            done |= names
            reached = search.reach(own[name] for name in names if name in own)
            yield from reached
            names = {
                name
                for item in reached
                if type(item) is types.FunctionType and item.__globals__ is namespace
                for name in _globals_of(item.__code__)
            }


def _weakly(items: Iterable[Any]) -> list[weakref.ref]:
    """Not a `WeakSet`, whose callbacks are Python code and so may swallow an interrupt."""
    return list(map(weakref.ref, items))


def _alive(references: list[weakref.ref]) -> dict[int, Any]:
    return {id(item): item for reference in references if (item := reference()) is not None}


def _arrays(items: Iterable[Any]) -> Iterator[mx.array]:
    return (item for item in items if issubclass(type(item), mx.array))


def _names_read(code: str) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError):  # A magic: any word may be a variable.
        return set(re.findall(r"\w+", code))
    changed = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    return {
        node.id
        for node in nodes
        if isinstance(node, ast.Name) and (isinstance(node.ctx, ast.Load) or node in changed)
    }


def _globals_of(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _globals_of(constant)

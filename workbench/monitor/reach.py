"""Finds the arrays that objects keep alive.

It follows the garbage collector's own references, so it runs none of the objects' code: no
property, no ``__getattr__``, no ``__iter__``.
"""

import gc
import sys
import types
import weakref
from collections.abc import Iterable, Mapping
from itertools import compress
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.core.arguments import Storage
from workbench.engines.base import Engine

MAX_OBJECTS = 500_000  # For a whole search. Numbers and strings do not count.
MIN_OBJECTS = 10_000  # For each variable, even when that is spent.

_LEAVES = (
    *(int, float, complex, str, bytes, bytearray, range, type(None), np.generic, np.dtype),
    *(types.ModuleType, types.CodeType, weakref.ref, Engine),
)
# Their objects lead to the shell, and so to every variable.
_SHELL_PACKAGES = {
    *("IPython", "ipykernel", "ipywidgets", "comm", "jupyter_client", "traitlets", "tornado"),
    *("zmq", "logging"),
}
_module_of = type.__dict__["__module__"].__get__  # Past any metaclass.
_derives = type.__subclasscheck__
_base_of = np.ndarray.__dict__["base"].__get__


class Search:
    """Breadth first, so that when it has to give up, it has seen what lies nearest."""

    def __init__(self, namespace: Mapping[str, Any]) -> None:
        modules = (m for m in tuple(sys.modules.values()) if issubclass(type(m), types.ModuleType))
        # A function refers to its globals, but is not what keeps them alive.
        self._scopes = {id(namespace), id(sys.modules)}
        self._scopes.update(id(r) for r in gc.get_referents(*modules) if type(r) is dict)
        self._wanted: dict[int, bool] = {}
        self._left = MAX_OBJECTS
        self.complete = True  # Whether the last `reach` saw everything.

    def reach(self, roots: Iterable[object]) -> list[Any]:
        """The ``mx.array``s, Buffers' `Storage`s and functions that ``roots`` lead to."""
        found: list[Any] = []
        seen: dict[int, object] = {}
        allowed = max(self._left, MIN_OBJECTS)
        level = list(roots)
        self.complete = True
        while level:
            inner, hidden = [], []
            items = iter(self._searchable(level))
            for item in items:
                key, kind = id(item), type(item)
                if key in seen or key in self._scopes:
                    continue
                if issubclass(kind, mx.array) or _derives(Storage, kind):
                    found.append(item)
                elif allowed <= 0:
                    self.complete, self._left = False, 0
                    rest = {id(x): x for x in items if type(x) is mx.array and id(x) not in seen}
                    return [*found, *rest.values()]
                elif issubclass(kind, np.ndarray):  # The collector cannot see into these.
                    hidden.append(_base_of(item))
                    if kind is np.ndarray and item.dtype == object:
                        hidden += item.ravel().tolist()
                elif not issubclass(kind, type) or _module(item) == "__main__":
                    inner.append(item)
                    if kind is types.FunctionType:
                        found.append(item)
                seen[key] = item
                allowed -= 1
            level = gc.get_referents(*inner) + hidden
        self._left -= len(seen)
        return found

    def _searchable(self, items: list[Any]) -> Iterable[Any]:
        """Drops numbers and strings with no Python loop, since lists hold millions of them."""
        try:
            kinds = {id(kind): kind for kind in set(map(type, items))}
        except Exception:  # A metaclass may refuse to hash.
            kinds = {id(kind): kind for kind in map(type, items)}
        for key, kind in kinds.items():
            if key not in self._wanted:
                is_leaf = any(_derives(leaf, kind) for leaf in _LEAVES)
                self._wanted[key] = not is_leaf and _module(kind) not in _SHELL_PACKAGES
        if not any(self._wanted[key] for key in kinds):
            return ()
        return compress(items, map(self._wanted.__getitem__, map(id, map(type, items))))


def _module(kind: type) -> str:
    try:
        name = _module_of(kind)
    except AttributeError:
        return ""
    return name.partition(".")[0] if type(name) is str else ""

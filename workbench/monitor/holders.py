"""Who keeps arrays alive: variables, and the places that a notebook does not show."""

import gc
import sys
import types
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import mlx.core as mx

from workbench.core.dtypes import name_of
from workbench.errors import WorkbenchError
from workbench.monitor.memory import pools
from workbench.monitor.reach import Search

CAVEAT = (
    "Sizes are logical: a lazy array takes no memory yet, and a slice may pin a larger array."
    " An array with several holders counts for each."
)
REMAINDER = (
    "At least this much active memory has no name here. It may belong to the inputs of lazy arrays,"
    " the rest of sliced ones, compiled functions, modules, or garbage that Python has yet to"
    " collect."
)
_NEGLIGIBLE = 64 << 10  # MLX keeps a few small arrays of its own.
_EARLIER = "earlier tracebacks"
_UNDERSCORES = ("_", "__", "___")
_LAST_ERROR = ("last_exc", "last_type", "last_value", "last_traceback")


@dataclass(frozen=True)
class Holder:
    """A name that keeps arrays or Buffers alive."""

    name: str
    nbytes: int  # Logical: shapes times item sizes.
    count: int  # Of arrays and Buffers.
    description: str
    hidden: bool  # IPython or Python keeps it, not a variable of the user's.
    shared: int  # The part of `nbytes` that another holder keeps alive too.
    complete: bool  # False if it was too large to search to the end.


class Holders(list[Holder]):
    """The holders, largest first. It keeps no array alive itself.

    ``remainder`` is the active memory, in bytes, beyond what all of them can account for.
    """

    def __init__(
        self, found: Iterable[Holder], namespace: Mapping[str, Any], remainder: int = 0
    ) -> None:
        super().__init__(found)
        self._namespace = namespace
        self.remainder = remainder

    def release(self) -> list[str]:
        """Let go of the hidden holders, and return their names. Variables stay as they are."""
        earlier, search = self._in_earlier_tracebacks(), Search(self._namespace)
        hidden = [r for r, sizes, _ in _held(search, self._namespace) if r.release and sizes]
        releases = {root.name: root.release for root in hidden if root.release}
        hidden.clear()
        for release in releases.values():
            release()
        gc.collect()  # A traceback's frames lie in cycles.
        if earlier and self._in_earlier_tracebacks() >= earlier:
            releases.pop(_EARLIER, None)  # Something else holds those exceptions.
        return list(releases)

    def _in_earlier_tracebacks(self) -> int:
        return sum(each.nbytes for each in holders(self._namespace) if each.name == _EARLIER)

    def __repr__(self) -> str:
        rows = [
            f"{h.name:<24} {h.nbytes:>15,} bytes  {h.description}{' (hidden)' * h.hidden}"
            for h in self
        ]
        if self.remainder:
            rows.append(f"{'(remainder)':<24} {self.remainder:>15,} bytes  {REMAINDER}")
        return "\n".join([*rows, *[CAVEAT] * bool(self)]) or "Nothing holds an array."


class _Root(NamedTuple):
    name: str
    objects: list[Any]
    release: Callable[[], None] | None = None  # Only a hidden holder has one.


def holders(namespace: Mapping[str, Any] | None = None) -> Holders:
    """Who keeps arrays alive, largest first. Nothing lazy is evaluated.

    ``namespace`` is a dict of variables, by default the caller's ``globals()``.
    """
    if namespace is None:
        namespace = sys._getframe(1).f_globals
    if not isinstance(namespace, Mapping):
        raise WorkbenchError(
            f"holders takes a dict of variables, such as globals(), not {type(namespace).__name__}."
        )
    held = _held(Search(namespace), namespace)
    owners = Counter(key for _, sizes, _ in held for key in sizes)
    found = [
        Holder(
            name=root.name,
            nbytes=sum(sizes.values()),
            count=len(sizes),
            description=_describe(root.objects, len(sizes)),
            hidden=root.release is not None,
            shared=sum(size for key, size in sizes.items() if owners[key] > 1),
            complete=complete,
        )
        for root, sizes, complete in held
    ]
    named = {key: size for _, sizes, _ in held for key, size in sizes.items()}
    remainder = sum(pool.active for pool in pools()) - sum(named.values())
    found.sort(key=lambda holder: -holder.nbytes)
    return Holders(found, namespace, remainder if remainder > _NEGLIGIBLE else 0)


def variables(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """The names that are the user's own: no output history, nor what else IPython puts there."""
    shell, outputs = _shell(namespace), _outputs(namespace)
    injected = shell.user_ns_hidden if shell else {}
    history = {f"_{number}": value for number, value in outputs.items()}
    if outputs or shell:
        history.update({name: namespace.get(name) for name in (*_UNDERSCORES, "Out", "_oh")})
    return {
        str(name): value
        for name, value in list(namespace.items())
        if name != "__builtins__"
        and not any(name in known and known[name] is value for known in (injected, history))
    }


def _held(search: Search, namespace: Mapping[str, Any]) -> list[tuple[_Root, dict[int, int], bool]]:
    """Each root that may hold arrays, their sizes by identity, and whether that is all of them."""
    held = [(root, _sizes(search, root), search.complete) for root in _roots(namespace)]
    if _shell(namespace):
        # IPython leaves each failed cell's frames in a cycle, which no name leads to.
        tracebacks = [item for item in gc.get_objects() if type(item) is types.TracebackType]
        root = _Root(_EARLIER, tracebacks, lambda: None)
        named = {key for _, sizes, _ in held for key in sizes}
        rest = {key: size for key, size in _sizes(search, root).items() if key not in named}
        held.append((root, rest, True))
    return [(root, sizes, complete) for root, sizes, complete in held if sizes or not complete]


def _sizes(search: Search, root: _Root) -> dict[int, int]:
    reached = search.reach(root.objects)
    sizes = {id(x): x.nbytes for x in reached if type(x) is not types.FunctionType}
    return {key: size for key, size in sizes.items() if size}


def _describe(objects: list[Any], count: int) -> str:
    value = next((item for item in objects if type(item) is mx.array), objects[0])
    kind = type(value)
    if kind is mx.array:
        return f"{name_of(value.dtype)} [{', '.join(map(str, value.shape))}]"
    name = type.__dict__["__name__"].__get__(kind)
    return f"{name}, {count:,} arrays" if count > 1 else name


def _shell(namespace: Mapping[str, Any]) -> Any:
    getter = namespace.get("get_ipython")
    return getter.__self__ if type(getter) is types.MethodType else None


def _outputs(namespace: Mapping[str, Any]) -> dict[int, Any]:
    outputs = namespace.get("_oh", namespace.get("Out"))
    return outputs if type(outputs) is dict else {}


def _roots(namespace: Mapping[str, Any]) -> Iterator[_Root]:
    own = variables(namespace)
    for name, value in own.items():
        yield _Root(name, [value])
    shell, outputs = _shell(namespace), _outputs(namespace)
    # IPython keeps each of these names in up to three places.
    scopes: list[Any] = [namespace]
    if shell:
        scopes += [shell.user_ns, shell.user_ns_hidden, vars(shell.displayhook)]
    for number, value in list(outputs.items()):
        yield _Root(f"Out[{number}]", [value], partial(_forget, number, outputs, scopes, shell))
    for name in _UNDERSCORES:
        values = [scope[name] for scope in scopes if name in scope]
        if values and name not in own:
            yield _Root(name, values, partial(_blank, name, scopes))
    errors = [getattr(sys, name, None) for name in ("last_value", *_LAST_ERROR)]
    if shell:
        errors.append(getattr(shell.InteractiveTB, "tb", None))
        errors.append(shell.SyntaxTB.last_syntax_error)
    if errors := [error for error in errors if error is not None]:
        yield _Root("last traceback", errors, partial(_forget_error, shell))


def _forget(number: int, outputs: dict[int, Any], scopes: list[Any], shell: Any) -> None:
    value = outputs.pop(number)
    for scope in scopes:
        if isinstance(scope, MutableMapping) and scope.get(f"_{number}") is value:
            del scope[f"_{number}"]
    if (last := shell and shell.last_execution_result) and last.result is value:
        last.result = None


def _blank(name: str, scopes: list[Any]) -> None:
    # Deleting it, or leaving the copies unequal, would make IPython stop setting it.
    for scope in scopes:
        if isinstance(scope, MutableMapping) and name in scope:
            scope[name] = ""


def _forget_error(shell: Any) -> None:
    for name in _LAST_ERROR:
        vars(sys).pop(name, None)
    if shell:
        shell.InteractiveTB.tb = shell.SyntaxTB.last_syntax_error = None
        if shell.last_execution_result and not shell.last_execution_result.success:
            shell.last_execution_result = None

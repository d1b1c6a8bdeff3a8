"""Checks the launch options that both kernel forms share."""

import math
import os
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.calls.fitted import Tuned
from workbench.calls.values import MAX_INT, shown, to_dtype, to_ints
from workbench.core.dtypes import BY_NAME
from workbench.core.launch import MAX_THREADGROUP_BYTES, MAX_THREADS, SIMD_WIDTH, Constants, Size
from workbench.core.spelling import spelt
from workbench.core.textures import Sampler
from workbench.errors import LaunchError, did_you_mean
from workbench.msl.signature import literal

Options = Mapping[str, Any]
Folder = str | os.PathLike[str]

BODY_ONLY = ("shape", "dtype", "template", "init")
FILE_ONLY = ("constants", "threadgroup_memory")
SHARED = ("grid", "groups", "threadgroup", "defines", "device", "stream", "timeout")
NAMES = frozenset(SHARED + BODY_ONLY + FILE_ONLY)
MATH_MODES = ("safe", "relaxed", "fast")
DEFAULT_THREADS = 256
MAX_GRID = 2**40  # Hours of work for any device.

_MLX_NAMES = {"output_shapes": "shape", "output_dtypes": "dtype", "init_value": "init"}
_PLAIN = frozenset((int, bool, str, type(None), mx.Dtype, type))


def split(given: Options, parameters: Collection[str]) -> dict[str, Any]:
    """The arguments among a call's keywords. An option wins over a parameter of its name."""
    named = {name: value for name, value in given.items() if name not in NAMES}
    for name in named.keys() - parameters:
        hint = did_you_mean(_MLX_NAMES.get(name, name), [*NAMES, *parameters])
        if name == "into":
            hint = " Only a body takes it, in a call, run_async, check, profile, debug or bench."
        known = f" The options are {', '.join(sorted(NAMES))}."
        raise LaunchError(f"unknown option {name!r}.{hint or known}", wrong_call=True, unknown=name)
    return named


def in_order(kernel: str, noun: str, names: tuple[str, ...], args: tuple, named: Options) -> tuple:
    """A value for each of ``names``, from those given by position and by name."""
    for name in names[: len(args)]:
        if name in named:
            raise LaunchError(f"{kernel} got {noun} {name!r} twice, by position and by name.")
    missing = [name for name in names[len(args) :] if name not in named]
    if missing or len(args) > len(names):
        listed = f" ({', '.join(names)})" if names else ""
        raise LaunchError(
            f"{kernel} takes {len(names)} {noun}{'s' * (len(names) != 1)}{listed},"
            f" but got {len(args) + len(named)}."
            + (f" Missing: {', '.join(missing)}." if missing else ""),
            wrong_call=True,
        )
    return args + tuple(named[name] for name in names[len(args) :])


def is_function(value: Any) -> bool:
    """A type, such as ``np.float32``, is a dtype."""
    return callable(value) and not isinstance(value, type)


def resolved(options: Mapping[str, Any], call: Callable[[Callable], Any]) -> dict[Any, Any]:
    """The options, with ``call(f)`` in place of each function ``f``, also inside their dicts."""

    def value_of(value: Any) -> Any:
        if isinstance(value, Mapping):
            return resolved(value, call)
        return call(value) if is_function(value) else value

    return {name: value_of(value) for name, value in options.items()}


def merged(defaults: Options, given: Options) -> dict[str, Any]:
    """``given`` over ``defaults``, entry by entry where both are dicts."""
    result = dict(defaults)
    for name, other in (("grid", "groups"), ("groups", "grid")):
        if given.get(name) is not None:
            result.pop(other, None)
    for name, value in given.items():
        if isinstance(value, Mapping) and isinstance(result.get(name), Mapping):
            value = {**result[name], **value}
        if value is not None or name not in result:
            result[name] = value
    return result


def frozen(value: Any) -> object:
    """A cache key that tells 1 from 1.0 and True. What it cannot vouch for never matches."""
    kind = type(value)
    if kind in _PLAIN:
        return kind, value
    if kind is tuple or kind is list:
        return tuple([frozen(item) for item in value])
    if kind is dict:
        return kind, tuple([(name, frozen(item)) for name, item in value.items()])
    if kind is float:
        return value.hex()
    if kind is FunctionType and _is_self_contained(value):
        return value.__code__  # A lambda in a loop is a new function each time.
    if isinstance(value, Tuned):
        return repr(value), *value.shapes.values()
    if isinstance(value, np.dtype | Sampler):
        return kind, value
    if callable(value) and kind.__weakrefoffset__:
        return id(value), _Alive(value)
    return (kind, value.tobytes()) if isinstance(value, np.generic) else object()


class _Alive(weakref.ref):
    """Stands for a function without keeping it, or what it has captured, alive."""

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Alive) and self() is other() is not None


def _is_self_contained(function: FunctionType) -> bool:
    code = function.__code__
    return (
        not (function.__closure__ or function.__defaults__ or function.__kwdefaults__)
        and function.__globals__.keys().isdisjoint(code.co_names)
        and CodeType not in map(type, code.co_consts)
    )


def refuse(options: Options, names: Iterable[str], reason: str) -> None:
    for name in names:
        value = options.get(name)
        if value is not None and not (isinstance(value, Mapping) and not value):
            raise LaunchError(f"{name}= {reason}")


def identifier(name: Any, what: str) -> str:
    if not (isinstance(name, str) and name.isidentifier()):
        raise LaunchError(
            f"{what} {shown(name)} is not a valid name."
            " Use letters, digits and _, and do not start with a digit."
        )
    return name


def math_mode(value: Any) -> str:
    if (mode := str(value).strip().lower()) not in MATH_MODES:
        raise LaunchError(f"math must be 'safe', 'relaxed' or 'fast', not {shown(value)}.")
    return mode


def folders(include: Any) -> list[str]:
    if isinstance(include, str | os.PathLike) or not isinstance(include, Iterable):
        include = [] if include is None else [include]
    found = []
    for folder in include:
        if not (isinstance(folder, str | os.PathLike) and Path(folder).expanduser().is_dir()):
            raise LaunchError(
                f"{spelt('include=')} takes folders, and {shown(str(folder))} is not one."
            )
        found.append(str(Path(folder).expanduser().absolute()))
    return found


def timeout(value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float | np.number) or not value > 0:
        raise LaunchError(f"timeout must be a positive number of seconds, not {shown(value)}.")
    return float(value) if value < 1e9 else None


def defines(value: Any) -> tuple[tuple[str, str], ...]:
    return tuple((name, _define(name, item)) for name, item in _entries(value, "defines"))


def template(value: Any) -> dict[str, Any]:
    result, other = {}, spelt("defines=", "-D")
    for name, item in _entries(value, "template"):
        what = f"template argument {name!r}"
        if isinstance(item, float):
            raise LaunchError(f"{what} must be a dtype, an int or a bool. Put floats in {other}.")
        if isinstance(item, int) and not -MAX_INT - 1 <= item <= MAX_INT:
            raise LaunchError(f"{what} is {shown(item)}, which an int cannot hold. Use {other}.")
        result[name] = item if isinstance(item, int) else to_dtype(item, what)
    return result


def constants(value: Any) -> Constants:
    result = []
    for name, item in _entries(value, "constants"):
        if isinstance(item, np.ndarray | mx.array):
            item = item.tolist()
        items = tuple(map(_plain, item)) if isinstance(item, list | tuple) else (item,)
        if not all(isinstance(number, int | float) for number in items):
            raise LaunchError(
                f"constant {name!r} must be a number or a tuple of them, not {shown(item)}."
            )
        result.append((name, items if isinstance(item, list | tuple) else item))
    return Constants(sorted(result))


def threadgroup_memory(value: Any) -> tuple[tuple[int, int], ...]:
    """A dict of bytes by index, a list of them from index 0, or the bytes of index 0 alone."""
    if value is None:
        return ()
    what = "threadgroup_memory"
    if isinstance(value, Mapping):
        indices, sizes = to_ints(list(value), f"{what}'s keys"), to_ints([*value.values()], what)
    else:
        sizes = to_ints(value, what)
        indices = tuple(range(len(sizes)))
    if min(indices + sizes, default=0) < 0:
        raise LaunchError(f"{what} is {shown(value)}, but it cannot hold a negative number.")
    if sum(sizes) > MAX_THREADGROUP_BYTES:
        raise LaunchError(
            f"{what} asks for {shown(sum(sizes))} bytes, but Metal allows {MAX_THREADGROUP_BYTES}."
        )
    return tuple(sorted(zip(indices, sizes, strict=True)))


def geometry(
    options: Options, default: int | None, largest: int, empty: bool
) -> tuple[Size, Size, tuple[str, ...]]:
    """The grid, the threadgroup, and any warnings about them.

    ``default`` is the grid if none is given, and ``largest`` the size of the largest array. The
    grid may hold a zero only where there are ``empty`` arrays to explain it.
    """
    grid, groups, group = (options.get(name) for name in ("grid", "groups", "threadgroup"))
    if group is not None:
        group = _size(group, "threadgroup", zero=empty)
        if math.prod(group) > MAX_THREADS:
            raise LaunchError(
                f"threadgroup {shown(options['threadgroup'])} has {shown(math.prod(group))}"
                f" threads, but Metal allows at most {MAX_THREADS} a group."
            )
    if groups is not None:
        if grid is not None:
            raise LaunchError(f"give {_grid_or_groups()}, not both.")
        if group is None:
            raise LaunchError(
                f"{spelt('groups=')} needs {spelt('threadgroup=')}, the number of threads in each"
                " group."
            )
        x, y, z = _size(groups, "groups", zero=empty)
        threads = x * group[0], y * group[1], z * group[2]
    elif grid is not None:
        threads = _size(grid, "grid", zero=empty)
    elif default is None:
        raise LaunchError(f"a whole-file kernel needs {_grid_or_groups()}.")
    else:
        threads = default, 1, 1
    if max(threads) > MAX_INT or math.prod(threads) > MAX_GRID:
        raise LaunchError(
            f"the grid {shown(threads)} is too large: the most is {MAX_INT:,} threads along an"
            f" axis, and {MAX_GRID:,} in all."
        )
    if group is None:
        return threads, default_threadgroup(threads), ()
    if 0 in group and 0 not in threads:
        _size(group, "threadgroup", zero=False)
    x, y, z = map(min, threads, group)
    warnings: tuple[str, ...] = ()
    if grid is not None and (x, y, z) != group and math.prod(threads) < largest:
        warnings = (
            f"the grid {threads} is smaller than the threadgroup {group}, so only"
            f" {math.prod(threads)} threads run. {spelt('grid=')} counts threads: to count"
            f" threadgroups, write {spelt(f'groups={shown(grid)}')}.",
        )
    return threads, (x, y, z), warnings


def _grid_or_groups() -> str:
    return f"{spelt('grid=')} (threads) or {spelt('groups=')} (threadgroups)"


def default_threadgroup(grid: Size) -> Size:
    """Whole SIMD groups along x, then as much of y and z as fits."""
    width, height, depth = (max(size, 1) for size in grid)
    rows = DEFAULT_THREADS // min(width, SIMD_WIDTH)
    y = min(height, rows)
    z = min(depth, rows // y)
    return min(width, max(DEFAULT_THREADS // (y * z) // SIMD_WIDTH, 1) * SIMD_WIDTH), y, z


def _size(value: Any, what: str, zero: bool) -> Size:
    sizes = to_ints(value, what)
    if not 1 <= len(sizes) <= 3:
        raise LaunchError(f"{what} takes one to three sizes, not {shown(value)}.")
    if min(sizes) < (0 if zero else 1):
        raise LaunchError(f"{what} is {shown(value)}, but each size must be at least 1.")
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


def _entries(value: Any, what: str) -> list[tuple[str, Any]]:
    try:
        entries = dict(() if value is None else value)  # MLX's lists of pairs work too.
    except (TypeError, ValueError):
        raise LaunchError(f"{what} must be a dict by name, not {shown(value)}.") from None
    return [(identifier(name, f"in {what},"), _plain(item)) for name, item in entries.items()]


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray | mx.array) and value.ndim == 0:
        return value.item()
    return int(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _define(name: str, value: Any) -> str:
    if isinstance(value, np.dtype | type | mx.Dtype) or (type(value) is str and value in BY_NAME):
        value = to_dtype(value, f"define {name!r}")
    elif isinstance(value, str):
        if "\n" in value or "\r" in value or value.rstrip().endswith("\\"):
            raise LaunchError(f"define {name!r} must be one line of Metal.")
    elif not isinstance(value, int | float):
        raise LaunchError(
            f"define {name!r} must be an int, a float, a bool, a dtype or a line of Metal,"
            f" not {shown(value)}."
        )
    elif isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise LaunchError(f"define {name!r} is {shown(value)}, which needs more than 64 bits.")
    return literal(value)

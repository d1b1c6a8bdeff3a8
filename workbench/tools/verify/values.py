"""Makes the contents of a trial's arrays, and views of them with other strides."""

import math
from collections.abc import Callable, Mapping

import mlx.core as mx
import numpy as np

Shape = tuple[int, ...]

EXAMPLE, LIKE = "the example's values", "values like the example's"
COUNTING, FALLING = "counting numbers", "falling numbers"
SIGNED, NEGATIVE, ZEROS, TIES = "values of both signs", "negative values", "zeros", "ties"
LARGE, FAR_BELOW, TINY = "large values", "large negative values", "tiny values"
NAN, INFINITY, CLUSTERED = "a NaN", "infinities", "values close to 3,000"
FINITE = NEGATIVE, ZEROS, TIES, SIGNED, LARGE, FAR_BELOW, TINY
HUGE = LARGE, FAR_BELOW, CLUSTERED, COUNTING, FALLING
DOUBTFUL = CLUSTERED, NAN, INFINITY  # Kernels that ship fail on these, so that is only a warning.
_NO_INDEX = -1, -100  # What marks a missing index or label.


def _with(specials: list[float], random: np.random.Generator, count: int) -> np.ndarray:
    values = random.normal(size=count)
    values[random.integers(count, size=len(specials))] = specials
    return values


# Large values overflow `exp`, and their squares a half. Those of a float would overflow in any
# kernel that is not written for them.
_FLOATS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    SIGNED: lambda random, n: random.normal(size=n),
    NEGATIVE: lambda random, n: -random.uniform(0.1, 4, n),
    ZEROS: lambda _, n: np.zeros(n),
    TIES: lambda random, n: random.choice([-1.25, 0.75, 2.25], n),
    LARGE: lambda random, n: random.choice([-1, 1], n) * 10 ** random.uniform(1.5, 3, n),
    FAR_BELOW: lambda random, n: -(10 ** random.uniform(2.1, 3, n)),
    TINY: lambda random, n: 1e-6 * random.normal(size=n),
    CLUSTERED: lambda random, n: 3000 + random.normal(size=n),  # As in E[x²] - E[x]².
    COUNTING: lambda _, n: np.arange(1.0, n + 1),
    FALLING: lambda _, n: np.arange(float(n), 0, -1),
    NAN: lambda random, n: _with([math.nan], random, n),
    INFINITY: lambda random, n: _with([math.inf, -math.inf], random, n),
}

# What may bring values that `assume=` refuses within it.
ADAPTATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"positive": np.abs, "sorted": np.sort}


class Refused(Exception):
    """The trial cannot be made, through no fault of the kernel."""


def resized(example: np.ndarray, shape: Shape) -> np.ndarray:
    """Cut or repeated along each axis."""
    for axis, length in enumerate(shape):
        example = example.take(np.arange(length), axis, mode="wrap")
    return np.array(example)


def _sample(example: np.ndarray) -> np.ndarray:
    return example.reshape(-1)[:: example.size // 4096 | 1]


def is_mask(example: np.ndarray) -> bool:
    sample = _sample(example)
    return not np.isfinite(sample).all() or set(np.unique(sample)[:3]) == {0, 1}


def is_sorted(example: np.ndarray) -> bool:
    """On purpose. An `arange` is only the handiest example."""
    if example.ndim != 1 or example.size < 4 or example.dtype.kind not in "iuf":
        return False
    steps = np.diff(example.astype(np.float64))
    even = (steps == 1).all() if example.dtype.kind != "f" else np.allclose(steps, steps[0], 1e-2)
    return bool((steps >= 0).all() and steps.any() and not even)


def may_repeat(example: np.ndarray) -> bool:
    """Not if it is sorted, or holds integers that are all different."""
    kind = example.dtype.kind
    is_distinct = kind in "iu" and np.unique(example).size == example.size
    return kind != "V" and not (is_distinct or is_sorted(example))


def floats(example: np.ndarray, shape: Shape, kind: str, random: np.random.Generator) -> np.ndarray:
    if example.dtype.kind == "c":
        real, imaginary = (floats(p, shape, kind, random) for p in (example.real, example.imag))
        values = real.astype(example.dtype)
        values.imag = imaginary
        return values
    count, sample = math.prod(shape), _sample(example)
    if is_mask(example):
        values = random.choice(sample, count)
    elif kind != LIKE:
        values = _FLOATS[kind](random, count)
    elif (low := sample.min()) == sample.max():
        values = low * random.uniform(0.5, 1, count) if low else random.uniform(0, 1, count)
    else:  # Between the example's values, so that few of them tie.
        distinct = np.unique(sample)
        places = random.uniform(0, distinct.size - 1, count)
        values = np.interp(places, np.arange(distinct.size), distinct)
    return (np.sort(values) if is_sorted(example) else values).astype(np.float32).reshape(shape)


def integers(
    example: np.ndarray,
    shape: Shape,
    kind: str,
    random: np.random.Generator,
    extents: Mapping[int, int],
    longest: int,
) -> np.ndarray:
    """Drawn from the example's own. They may be indices, so they shrink with what they could index.

    ``extents`` has each length and size as it was and as it is, and ``longest`` the largest size.
    """
    pool, count = example.reshape(-1), math.prod(shape)
    high, ordered = int(pool.max()), is_sorted(example)
    indices = example.dtype.kind != "b" and np.isin(pool[pool < 0], _NO_INDEX).all()
    if indices:
        limit = min(
            (now - (high < was) for was, now in extents.items() if high <= was), default=high
        )
        if not (pool := pool[pool <= min(limit, high)]).size:
            raise Refused("its integers may be indices, and none would be in range")
    distinct = indices and high < longest and 4 < example.size == np.unique(example).size
    if distinct and count > pool.size and (np.diff(example.reshape(-1)) != 1).any() and not ordered:
        raise Refused("the example's indices are all different, and there are too few of them")
    if distinct and count <= pool.size:
        values = random.choice(pool, count, replace=False)
    elif kind in (SIGNED, NEGATIVE) and not indices and example.dtype.kind == "i":
        top = high if kind == SIGNED else min(high, -1)
        values = random.integers(pool.min(), top, count, example.dtype, endpoint=True)
    else:
        least, most = pool.min(), pool.max()
        chosen = {
            NEGATIVE: pool[pool < 0],
            ZEROS: pool[pool == 0],
            TIES: np.array([least, most]),
            LARGE: np.array([most]),
            TINY: np.array([least]),
        }.get(kind, pool)
        values = random.choice(chosen if chosen.size else pool, count)
    if ordered:  # Offsets start where they did, and end where their data ends.
        values.sort()
        values[0] = pool[0]
        values[-1] = extents.get(high, pool[-1])
    return values.reshape(shape)


# The same values with other strides, and how a user would make that view.
LAYOUTS: dict[str, tuple[Callable[[mx.array], mx.array], str]] = {
    "transposed": (lambda a: mx.contiguous(a.T).T, "mx.contiguous({}.T).T"),
    "strided": (lambda a: mx.repeat(a, 2, -1)[..., ::2], "mx.repeat({}, 2, -1)[..., ::2]"),
    "offset": (
        lambda a: mx.pad(a, [(0, 0)] * (a.ndim - 1) + [(1, 0)])[..., 1:],
        "mx.pad({}, [(0, 0)] * {rows} + [(1, 0)])[..., 1:]",
    ),
    "reversed": (lambda a: mx.contiguous(a[::-1])[::-1], "mx.contiguous({}[::-1])[::-1]"),
}

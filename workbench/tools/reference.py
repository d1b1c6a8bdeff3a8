"""Compares what a kernel gave with what it should have given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.calls.buffer import Buffer
from workbench.core.dtypes import name_of
from workbench.errors import LaunchError

# Relative tolerances, wide enough for a sum taken in another order.
_RTOL = {"bfloat16": 2e-2, "float16": 4e-3, "float32": 1e-4, "complex64": 1e-4}
_RTOL_DOUBLE = 1e-9
_PLACES = 5
_CHUNK = 1 << 20  # Elements widened at a time.


@dataclass(frozen=True)
class Place:
    """An element that differs."""

    output: str
    index: tuple[int, ...]
    got: Any
    want: Any

    @property
    def label(self) -> str:
        return self.output + (str(list(self.index)) if self.index else "")

    def __str__(self) -> str:
        return f"{self.label} is {number(self.got)}, not {number(self.want)}"


@dataclass(frozen=True)
class Difference:
    """``count`` of ``size`` elements differ, unless a ``problem`` kept them from being compared."""

    largest: float = 0.0  # The largest absolute error. Infinite for a stray NaN or infinity.
    count: int = 0
    size: int = 0
    places: Sequence[Place] = ()  # The first few that differ.
    problem: str = ""

    @property
    def ok(self) -> bool:
        return not (self.count or self.problem)

    def summary(self, reference: str = "the reference") -> str:
        if self.problem:
            return self.problem
        error = f"largest error {self.largest:.4g}"
        if self.ok:
            return f"matches {reference} ({error if self.largest else 'exactly'})"
        verb = "differs" if self.count == 1 else "differ"
        return f"{self.count:,} of {self.size:,} elements {verb} from {reference} ({error})"

    def describe(self, reference: str = "the reference") -> str:
        return self.summary(reference) + (f": {self.places[0]}" if self.places else "")

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self.describe()


def difference(
    got: Any, want: Any, rtol: float | None = None, atol: float | None = None
) -> Difference:
    """Compare an output, or a tuple or dict of them, with a reference.

    A dict reference may name only some outputs. A scalar stands for every element. Integers must
    be equal, and NaNs and infinities in the same places. Floats may be ``atol + rtol * |want|``
    apart. By default ``rtol`` suits the coarser of the two dtypes, and ``atol`` is ``rtol`` times
    the reference's median size: sums that cancel pass, and tiny values still count.
    """
    for name, limit in (("rtol", rtol), ("atol", atol)):
        if limit is not None and not (isinstance(limit, Real) and limit >= 0):
            raise LaunchError(f"{name} must be a number that is not negative, not {limit!r}.")
    if isinstance(got, Mapping):
        outputs = dict(got)
    elif isinstance(got, tuple):
        outputs = {f"output {number}": array for number, array in enumerate(got)}
    else:
        outputs = {"out": got}

    if isinstance(want, Mapping):
        wanted = dict(want)
        if not isinstance(got, Mapping) and len(wanted) == len(outputs):
            outputs = dict(zip(wanted, outputs.values(), strict=True))
        if not wanted or wanted.keys() - outputs.keys():
            return Difference(
                problem=f"the reference names {list(wanted)}, but the outputs are {list(outputs)}"
            )
    elif len(outputs) == 1:
        boxed = isinstance(want, tuple | list) and len(want) == 1 and hasattr(want[0], "shape")
        wanted = dict.fromkeys(outputs, want[0] if boxed else want)
    elif isinstance(want, tuple | list) and len(want) == len(outputs):
        wanted = dict(zip(outputs, want, strict=True))
    else:
        return Difference(
            problem=f"there are {len(outputs)} outputs ({', '.join(outputs)}), so the reference"
            " must be a tuple of as many arrays, or a dict by name"
        )

    parts = [_compare(name, outputs[name], array, rtol, atol) for name, array in wanted.items()]
    return Difference(
        max((part.largest for part in parts), default=0.0),
        sum(part.count for part in parts),
        sum(part.size for part in parts),
        tuple(place for part in parts for place in part.places)[:_PLACES],
        "; ".join(part.problem for part in parts if part.problem),
    )


def as_numpy(value: Any) -> tuple[np.ndarray, str]:
    """The numbers in an array, `Buffer`, list or scalar, and the name of the dtype they had."""
    if isinstance(value, Buffer):
        value = value.array()
    if isinstance(value, mx.array):
        held = value.astype(mx.float32) if value.dtype == mx.bfloat16 else value
        return np.asarray(held), name_of(value.dtype)
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        array = np.asarray(None)
    if array.dtype.kind not in "biufc":
        raise LaunchError(f"a reference must be an array of numbers, not {type(value).__name__}.")
    return array, array.dtype.name


def _compare(name: str, got: Any, want: Any, rtol: float | None, atol: float | None) -> Difference:
    (got, got_type), (want, want_type) = as_numpy(got), as_numpy(want)
    shape = got.shape
    if want.shape != shape and want.ndim and not got.size == want.size == 1:
        return Difference(problem=f"{name} has shape {shape}, but its reference has {want.shape}")
    got, want = got.reshape(-1), np.broadcast_to(want.reshape(-1), got.size)
    if got.dtype.kind in "biu":
        rtol, atol = rtol or 0.0, atol or 0.0
    if rtol is None:
        rtol = max(_RTOL.get(dtype, _RTOL_DOUBLE) for dtype in (got_type, want_type))
    if atol is None:
        atol = rtol * _typical(want) + _spacing_at_zero(got.dtype)

    largest, count, places = 0.0, 0, list[Place]()
    for start in range(0, got.size, _CHUNK):
        a, b = got[start : start + _CHUNK], want[start : start + _CHUNK]
        with np.errstate(all="ignore"):
            error = _error(a, b)
            allowed = atol + rtol * np.abs(_widened(b))
            wrong = np.flatnonzero((error > allowed) | np.isinf(error))
        largest, count = max(largest, float(error.max())), count + wrong.size
        for i in wrong[: _PLACES - len(places)]:
            index = tuple(map(int, np.unravel_index(start + i, shape)))
            places.append(Place(name, index, a[i].item(), b[i].item()))
    return Difference(largest, count, got.size, tuple(places))


def _error(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    if got.dtype.kind in "biu" and want.dtype.kind in "biu":
        # A double cannot hold a 64-bit integer, but it can hold each half.
        (a, b), (c, d) = _halves(got), _halves(want)
        return np.abs((a - c) * 2.0**32 + (b - d))
    a, b = _widened(got), _widened(want)
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    if got.dtype.kind == "f" and want.dtype.kind != "c":
        same |= np.isinf(got) & (got == want.astype(got.dtype))  # Too large for the output's type.
    return np.where(same, 0.0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))


def _halves(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    wide = array if array.dtype == np.uint64 else array.astype(np.int64)
    return (wide >> 32).astype(np.float64), (wide & 0xFFFFFFFF).astype(np.float64)


def _widened(array: np.ndarray) -> np.ndarray:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _typical(values: np.ndarray) -> float:
    """The median size of the finite values that are not zero, from a sample of a large array."""
    sizes = np.abs(_widened(values[:: values.size // 65536 | 1]))
    sizes = np.sort(sizes[np.isfinite(sizes) & (sizes > 0)])
    return float(sizes[(sizes.size - 1) // 2]) if sizes.size else 0.0


def _spacing_at_zero(dtype: np.dtype) -> float:
    """What underflow may lose. GPUs flush subnormal floats to zero, but keep subnormal halves."""
    limits = np.finfo(dtype)
    return float(limits.smallest_subnormal if dtype == np.float16 else limits.smallest_normal)


def number(value: Any, digits: int = 7) -> str:
    return f"{value:.{digits}g}" if isinstance(value, float | complex) else str(value)

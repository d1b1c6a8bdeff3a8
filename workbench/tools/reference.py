"""Compares what a kernel gave with what it should have given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.calls.buffer import Buffer
from workbench.calls.texture import Texture, opaque
from workbench.calls.values import is_tensor, pixels_of, to_array
from workbench.core.dtypes import name_of
from workbench.errors import LaunchError

# Relative tolerances, wide enough for a sum taken in another order.
RTOL = {"bfloat16": 2e-2, "float16": 4e-3, "float32": 1e-4, "complex64": 1e-4}
_RTOL_DOUBLE = 1e-9
_FEW_ROUNDINGS = 5e-7  # Of a float32, in which kernels mostly compute.
_SAMPLE = 65536  # Elements from which the default tolerances are chosen.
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


@dataclass(frozen=True, repr=False)
class Difference:
    """``count`` of ``size`` elements differ, unless a ``problem`` kept them from being compared."""

    largest: float = 0.0  # The largest absolute error. Infinite for a stray NaN or infinity.
    count: int = 0
    size: int = 0
    places: Sequence[Place] = ()  # The first few that differ.
    problem: str = ""
    tolerances: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # rtol and atol.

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

    @property
    def verdict(self) -> str:
        return ("The result " if self.ok else "Mismatch: ") + self.summary()

    @property
    def tolerance(self) -> str:
        """In words. Empty if every element had to be equal."""
        several = len(self.tolerances) > 1
        parts = [
            f"rtol {rtol:.2g}, atol {atol:.2g}" + f" for {name}" * several
            for name, (rtol, atol) in self.tolerances.items()
            if rtol or atol
        ]
        return f"Tolerance: {'; '.join(parts)}" if parts else ""

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = self.verdict, *(f"  {place}" for place in self.places), self.tolerance
        return "\n".join(filter(None, lines))


def matches(
    got: Any, want: Any, rtol: float | None = None, atol: float | None = None
) -> Difference:
    """Compare an array, or a tuple or dict of them, with a reference, as ``--ref`` does.

    The result is true if they match, and prints where they do not. A dict reference may name only
    some outputs, and a number stands for every element. Integers must be equal, and NaNs and
    infinities in the same places. Floats may be ``atol + rtol * |want|`` apart. By default ``rtol``
    suits the coarser of the two dtypes, and ``atol`` what a sum that cancels may lose.
    """
    for name, limit in (("rtol", rtol), ("atol", atol)):
        if limit is not None and not (isinstance(limit, Real) and limit >= 0):
            raise LaunchError(f"{name} must be a number that is not negative, not {limit!r}.")
    try:
        pairs = paired(got, want)
    except Unpaired as error:
        return Difference(problem=str(error))
    parts = [_compare(name, *pair, rtol, atol) for name, pair in pairs.items()]
    return Difference(
        max((part.largest for part in parts), default=0.0),
        sum(part.count for part in parts),
        sum(part.size for part in parts),
        tuple(place for part in parts for place in part.places)[:_PLACES],
        "; ".join(part.problem for part in parts if part.problem),
        {name: limits for part in parts for name, limits in part.tolerances.items()},
    )


class Unpaired(ValueError):
    """The reference does not say which of its arrays belongs to which output."""


def paired(got: Any, want: Any) -> dict[str, tuple[Any, Any]]:
    """By name, each output that has a reference, and that reference."""
    if isinstance(got, Mapping):
        outputs = dict(got)
    elif isinstance(got, tuple) or (isinstance(got, list) and _are_arrays(got)):
        outputs = {f"output {number}": array for number, array in enumerate(got)}
    else:
        outputs = {"out": got}

    if isinstance(want, Mapping):
        wanted = dict(want)
        if not isinstance(got, Mapping) and len(wanted) == len(outputs):
            outputs = dict(zip(wanted, outputs.values(), strict=True))
        if not wanted or wanted.keys() - outputs.keys():
            raise Unpaired(
                f"the reference names {list(wanted)}, but the outputs are {list(outputs)}"
            )
    elif len(outputs) == 1:
        boxed = isinstance(want, tuple | list) and len(want) == 1 and _are_arrays(want)
        wanted = dict.fromkeys(outputs, want[0] if boxed else want)
    elif isinstance(want, tuple | list) and len(want) == len(outputs):
        wanted = dict(zip(outputs, want, strict=True))
    else:
        raise Unpaired(
            f"there are {len(outputs)} outputs ({', '.join(outputs)}), so the reference"
            " must be a tuple of as many arrays, or a dict by name"
        )
    return {n: (outputs[n], _with_alpha(array, outputs[n])) for n, array in wanted.items()}


def _with_alpha(want: Any, got: Any) -> Any:
    """A texture's reference may have three channels, as the array that made the texture may."""
    if isinstance(got, Texture) and got.channels == 4:
        colours = as_numpy(want)[0]
        if colours.shape == (*got.shape[:-1], 3):
            return np.insert(colours, 3, np.array(opaque(got.dtype)).astype(colours.dtype), -1)
    return want


def _are_arrays(items: Sequence[Any]) -> bool:
    kinds = mx.array | np.ndarray | Buffer
    return bool(items) and all(isinstance(item, kinds) or is_tensor(item) for item in items)


def as_numpy(value: Any, what: str = "a reference") -> tuple[np.ndarray, str]:
    """The numbers in an array, `Buffer`, list or scalar, and the name of the dtype they had."""
    if isinstance(value, Buffer):
        value = value.array()
    elif is_tensor(value):
        is_double = str(value.dtype) in ("torch.float64", "torch.complex128")
        value = value.numpy(force=True) if is_double else to_array(value, what)
    if isinstance(value, mx.array):
        held = value.astype(mx.float32) if value.dtype == mx.bfloat16 else value
        return np.asarray(held), name_of(value.dtype)
    try:
        array = np.asarray(pixels_of(value))
    except (TypeError, ValueError, RuntimeError):
        array = np.asarray(None)
    if array.dtype.kind not in "biufc":
        raise LaunchError(f"{what} must be an array of numbers, not {type(value).__name__}.")
    return array, array.dtype.name


def _compare(name: str, got: Any, want: Any, rtol: float | None, atol: float | None) -> Difference:
    (got, got_type), (want, want_type) = as_numpy(got), as_numpy(want)
    shape = got.shape
    if want.shape != shape and want.ndim and not got.size == want.size == 1:
        return Difference(problem=f"{name} has shape {shape}, but its reference has {want.shape}")
    got, want = got.reshape(-1), np.broadcast_to(want.reshape(-1), got.size)
    if got.dtype.kind in "biu":
        rtol, atol = rtol or 0.0, atol or 0.0
    if rtol is None or atol is None:
        step = want.size // _SAMPLE | 1
        samples = _widened(got[::step]), _widened(want[::step])
    if rtol is None:
        rtol = _relative(*samples, max(RTOL.get(t, _RTOL_DOUBLE) for t in (got_type, want_type)))
    if atol is None:
        atol = _absolute(*samples, rtol) + _spacing_at_zero(got.dtype)

    largest, count, places = 0.0, 0, list[Place]()
    for start in range(0, got.size, _CHUNK):
        a, b = got[start : start + _CHUNK], want[start : start + _CHUNK]
        error = _error(a, b)
        wrong = np.flatnonzero(_beyond(error, b, rtol, atol))
        largest, count = max(largest, float(error.max())), count + wrong.size
        for i in wrong[: _PLACES - len(places)]:
            index = tuple(map(int, np.unravel_index(start + i, shape)))
            places.append(Place(name, index, a[i].item(), b[i].item()))
    return Difference(largest, count, got.size, tuple(places), "", {name: (rtol, atol)})


def differing(got: np.ndarray, want: np.ndarray, rtol: float, atol: float) -> np.ndarray:
    return _beyond(_error(got, want), want, rtol, atol)


@np.errstate(all="ignore")
def _beyond(error: np.ndarray, want: np.ndarray, rtol: float, atol: float) -> np.ndarray:
    return (error > atol + rtol * np.abs(_widened(want))) | np.isinf(error)


@np.errstate(all="ignore")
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


def _relative(got: np.ndarray, want: np.ndarray, usual: float) -> float:
    """Whole numbers may not be out by one, if a float32 had the bits to show a fraction."""
    sizes = np.abs(want[np.isfinite(want) & (want != 0)])
    could_show = usual <= RTOL["float32"] and np.count_nonzero(sizes < 2**20) >= 16
    if could_show and sizes.max() <= 2**22 and _are_whole(got, want):
        return min(usual, 0.25 / float(sizes.max()))
    return usual


def _absolute(got: np.ndarray, want: np.ndarray, rtol: float) -> float:
    """What a sum may lose where its terms cancel. Only its neighbours tell how large they were."""
    sizes = np.sort(np.abs(want[np.isfinite(want) & (want != 0)]))
    if not sizes.size:
        return 0.0
    median = sizes[(sizes.size - 1) // 2]
    # Results of both signs, or many zeros as after a ReLU, show that terms can cancel.
    signs = np.sign([want.real, want.imag])
    if {-1, 1} <= set(np.unique(signs)) or sizes.size < 0.9 * want.size or want.imag.any():
        share, small, least = 1.0, sizes[sizes.size // 10], _FEW_ROUNDINGS * median
    else:
        share, small, least = 0.1, sizes[min(sizes.size // 100 + 1, sizes.size - 1)], 0.0
    # Where sizes span many decades, the median would excuse losing all the small values.
    atol = min(share * rtol * median, max(small / 2, least))
    return float(min(atol, 0.5) if sizes[-1] <= 2**24 and _are_whole(got, want) else atol)


def _are_whole(*arrays: np.ndarray) -> bool:
    """A float adds and multiplies whole numbers exactly, so there was no rounding to allow for."""
    return all(np.array_equal(array, np.round(array), equal_nan=True) for array in arrays)


def _spacing_at_zero(dtype: np.dtype) -> float:
    """What underflow may lose. GPUs flush subnormal floats to zero, but keep subnormal halves."""
    limits = np.finfo(dtype)
    return float(limits.smallest_subnormal if dtype == np.float16 else limits.smallest_normal)


def number(value: Any, digits: int = 7) -> str:
    return f"{value:.{digits}g}" if isinstance(value, float | complex) else str(value)

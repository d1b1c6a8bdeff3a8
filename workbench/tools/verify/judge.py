"""Tells a wrong result from one that differs only as a right kernel's may.

`wb.matches` sees two results. Here the reference can be asked again: in float32, and on inputs
that are a rounding away. What that changes is no fault of the kernel.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.core.dtypes import name_of
from workbench.tools.reference import RTOL, Difference, as_numpy, matches
from workbench.tools.verify import values
from workbench.tools.verify.example import FLOATS, Example, Trial
from workbench.tools.verify.subject import for_reference

Results = Mapping[str, Any]

_NUDGES = 12
_FEW_ROUNDINGS = 5e-7  # Of a float32 near 1.
_HALF_MAX = 65504.0
_MANY = 128  # Results, which are not all small by chance.


@dataclass
class Judge:
    example: Example
    reference: Callable[[tuple], Results]
    rtol: float | None
    atol: float | None
    grad: bool
    scales: Mapping[str, float] = field(default_factory=dict)  # Of the example's results.
    is_finite: bool = True  # Whether those are.

    def difference(self, trial: Trial, got: Results, want: Results) -> tuple[Difference, bool]:
        """How the results differ, and whether only the accuracy of tiny ones is at stake."""
        first = matches(got, want, self.rtol, self.atol)
        if first or first.problem:
            return first, False
        dtypes = [trial.dtype, *(array.dtype for array in self.example.arrays), mx.float32]
        # A kernel may round to the coarsest type that it is given.
        coarsest = max(RTOL[name_of(dtype)] for dtype in dtypes if dtype and dtype in FLOATS)
        nudges = (self._nudge(seed, self._share(coarsest)) for seed in range(_NUDGES))
        wide, *nudged = (self._ask(trial, change) for change in (widened, *nudges))
        found = []
        for name in want:
            others = [run.get(name) for run in (wide, *nudged)]
            found.append(self._compare(trial, name, got[name], want[name], others, coarsest))
        return min(found, key=lambda pair: (pair[0].ok, pair[1]))

    def _compare(
        self, trial: Trial, name: str, given: Any, wanted: Any, others: list, coarsest: float
    ) -> tuple[Difference, bool]:
        got, plain = as_numpy(given)[0], as_numpy(wanted)[0]
        plain = np.broadcast_to(plain.reshape(-1), got.size).reshape(got.shape)
        want, *runs = (_shaped(other, plain) for other in others)
        is_float, share = got.dtype.kind in "fc", self._share(coarsest)
        rtol = matches(given, wanted, self.rtol).tolerances["out"][0]
        rtol = max(rtol, coarsest) if is_float and self.rtol is None else rtol
        atol = matches(given, want, rtol, self.atol).tolerances["out"][1]
        with np.errstate(all="ignore"):
            a, b, own, near = (np.array(x, complex) for x in (got, want, plain, runs))
            error = np.abs(a - b)
            spread = np.ptp(near.real, axis=0) + np.ptp(near.imag, axis=0)
            allowed = atol + rtol * np.abs(b) + 4 * spread + 2 * np.abs(own - b)
            # A double drops an integer's low bits, so there only a jump of the reference counts.
            fine = (got == plain) | (error <= allowed if is_float else spread > 0)
            if trial != self.example.itself and trial.values not in (values.NAN, values.INFINITY):
                # The reference has no answer either, unless it means an infinity, as in a mask.
                meant = np.isinf(b) & (own == b) & (near == b).all(axis=0)
                fine |= ~np.isfinite(allowed) & (~meant | self._may_overflow(trial))
            if got.dtype == np.float16 and trial.values in (values.LARGE, values.FAR_BELOW):
                # A nudge shows how large a sum's terms are. Those of a half may overflow.
                fine |= ~np.isfinite(got) & (share * np.abs(b) + 2 * spread > share * _HALF_MAX)
            if got.dtype.kind in "iu" and trial != self.example.itself:
                fine |= (b.real < np.iinfo(got.dtype).min) | (b.real > np.iinfo(got.dtype).max)
            slight = False
            if is_float and self.atol is None and trial != self.example.itself:
                if trial.values == values.TINY and coarsest == RTOL["float32"]:
                    slight = bool((fine | (error <= allowed + _FEW_ROUNDINGS)).all())
                else:
                    fine |= error <= allowed + self._floor(trial, name, rtol, want)
        return matches({name: given}, {name: np.where(fine, got, want)}, rtol, atol), slight

    def _may_overflow(self, trial: Trial) -> bool:
        """Whether a plain reference may, or divide by zero, where a careful kernel does not."""
        is_longer = np.greater(trial.lengths, self.example.sizes.free).any()
        is_extreme = trial.values in (*values.HUGE, values.ZEROS, values.TINY)
        return is_extreme or (self.is_finite and bool(is_longer))

    def _share(self, coarsest: float) -> float:
        """By how much of itself a nudge moves a value."""
        return min(coarsest, 1 if self.rtol is None else self.rtol) / 8

    def _floor(self, trial: Trial, name: str, rtol: float, want: np.ndarray) -> float:
        """What rounding inside a formula loses, as in `1 + tanh(x)` or `x - logsumexp(x)`."""
        if trial.values in values.HUGE:
            return 8 * rtol
        # A long softmax has smaller results than the example's, and smaller errors.
        own = scale_of(want) if trial.values == values.LIKE and want.size > _MANY else 1.0
        return rtol / 2 * min(self.scales.get(name, 1.0), own, 1.0)

    def _nudge(self, seed: int, share: float) -> Callable[[str, Any], Any]:
        """Moves each float by up to that share of itself."""
        random = np.random.default_rng(seed)
        names = {array.name for array in self.example.varied if array.is_float}

        def nudge(name: str, value: Any) -> Any:
            if name not in names:
                return widened(name, value)
            data = as_numpy(value)[0]
            data = data.astype(np.complex64 if data.dtype.kind == "c" else np.float32)
            if self.grad:  # At a tie or a kink, the gradient of either side will do.
                noise = random.uniform(-1, 1, data.shape)
                moved = np.where(data == 0, 1e-12 * noise, data * (1 + share * noise))
            else:  # Ties stay ties, since they must break as the reference's do.
                distinct, places = np.unique(data, return_inverse=True)
                noise = random.uniform(-1, 1, distinct.size)[places].reshape(data.shape)
                moved = data * (1 + share * noise)
            moved = np.asarray(moved, data.dtype)
            return mx.array(moved) if isinstance(value, mx.array) else moved

        return nudge

    def _ask(self, trial: Trial, change: Callable[[str, Any], Any]) -> Results:
        args = self.example.each(for_reference, self.example.arguments(trial._replace(layout="")))
        with suppress(Exception):  # Then its first answer stands.
            return self.reference(self.example.each(change, args))
        return {}


def widened(_: str, value: Any) -> Any:
    """MLX's own sums of halves are no more accurate than a kernel's."""
    if isinstance(value, mx.array) and value.dtype in FLOATS:
        return value.astype(mx.float32)
    is_half = isinstance(value, np.ndarray) and value.dtype == np.float16
    return value.astype(np.float32) if is_half else value


def scale_of(value: Any) -> float:
    sizes = np.abs(as_numpy(value)[0].astype(np.complex128))
    return float(sizes[np.isfinite(sizes)].max(initial=0)) or 1.0


def _shaped(value: Any, otherwise: np.ndarray) -> np.ndarray:
    array = otherwise if value is None else as_numpy(value)[0]
    return array.reshape(otherwise.shape) if array.size == otherwise.size else otherwise

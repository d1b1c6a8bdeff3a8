"""Cases, the checks that they make, and how far a result may be from the right one."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from workbench.engines.base import Device
from workbench.errors import WorkbenchWarning
from workbench.tools.reference import as_numpy

METAL = Path(__file__).parent / "metal"


class Check(NamedTuple):
    name: str
    problem: str = ""  # Empty if it passed.

    def __str__(self) -> str:
        return f"{self.name}: {self.problem or 'ok'}"


Checks = Iterator[Check]


@dataclass(frozen=True)
class Case:
    """A kernel or a few, and the checks on what they give."""

    name: str
    function: Callable[..., Checks]
    arguments: tuple[Any, ...] = ()

    def run(self, device: Device | str) -> list[Check]:
        """Never raises: on a device that nobody has tried, any error belongs in the report."""
        checks: list[Check] = []
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore", WorkbenchWarning)
            try:
                checks.extend(self.function(str(device), *self.arguments))
            except Exception as error:
                checks.append(Check("stopped", f"{type(error).__name__}: {error}"))
        return checks or [Check("stopped", "the case checked nothing")]


REGISTERED: list[Case] = []


def case(name: str, *variants: str) -> Callable[[Callable[..., Checks]], Callable[..., Checks]]:
    """Register a function of the device, or one case for each variant, which it also takes."""

    def register(function: Callable[..., Checks]) -> Callable[..., Checks]:
        each = [Case(f"{name}/{variant}", function, (variant,)) for variant in variants]
        REGISTERED.extend(each or [Case(name, function)])
        return function

    return register


class Format(NamedTuple):
    """A floating-point format."""

    digits: int
    smallest: float  # Normal number.
    overflow: float  # The power of two past the largest.

    @property
    def largest(self) -> float:
        return self.overflow * (1 - 2.0**-self.digits)

    def ulp(self, x: Any) -> np.ndarray:
        size = np.clip(np.abs(x), self.smallest, self.largest)
        return np.ldexp(1.0, np.frexp(size)[1] - self.digits)

    def round(self, x: Any) -> np.ndarray:
        nearest = np.rint(x / self.ulp(x)) * self.ulp(x)
        return np.where(np.abs(nearest) > self.largest, np.copysign(np.inf, x), nearest)


FORMATS = {
    "float": Format(24, 2.0**-126, 2.0**128),
    "half": Format(11, 2.0**-14, 2.0**16),
    "bfloat": Format(8, 2.0**-126, 2.0**128),
}


def close(got: np.ndarray, want: np.ndarray, format: Format, ulps: float, atol: Any) -> np.ndarray:
    """Where ``got`` is ``want`` rounded, or within the tolerance. A subnormal may be flushed."""
    limit = format.overflow
    error = np.abs(np.clip(got, -limit, limit) - np.clip(want, -limit, limit))
    near = (error < ulps * format.ulp(want) + atol) & np.isfinite(want)
    flushed = (got == 0) & (np.abs(want) < format.smallest)
    return (got == format.round(want)) | (np.isnan(got) & np.isnan(want)) | near | flushed


def verdict(name: str, right: np.ndarray, **shown: np.ndarray) -> Check:
    """Passes if all is ``right``. If not, it quotes each of ``shown`` at the first wrong place."""
    wrong = np.argwhere(~np.atleast_1d(right))
    if not len(wrong):
        return Check(name)
    at = tuple(wrong[0].tolist())
    values = ", ".join(f"{key} {_number(np.atleast_1d(a)[at])}" for key, a in shown.items())
    return Check(name, f"{len(wrong)} of {right.size} wrong; at {list(at)}: {values}")


def _number(value: Any) -> str:
    return f"{value:.9g}" if isinstance(value, float | np.floating) else str(value)


def equal(name: str, got: Any, want: Any, tolerance: float = 0) -> Check:
    got, want = (as_numpy(a)[0] if isinstance(a, mx.array) else np.asarray(a) for a in (got, want))
    if want.ndim and got.shape != want.shape:
        return Check(name, f"got shape {got.shape}, expected {want.shape}")
    want = np.broadcast_to(want, got.shape)
    right = np.abs(got - want) <= tolerance if tolerance else got == want
    return verdict(name, right, got=got, expected=want)


def metal(name: str) -> str:
    return (METAL / f"{name}.metal").read_text(encoding="utf-8")

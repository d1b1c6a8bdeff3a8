"""`k.bench`: a kernel's time, and how near that is to what the device can do."""

import math
import os
import warnings
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal

from workbench.calls.call import Call
from workbench.calls.values import shown
from workbench.core import spelling, units
from workbench.engines.base import Device
from workbench.errors import LaunchError, WorkbenchWarning
from workbench.tools.bench import sampling, staging
from workbench.tools.bench.peaks import Peaks, peaks

_ABOVE = 1.15  # Of a roof: more than the noise in measuring it.
_NEAR = 0.3  # Of a roof. Further below it, something else holds the kernel back too.


@dataclass(frozen=True, repr=False)
class Timing(sampling.Sampled):
    """The seconds that one run takes."""

    name: str
    device: Device
    samples: tuple[float, ...]  # Each is the mean of a batch of runs.
    wall_time: bool  # True for Python code, whose wait is timed. A kernel has its device's clock.
    nbytes: float
    flops: float | None
    peaks: Peaks
    warnings: tuple[str, ...] = ()  # Why the time may not be that of the work that was meant.
    _remarks: tuple[str, ...] = ()
    _skips_work: bool = False  # Whether it probably skips its work, so that rates would flatter it.
    _flags: Collection[str] = field(default_factory=spelling.flags.get)  # It may be shown later.

    @property
    def gb_per_s(self) -> float:
        return self.nbytes / self.median / 1e9

    @property
    def gflop_per_s(self) -> float | None:
        return self.flops and self.flops / self.median / 1e9

    @property
    def bound(self) -> Literal["memory", "arithmetic", "launch"]:
        # A wall time holds the launch, and the device's own time does not.
        if self._is_idle or self.median < self.peaks.launch * (2 if self.wall_time else 1):
            return "launch"
        memory, arithmetic = self._shares()
        return "memory" if memory >= (arithmetic or _NEAR) else "arithmetic"

    @property
    def verdict(self) -> str:
        memory, arithmetic = self._shares()
        if self._skips_work:
            return "No verdict: this launch probably does not do the work that was meant."
        if self._is_idle:
            return "No verdict: it makes no MLX array and uses no Buffer, so this is Python's time."
        if self.bound == "launch":
            return (
                "Bound by launch: the launch overhead dominates, at"
                f" {units.seconds(self.peaks.launch)} for an empty kernel."
                " Give each launch more work, or merge kernels."
            )
        if self.bound == "arithmetic" and not arithmetic:
            return (
                f"Probably bound by arithmetic: it moves its arrays at {percent(memory)} of the"
                f" speed of a copy. Give {self._spelt('flops=')} to place it on the roofline."
            )
        share, of = max((memory, "the speed of a copy"), (arithmetic, "peak multiply-adds"))
        profile = self._spelt("k.profile", "--profile")
        far = f" That is far below the roof: {profile} shows any traffic that a kernel wastes."
        return f"Bound by {self.bound}, at {percent(share)} of {of}." + far * (share < _NEAR)

    @property
    def notes(self) -> tuple[str, ...]:
        """What to keep in mind when reading the figures."""
        memory, arithmetic = self._shares()
        notes = [*self._remarks, *noise(self.samples)]
        if self._skips_work:
            return tuple(notes)
        if memory > _ABOVE:
            notes.append(
                "That is faster than a copy: the kernel reads more than it writes, its arrays stay"
                " in a cache between runs, or it touches only a part"
                f" ({self._spelt('nbytes=')} says how much)."
            )
        if arithmetic > _ABOVE:
            notes.append(
                "That is above the peak for float32 multiply-adds. Half precision and matrix"
                f" units can be; otherwise check {self._spelt('flops=')}."
            )
        return tuple(notes)

    def __repr__(self) -> str:
        facts = "; ".join(f"{label} {value}" for label, value in self._facts().items())
        cautions = [f"Warning: {warning}" for warning in self.warnings]
        head = f"{self.name} on {self.device} ({self.device.name})"
        return "\n".join([head, *cautions, facts, self.verdict, *self.notes])

    @property
    def _is_idle(self) -> bool:
        return not (self.nbytes or self.flops)

    def _status(self) -> str:
        if self._is_idle:
            return ""
        is_guess = self.bound == "arithmetic" and not self.flops
        return "probably " * is_guess + f"bound by {self.bound}"

    def _spelt(self, python: str, flag: str = "") -> str:
        with spelling.with_flags(self._flags):
            return spelling.spelt(python, flag)

    def _shares(self) -> tuple[float, float]:
        arithmetic = (self.gflop_per_s or 0) / self.peaks.gflop_per_s
        return self.gb_per_s / self.peaks.gb_per_s, arithmetic

    def _facts(self) -> dict[str, str]:
        memory, arithmetic = self._shares()
        facts = {clock_name(self.wall_time): units.seconds(self.median)}
        if len(self.samples) > 1:
            facts["spread"] = f"{percent(self.spread)} over {len(self.samples)} samples"
        if self._skips_work:
            return facts
        if self.nbytes:
            share = f"{memory:,.1f}× a copy" if memory > _ABOVE else f"{percent(memory)} of peak"
            facts["memory"] = f"{units.rate(self.gb_per_s * 1e9)}, {share}"
        if self.gflop_per_s:
            speed = units.rate(self.gflop_per_s * 1e9, "FLOP")
            facts["arithmetic"] = f"{speed}, {percent(arithmetic)} of peak"
        return facts


def bench(
    call: Call,
    flops: float | None = None,
    nbytes: float | None = None,
    budget: float | None = None,
    fresh: bool | None = None,
) -> Timing:
    engine, launch = call
    flops, nbytes = positive(flops, "flops"), positive(nbytes, "nbytes")
    budget = positive(budget, "budget") or sampling.BUDGET
    problems = [*launch.warnings]
    if launch.body and (unwritten := staging.first_run(call)[2]):
        problems.append(unwritten)
    with closing(staging.stage(call, fresh)) as staged:
        samples = sampling.measure(staged, budget)
    for problem in problems[:1]:
        warnings.warn(f"{launch.name}: {problem}", WorkbenchWarning, stacklevel=3)
    work = nbytes or staging.bytes_of(launch), flops, peaks(engine)
    cautions = (*problems, *engine.slowdowns())
    remarks = busy(), bool(launch.warnings)
    return Timing(launch.name, engine.device, samples, False, *work, cautions, *remarks)


def busy() -> tuple[str, ...]:
    """Steady competition slows every sample alike, so their spread would not show it."""
    load, cores = os.getloadavg()[0], os.cpu_count() or 1
    if load <= cores + 1:
        return ()
    return (f"The machine is busy (load {load:.0f} on {cores} cores), which slows the CPU's work.",)


def noise(samples: Sequence[float]) -> tuple[str, ...]:
    if (spread := sampling.spread(samples)) <= sampling.NOISY:
        return ()
    return (
        f"The machine is noisy: the middle half of the samples spans {percent(spread)} of the"
        f" median, and the fastest took {units.seconds(min(samples))}. Stop other work.",
    )


def clock_name(wall_time: bool) -> str:
    return "wall time" if wall_time else "kernel time"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.0995 else f"{share:.1%}"


def positive(value: Any, name: str, endless: bool = False) -> float | None:
    """A number that a tool takes, or None if it is not given."""
    if value is None:
        return None
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    valid = isinstance(number, Real) and not isinstance(number, bool) and float(number) > 0
    if not valid or (number == math.inf and not endless):
        raise LaunchError(f"{name} must be a positive number, not {shown(value)}.")
    return float(number)

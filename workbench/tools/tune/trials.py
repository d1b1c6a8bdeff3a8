"""Compiles, checks and times single configurations for the tuner."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.calls.buffer import Buffer
from workbench.calls.call import Bindable, Call
from workbench.calls.launch_rules import parameters
from workbench.calls.options import Options
from workbench.core.arguments import InPlace, Resident, Storage
from workbench.core.spelling import spelt
from workbench.engines.base import Engine, Staged
from workbench.errors import CompileError, KernelFault, LaunchError, WorkbenchError
from workbench.tools.bench import sampling, staging
from workbench.tools.reference import as_numpy, matches
from workbench.tools.tune.safety import Safety
from workbench.tools.tune.space import Point

FIRST_TIMEOUT = 10.0  # Seconds, until a configuration has been right.
LEAST_TIMEOUT = 2.0
_PATIENCE = 30  # After that, how many times the quickest first run a trial may take.
_SAMPLES = 5
_SEVERAL = Mapping, tuple, list
_PLAINLY_SLOW = 1.5  # Times the best so far.


class Rejected(Exception):
    """A configuration that will not do."""


class Trials:
    """Holds what all trials share: the arguments, the reference, and how long to wait."""

    def __init__(self, kernel: Bindable, args: tuple, options: Options, settings: Options) -> None:
        self._kernel, self._args = kernel, args
        self._reference, self._verify = settings["reference"], settings["verify"]
        self._tolerances = settings["rtol"], settings["atol"]
        self._fresh, self.safety = settings["fresh"], Safety(settings["check"])
        matches(0.0, 0.0, *self._tolerances)
        if not callable(self._verify or len):
            raise LaunchError("verify must be a function that takes the results, by name.")
        if callable(self._reference):
            names = options.keys() & parameters(self._reference)[len(args) :]
            named = {name: staging.for_function(options[name]) for name in names}
            self._reference = self._reference(*map(staging.for_function, args), **named)
        self._reference = _on_host(self._reference)
        self._given = self._reference is not None
        self._quickest: float | None = None
        self._copies: dict[Storage, np.ndarray] = {}
        self._held: dict[Engine, int] = {}
        self._faulted = False
        self._outputs: set[str] = set()  # Arguments to clear before a check.
        self.warnings: tuple[str, ...] = ()
        self.wall_time = False
        self.first_error: Exception | None = None

    def compile(self, options: Mapping[str, Any]) -> None:
        """Any thread may call this. What it builds is found again in the engine's caches."""
        call = self._kernel._bind(*self._args, **options)
        call.engine.prepare(call.with_threads()._replace(hot=True))

    def call(self, options: Mapping[str, Any]) -> Call:
        """With a timeout, and on copies of the Buffers, which a fault on a card would lose."""
        call = self._kernel._bind(*self._args, **options)
        self._held.setdefault(call.engine, call.engine.usage().buffers)
        buffers = [a for a in call.launch.arguments if isinstance(a, Resident)]
        for storage in {buffer.storage for buffer in buffers} - self._copies.keys():
            self._copies[storage] = storage.snapshot()
        if options.get("timeout") is None:
            patience = self._quickest and max(LEAST_TIMEOUT, _PATIENCE * self._quickest)
            call = call.changed(timeout=float(f"{patience or FIRST_TIMEOUT:.3g}"))
        return call.with_arguments(
            InPlace(b.name, b.view(self._copies[b.storage]), b.dtype, b.writable) for b in buffers
        )

    def check(self, call: Call, point: Point) -> float:
        """Run once, and return the seconds. The first that runs safely may become the reference."""
        launch = call.launch
        results, seconds, unwritten = staging.first_run(_cleared(call, self._outputs))
        if unwritten:
            raise Rejected(f"wrong: {unwritten}")
        if self._verify and not self._verify(results):
            raise Rejected("wrong: verify= did not accept its results.")
        if self._reference is None and not self._verify:
            self.check_safety(call, point)
            self._reference = results or None
        elif self._reference is not None:
            if len(results) > 1 and not (launch.body or isinstance(self._reference, _SEVERAL)):
                self._name_reference(call, results)
            found = matches(results, self._reference, *self._tolerances)
            if found.problem and self._given and self._quickest is None:
                reference = spelt("reference=", "--ref")
                raise BadReference(f"{reference} does not fit {launch.name}: {found.problem}.")
            if not found:
                which = "the reference" if self._given else "the first configuration that ran"
                raise Rejected(f"wrong: {found.describe(which)}")
        if self._quickest is None or self.warnings:
            self._find_outputs(call, results)
        self._quickest = max(min(seconds, self._quickest or seconds), 1e-9)
        return seconds

    def check_safety(self, call: Call, point: Point) -> None:
        if fault := self.safety.fault(point, call):
            raise Rejected(fault)

    def stage(self, call: Call) -> Staged:
        staged = staging.stage(call, self._fresh)
        self.wall_time = staged.wall_time
        return staged

    def run(self, call: Call, point: Point, best: float | None) -> sampling.Samples:
        """Check it, then take a few samples, or fewer as soon as it is plainly slow."""
        cold = self.check(call, point)
        if best and cold > max(10 * best, 0.3):
            return (cold,)
        with closing(self.stage(call)) as staged:
            sampler = sampling.Sampler(staged)
            sampler.sample()
            samples = [sampler.calibrate()]
            while len(samples) < _SAMPLES:
                if best and len(samples) > 1 and min(samples) > _PLAINLY_SLOW * best:
                    break
                samples.append(sampler.sample())
        return tuple(samples)

    @contextmanager
    def rejecting(self, reject: Callable[[str], None]) -> Iterator[None]:
        """Turn whatever is one configuration's fault into a reason."""
        try:
            yield
        except BadReference as error:
            raise LaunchError(str(error)) from None
        except (Rejected, WorkbenchError) as error:
            if isinstance(error, LaunchError) and error.wrong_call and not self._quickest:
                raise  # No other configuration would do better.
            self.first_error = self.first_error or error
            self._faulted |= isinstance(error, KernelFault)
            reject(reason(error))

    def losses(self, interrupted: bool) -> list[str]:
        """A reset frees all of a card's memory. Put back what can be, and say so."""
        notes = []
        for engine, held in self._held.items():
            if (self._faulted or interrupted) and held and not engine.usage().buffers:
                note = f"{engine.device} was reset to stop a trial, so its Buffers were lost."
                try:
                    for storage, copy in self._copies.items():
                        storage.write(copy.data)
                    restored = " Those given to tune have been restored." * bool(self._copies)
                except LaunchError:
                    restored = ""
                notes.append(note + restored)
        return notes

    def _name_reference(self, call: Call, results: Mapping[str, Any]) -> None:
        """One array stands for the one argument that changes, among those that are not const."""
        if not (changed := _changed(call, results)):
            raise Rejected(
                f"wrong: it changes none of {', '.join(results)}. If one already holds the answer,"
                " name it, as in reference={'out': answer}."
            )
        if len(changed) == 1:
            self._reference = {changed[0]: self._reference}

    def _find_outputs(self, call: Call, results: Mapping[str, Any]) -> None:
        """After an earlier launch the arrays hold the answer, and doing nothing would pass.

        An array that may be cleared without changing the results is an output, and is cleared.
        """
        if call.launch.outputs or _changed(call, results):
            return
        for name in (name for name, array in results.items() if array.any()):
            with self.rejecting(lambda _: None):
                again = staging.first_run(_cleared(call, {name}))[0]
                if matches(again, results, *self._tolerances):
                    self._outputs.add(name)
        warning = (
            "the kernel leaves these arguments as they were, so a wrong configuration could pass."
            " Tune on data that it changes."
        )
        self.warnings = () if self._outputs else (warning,)


class BadReference(Exception):
    """No configuration could match it."""


def reason(error: Exception) -> str:
    if isinstance(error, CompileError):
        place = f"{error.file}, line {error.line}: " if error.line else ""
        return f"does not compile: {place}{error.message}"
    if isinstance(error, KernelFault):
        return f"{'hangs' if error.timed_out else 'faults'}: {error}"
    return str(error) if isinstance(error, Rejected) else f"cannot launch: {error}"


def _changed(call: Call, results: Mapping[str, Any]) -> list[str]:
    with closing(call.stage()) as staged:
        return [n for n, old in staged.results().items() if not matches(old, results[n], 0, 0)]


def _cleared(call: Call, names: set[str]) -> Call:
    return call.with_arguments(a.cleared() for a in call.launch.arguments if a.name in names)


def _on_host(reference: Any) -> Any:
    """Evaluated, and out of any Buffer, which a fault could lose."""
    if isinstance(reference, Mapping):
        return {name: _on_host(item) for name, item in reference.items()}
    if isinstance(reference, tuple | list) and any(hasattr(item, "shape") for item in reference):
        return type(reference)(map(_on_host, reference))
    if isinstance(reference, Buffer):
        return reference.array()
    if isinstance(reference, mx.array):
        mx.eval(reference)
    elif reference is not None:
        as_numpy(reference)
    return reference

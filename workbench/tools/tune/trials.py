"""Compiles, checks and times single configurations for the tuner."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.core.launch import InPlace, Launch, Output, Resident, Storage
from workbench.engines.base import Engine, Plan, Staged
from workbench.errors import CompileError, KernelFault, LaunchError, WorkbenchError
from workbench.tools.bench import sampling, staging
from workbench.tools.reference import as_numpy, difference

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

    def __init__(self, plan: Plan, args: tuple, settings: Mapping[str, Any]) -> None:
        self._plan, self._args = plan, args
        self._reference, self._verify = settings["reference"], settings["verify"]
        self._tolerances = settings["rtol"], settings["atol"]
        self._fresh = settings["fresh"]
        difference(0.0, 0.0, *self._tolerances)
        if not callable(self._verify or len):
            raise LaunchError("verify must be a function that takes the results, by name.")
        if callable(self._reference):
            self._reference = self._reference(*map(staging.for_function, args))
        self._reference = _on_host(self._reference)
        self._given = self._reference is not None
        self._quickest: float | None = None
        self._copies: dict[Storage, staging.HostCopy] = {}
        self._held: dict[Engine, int] = {}
        self._faulted = False
        self._outputs: set[str] = set()  # Arguments to clear before a check.
        self.doubts: tuple[str, ...] = ()
        self.wall_time = False
        self.first_error: Exception | None = None

    def compile(self, options: Mapping[str, Any]) -> None:
        """Any thread may call this. What it builds is found again in the engine's caches."""
        engine, launch = staging.planned(self._plan, self._args, options)
        engine.prepare(launch)

    def planned(self, options: Mapping[str, Any]) -> tuple[Engine, Launch]:
        """A launch from host copies of the Buffers, which is stopped if it hangs."""
        engine, launch = staging.planned(self._plan, self._args, options)
        self._held.setdefault(engine, engine.usage().buffers)
        arguments = []
        for argument in launch.arguments:
            if type(argument) is Resident:
                if argument.storage not in self._copies:
                    self._copies[argument.storage] = staging.HostCopy(argument.storage)
                argument = argument._replace(storage=self._copies[argument.storage])
            arguments.append(argument)
        patience = self._quickest and max(LEAST_TIMEOUT, _PATIENCE * self._quickest)
        timeout = float(f"{patience or FIRST_TIMEOUT:.3g}")
        if options.get("timeout") is None:
            launch = launch._replace(timeout=timeout)
        return engine, launch._replace(arguments=tuple(arguments))

    def check(self, engine: Engine, launch: Launch) -> float:
        """Run once, and return the seconds. The first that runs may become the reference."""
        results, seconds, unwritten = staging.first_run(engine, _cleared(launch, self._outputs))
        if unwritten:
            raise Rejected(f"wrong: {unwritten}")
        if self._verify and not self._verify(results):
            raise Rejected("wrong: verify= did not accept its results.")
        if self._reference is None and not self._verify:
            self._reference = results or None
        elif self._reference is not None:
            if len(results) > 1 and not (launch.body or isinstance(self._reference, _SEVERAL)):
                self._name_reference(engine, launch, results)
            found = difference(results, self._reference, *self._tolerances)
            if found.problem and self._given and self._quickest is None:
                raise BadReference(f"reference= does not fit {launch.name}: {found.problem}.")
            if not found:
                which = "the reference" if self._given else "the first configuration that ran"
                raise Rejected(f"wrong: {found}".replace("the reference", which))
        if self._quickest is None or self.doubts:
            self._find_outputs(engine, launch, results)
        self._quickest = max(min(seconds, self._quickest or seconds), 1e-9)
        return seconds

    def stage(self, engine: Engine, launch: Launch) -> Staged:
        staged = staging.stage(engine, launch, self._fresh)
        self.wall_time = staged.wall_time
        return staged

    def run(self, options: Mapping[str, Any], best: float | None) -> sampling.Samples:
        """Check it, then take a few samples, or fewer as soon as it is plainly slow."""
        engine, launch = self.planned(options)
        cold = self.check(engine, launch)
        if best and cold > max(10 * best, 0.3):
            return (cold,)
        with closing(self.stage(engine, launch)) as staged:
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
                    for copy in self._copies.values():
                        copy.put_back()
                    restored = " Those given to tune have been restored." * bool(self._copies)
                except LaunchError:
                    restored = ""
                notes.append(note + restored)
        return notes

    def _name_reference(self, engine: Engine, launch: Launch, results: Mapping[str, Any]) -> None:
        """One array stands for the one argument that changes, among those that are not const."""
        if not (changed := _changed(engine, launch, results)):
            raise Rejected(
                f"wrong: it changes none of {', '.join(results)}. If one already holds the answer,"
                " name it, as in reference={'out': answer}."
            )
        if len(changed) == 1:
            self._reference = {changed[0]: self._reference}

    def _find_outputs(self, engine: Engine, launch: Launch, results: Mapping[str, Any]) -> None:
        """After an earlier launch the arrays hold the answer, and doing nothing would pass.

        An array that may be cleared without changing the results is an output, and is cleared.
        """
        if Output in map(type, launch.arguments) or _changed(engine, launch, results):
            return
        for name in (name for name, array in results.items() if array.any()):
            with self.rejecting(lambda _: None):
                again = staging.first_run(engine, _cleared(launch, {name}))[0]
                if difference(again, results, *self._tolerances):
                    self._outputs.add(name)
        doubt = (
            "the kernel leaves these arguments as they were, so a wrong configuration could pass."
            " Tune on data that it changes."
        )
        self.doubts = () if self._outputs else (doubt,)


class BadReference(Exception):
    """No configuration could match it."""


def reason(error: Exception) -> str:
    if isinstance(error, CompileError):
        place = f"{error.file}, line {error.line}: " if error.line else ""
        return f"does not compile: {place}{error.message}"
    if isinstance(error, KernelFault):
        return f"{'hangs' if 'timed out' in str(error) else 'faults'}: {error}"
    return str(error) if isinstance(error, Rejected) else f"cannot launch: {error}"


def _changed(engine: Engine, launch: Launch, results: Mapping[str, Any]) -> list[str]:
    with closing(engine.stage(launch)) as staged:
        return [n for n, old in staged.results().items() if not difference(old, results[n], 0, 0)]


def _cleared(launch: Launch, names: set[str]) -> Launch:
    def clear(argument: Any) -> Any:
        if type(argument) is InPlace:
            return argument._replace(array=np.zeros_like(argument.array))
        return argument._replace(storage=staging.HostCopy(argument.storage, blank=True))

    return launch._replace(
        arguments=tuple(clear(a) if a.name in names else a for a in launch.arguments)
    )


def _on_host(reference: Any) -> Any:
    """Evaluated, and out of any Buffer, which a fault could lose."""
    if isinstance(reference, Mapping):
        return {name: _on_host(item) for name, item in reference.items()}
    if isinstance(reference, tuple | list) and any(hasattr(item, "shape") for item in reference):
        return type(reference)(map(_on_host, reference))
    if callable(getattr(reference, "array", None)):
        return reference.array()
    if isinstance(reference, mx.array):
        mx.eval(reference)
    elif reference is not None:
        as_numpy(reference)
    return reference

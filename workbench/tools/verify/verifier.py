"""`k.verify` and `wb.verify`: checks their settings, runs the search, and gathers its result."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from inspect import isfunction
from itertools import combinations
from numbers import Integral
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.calls import launch_rules as rules
from workbench.calls.buffer import Buffer
from workbench.calls.call import Bindable, returned
from workbench.calls.options import NAMES, Options, merged
from workbench.calls.values import is_tensor, shown, to_array
from workbench.core.dtypes import name_of
from workbench.errors import LaunchError, did_you_mean
from workbench.tools import progress
from workbench.tools.bench.timing import positive
from workbench.tools.check.findings import Severity
from workbench.tools.reference import matches
from workbench.tools.verify import repeat, values
from workbench.tools.verify.example import FLOATS, Example, Trial, leaves, mapped
from workbench.tools.verify.result import Failure, Verification
from workbench.tools.verify.search import Search, Stop
from workbench.tools.verify.subject import Subject, name_or, taking_all, with_gradient
from workbench.tools.verify.trials import Trials
from workbench.tracing.recording import settle

SETTINGS = "reference", "assume", "seed", "budget", "rtol", "atol"
_STOPS = {"budget": "time ran out", "interrupt": "interrupted", "hang": "a launch did not end"}

# pytest cuts the text of a failed `assert` to a line, but shows what the test logged in full.
_log = logging.getLogger("workbench.verify")
_log.addHandler(logging.NullHandler())


def _without_torch(name: str, value: Any) -> Any:
    return Buffer(to_array(value, "a tensor")) if is_tensor(value) else value


def verify_kernel(
    kernel: Bindable, args: tuple, given: Options, kept: str = Subject.kept
) -> Verification:
    """``given`` holds settings, launch options and arguments by name."""
    options = {name: value for name, value in given.items() if name in NAMES}
    named = {name: value for name, value in given.items() if name not in NAMES}
    every = merged(kernel._defaults, options)
    inputs = _inputs(kernel, args, every, named)
    args = (*args, *(named.pop(name) for name in list(inputs)[len(args) :]))
    args = tuple(mapped(_without_torch, "", value) for value in args)
    if body := kernel._bind(*args, **options).with_threads().body:
        # Only MLX's arrays keep their strides.
        as_given = (*rules.NUMBERS, *(Buffer, np.ndarray)[: 1 + body.contiguous])
        args = tuple(a if isinstance(a, as_given) else to_array(a, "an input") for a in args)

    def spelled(others: tuple) -> str:
        resolved = kernel._scope(kernel._inputs(others, every), merged(every, held)).resolved()
        return "".join(f", {name}={repeat.literal(resolved[name]) or '...'}" for name in options)

    fixed = kernel._fixed(args, options)
    # A cell's callable would drop these on other shapes, and fail for that.
    held = merged(options, {name: fixed.get(name) for name in ("grid", "groups", "shape")})
    scope = kernel._scope(inputs, every)
    numbers = {name: value for name, value in scope.given.items() if not callable(value)}
    fixed = {name: value for name, value in fixed.items() if name not in rules.BY_KEY} | numbers

    def call(*others: Any) -> Any:
        return returned(kernel._bind(*others, **held).run())

    subject = Subject(kernel.name, call, list(inputs), fixed, spelled, kept=kept)
    return verify(subject, args, **named)


def _inputs(kernel: Bindable, args: tuple, options: Options, named: Options) -> dict[str, Any]:
    """An argument that has a setting's name, such as ``seed``, still goes by that name."""
    rest = {name: value for name, value in named.items() if name not in SETTINGS}
    try:
        return kernel._inputs(args, {**options, **rest})
    except LaunchError as error:
        if hint := did_you_mean(error.unknown, SETTINGS):
            raise LaunchError(f"unknown option {error.unknown!r}.{hint}") from None
        doubtful = sorted(named.keys() - rest.keys())
        for count in range(1, len(doubtful) + 1):
            for names in combinations(doubtful, count):
                with suppress(LaunchError):
                    return kernel._inputs(args, {**options, **rest, **{n: named[n] for n in names}})
        raise


def verify(
    subject: Subject,
    args: tuple,
    reference: Any = None,
    assume: Any = None,
    seed: Any = 0,
    budget: Any = None,
    rtol: Any = None,
    atol: Any = None,
    grad: bool = False,
) -> Verification:
    if not callable(reference):
        raise LaunchError(
            "verify needs reference=, a function that gives the right result for any arguments,"
            f" such as lambda a, b: a + b. It got {shown(reference)}."
        )
    if not (assume is None or callable(assume)):
        raise LaunchError(f"assume= must be a function of the arguments, not {shown(assume)}.")
    if not (isinstance(seed, Integral) and int(seed) >= 0):
        raise LaunchError(f"seed must be a whole number that is not negative, not {shown(seed)}.")
    budget = positive(budget, "budget", endless=True)
    matches(0.0, 0.0, rtol, atol)
    names, seed = subject.names, int(seed)
    # A built-in such as mx.square does not go by its bare name.
    named = name_or(isfunction(reference) and reference, "reference") if grad else None
    reference, assume = taking_all(reference, names), assume and taking_all(assume, names)
    if grad:
        if not any(type(a) is mx.array and a.dtype in FLOATS for a in leaves(names, args).values()):
            raise LaunchError("grad=True needs an MLX array of floats among the arguments.")
        subject = replace(subject, function=with_gradient(subject.function, names))
        reference = with_gradient(reference, names)
    settle()  # An earlier launch's fault is no trial's.
    with progress.bars[-1](f"Verifying {subject.name}") as report:
        report(0.0, "checking the example")
        trials = Trials(subject, Example(names, args, seed), reference, assume, (rtol, atol), grad)
        search, stopped = Search(trials, budget, seed, report), None
        try:
            search.run()
        except Stop as stop:
            stopped = str(stop)
        except KeyboardInterrupt:
            stopped = "interrupt"
    if not (result := _result(search, stopped, named)):
        _log.warning("%s", result)
    return result


def _result(search: Search, stopped: str | None, reference: str | None) -> Verification:
    """``reference`` is its name, if a failure may be a gradient's."""
    trials, example, done = search.trials, search.example, search.trials.done
    judged = [t for t, o in done.items() if o.status != "skipped" and t not in search.excused]
    failed = sorted(dict.fromkeys(search.failures.values()), key=example.elements)
    failed = [trial for trial in failed if done[trial].status == "error"] or failed
    doubted = {trial.values for trial in failed} & set(values.DOUBTFUL)
    passed = [t for t in judged if done[t].status == "passed" and t.values not in doubted]
    notes = list(dict.fromkeys(search.notes))
    if stopped:
        notes.append(f"It stopped early: {_STOPS[stopped]}.")
    if any(trial.layout == "reversed" and done[trial].report for trial in failed):
        notes.append(
            "In a reversed view a stride is negative, so elements lie before the first."
            " Find them with a signed index, as elem_to_loc<long> does."
        )
    if trials.unchecked:
        notes.append(f"The checker could not run it, so only results count: {trials.unchecked}")
    if not trials.first.launches:
        notes.append("It launched no kernel that could be checked, so only results count.")
    return Verification(
        trials.subject.name,
        len(judged),
        tuple(_failure(trials, trial, index, reference) for index, trial in enumerate(failed)),
        tuple(_varied(example, passed)),
        tuple(notes),
        tuple(trials.warned.values()),
        stopped,
        trials.first.device,
    )


def _varied(example: Example, passed: list[Trial]) -> Iterator[str]:
    for axis, length in enumerate(example.sizes.free):
        if len(lengths := {trial.lengths[axis] for trial in passed} | {length}) > 1:
            span = f"{len(lengths)} lengths from {min(lengths)} to {max(lengths)}"
            yield f"{' = '.join(example.axes(length))} at {span}"
    tried = {trial.values for trial in passed if example.varied} - {values.EXAMPLE}
    kinds = [kind for kind in (*values.FINITE, *values.DOUBTFUL) if kind in tried]
    if not any(array.is_float for array in example.varied):
        kinds = ["integers drawn from the example's"] * bool(tried)
    elif example.has_only_masks:
        kinds = []
    for group in (
        kinds or [values.LIKE] * bool(tried),
        [name_of(trial.dtype) for trial in passed if trial.dtype],
        [f"{trial.layout} inputs" for trial in passed if trial.layout],
    ):
        if group:
            yield ", ".join(dict.fromkeys(group))


def _failure(trials: Trials, trial: Trial, index: int, reference: str | None) -> Failure:
    example, subject, outcome = trials.example, trials.subject, trials.done[trial]
    args, name, report = example.arguments(trial), subject.name, outcome.report
    given = repeat.listed(example, trial) or f"*{subject.kept}.failures[{index}].args"
    if subject.spelled:
        line = f"{name}{'.check' * bool(report)}({given}{subject.spelled(args)})"
    elif reference:
        line = f"wb.verify({name}, {given}, reference={reference}, grad=True)"
    elif report:
        line = f"with wb.emulate(check=True) as run: {name}({given}); print(run)"
    else:
        line = f"{name}({given})"
    severity: Severity = "error" if outcome.status == "error" else "warning"
    findings, inputs = report.findings if report else (), repeat.described(example, trial)
    return Failure(args, outcome.reason, findings, severity, inputs, line, report)

"""Launches a cell's kernel once, and notes what its card will show."""

import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import mlx.core as mx

from workbench.calls.buffer import Buffer
from workbench.calls.options import constants
from workbench.core import events
from workbench.core.launch import InPlace, Input, Launch, Resident
from workbench.engines.base import Engine
from workbench.errors import LaunchError, WorkbenchWarning
from workbench.kernels.base import NothingToRun, Runnable
from workbench.ui.views import cards, html

_PREVIEWS = 8


def launch(
    kernel: Runnable,
    args: Sequence[Any],
    options: Mapping[str, Any],
    capture: AbstractContextManager,
) -> tuple[cards.Card, dict[str, Any]]:
    """The card, and by name the outputs or the arrays that the kernel may have written."""
    try:
        engine, planned = kernel._plan(*args, **options)
    except NothingToRun as nothing:
        results = _by_name(kernel, tuple(nothing.outputs))
        subtitle = "no thread ran, because the arrays are empty"
        return cards.Card(kernel.name, subtitle, outputs=_previews(results)), results
    # Earlier work must not count as this kernel's.
    mx.eval([argument.array for argument in planned.arguments if isinstance(argument, Input)])
    engine.synchronize()

    heard: list[events.Event] = []
    with capture:
        resources, cautions = cards.resources(engine.prepare(planned))
        with events.listen(heard.append), warnings_into(cautions, kernel.name):
            start = time.perf_counter()
            outputs = kernel(*args, **options)
            mx.eval(outputs)
            engine.synchronize()
            timing = {"wall time": html.seconds(time.perf_counter() - start)}
    for event in heard:
        if event.kind == "launch" and not event.details.get("enqueued"):
            timing = {"kernel time": html.seconds(event.duration)}

    results = _by_name(kernel, outputs) if planned.body else _written(planned, args, options)
    facts = timing | cards.geometry(planned) | resources
    card = cards.Card(kernel.name, cards.place(engine.device), facts, _previews(results), cautions)
    return card, results


@contextmanager
def warnings_into(cautions: list[str], name: str) -> Iterator[None]:
    """Ours go on the card. Others show as usual."""
    usual = warnings.showwarning

    def show(message: Any, category: Any, *rest: Any, **more: Any) -> None:
        if issubclass(category, WorkbenchWarning):
            cautions.append(str(message).removeprefix(f"{name}: "))
        else:
            usual(message, category, *rest, **more)

    with warnings.catch_warnings(action="always", category=WorkbenchWarning):
        warnings.showwarning = show
        yield


def checked(kernel: Runnable, results: Mapping[str, Any]) -> cards.Card:
    subtitle = "ran only in the checker, which found errors"
    return cards.Card(kernel.name, subtitle, outputs=_previews(results), faulty=True)


def signature(engine: Engine, kernel: Any, options: Mapping[str, Any]) -> str:
    """How to call a whole-file kernel."""
    source, given = kernel._source_with(()), constants(options.get("constants"))
    try:
        parameters = engine.parameters(source, kernel.name, given)
    except LaunchError:
        if given:
            raise
        return f"{kernel.name}(..., grid=..., constants=...)"  # They decide its parameters.
    return f"{kernel.name}({''.join(f'{p.name}, ' for p in parameters)}grid=...)"


def _by_name(kernel: Runnable, outputs: Any) -> dict[str, Any]:
    arrays = outputs if isinstance(outputs, tuple) else (outputs,)
    return dict(zip(getattr(kernel, "outputs", ()), arrays, strict=False))


def _written(planned: Launch, args: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    return {
        argument.name: args[index] if index < len(args) else named[argument.name]
        for index, argument in enumerate(planned.arguments)
        if isinstance(argument, InPlace | Resident) and argument.writable
    }


def _previews(results: Mapping[str, Any]) -> list[cards.Preview]:
    previews = [
        cards.preview(name, value.array() if isinstance(value, Buffer) else value)
        for name, value in list(results.items())[:_PREVIEWS]
    ]
    more = len(results) - len(previews)
    return previews + [cards.Preview("…", f"and {more} more", "")] * bool(more)

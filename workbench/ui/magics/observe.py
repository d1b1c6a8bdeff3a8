"""Runs a cell's call once, and notes what its card will show."""

import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import mlx.core as mx

from workbench.calls.buffer import Buffer
from workbench.calls.call import Call
from workbench.core import events, units
from workbench.errors import WorkbenchWarning
from workbench.ui.views import cards

_PREVIEWS = 8


def launch(
    call: Call, written: Mapping[str, Any], capture: AbstractContextManager
) -> tuple[cards.Card, dict[str, Any]]:
    """The card, and by name the outputs and the arguments that are ``written`` in place."""
    engine, launch = call
    names = [output.name for output in launch.outputs]
    if launch.is_empty:
        results = dict(zip(names, call.run(), strict=True))
        subtitle = "no thread ran, because the arrays are empty"
        return cards.Card(launch.name, subtitle, outputs=_previews(results)), results
    # Earlier work must not count as this kernel's.
    mx.eval(launch.inputs)
    engine.synchronize()

    seen: list[events.Event] = []
    with capture:
        resources, cautions = cards.resources(engine.prepare(launch))
        with events.listen(seen.append), warnings_into(cautions, launch.name):
            start = time.perf_counter()
            mx.eval(outputs := call.run())
            engine.synchronize()
            timing = {"wall time": units.seconds(time.perf_counter() - start)}
    for event in seen:
        if event.kind == "launch" and not event.details.get("enqueued"):
            timing = {"kernel time": units.seconds(event.duration)}

    results = {**dict(zip(names, outputs, strict=True)), **written}
    if (advice := engine.nan_advice(launch)) and any(mx.isnan(a).any() for a in outputs):
        cautions.append(advice)
    facts = timing | cards.geometry(launch) | resources
    card = cards.Card(launch.name, cards.place(engine.device), facts, _previews(results), cautions)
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


def checked(name: str, results: Mapping[str, Any]) -> cards.Card:
    subtitle = "ran only in the checker, which found errors"
    return cards.Card(name, subtitle, outputs=_previews(results), faulty=True)


def _previews(results: Mapping[str, Any]) -> list[cards.Preview]:
    previews = [
        cards.preview(name, value.array() if isinstance(value, Buffer) else value)
        for name, value in list(results.items())[:_PREVIEWS]
    ]
    more = len(results) - len(previews)
    return previews + [cards.Preview("…", f"and {more} more", "")] * bool(more)

"""Runs a cell's call once, and notes what its card will show."""

import dataclasses
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import mlx.core as mx

from workbench.calls.buffer import Buffer
from workbench.calls.call import Call
from workbench.calls.texture import Texture
from workbench.calls.values import is_record, is_tensor, to_array
from workbench.core import units
from workbench.errors import WorkbenchWarning
from workbench.tools.reference import matches
from workbench.ui.views import cards

_PREVIEWS = 8
_NOTICEABLE = 0.005  # Seconds.


def launch(
    call: Call, written: Mapping[str, Any], capture: AbstractContextManager
) -> tuple[cards.Card, dict[str, Any]]:
    """The card, and by name the outputs and the arguments that are ``written`` in place."""
    engine, launch = call
    if launch.is_empty:
        results = call.timed()[0]
        subtitle = "no thread ran, because the arrays are empty"
        return cards.Card(launch.name, subtitle, outputs=_previews(results)), results
    # Earlier work must not count as this kernel's.
    mx.eval(launch.inputs)
    engine.synchronize()

    with capture, warnings_into(cautions := list[str](), launch.name):
        resources, spills = cards.resources(told := engine.prepare(launch))
        cautions += spills
        outputs, seconds, clock = call.timed()

    results = {**outputs, **written}
    has_nan = (mx.isnan(mx.array(readable(array))).any() for array in outputs.values())
    if (advice := engine.nan_advice(launch)) and any(has_nan):
        cautions.append(advice)
    facts = {clock: units.seconds(seconds)} | cards.geometry(launch) | resources
    if told.get("is_draft") and seconds > _NOTICEABLE:
        facts["build"] = "a quick one, so --bench may be much faster"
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


def compared(
    card: cards.Card, results: Mapping[str, Any], reference: Any, tolerances: Mapping[str, Any]
) -> cards.Card:
    found = matches(results, reference, **tolerances)
    if not found.places:
        return dataclasses.replace(card, difference=found)
    from workbench.ui.views.pictures import mismatch

    return dataclasses.replace(card, difference=found, pictures=mismatch(results, reference, found))


def draw(results: Mapping[str, Any], everything: bool) -> None:
    """Textures are drawn unasked."""
    for name, value in list(results.items())[:_PREVIEWS]:
        is_wanted = everything or isinstance(value, Texture)
        if is_wanted and 0 not in value.shape and not is_record(value):
            from workbench.ui.views.pictures import show

            show(value, name)


def readable(value: Any) -> Any:
    """A copy of a Buffer or a tensor, as an MLX array. Anything else stays as it is."""
    if is_tensor(value):
        return to_array(value.clone(), "a tensor")
    return value.array() if isinstance(value, Buffer) else value


def _previews(results: Mapping[str, Any]) -> list[cards.Preview]:
    previews = [
        cards.preview(name, readable(value)) for name, value in list(results.items())[:_PREVIEWS]
    ]
    more = len(results) - len(previews)
    return previews + [cards.Preview("…", f"and {more} more", "")] * bool(more)

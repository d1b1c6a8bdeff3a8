"""The widget of `k.interact`. It is made of ipywidgets' own, so it works wherever they do.

A browser sends a control's next value only when the kernel has dealt with the last. So a drag
skips the values between, and ends on its last.
"""

import html
import threading
import uuid
from collections.abc import Mapping
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import mlx.core as mx
import numpy as np
from IPython.display import DisplayHandle, display

from workbench.calls.call import Bindable, returned
from workbench.calls.options import NAMES, Options
from workbench.calls.values import is_record, shown
from workbench.core import units
from workbench.core.textures import TextureLayout
from workbench.errors import LaunchError, WorkbenchError
from workbench.tools.interact.runner import Runner
from workbench.tools.picture import Picture, Span, draw
from workbench.tools.tune.space import describe

_MAX_PICTURES = 4
_PLAY_MILLISECONDS = 33
_SETTLE_SECONDS = 0.5  # After the last move, until the copy that a notebook saves is drawn.
_UNLESS_SANITISED = 'class="lm-Widget lm-mod-hidden"'  # As in ui/views/html.py.
_CUT_OFF = ".jp-OutputArea-child:has(.wb-interact.jupyter-widgets-disconnected)"  # By a restart.
_CSS = Path(__file__).with_name("widget.css").read_text(encoding="utf-8")


def interact(kernel: Bindable, args: tuple, options: Options) -> "Interactive":
    varied = {name: v for name, v in options.items() if name not in NAMES and _is_control(v)}
    given = {
        name: value.value if isinstance(value, widgets.fixed) else value
        for name, value in options.items()
        if name not in varied
    }
    if not varied:
        raise LaunchError("interact needs a value to vary, as in gain=(0.0, 2.0).")
    runner = Runner(kernel, args, given, [*varied])
    return Interactive(runner, controls_for(runner, varied))


def controls_for(runner: Runner, abbreviations: Options) -> dict[str, Any]:
    return {name: control(name, each, runner.start(name)) for name, each in abbreviations.items()}


def values_of(controls: Options) -> dict[str, Any]:
    return {name: each.get_interact_value() for name, each in controls.items()}


def _is_control(value: Any) -> bool:
    plain = isinstance(value, Real | str | tuple | list | range | Mapping)
    return plain or isinstance(value, widgets.ValueWidget)


def control(name: str, abbreviation: Any, start: Any = None) -> Any:
    """The widget that `ipywidgets.interact` would make, but a float's slider has 100 steps."""
    choices = abbreviation.values() if isinstance(abbreviation, Mapping) else abbreviation
    if isinstance(abbreviation, list | Mapping) and any(
        isinstance(each, mx.array | np.ndarray) and each.size > 1 for each in choices
    ):
        raise LaunchError(f"the menu for {name} cannot hold arrays. Give Buffers or Textures.")
    try:
        made = widgets.interactive.widget_from_abbrev(abbreviation)
    except (TypeError, ValueError) as error:
        raise LaunchError(f"{name}={shown(abbreviation)} makes no control: {error}.") from None
    if made is None or (isinstance(made, widgets.Dropdown) and not made.options):
        raise LaunchError(
            f"{name}={shown(abbreviation)} makes no control. Give (low, high), (low, high, step),"
            " a list or a bool."
        )
    if made is abbreviation:
        made.description = made.description or name
        return made
    made.description, made.style.description_width = name, "initial"
    if isinstance(made, widgets.FloatSlider):
        if not isinstance(abbreviation, tuple) or len(abbreviation) == 2:
            made.step = (made.max - made.min) / 100 or 1
        steps = max(abs(made.min), abs(made.max)) / min(made.step or 1, 1)
        made.readout_format = f".{min(max(3, len(f'{steps:.0f}')), 9)}g"  # Each step shows.
    if isinstance(made, widgets.Dropdown):
        kind = Real if isinstance(start, Real) else type(start)
        if start is not None and any(isinstance(c, kind) and c == start for c in choices):
            made.value = start
    elif isinstance(abbreviation, tuple) and isinstance(start, Real):
        made.value = start
    return made


class Interactive(widgets.VBox):
    """``controls`` has each control by its name, and ``results`` each array that was last drawn.

    After a run that failed, ``error`` says why, and there are no results.
    """

    def __init__(self, runner: Runner, controls: dict[str, Any]) -> None:
        self._name, self._runner, self.controls = runner.name, runner, controls
        self.results: dict[str, Any] = {}
        self.error: WorkbenchError | KeyboardInterrupt | None = None
        self._key, self._status = f"wb-still-{uuid.uuid4().hex}", ""
        self._spans: dict[str, Span] = {}
        self._textures: Mapping[str, TextureLayout] = {}
        self._stills: list[DisplayHandle] = []
        self._settling: threading.Timer | None = None
        self._lock, self._advancing = threading.RLock(), False
        self._said, self._pictures = widgets.Label(), widgets.Box()
        self._plays = {n: self._play(c) for n, c in self.controls.items() if _is_slider(c)}
        rows = [
            widgets.HBox([each, *([self._plays[name]] if name in self._plays else [])])
            for name, each in self.controls.items()
        ]
        still = f":is(.{self._key}, .jp-OutputArea-child:has(.{self._key}))"
        hidden = f"{still}:not({_CUT_OFF} + *, {_CUT_OFF} + * *) {{display: none}}"
        style = widgets.HTML(f"<style>{_CSS}{hidden}</style>", layout={"display": "none"})
        super().__init__([*rows, self._said, self._pictures, style])
        self.add_class("wb-interact")
        self._pictures.add_class("wb-pictures")
        self._update()
        is_wrong_call = isinstance(self.error, LaunchError) and self.error.wrong_call
        if self.error and (is_wrong_call or isinstance(self.error, KeyboardInterrupt)):
            # ipywidgets keeps every widget, which must not keep the traceback's frames.
            error, self.error = self.error, None
            raise error
        for each in self.controls.values():
            each.observe(partial(self._moved, isinstance(each, widgets.Play)), "value")

    @property
    def outputs(self) -> Any:
        """What a call gives with the controls as they are. For a whole file, what it wrote."""
        return returned([*self.results.values()])

    def __repr__(self) -> str:
        return f"<{self._name} with {self._status}>"

    def _play(self, slider: Any) -> Any:
        """It is only a clock: each tick that arrives is one step, so a slow kernel skips none."""
        play = widgets.Play(max=2**30, interval=_PLAY_MILLISECONDS, show_repeat=False)
        play._view_count = 0  # Asks the browser to count them.
        play.observe(partial(self._tick, slider), "value")
        play.observe(self._play_one, "playing")
        play.observe(_stop_unseen, "_view_count")
        return play

    def _play_one(self, change: Any) -> None:
        for play in self._plays.values():
            if change.new and play is not change.owner:
                play.playing = False

    def _tick(self, slider: Any, change: Any) -> None:
        with self._lock:
            following = slider.value + slider.step
            if not change.new:  # The stop button.
                self._runner.rewind()
            self._advancing = bool(change.new)
            if not change.new or following > slider.max + slider.step / 1000:
                following = slider.min
            if following == slider.value:
                self._update()
            slider.value = following

    def _moved(self, advances: bool, _: Any) -> None:
        with self._lock:
            self._advancing |= advances
            self._update()

    def _update(self) -> None:
        # Only a move that closely follows another is part of a drag.
        is_drag = bool(self._settling and self._settling.is_alive())
        if self._settling:  # First, or a slow kernel would have it drawn after each move.
            self._settling.cancel()
        advances, self._advancing, values = self._advancing, False, values_of(self.controls)
        labels = {n: c.label for n, c in self.controls.items() if isinstance(c, widgets.Dropdown)}
        settings = describe({n: _brief(v) for n, v in (values | labels).items()})
        try:
            frame = self._runner.run(values, advances)
        except (WorkbenchError, KeyboardInterrupt) as error:
            self.results, self.error = {}, error.with_traceback(None)
            self._status = f"{settings}: ✗ {type(error).__name__}: {error}".removesuffix(": ")
            for play in self._plays.values():
                play.playing = False
        else:
            self.results, self.error, self._textures = frame.results, None, frame.textures
            timing = f"{settings}: {frame.clock} {units.seconds(frame.seconds)}"
            self._status = "\n".join([timing, *(f"⚠ {warning}" for warning in frame.warnings)])
            self._show(self._drawn(self.results, budget=None, draft=is_drag))
        self._said.value = self._status
        (self.add_class if self.error else self.remove_class)("wb-failed")
        if self._stills:
            self._settling = threading.Timer(_SETTLE_SECONDS, self._settle)
            self._settling.start()

    def _drawn(self, results: Options, **how: Any) -> list[Picture]:
        names = [n for n, array in results.items() if all(array.shape) and not is_record(array)]
        del names[_MAX_PICTURES:]
        pictures = [
            draw(results[n], n, keep=self._spans.get(n), texture=self._textures.get(n), **how)
            for n in names
        ]
        self._spans = {name: each.span for name, each in zip(names, pictures, strict=True)}
        return pictures

    def _show(self, pictures: list[Picture]) -> None:
        if len(self._pictures.children) != len(pictures):
            frames = [widgets.VBox([widgets.Image(), widgets.Label()]) for _ in pictures]
            self._pictures.children = frames
        for frame, picture in zip(self._pictures.children, pictures, strict=True):
            image, caption = frame.children
            with image.hold_sync():
                image.value, (image.width, image.height) = picture.png, picture.size
            caption.value = picture.caption

    def _ipython_display_(self) -> None:
        """The widget, then its last picture, which a live view hides and a notebook saves."""
        view = {"model_id": self.model_id, "version_major": 2, "version_minor": 0}
        live = {"application/vnd.jupyter.widget-view+json": view}
        display(live | {"text/plain": f"Controls of {self._name}"}, raw=True)
        if handle := display(self._still(), raw=True, display_id=True):
            self._stills.append(handle)

    def _settle(self) -> None:
        """The exact pictures take the place of a drag's drafts."""
        with self._lock:
            if not self.error:
                self._show(self._drawn(self.results, budget=None))
        still = self._still()
        for handle in self._stills:
            handle.update(still, raw=True)

    def _still(self) -> dict[str, str]:
        with self._lock:
            status, pictures = self._status, self._drawn(self.results)
        parts = [
            f'<div><div {_UNLESS_SANITISED} style="display:block !important"><img src="{each.url}"'
            f' width="{each.size[0]}" height="{each.size[1]}"></div>'
            f"<div>{html.escape(each.caption)}</div></div>"
            for each in pictures
        ]
        markup = (
            f"<div {_UNLESS_SANITISED}><style>{_CSS}</style></div>"
            f'<div class="wb-still {self._key}"><div>{html.escape(status)}</div>'
            f'<div class="wb-pictures">{"".join(parts)}</div>'
            "<div>Run the cell for its controls.</div></div>"
        )
        text = [f"{self._name} with {status}", *map(repr, pictures)]
        return {"text/html": markup, "text/plain": "\n".join(text)}


def _stop_unseen(change: Any) -> None:
    """Or it would play on after its cell was run again."""
    if not change.new:
        change.owner.playing = False


def _is_slider(each: Any) -> bool:
    return isinstance(each, widgets.IntSlider | widgets.FloatSlider)


def _brief(value: Any) -> Any:
    return f"{value:.7g}" if isinstance(value, float) else value

"""Captures in a notebook: the buttons, and what shows afterwards."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from IPython.display import display

from workbench.errors import CaptureError, WorkbenchError
from workbench.monitor.lazy import LazyWork
from workbench.tracing import gputrace, recording, timeline
from workbench.tracing.store import Capture
from workbench.ui.dashboard import panels
from workbench.ui.loading import load_extension
from workbench.ui.views import charts, html

_CAPTURES_ITSELF = re.compile(r"\s*%%(gpu_capture\b|metal\b.*\s--capture\b)")


@contextlib.contextmanager
def captured(
    shell: Any, name: str, gputrace: bool = True, code: str | None = None
) -> Iterator[Capture]:
    """Capture a block with its lazy arrays, and show the timeline, also if it raises.

    The earlier arrays that ``code`` reads (by default the running cell) are evaluated first.
    """
    __tracebackhide__ = True
    code = buttons.code if code is None else code
    made = None
    try:
        with recording.capture(name, gputrace=gputrace, namespace=shell.user_ns, code=code) as made:
            yield made
    finally:
        if made and made.timeline.exists():
            show(made)


def show(capture: Capture) -> None:
    """Display its summary, its timeline and, if it has a GPU trace, a button to open that."""
    try:
        recorded = timeline.read(capture.timeline)
    except CaptureError as error:
        running = recording.current()
        stopped = running is None or running.capture != capture
        _show_error(capture.name, str(error) if stopped else "It is still running.")
        return
    if capture.unfinished:
        _show_error(f"Capture “{capture.name}”", panels.UNFINISHED)
        return
    html.show(panels.capture_card(capture, recorded), str(capture))
    if recorded.spans:
        figure, text = charts.timeline_figure(recorded), charts.timeline_text(recorded)
        figure.show(text, charts.timeline_svg(recorded))
    if capture.gputrace:
        display(_xcode_button(capture))


def arm() -> None:
    """Capture the next cell. The cell toolbar's button calls this."""
    load_extension()
    buttons.arm()


class Buttons:
    """Start, Stop and "Capture next cell". The cell hooks do their work."""

    def __init__(self) -> None:
        self.code = ""  # Of the running cell.
        self._armed: tuple[str, bool] | None = None
        self._recording: recording.Recording | None = None
        self._one_cell = False
        self._lazy: LazyWork | None = None

    @property
    def state(self) -> str:
        """``"idle"``, ``"armed"``, ``"recording"``, or ``"busy"`` if code runs a capture."""
        if running := recording.current():
            return "recording" if running is self._recording else "busy"
        return "armed" if self._armed else "idle"

    def arm(self, name: str = "", gputrace: bool = True) -> None:
        self._armed = name, gputrace

    def start(self, name: str = "", gputrace: bool = True) -> None:
        self._recording = recording.start(name, gputrace)
        self._armed, self._one_cell = None, False

    def stop(self) -> Capture | None:
        """End the running capture, or else take back `arm`."""
        armed, self._armed, self._recording = self._armed, None, None
        return None if armed and not recording.current() else recording.stop()

    def reset(self) -> None:
        running, self._recording, self._armed = self._recording, None, None
        if running:
            running.stop()

    def before_cell(self, shell: Any, code: str, number: int) -> None:
        self.code = code
        armed, self._armed = self._armed, None
        with _reported("The capture did not start"):
            if self.state == "recording":
                assert self._recording
                self._lazy = LazyWork(shell.user_ns, code)
                recording.settle()  # Start may have run on another thread, with other streams.
                self._recording.force(self._lazy.inputs(), "from earlier cells")
            elif armed and not _CAPTURES_ITSELF.match(code):
                lazy, name = LazyWork(shell.user_ns, code), armed[0] or f"cell {number}"
                self._recording = recording.start(name, armed[1], lazy.inputs())
                self._lazy, self._one_cell = lazy, True

    def finish_work(self, error: BaseException | None) -> None:
        lazy, self._lazy = self._lazy, None
        if lazy and self._recording and self.state == "recording" and error is None:
            with _reported("The cell's work did not finish"):
                self._recording.force(lazy.made())
                recording.settle()

    def after_cell(self, error: BaseException | None) -> None:
        self.code = ""
        if self._one_cell and (running := self._recording):
            self._recording, self._one_cell = None, False
            with _reported("The capture did not end well"):
                show(running.stop(error))


buttons = Buttons()


@contextlib.contextmanager
def _reported(title: str) -> Iterator[None]:
    """A hook has no caller to raise to."""
    try:
        yield
    except (WorkbenchError, RuntimeError, ValueError, MemoryError) as error:
        _show_error(title, str(error))


def _show_error(title: str, text: str) -> None:
    html.show(html.card(title, html.tag("div", text), tone="error"), f"{title}: {text}")


def _xcode_button(capture: Capture) -> Any:
    import ipywidgets

    button, problem = ipywidgets.Button(description="Open in Xcode"), ipywidgets.HTML()

    def click(_: object) -> None:
        try:
            open_in_xcode(capture)
            problem.value = ""
        except CaptureError as error:
            problem.value = str(html.escape(error))

    button.on_click(click)
    return ipywidgets.HBox([button, problem])


def open_in_xcode(capture: Capture) -> None:
    if capture.gputrace is None:
        raise CaptureError(f"there is no .gputrace in {capture.timeline.parent}.")
    gputrace.open_in_xcode(capture.gputrace)

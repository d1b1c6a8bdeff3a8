"""How errors look in a notebook: ours with no traceback, and MLX's with a note on the cure."""

import re
import traceback
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from workbench.errors import CompileError, WorkbenchError
from workbench.tracing import gputrace
from workbench.ui.views import html

_FREE = (
    "%gpu shows who holds memory, hidden holders such as Out[n] too. Release those, call"
    " mx.clear_cache(), and use mx.eval inside long loops so that the graph stays small."
)

_cells: dict[str, str] = {}  # Such as "cell 4", by the Metal text that it holds.


class Note(NamedTuple):
    """``cause`` and ``cure`` may use the groups of ``pattern``."""

    pattern: str
    cause: str
    cure: str


# The first that matches is shown.
NOTES = (
    Note(
        r"Threadgroup memory size \((\d+)\) exceeds the maximum[^(]*\((\d+)\)",
        "The kernel declares {0} bytes of threadgroup memory, and the GPU allows {1}.",
        "Use smaller tiles, or store them as half.",
    ),
    Note(
        r"Thread group size \((\d+)\) is greater than[^(]*\((\d+)\)",
        "The threadgroup has {0} threads, and this kernel allows {1} on this chip. The limit is"
        " 1024 at most, and falls as a kernel uses more registers.",
        "Use a threadgroup of at most {1} threads, or keep fewer values alive in each thread.",
    ),
    Note(
        r"'buffer' attribute parameter is out of bounds|no 'buffer' resource location available",
        "Metal gives a kernel 31 buffers. Each input and output takes one, and so does each"
        " _shape, _strides and _ndim that the source mentions.",
        "wb.kernel and %%metal pack the arrays for you.",
    ),
    Note(
        r"Unable to build metal library from source",
        "Apple's compiler refused the kernel. Your source comes after MLX's preamble, so the file"
        " and line above may not be your own.",
        "Run the same text with %%metal or wb.kernel, which report your own line.",
    ),
    Note(
        r"Unable to load (?:kernel|function) (?!custom_kernel)(\w+)",
        "This version of MLX has no GPU kernel for that operation and dtype ({0}).",
        "Run that operation with stream=mx.cpu, cast to another dtype, upgrade MLX, or write the"
        " kernel yourself with %%metal.",
    ),
    Note(
        r"Capturing is not supported|Capture layer is not inserted",
        "Metal's capture layer is off in this process.",
        gputrace.CURE,
    ),
    Note(
        r"\[metal::start_capture\].*(?:already exists|file exists)",
        "Metal never writes over an earlier .gputrace.",
        "Give a new path, or use wb.capture(name), which numbers its captures.",
    ),
    Note(
        r"Attempting to allocate (\d+) bytes which is greater than.* of (\d+) bytes",
        "One array needs {0} bytes, and the largest buffer on this GPU holds {1}.",
        "Look for a broadcast that is larger than you meant, or work in chunks. Freeing other"
        " arrays will not help.",
    ),
    Note(
        r"\[metal::malloc\] Resource limit \((\d+)\) exceeded",
        "{0} buffers are alive at once, which is Metal's limit, however small they are.",
        "Use mx.eval inside long loops, and keep many small results in one array, not in a list.",
    ),
    Note(
        r"\[malloc\w*\] Unable to allocate|Command buffer execution failed: Insufficient Memory"
        r"|CommandBufferCallbackErrorOutOfMemory",
        "The device is out of memory.",
        _FREE,
    ),
    Note(
        r"Command buffer execution failed.*(?:Timeout|Hang|Impacting Interactivity)",
        "macOS stopped GPU work that ran too long.",
        "Split the work into shorter launches. To find an endless loop safely, run the kernel with"
        " --device cpu --timeout 5.",
    ),
    Note(
        r"Command buffer execution failed.*(?:Page ?Fault|Address Fault)",
        "A kernel read or wrote outside its buffers.",
        "%%metal --check names the line, and so does wb.emulate(check=True).",
    ),
    Note(
        r"\[metal_kernel\] (?:No Metal back-end|Only supports the GPU)",
        "MLX itself runs Metal kernels only on a Mac's GPU.",
        "Off a Mac, call wb.emulate() first, or use wb.kernel.",
    ),
    Note(
        r"float64 is not supported on the GPU",
        "Metal has no float64, which is NumPy's default.",
        "Cast with .astype(mx.float32, stream=mx.cpu), or run the operation with stream=mx.cpu.",
    ),
)


def register(shell: Any, undo: ExitStack) -> None:
    def after_cell(result: Any) -> None:
        error = result and result.error_in_exec
        if error is not None and (note := note_for(error)):
            card = html.card(note.cause, html.tag("div", note.cure), tone="warning")
            html.show(card, f"{note.cause}\n{note.cure}")

    shell.events.register("post_run_cell", after_cell)
    undo.callback(shell.events.unregister, "post_run_cell", after_cell)
    # IPython looks for this on an exception. Its `set_custom_exc` has room for one extension only.
    WorkbenchError._render_traceback_ = lambda error: report(error, shell)  # type: ignore[attr-defined]
    undo.callback(_restore_tracebacks)


def _restore_tracebacks() -> None:
    with suppress(AttributeError):  # Another shell has done so.
        del WorkbenchError._render_traceback_  # type: ignore[attr-defined]


def note_for(error: BaseException) -> Note | None:
    if isinstance(error, WorkbenchError) or not isinstance(
        error, RuntimeError | ValueError | MemoryError
    ):
        return None
    text = " ".join(part[:10_000] for part in error.args if isinstance(part, str))
    for pattern, cause, cure in NOTES:
        if found := re.search(pattern, text, re.IGNORECASE):
            return Note(pattern, cause.format(*found.groups()), cure.format(*found.groups()))
    return None


def note_cell(shell: Any, source: str) -> None:
    """Let compile errors in this Metal text name the running cell, also at later calls."""
    _cells[source] = _running_cell(shell)


def _running_cell(shell: Any) -> str:
    """``"cell 4"``. Versions of IPython differ in when they advance ``execution_count``."""
    count = getattr(shell.displayhook.exec_result, "execution_count", None)
    return f"cell {count}" if count else "source"


def report(error: WorkbenchError, shell: Any) -> list[str]:
    """The lines that stand in for a traceback."""
    steps, text = list(traceback.walk_tb(error.__traceback__)), str(error)
    if isinstance(error, CompileError):
        if error.text is not None:
            text = error.describe(_cells.get(error.text, "source"))
        elif (running := _running_cell(shell)) in _cells.values():
            text = error.describe(running)
    public = next(kind for kind in type(error).__mro__ if kind.__module__ == "workbench.errors")
    name = public.__name__
    if shell.colors.lower() != "nocolor":
        name = f"\x1b[31m{name}\x1b[39m"
    # As one item, because IPython's modes differ in what they put between two.
    return [
        "\n".join([f"{name}: {text}", *getattr(error, "__notes__", ()), *_caller(steps, shell)])
    ]


def _caller(steps: list[tuple[Any, int]], shell: Any) -> list[str]:
    """The user's last line of Python, which a long cell or a helper function would hide."""
    for frame, number in reversed(steps):
        if frame.f_globals is shell.user_global_ns:
            code = traceback.FrameSummary(frame.f_code.co_filename, number, "").line or ""
            inside = frame.f_code.co_name
            if code.startswith("get_ipython()") or (number == 1 and inside == "<module>"):
                return []
            where = "" if inside == "<module>" else f", in {inside}"
            return [f"(from line {number}{where}: {code})"] if code else []
    return []

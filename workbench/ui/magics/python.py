"""The magics for Python code: ``%gpu``, ``%%gpu_capture`` and ``%%gpu_time``."""

import ast
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from IPython.core.error import UsageError
from IPython.core.getipython import get_ipython
from IPython.display import display
from IPython.utils.capture import capture_output

from workbench.core import spelling
from workbench.errors import CaptureError, LaunchError
from workbench.monitor.lazy import LazyWork
from workbench.tracing import recording
from workbench.ui.dashboard.captures import captured
from workbench.ui.magics import flags
from workbench.ui.magics.flags import Flag, Magic

GPU = Magic("%gpu", {}, UsageError, prose=True)
GPU_CAPTURE = Magic(
    "%%gpu_capture", {"--no-gputrace": flags.FLAGS["--no-gputrace"]}, CaptureError, prose=True
)
GPU_TIME = Magic(
    "%%gpu_time",
    {
        "--flops": Flag("EXPR", "The operations in one run."),
        "--nbytes": Flag("EXPR", "The bytes that one run reads and writes."),
        "--budget": Flag("EXPR", "Seconds to spend."),
        "--once": Flag("", "Run the cell only once."),
    },
)


def gpu(line: str) -> None:
    """Show the dashboard: the devices, live memory gauges, and the capture buttons.

    Its tabs hold the memory history, each cell's time and memory, who holds the arrays, past
    captures, and the memory limits. wb.dashboard() returns the same widget.
    """
    from workbench.ui.dashboard.widget import dashboard

    if extra := GPU.read(line).loose:
        raise UsageError(f"%gpu takes no arguments, but got {' '.join(extra)!r}.")
    display(dashboard())


def gpu_capture(line: str, cell: str) -> Any:
    """Run a Python cell inside a capture, and show its timeline.

    Usage: %%gpu_capture [NAME] [--no-gputrace]

    The lazy arrays that the cell makes are evaluated inside the capture, and the earlier ones
    that it reads before it. The files go to captures/NAME, and nothing is overwritten. On a
    Mac there is also a .gputrace for Xcode, unless you pass --no-gputrace.
    """
    __tracebackhide__ = True
    shell: Any = get_ipython()
    words, given = GPU_CAPTURE.read(line)
    name, code = " ".join(words).strip("\"'"), _python(shell, cell)
    run = _compiled(shell, code)
    with captured(shell, name, "--no-gputrace" not in dict(given), code):
        value = run()
        if running := recording.current():
            running.force(LazyWork({}).made(value))
    return value


def gpu_time(line: str, cell: str) -> Any:
    """Time a Python cell that uses MLX, with its lazy work forced.

    Usage: %%gpu_time [--flops EXPR] [--nbytes EXPR] [--budget SECONDS] [--once]

    The cell runs once as usual, and then again and again for the samples. Afterwards its
    variables, arrays and Buffers are as the first run left them. Other effects, such as
    appending to a list, add up: --once runs it only once.
    """
    __tracebackhide__ = True
    from workbench.tools.bench import dropped
    from workbench.tools.bench.cells import time_cell

    shell: Any = get_ipython()
    stray, given = GPU_TIME.read(line)
    if stray:
        raise LaunchError(
            f"%%gpu_time does not take {' '.join(stray)!r}. Its flags are"
            f" {', '.join(GPU_TIME.flags)}, and the code goes on the lines below."
        )
    settings: dict[str, Any] = {}
    for flag, text in given:
        with flags.blamed(flag, text, shell.user_ns):
            settings[flag[2:]] = eval(text, shell.user_ns) if text else True
    code, watch = _python(shell, cell), dropped.Dropped()
    run = _compiled(shell, code, watch)
    hook = {dropped.HOOK: watch.note}
    shell.push(hook, interactive=False)
    try:
        with spelling.with_flags(GPU_TIME.flags):
            timing = time_cell(run, shell.user_ns, code, capture_output, **settings)
    finally:
        shell.drop_by_id(hook)
    return replace(timing, warnings=(*timing.warnings, *watch.warnings()))


def _python(shell: Any, cell: str) -> str:
    """With the blank lines at its top, which IPython drops."""
    return "\n" * cell[: len(cell) - len(cell.lstrip())].count("\n") + shell.transform_cell(cell)


def _compiled(
    shell: Any, code: str, rewrite: ast.NodeTransformer | None = None
) -> Callable[[], Any]:
    """A function that runs a magic's Python cell, and returns its last expression's value."""
    __tracebackhide__ = True
    if shell.should_run_async(code, transformed_cell=code):
        raise UsageError(
            "a cell magic cannot await. Launch without run_async, or put the lines of an ordinary"
            " cell under `with wb.capture(name):`."
        )
    code = "\n" + code  # The magic is line 1.
    file = shell.compile.cache(code, shell.execution_count - 1)
    tree = shell.transform_ast(shell.compile.ast_parse(code, file))
    tree = rewrite.visit(tree) if rewrite else tree
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    statements = shell.compile(tree, file, "exec")
    expression = last and shell.compile(ast.Expression(last.value), file, "eval")

    def run() -> Any:
        __tracebackhide__ = True
        exec(statements, shell.user_global_ns, shell.user_ns)
        return expression and eval(expression, shell.user_global_ns, shell.user_ns)

    return run

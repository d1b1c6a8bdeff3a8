"""The ``%%metal`` magic, and its help page."""

import re
import textwrap
from contextlib import ExitStack
from typing import Any

from IPython.core.getipython import get_ipython

from workbench.core import spelling
from workbench.ui.magics import flags

HELP = """Compile a Metal kernel, run it on the notebook's arrays, and show the result.

The body of a kernel, as mx.fast.metal_kernel takes it. This binds `out` and `add`:

    %%metal add -i a b -o out --ref a + b
    uint i = thread_position_in_grid.x;
    out[i] = a[i] + b[i];

Two dimensions. A shape is (rows, columns), but a grid is (x, y), with x along a row, so the grid
is the shape reversed. Each input NAME brings NAME_shape, NAME_strides and NAME_ndim:

    %%metal flip -i img -o out --grid img.shape[::-1] --ref img[:, ::-1]
    uint2 p = thread_position_in_grid.xy;
    uint width = img_shape[1];
    out[p.y * width + p.x] = img[p.y * width + width - 1 - p.x];

Then, in Python, `flip(other_image)` runs it on an image of any size, and `flip?` shows its rules.

A whole Metal file. This binds each kernel by its name. With -i and --grid or --groups it also
launches one, which writes in place into a wb.Buffer or a NumPy array:

    %%metal scale -i y 2.0 --grid y.size
    kernel void scale(device float* y, constant float& by, uint i [[thread_position_in_grid]]) {
      y[i] *= by;
    }

Flags go in any order, and a backslash continues the line. EXPR is Python, over the notebook's
variables. The bound kernel keeps the cell's options. A flag that uses only the inputs' shape,
size, ndim, dtype or len, such as -D W=img.shape[1], is a rule: it follows each call's inputs. A
fixed --shape, --grid or --groups holds only for the cell's own shapes, and warns on others.

"""


def metal(line: str, cell: str) -> None:
    from workbench.ui.magics.cell import Cell

    try:
        with spelling.with_flags(flags.FLAGS):
            Cell(get_ipython(), line, cell).run()
    except KeyboardInterrupt as interrupt:
        # In place of a traceback, all of whose frames would be ours.
        said = ["KeyboardInterrupt: the cell was stopped."]
        interrupt._render_traceback_ = lambda: said  # type: ignore[attr-defined]
        raise


metal.__doc__ = HELP + "\n".join(
    textwrap.fill(f"{f'{name} {takes}':<27}{purpose}", 100, subsequent_indent=" " * 27)
    for name, (takes, purpose) in flags.FLAGS.items()
)


def register(shell: Any, undo: ExitStack) -> None:
    shell.input_transformers_cleanup.insert(0, _normalise)
    undo.callback(shell.input_transformers_cleanup.remove, _normalise)


def _normalise(lines: list[str]) -> list[str]:
    """IPython would not see the magic after a byte order mark, or before a tab.

    It would also drop blank lines above the magic. They go below, so that lines keep their numbers.
    """
    blank = next((n for n, line in enumerate(lines) if line.strip("\ufeff \t\r\n")), 0)
    start = re.match(r"\ufeff?(%%(?:metal|gpu_time|gpu_capture))\b\t?", "".join(lines[blank:][:1]))
    if not start:
        return lines
    first = start[1] + " " * start[0].endswith("\t") + lines[blank][start.end() :]
    lines = [first, *lines[blank + 1 :]]
    end = next((n for n, line in enumerate(lines, 1) if not line.rstrip().endswith("\\")), 0)
    return [*lines[:end], *["\n"] * blank, *lines[end:]] if lines[end:] else lines

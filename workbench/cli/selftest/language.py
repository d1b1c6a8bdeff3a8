"""Cases that are written wholly in Metal, with the specification's answers beside them.

A file is a header and then bodies, each under a line such as ``// case: NAME`` or
``// case: NAME; 100 threads in groups of 64``. A body has ``EXPECT`` and ``SAME`` lines, or else
one line that ends in ``// refused``, or in such as ``// refused before 4.1``.
"""

import re
from collections.abc import Iterator
from typing import Any

import mlx.core as mx
import numpy as np

import workbench as wb
from workbench.cli.selftest.checks import REGISTERED, Case, Check, Checks, metal, verdict
from workbench.cli.selftest.tables import compiled
from workbench.errors import CompileError
from workbench.msl import versions

_TITLE = re.compile(r"^// case: ([^;\n]+)(?:; (\d+) threads in groups of (\d+))?$", re.MULTILINE)
_FIRST_LINE = (
    "const uint i = thread_position_in_grid.x, t = thread_position_in_threadgroup.x, "
    "lane = thread_index_in_simdgroup, threads = threads_per_grid.x;"
)
_UNREACHED = -77


def _sections(text: str, topic: str) -> Iterator[Case]:
    header, *parts = _TITLE.split(text)
    for at in range(0, len(parts), 4):
        name, threads, group, body = parts[at : at + 4]
        arguments = header, body, int(threads or 1), int(group or 1)
        yield Case(f"{topic}/{name}", section, arguments)


def section(device: str, header: str, body: str, threads: int, group: int) -> Checks:
    lines = (_FIRST_LINE + body).split("\n")

    def run(text: str) -> Any:
        kernel = wb.kernel(text, ["x", "few"], ["seen", "scratch"], header=metal("expect") + header)
        seen, _ = kernel(
            mx.arange(64.0),
            mx.arange(7.0),
            shape={"seen": (len(lines) + 1, threads, 2), "scratch": (max(threads, 64),)},
            dtype={"seen": mx.int64, "scratch": mx.float32},
            init=_UNREACHED,
            grid=threads,
            threadgroup=group,
            device=device,
        )
        return np.array(seen)[1:]

    if refused := [n for n, line in enumerate(lines, 1) if "// refused" in line]:
        name, _, until = map(str.strip, lines[refused[0] - 1].partition("// refused"))
        if until and until.removeprefix("before ") <= (versions.chosen() or versions.of_system()):
            run("\n".join(lines))
            yield Check(name)
            return
        try:
            run("\n".join(lines))
        except CompileError as error:
            there = (error.file, error.line) == ("source", refused[0])
            yield Check(name, "" if there else f"refused for another line: {error}")
        else:
            yield Check(name, "compiled, but Apple's compiler refuses it")
        return
    names = {
        n: line.strip() for n, line in enumerate(lines) if re.match(r" *(EXPECT|SAME)\(", line)
    }
    seen = yield from compiled(lines, names, run)
    for index, name in names.items():
        got, want = seen[index].T
        if (want == _UNREACHED).all():
            yield Check(name, "no thread reached it")
        else:
            yield verdict(name, got == want, got=got, expected=want)


for _topic in ("types", "constants", "syntax", "divergence", "threadgroup", "rules"):
    REGISTERED.extend(_sections(metal(_topic), _topic))

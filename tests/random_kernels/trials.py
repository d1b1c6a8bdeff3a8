"""Runs kernels in every way that a device has, and compares each result with the model."""

from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

import workbench as wb
from random_kernels.kernel import Kernel, source
from random_kernels.model import X

# clang still makes a loop of its own for each of this many cases of a switch, and vectorises it.
PACK = 8
TIMEOUT = 120


class Trial(NamedTuple):
    seed: int
    way: str
    problem: str  # Empty if it agrees with the model.

    def __str__(self):
        return f"seed {self.seed}, {self.way}: {self.problem}\n{Kernel(self.seed)}"


def trials(seeds, device="cpu", thorough=False, name="generated"):
    """Yields a `Trial` for each run.

    Compiling is nearly all the cost. So, unless ``thorough``, plain kernels share a compile on the
    CPU, and the others are given either three buffers or one of them twice, and not both in turn.
    """
    kernels = [Kernel(seed) for seed in seeds]
    plain = [k for k in kernels if k.is_plain and device == "cpu" and not thorough]
    packs = [plain[at : at + PACK] for at in range(0, len(plain), PACK)]
    for pack in packs + [[kernel] for kernel in kernels if kernel not in plain]:
        file = _File(pack, device, name)
        for kernel in pack:
            if device == "cpu":
                yield from _on_the_cpu(kernel, file, thorough)
            else:
                yield from (file.run(kernel, apart, device) for apart in (True, False))


def _on_the_cpu(kernel, file, thorough):
    from random_kernels import ways  # Other devices do without the CPU engine.

    def run(apart, loops):
        with ways.forced(loops) as taken:
            trial = file.run(kernel, apart, "")
        return trial._replace(way=(taken[-1] if taken else "compiling") + trial.way)

    chosen = (True, False) if thorough else (kernel.seed % 3 > 0,)
    if kernel.is_plain and not thorough:
        yield from (run(apart, loops=False) for apart in (True, False))
    else:
        for apart in chosen:
            yield (trial := run(apart, loops=True))
            if trial.way.startswith(ways.LOOPS):  # Or it declined, and the other way has just run.
                yield run(apart, loops=False)
    yield from (file.check(kernel, apart) for apart in chosen)


@cache
def _x(device):
    return wb.Buffer(X, device=device)


class _File:
    """Kernels that are compiled as one."""

    def __init__(self, kernels, device, name):
        self.kernels, self.device, self.name = kernels, device, name

    @cached_property
    def _compiled(self):
        return wb.compile(source(self.kernels, self.name), device=self.device)[self.name]

    def run(self, kernel, apart, way):
        def launch(x, out, *rest, **options):
            self._compiled(x, out, *rest, **options)
            return _difference(np.array(out), kernel.expected(apart))

        return self._trial(kernel, apart, way, launch)

    def check(self, kernel, apart):
        def launch(*arguments, **options):
            report = self._compiled.check(*arguments, **options)
            if not report.ok:
                return repr(report)
            return _difference(np.array(report.results["out"]), kernel.expected(apart))

        return self._trial(kernel, apart, "check", launch)

    def _trial(self, kernel, apart, way, launch):
        buffer = partial(wb.Buffer, kernel.initial, device=self.device)
        out, which = buffer(), [self.kernels.index(kernel)] * (len(self.kernels) > 1)
        arguments = _x(self.device), out, buffer() if apart else out, *which
        try:
            problem = launch(
                *arguments, grid=kernel.grid, threadgroup=kernel.group, timeout=TIMEOUT
            )
        except (wb.WorkbenchError, wb.WorkbenchWarning) as error:
            problem = f"{type(error).__name__}: {error}"
        way += ", packed" * len(which) + ", one buffer twice" * (not apart)
        return Trial(kernel.seed, way, problem)


def _difference(got, want):
    wrong = np.flatnonzero(got != want)
    if not len(wrong):
        return ""
    at = wrong[0]
    return f"{len(wrong)} elements differ. out[{at}] is {got[at]}, not {want[at]}"


def all_trials(seeds, **options):
    """For a pool of processes, which can return no generator."""
    return list(trials(seeds, **options))

"""Runs kernels in every way that a device has, and compares each result with the model."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

import workbench as wb
from random_kernels.kernel import Kernel, source
from random_kernels.model import X

TIMEOUT = 120


class Trial(NamedTuple):
    seed: int
    way: str
    problem: str  # Empty if it agrees with the model.

    def __str__(self):
        kernel = Kernel(self.seed)
        return (
            f"seed {self.seed}, {self.way}: {self.problem}\n"
            f"grid={kernel.grid}, threadgroup={kernel.group}\n{source([kernel])}"
        )


def trials(seeds, device="cpu", check=True):
    """On the CPU, several seeds share one compile for fibers and one for `check`, neither of which
    has a loop over threads. For the other ways, and on other devices, each is compiled alone.
    """
    kernels = [Kernel(seed) for seed in seeds]
    pack = _compiler(kernels, device)
    for number, kernel in enumerate(kernels):
        alone = _Runs(kernel, _compiler([kernel], device), device)
        if device != "cpu":
            yield alone.run(device, apart=True)
            yield alone.run(device, apart=False)
            continue
        packed = _Runs(kernel, pack, device, (number,)) if len(kernels) > 1 else alone
        yield from _each_cpu_way(alone, packed)
        if check:
            yield packed.check()


def all_trials(seeds, device="cpu"):
    return list(trials(seeds, device))


def _each_cpu_way(alone, packed):
    from random_kernels import ways

    def run(runs, loops, apart):
        with ways.forced(loops) as taken:
            trial = runs.run("", apart)
        way = taken[-1] if taken else "compiling"
        return way, trial._replace(way=way + trial.way)

    way, trial = run(alone, loops=True, apart=True)
    yield trial
    if way != ways.FIBERS:  # Their code is the same whether or not buffers are apart.
        yield run(alone, loops=True, apart=False)[1]
    if way == ways.LOOPS and alone.kernel.cooperates:
        yield run(packed, loops=False, apart=True)[1]
    elif way == ways.LOOPS:
        yield from (run(alone, loops=False, apart=apart)[1] for apart in (True, False))


def _compiler(kernels, device):
    return cache(lambda: wb.compile(source(kernels), device=device).generated)


@cache
def _x(device):
    return wb.Buffer(X, device=device)


class _Runs:
    def __init__(self, kernel, compiled, device, which=()):
        self.kernel, self._compiled, self._device, self._which = kernel, compiled, device, which
        self._options = {"grid": kernel.grid, "threadgroup": kernel.group, "timeout": TIMEOUT}

    def run(self, way, apart):
        def launch(x, out, y):
            self._compiled()(x, out, y, *self._which, **self._options)
            return self._difference(np.array(out), apart)

        return self._trial(way + ("" if apart else ", one buffer twice"), launch, apart)

    def check(self):
        apart = self.kernel.seed % 3 > 0

        def launch(*buffers):
            report = self._compiled().check(*buffers, *self._which, **self._options)
            if not report.ok:
                return repr(report)
            return self._difference(np.array(report.results["out"]), apart)

        return self._trial("check", launch, apart)

    def _trial(self, way, launch, apart):
        buffer = partial(wb.Buffer, self.kernel.initial, device=self._device)
        out = buffer()
        try:
            problem = launch(_x(self._device), out, buffer() if apart else out)
        except (wb.WorkbenchError, wb.WorkbenchWarning) as error:
            problem = f"{type(error).__name__}: {error}"
        return Trial(self.kernel.seed, way + ", packed" * len(self._which), problem)

    def _difference(self, got, apart):
        want = self.kernel.expected(apart)
        wrong = np.flatnonzero(got != want)
        if not len(wrong):
            return ""
        at = wrong[0]
        return f"{len(wrong)} elements differ. out[{at}] is {got[at]}, not {want[at]}"

"""A device whose runs take the times that a test chooses, on a clock that only they advance."""

import random

import mlx.core as mx
import pytest

from workbench.calls.call import Call
from workbench.core.arguments import Output
from workbench.core.launch import Launch, Source
from workbench.engines.base import Device, Engine, Staged, Usage
from workbench.kernels.base import BaseKernel
from workbench.tools.bench import compare, peaks, sampling, timing
from workbench.tools.check.report import Report
from workbench.tools.tune import safety, tuner

PEAKS = peaks.Peaks(gb_per_s=100.0, gflop_per_s=1000.0, launch=10e-6)


class Bench:
    """Stands for an engine. ``noise`` is the mean of a random share that is added to each time."""

    device = Device("cpu", "Test", 1 << 34, {})
    lazy = False
    why_eager, slowdowns = Engine.why_eager, Engine.slowdowns

    def __init__(self):
        self.now, self.noise, self.compile_seconds = 0.0, 0.0, 0.0
        self.random = random.Random(0)
        self.runs = []  # The name, the options and the repeats of each.
        self.open = 0

    def kernel(self, seconds, name="k", text="", floats=4, value=lambda options: 1.0):
        """``seconds`` is a number, or a function of the launch options, which may raise."""
        return _Kernel(self, name, seconds, text, floats, value)

    def staged(self, seconds, name="k"):
        return self.stage(self.kernel(seconds, name)._bind()[1])

    def stage(self, launch):
        return _Staged(self, launch)

    def prepare(self, launch):
        self.now += self.compile_seconds

    def usage(self):
        return Usage()


class _Kernel(BaseKernel):
    def __init__(self, bench, name, seconds, text, floats, value):
        super().__init__(name)
        self.engine, self.text, self.floats = bench, text, floats
        self.seconds, self.value = seconds if callable(seconds) else lambda _: seconds, value

    def _call(self, args, options):
        source, out = (
            Source("", (("source", self.text),)),
            Output("out", (self.floats,), mx.float32),
        )
        sizes = (1, 1, 1), (1, 1, 1)
        launch = Launch(self.name, source, "", (out,), *sizes, stream=(self, options))
        return Call(self.engine, launch)


class _Staged(Staged):
    def __init__(self, bench, launch):
        self.bench, (self.kernel, self.options) = bench, launch.stream
        bench.open += 1

    def run(self, repeats=1):
        bench = self.bench
        bench.runs.append((self.kernel.name, self.options, repeats))
        jitter = 1 + bench.noise * bench.random.expovariate(1)
        seconds = repeats * self.kernel.seconds(self.options) * jitter
        bench.now += seconds
        return seconds

    def results(self):
        return {"out": mx.array([self.kernel.value(self.options)] * 4)}

    def close(self):
        self.bench.open -= 1


@pytest.fixture
def fake(monkeypatch):
    made = Bench()
    monkeypatch.setattr("os.getloadavg", lambda: (0, 0, 0))
    monkeypatch.setattr(sampling, "clock", lambda: made.now)
    monkeypatch.setattr(safety, "check", lambda call, sample: Report("", (), None, {}))
    monkeypatch.setattr(timing, "peaks", lambda *_: PEAKS)
    monkeypatch.setattr(compare, "launch_cost", lambda *_: PEAKS.launch)
    return made


@pytest.fixture
def brief(monkeypatch, request):
    """Real devices, measured only long enough to see that it works."""
    if "fake" in request.fixturenames:
        return
    monkeypatch.setattr(sampling, "_MOST_REPEATS", 2)
    monkeypatch.setattr(sampling, "MOST", 12)
    monkeypatch.setattr(sampling, "BUDGET", 0.01)
    monkeypatch.setattr(sampling, "_WARM_SECONDS", 0.001)
    monkeypatch.setattr(peaks, "COPY_BYTES", 1 << 22)
    monkeypatch.setattr(peaks, "_BUDGET", 0.01)
    monkeypatch.setattr(tuner, "_FINAL_SECONDS", 0.01)

import math
import warnings

import pytest
from cpu_kernels import engine

from workbench.engines.cpu import program


@pytest.fixture
def use(monkeypatch):
    """``use("loops")`` or ``use("fibers")`` picks the way to run. It returns the verdicts of the
    loops pass as they come: None, or why it declined.
    """
    verdicts, in_loops = [], program.Program.in_loops

    def watched(self, variant):
        try:
            module = in_loops(self, variant)
        except program.loops.Declined as reason:
            verdicts.append(str(reason))
            raise
        verdicts.append(None)
        return module

    def library(self, variant, verify=False, original=program.Program.library):
        known = len(verdicts)
        path = original(self, variant, verify)
        if variant.sizes and not verify and len(verdicts) == known:
            self.module(variant)  # It came from the cache.
        return path

    def choose(way, watch=False):
        monkeypatch.setattr(engine(), "_recent", {})
        monkeypatch.setattr(program, "LOOPS_THREADS", 0 if way == "loops" else math.inf)
        monkeypatch.setattr(program, "LOOPS_SECONDS", math.inf)
        if watch:
            monkeypatch.setattr(program.Program, "in_loops", watched)
            monkeypatch.setattr(program.Program, "library", library)
        return verdicts

    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the CPU engine runs this kernel a slower way")
        yield choose


@pytest.fixture(params=["fibers", "loops"])
def each_way(request, use):
    use(request.param)

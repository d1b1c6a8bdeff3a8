"""Measures, once for each device, how fast it copies, multiplies and launches."""

from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import mlx.core as mx

from workbench.core import units
from workbench.core.arguments import Argument, Bytes, Output
from workbench.core.launch import Body, Launch
from workbench.engines.base import Engine
from workbench.msl.includes import source_of
from workbench.tools.bench import sampling

COPY_BYTES = 1 << 27  # Of each array. Together they overflow any GPU's cache.
FLOPS_A_THREAD = 2 * 8 * 64

_FILE = Path(__file__).with_suffix(".metal")
_BUDGET = 0.1
_LAUNCHES = 50


@dataclass(frozen=True, repr=False)
class Peaks:
    """The best that a device was seen to do."""

    gb_per_s: float  # Read and written, by a copy too large for the caches.
    gflop_per_s: float  # Float32 multiply-adds, as two operations each.
    launch: float  # The seconds that each launch of an empty kernel costs, in a queue of them.

    def __repr__(self) -> str:
        rates = units.rate(self.gb_per_s * 1e9), units.rate(self.gflop_per_s * 1e9, "FLOP")
        return f"{rates[0]}, {rates[1]}, and {units.seconds(self.launch)} a launch"


def peaks(engine: Engine, lazily: bool = False) -> Peaks:
    """``lazily`` asks for the cost of a launch through MLX's graph."""
    return Peaks(*_roofs(engine), launch_cost(engine, lazily))


@cache
def launch_cost(engine: Engine, lazily: bool) -> float:
    idle, times = _launch("idle", 1, Bytes("unused", bytes(4))), []
    if lazily and engine.lazy:
        text = "out[thread_position_in_grid.x] = 0;"
        body = Body("idle", text, "", (), ("out",), (), False, True, "safe")
        idle = idle._replace(arguments=(_floats("out", 1),), body=body)
    for _ in range(6):
        start = sampling.clock()
        mx.eval([engine.run(idle) for _ in range(_LAUNCHES)])
        engine.synchronize()
        times.append(sampling.clock() - start)
    return min(times) / _LAUNCHES


@cache
def _roofs(engine: Engine) -> tuple[float, float]:
    count = min(COPY_BYTES, engine.device.memory_size >> 16 << 10) // 4
    arrays = _floats("from", count, init=1.0), _floats("to", count)
    copy = min(
        _best(engine, _launch(name, count // width, *arrays))
        for name, width in (("copy", 1), ("copy4", 4))
    )
    for threads in (count // 128, count // 4):
        arithmetic = _best(engine, _launch("multiply_add", threads, _floats("out", threads)))
        if arithmetic > 2e-4:  # Long enough to have filled the device.
            break
    engine.clear_cache()
    return 8 * count / copy / 1e9, FLOPS_A_THREAD * threads / arithmetic / 1e9


def _best(engine: Engine, launch: Launch) -> float:
    """Noise only ever slows a run."""
    with closing(engine.stage(launch)) as staged:
        return min(sampling.measure(staged, _BUDGET))


def _floats(name: str, count: int, init: float | None = None) -> Output:
    return Output(name, (count,), mx.float32, init)


def _launch(entry: str, threads: int, *arguments: Argument) -> Launch:
    source = source_of(_FILE.read_text(encoding="utf-8"), str(_FILE), (), (), "safe")
    sizes = (threads, 1, 1), (min(threads, 256), 1, 1)
    return Launch(f"peak {entry}", source, entry, arguments, *sizes, hot=True)

"""Runs a launch under the profiler, and reads its counts."""

import math
import struct

import numpy as np

from workbench.core.launch import Launch
from workbench.engines.cpu.dispatch import Runner
from workbench.engines.cpu.instrument.profiler.rewriter import ProfileRewriter
from workbench.engines.cpu.instrument.session import Run
from workbench.engines.listeners import Count, Counted, Profiler

BUDGET = 16_000_000  # Of lanes' accesses and blocks: about a second's work.

# As in profiler/hooks.cpp.
_TOTALS = "requests", "lanes", "bytes", "used", "lines", "conflicts", "worst"
_RECORD = np.dtype(
    [
        *(("site", "u4"), ("object", "u4")),
        *((name, "u8") for name in _TOTALS),
        *(("stride", "i8"), ("votes", "u8"), ("sample_count", "u8")),
        ("samples", np.dtype("u8, i8, u4, u4"), 512),
    ]
)


def profile(runner: Runner, launch: Launch, listener: Profiler) -> Counted:
    run = Run(runner, launch, ProfileRewriter)
    # A group that waits for another would wait for ever for one that is passed over.
    with run.watching(struct.pack("Q", BUDGET * (listener.sample and not run.code.polls))):
        records, (groups_run,) = run.records(_RECORD), struct.unpack("Q", run.ask("groups_run"))
    counts, width = [], math.prod(launch.threadgroup)
    for record in records:
        number, first = int(record["object"]), record["samples"][: record["sample_count"]].tolist()
        origin = run.origin(number)
        samples = [(g * width + t, run.position(g, t), at - origin) for g, at, t, _ in first]
        stride = int(record["stride"]) if record["votes"] else None
        place = run.sites[record["site"]], run.objects[number] if number else None
        counts.append(Count._make((*place, *(int(record[n]) for n in _TOTALS), stride, samples)))
    return Counted(counts, groups_run)

"""What the profiler counted, as plain data."""

import math
import struct
from typing import NamedTuple

import numpy as np

from workbench.core.launch import Launch, Size
from workbench.engines.cpu.instrument.objects import Object, Site
from workbench.engines.cpu.instrument.session import watched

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


class Count(NamedTuple):
    """Of one site and one object. A block or a barrier has no object."""

    site: Site
    object: Object | None
    requests: int  # How often a SIMD group came here; at a barrier, a threadgroup.
    lanes: int
    bytes: int
    used: int  # Bytes, counted once in a request.
    lines: int  # Of 128 bytes.
    conflicts: int
    worst: int  # The most passes through the banks that one request took.
    stride: int | None  # Bytes between neighbouring lanes, most often.
    samples: list[tuple[int, Size, int]]  # The first threads, by number and position, and offsets.


class Counted(NamedTuple):
    counts: list[Count]
    groups: int
    groups_run: int


def profile(launch: Launch, sample: bool) -> Counted:
    with watched(launch, "profiler", budget=BUDGET * sample) as (run, _):
        records, (groups_run,) = run.records(_RECORD), struct.unpack("Q", run.ask("groups_run"))
    counts, width = [], math.prod(launch.threadgroup)
    for record in records:
        number, first = int(record["object"]), record["samples"][: record["sample_count"]].tolist()
        origin = run.origin(number)
        samples = [(g * width + t, run.position(g, t), at - origin) for g, at, t, _ in first]
        stride = int(record["stride"]) if record["votes"] else None
        place = run.sites[record["site"]], run.objects[number] if number else None
        counts.append(Count._make((*place, *(int(record[n]) for n in _TOTALS), stride, samples)))
    sizes = zip(launch.grid, launch.threadgroup, strict=True)
    return Counted(counts, math.prod(-(-extent // width) for extent, width in sizes), groups_run)

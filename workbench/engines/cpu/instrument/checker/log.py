"""One run under the checker's hooks, and the records that it leaves."""

import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from workbench.core.launch import Launch, thread_name
from workbench.engines.cpu.dispatch import Runner
from workbench.engines.cpu.instrument.rewriter import Rewriter
from workbench.engines.cpu.instrument.session import Run
from workbench.engines.listeners import Example, Fault
from workbench.errors import KernelFault

# As in faults.h.
_FAULTS = (
    *("out_of_bounds", "read_only", "out_of_row", "misaligned", "missing_lane", "dead_local"),
    *("race_between_groups", "race_in_group", "race_in_simd_group", "race_at_once"),
    *("race_of_same_value", "same_value_at_once", "race_past_atomic", "race_past_bare_barrier"),
    "race_of_atomics",
    *("different_barriers", "skipped_barrier", "exited_before_barrier", "inactive_lane"),
    *("partial_product", "unset_read", "no_return", "assertion", "overflow", "fast_tanh"),
    *("not_finite", "timeout", "outside_texture"),
)
_EXAMPLE = np.dtype("u8, u8, u4, u4, i8")
_RECORD = np.dtype(
    [
        *((name, "u4") for name in ("fault", "object", "site", "other_site")),
        *(("count", "u8"), ("size", "u8"), ("barrier", "u4")),
        *(("too_early", "u2"), ("endless", "u2"), ("numbers", "f8", 4)),
        *(("arrived", "u1", 128), ("examples", _EXAMPLE, 32)),
    ]
)
_GRACE_SECONDS = 1.0  # For the hooks to end a run themselves, before its worker is stopped.


class Options(NamedTuple):
    """`Options` in faults.h, and the tables that follow it."""

    groups: Sequence[int] = ()  # To run, in order, if not all.
    poisons: Mapping[int, int] = {}  # By site: the byte that it gets in place of an unknown one.
    usual_poison: int = 0  # Of the other sites.
    of_infinities: bool = False  # This and the rest are for nans.py.
    focus: int = 0
    admitted: int = 0


class Entry(NamedTuple):
    site: int
    fault: Fault
    too_early: bool  # Whether a read came before the first write.


@contextmanager
def logged(
    runner: Runner, launch: Launch, rewriter: type[Rewriter], options: Options, silent: bool = True
) -> Iterator[tuple[Run, list[Entry]]]:
    """Raises `KernelFault` if it times out."""
    timeout, groups = launch.timeout, options.groups
    run = Run(runner, launch, rewriter, _GRACE_SECONDS)
    tracing = options.admitted, options.focus, options.of_infinities
    textures = [n for n, each in enumerate(launch.arguments, 1) if each.name in launch.textures]
    span = (textures[0], textures[-1] + 1) if textures else (0, 0)
    data = struct.pack("dQ2IQ2I", timeout or math.inf, len(groups), *span, *tracing)
    data += struct.pack(f"{len(groups)}Q", *groups)
    data += bytes(options.poisons.get(n, options.usual_poison) for n in range(len(run.sites)))
    with run.watching(data, silent):
        entries = [_entry(run, record) for record in run.records(_RECORD)]
        if late := next((each.fault for each in entries if each.fault.name == "timeout"), None):
            raise _timed_out(launch, late)
        yield run, entries


def _entry(run: Run, record: np.void) -> Entry:
    number, count, size, site = (int(record[f]) for f in ("object", "count", "size", "site"))
    examples = [
        Example(run.position(group, own), run.position(other_group, other), at - run.origin(number))
        for group, other_group, own, other, at in record["examples"][:count].tolist()
    ]
    other, barrier = (run.sites[n] if n else None for n in record[["other_site", "barrier"]].item())
    what = _FAULTS[record["fault"]], run.objects[number], run.sites[site]
    fault = Fault(
        *what,
        count,
        examples,
        size,
        other,
        barrier,
        flags=np.unpackbits(record["arrived"], bitorder="little")[:size].astype(bool),
        endless=bool(record["endless"]),
        numbers=tuple(record["numbers"].tolist()),
    )
    return Entry(site, fault, bool(record["too_early"]))


def _timed_out(launch: Launch, fault: Fault) -> KernelFault:
    advice = "Raise the timeout, or check a smaller launch."
    if frames := fault.site.frames:
        thread, file = thread_name(fault.examples[0].thread, launch.grid), frames[0][0]
        place = "at " if len(frames) == 1 else "from "
        place += " to ".join(f"line {line}" for _, line in frames)
        place += "" if file == "source" else f" of {file}"
        advice = (
            f"Thread {thread} was in the loop {place}. If that loop is meant to end, look at its"
            " condition, which a NaN may never meet. Otherwise raise the timeout."
        )
    return KernelFault(
        f"kernel '{launch.name}' timed out: it was still running after {launch.timeout:g} s, and"
        f" was stopped. {advice}",
        timed_out=True,
    )

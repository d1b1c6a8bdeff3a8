"""Runs a launch under the checker, and reads its log."""

import struct
from dataclasses import replace

import numpy as np

from workbench.core.launch import Launch
from workbench.engines.cpu.dispatch import Runner
from workbench.engines.cpu.instrument.checker.rewriter import CheckRewriter
from workbench.engines.cpu.instrument.session import Run
from workbench.engines.listeners import Checked, Checker, Example, Fault
from workbench.errors import KernelFault

# As in faults.h.
_FAULTS = (
    *("out_of_bounds", "read_only", "out_of_row", "misaligned"),
    *("race_between_groups", "race_in_group", "race_in_simd_group"),
    *("race_of_same_value", "race_past_atomic"),
    *("different_barriers", "skipped_barrier", "exited_before_barrier", "inactive_lane"),
    "unset_read",
)
_EXAMPLE = np.dtype("u8, u8, u4, u4, i8")
_RECORD = np.dtype(
    [
        *((name, "u4") for name in ("fault", "object", "site", "other_site")),
        *(("count", "u8"), ("size", "u8"), ("barrier", "u4")),
        *(("too_early", "u2"), ("endless", "u2")),
        *(("arrived", "u1", 128), ("examples", _EXAMPLE, 32)),
    ]
)
# NaN, -1 and true; then large numbers of each sign, since comparisons pass over a NaN.
_POISONS = 0xFF, 0x7B, 0xFB
_MAX_TRIALS = 8


def check(runner: Runner, launch: Launch, listener: Checker) -> Checked:
    with (run := Run(runner, launch, CheckRewriter)).watching(silent=False) as seconds:
        records, results = run.records(_RECORD), run.transfer.results()
        unset = records["fault"] == _FAULTS.index("unset_read")
        faults = [_fault(run, record) for record in records[~unset]]
        faults += () if records["endless"].any() else _unwritten(run)
        # A read that runs ahead of its write is a race, and is reported as that alone.
        reads = records[
            unset & ~np.isin(records["object"], records["object"][records["too_early"] > 0])
        ]
        outcome = _outcome(run, records) if len(reads) else None
    lines: dict[object, list[int]] = {}
    for record in reads:
        lines.setdefault(run.sites[record["site"]].frames[:1], []).append(int(record["site"]))
    patient = launch._replace(timeout=2 + 20 * seconds)
    harmful = _harmful(runner, patient, list(lines.values()), outcome) if lines else []
    for record in reads:
        fault = _fault(run, record)
        if record["site"] in harmful:
            faults.append(fault if record["object"] else replace(fault, name="out_of_bounds"))
        elif record["object"] and fault.object.space != "local" and not fault.site.copy:
            faults.append(replace(fault, name="dropped_read"))
    return Checked(faults, results)


def _fault(run: Run, record: np.void) -> Fault:
    number, count, size = (int(record[field]) for field in ("object", "count", "size"))
    examples = [
        Example(run.position(group, own), run.position(other_group, other), at - run.origin(number))
        for group, other_group, own, other, at in record["examples"][:count].tolist()
    ]
    other_site, barrier = (
        run.sites[n] if n else None for n in (record["other_site"], record["barrier"])
    )
    arrived = np.unpackbits(record["arrived"], bitorder="little")[:size].astype(bool)
    what = _FAULTS[record["fault"]], run.objects[number], run.sites[record["site"]]
    return Fault(
        *what, count, examples, size, other_site, barrier, arrived, bool(record["endless"])
    )


def _unwritten(run: Run) -> list[Fault]:
    faults = []
    for number, item in enumerate(run.objects[: len(run.launch.arguments) + 1]):
        if item.unset:
            answer = run.ask("unwritten", struct.pack("2I", number, item.itemsize))
            bits = np.frombuffer(answer, np.uint8, offset=4)
            if bits.any():
                missing = np.unpackbits(
                    bits, count=item.size // item.itemsize, bitorder="little"
                ).view(bool)
                site = run.sites[struct.unpack_from("I", answer)[0]]
                faults.append(Fault("unwritten", item, site, int(missing.sum()), (), flags=missing))
    return faults


def _outcome(run: Run, records: np.ndarray) -> object:
    faults = records[["fault", "object", "site", "other_site", "count"]].tolist()
    return faults, [part.tobytes() for part in run.written()]


def _harmful(runner: Runner, launch: Launch, lines: list[list[int]], outcome: object) -> list[int]:
    """Of the sites that read what nothing wrote, by line, those whose values make a difference."""

    def matter(sites: list[int]) -> bool:
        for poison in _POISONS:
            run = Run(runner, launch, CheckRewriter)
            try:
                with run.watching(dict.fromkeys(sites, poison)):
                    changed = _outcome(run, run.records(_RECORD)) != outcome
            except KernelFault:
                changed = True
            if changed:
                return True
        return False

    every = [site for sites in lines for site in sites]
    if not matter(every):
        return []
    if not 1 < len(lines) <= _MAX_TRIALS:
        return every
    return [site for sites in lines if matter(sites) for site in sites] or every

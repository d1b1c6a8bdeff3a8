"""Runs a launch under the checker, and then again to learn which of its faults do harm."""

import math
import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from workbench.core.launch import Launch
from workbench.engines.cpu.dispatch import Runner
from workbench.engines.cpu.instrument.checker import nans
from workbench.engines.cpu.instrument.checker.log import Entry, Options, logged
from workbench.engines.cpu.instrument.checker.rewriter import CheckRewriter
from workbench.engines.cpu.instrument.session import Run
from workbench.engines.cpu.program import program
from workbench.engines.listeners import Checked, Checker, Fault
from workbench.errors import KernelFault

# What to try in place of each kind of value that a GPU may have otherwise. 0xFF is NaN, -1 and
# true. Large numbers of each sign follow, since comparisons pass over a NaN. For 1, see unset.h.
_POISONS = {
    "unset_read": (0xFF, 0x7B, 0xFB, 1),
    "inactive_lane": (0xFF, 0x7B, 0xFB, 1),
    "fast_tanh": (0xFF,),
}
_MAX_TRIALS = 8  # Lines that are tried one by one.
_SAMPLED_THREADS, _SAMPLED_GROUPS = 1 << 14, 8  # Between the edges, at least.


def check(runner: Runner, launch: Launch, listener: Checker) -> Checked:
    code = program(launch.source, launch.entry, launch.constants)
    # A group that waits for another would wait for ever for one that is passed over.
    groups = _sample(launch) if listener.sample and not code.polls else []
    with logged(runner, launch, CheckRewriter, Options(groups), silent=False) as (run, entries):
        results, is_whole = run.transfer.results(), not groups
        is_whole &= not any(each.fault.endless for each in entries)
        faults = [_named(each.fault) for each in entries if each.fault.name not in _POISONS]
        faults = [fault for fault in faults if fault.name != "race_of_atomics" or _loses(fault)]
        faults += _unwritten(run) if is_whole else ()
        suspects = _suspects(entries, launch, bool(groups) and code.communicates)
        outcome = _outcome(run, entries) if suspects else None
        has_nans = is_whole and any(found.any() for found in nans.classes(run).values())
    patient = launch._replace(timeout=2 + 20 * run.seconds)

    def changes(sites: list[int], poison: int) -> bool:
        options = Options(groups, dict.fromkeys(sites, poison))
        try:
            with logged(runner, patient, CheckRewriter, options) as again:
                return _outcome(*again) != outcome
        except KernelFault:
            return True

    for name, poisons in _POISONS.items():
        found = [each for each in suspects if each.fault.name == name]
        harmful = _harmful(found, poisons, changes)
        faults += (fault for each in found for fault in _judged(each.fault, each.site in harmful))
    faults += nans.origins(runner, launch, run.seconds) if has_nans else ()
    return Checked(faults, results)


def _sample(launch: Launch) -> list[int]:
    """The first two and last two groups along each axis, and some between. Empty if that is all."""
    (width, height, _), total = launch.groups, math.prod(launch.groups)
    edges = ({*range(count)[:2], *range(count)[-2:]} for count in launch.groups)
    chosen = {(z * height + y) * width + x for x, y, z in product(*edges)}
    between = max(_SAMPLED_GROUPS, _SAMPLED_THREADS // math.prod(launch.threadgroup))
    # An odd step does not keep to one column of the grid.
    chosen.update(range(0, total, total // between | 1))
    return sorted(chosen) if len(chosen) < total else []


def _named(fault: Fault) -> Fault:
    """Lanes that add the same to one element at once write the same value, yet lose updates."""
    if fault.name != "same_value_at_once":
        return fault
    return replace(fault, name="lost_update" if fault.site.updates else "race_of_same_value")


def _loses(race: Fault) -> bool:
    """Whether an atomic store meets a count, and not another store or a lock."""
    return any(site and site.updates for site in (race.site, race.other_site))


def _unwritten(run: Run) -> Iterator[Fault]:
    for number, argument in enumerate(run.launch.arguments, 1):
        if argument.is_unset:
            item = run.objects[number]
            answer = run.ask("unwritten", struct.pack("2I", number, item.itemsize))
            bits, count = np.frombuffer(answer, np.uint8, offset=4), item.size // item.itemsize
            if bits.any():
                missing = np.unpackbits(bits, count=count, bitorder="little").view(bool)
                site = run.sites[struct.unpack_from("I", answer)[0]]
                yield Fault("unwritten", item, site, int(missing.sum()), (), flags=missing)


def _suspects(entries: list[Entry], launch: Launch, misses_writers: bool) -> list[Entry]:
    """Those that took a value which a GPU may not have."""
    # A read that runs ahead of its write is a race, and is reported as that alone.
    raced = {each.fault.object for each in entries if each.too_early}
    is_precise = launch.source.math == "safe" and not launch.source.preamble

    def is_suspect(fault: Fault) -> bool:
        if fault.name == "unset_read":
            is_buffer = fault.object.space == "device" and fault.object.given
            return fault.object not in raced and not (misses_writers and is_buffer)
        return fault.name in _POISONS and not (is_precise and fault.site.action == "tanh")

    return [each for each in entries if is_suspect(each.fault)]


def _outcome(run: Run, entries: list[Entry]) -> object:
    faults = [(each.site, each.fault.name, each.fault.object, each.fault.count) for each in entries]
    return faults, [memory.tobytes() for _, _, memory in run.results()]


def _harmful(
    suspects: list[Entry], poisons: tuple[int, ...], changes: Callable[[list[int], int], bool]
) -> list[int]:
    """The sites whose values make a difference, as far as their lines can be told apart."""

    def matter(sites: list[int]) -> bool:
        return any(changes(sites, poison) for poison in poisons)

    lines: dict[object, list[int]] = {}
    for each in suspects:
        lines.setdefault(each.fault.site.frames[:1], []).append(each.site)
    if not (every := [each.site for each in suspects]) or not matter(every):
        return []
    if not 1 < len(lines) <= _MAX_TRIALS:
        return every
    return [site for sites in lines.values() if matter(sites) for site in sites] or every


def _judged(fault: Fault, is_harmful: bool) -> Iterator[Fault]:
    """A harmless read of null, of a local or in a copy is no fault: kernels make many."""
    is_null = fault.name == "unset_read" and not fault.object.name
    if is_harmful:
        yield replace(fault, name="out_of_bounds") if is_null else fault
    elif fault.name == "inactive_lane":
        yield replace(fault, name="dropped_lane")
    elif fault.object.name and fault.object.space != "local" and not fault.site.copy:
        yield replace(fault, name="dropped_read")

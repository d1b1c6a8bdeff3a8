"""A kernel on the CPU: what its code needs, and so how it is built and launched."""

import contextlib
import json
import math
import struct
import warnings
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from workbench.core import cache as store
from workbench.core.launch import MAX_THREADS, Constants, Launch, Size, Source, round_up
from workbench.engines.cpu.llvm import (
    build,
    inlining,
    lockstep,
    loops,
    passes,
    reconvergence,
    spins,
)
from workbench.engines.cpu.llvm.accesses import is_volatile
from workbench.engines.cpu.llvm.ir import Function, Module
from workbench.errors import CompileError, WorkbenchWarning
from workbench.msl.lint import rules
from workbench.msl.lowering.lower import lower

# The loops pass takes longer to compile. A launch of this many threads is worth it, and so is a
# kernel that has already run for this long.
LOOPS_THREADS = 1 << 14
LOOPS_SECONDS = 0.25

# Large arrays are left alone: clearing them for every thread would cost more than the kernel.
_ZEROED = "-ftrivial-auto-var-init=zero", "-ftrivial-auto-var-init-max-size=1024"
# Tiles that are neighbours in y share pages and cache lines too, so rows of them run together.
_BAND = 16
_OUT_OF_STEP = (
    "the CPU engine cannot keep lanes in step past a branch in '{}', which is recursive or called"
    " through a pointer and may write threadgroup or volatile memory. If lanes there share data"
    " with no barrier, results may differ from a GPU's. Use a loop, or call it by its name."
)
_SAME_IN_ANY_GROUP = {
    "grid_origin",
    "grid_size",
    "thread_execution_width",
    "thread_position_in_grid",
    "threads_per_grid",
    "threads_per_simdgroup",
}


class Variant(NamedTuple):
    """What, of a launch, the code is built for."""

    apart: bool = False  # No buffer is given twice.
    # Given, it tries the loops pass. Along each axis, the size of every group or else 0.
    sizes: Size | None = None
    meetings: tuple[int, ...] = ()  # That keep lanes in step, in groups of the launch's sizes.


class Program:
    """What `translate`'s call graph tells of a kernel. It keeps no code: that is in the cache."""

    def __init__(
        self, source: Source, entry: str, constants: Constants, target: build.Target = build.HOST
    ) -> None:
        self.lowered = lower(source, entry, constants)
        self.target = target
        tools = store.fingerprint(build.FOLDER), target.flags
        self.key = store.digest(self.lowered.preamble, self.lowered.text, tools)  # For the cache.
        self._libraries: dict[Variant, Path] = {}
        with rules.enforced(self.lowered):
            module = self.translate()
        used = module.reachable(["__wb_thread"])
        passes.refuse_undefined(module, used)
        self.reflection = passes.reflection(module)
        self.parameters = self.lowered.parameters(self.reflection)
        self.variables = passes.threadgroup_variables(module, used)
        self.threadgroup_bytes = sum(variable.size for variable in self.variables)
        self.prints = "__wb_print" in used
        self.seconds = 0.0  # How long it has run.
        self._shares = bool(self.variables or self.lowered.threadgroups)
        self._shares |= any(is_volatile(each) for f in module.among(used) for each in f)
        self._meetings: dict[lockstep.Shapes, tuple[int, ...]] = {}
        # Whether it waits for a change in a way that shows only once it is flattened.
        self._spins = spins.may_spin(module, used) and _polls(self.flatten(self.translate())[0])
        self.polls = self._spins or spins.polls_in_a_loop(module, used)
        self._needs_fibers = self.prints or self.polls
        self._waits = self._needs_fibers or not used.isdisjoint(
            ("__wb_barrier", "__wb_meet", "__wb_index")
        )
        self._has_own_loop = any(
            f.loop_spans()
            for f in module.among(used)
            if " hidden " not in f.head  # See target.h.
        )
        # Other cores may then change memory under a thread, on purpose.
        self.communicates = self._spins or not used.isdisjoint(("__wb_poll", "__wb_fence"))
        attributes = {name.partition("__thread_attribute_")[2] for name in used} - {""}
        self.is_plain = not (self._waits or self._shares)  # No thread ever waits for another.
        self._any_group_will_do = self.is_plain and _SAME_IN_ANY_GROUP.issuperset(attributes)

    @property
    def is_warm(self) -> bool:
        return self.seconds >= LOOPS_SECONDS

    def translate(self, flags: Sequence[str] = _ZEROED, scopes: bool = False) -> Module:
        module = build.translate(self.lowered, flags, self.target, scopes)
        passes.skip_constructors(module)
        return module

    def flatten(self, module: Module) -> tuple[Module, list[Function]]:
        """A translation with the kernel in one function. Then that, and any that stay apart."""
        passes.define_behaviour(module)
        module, functions = inlining.flatten(module, self.target, wholly=self._shares)
        spins.add_polls(module, functions)
        return module, functions

    def groups(self, launch: Launch) -> lockstep.Shapes:
        """The sizes that decide where lanes must meet. There are none if lanes share nothing."""
        return lockstep.shapes(launch) if self._shares else ()

    def meetings(self, groups: lockstep.Shapes) -> tuple[int, ...]:
        def find() -> str:
            module, (kernel, *_) = self.flatten(self.translate())
            return json.dumps(lockstep.meetings(module, kernel, groups, self.target))

        if groups and groups not in self._meetings:
            key = store.digest("meetings", self.key, groups)
            self._meetings[groups] = tuple(json.loads(store.text(key, find)))
            if lockstep.IN_CALLS in self._meetings[groups]:
                for name in lockstep.out_of_step(*self.flatten(self.translate())):
                    warnings.warn(_OUT_OF_STEP.format(name), WorkbenchWarning, stacklevel=1)
        return self._meetings.get(groups, ())

    def variant(self, launch: Launch, apart: bool) -> Variant:
        apart = apart and not self.communicates
        meetings = self.meetings(self.groups(launch))
        waits = self._waits or bool(meetings)
        suits_loops = not self._needs_fibers and (waits or self._has_own_loop)
        large = math.prod(launch.grid) >= LOOPS_THREADS
        if not (suits_loops and (large or launch.hot or self.is_warm)):
            return Variant(apart and not waits, None, meetings)
        if self._any_group_will_do:
            return Variant(apart, (0, 0, 0))
        axes = zip(launch.grid, launch.threadgroup, strict=True)
        x, y, z = (0 if threads % size else size for threads, size in axes)
        return Variant(apart, (x, y, z), meetings)

    def is_draft(self, launch: Launch) -> bool:
        """Whether the launch gets code that is quick to build, where `bench` would get better."""
        return self.variant(launch, True) != self.variant(launch._replace(hot=True), True)

    def has(self, variant: Variant) -> bool:
        return variant in self._libraries

    def library(self, variant: Variant, verify: bool = False) -> Path:
        """Builds it if need be. ``verify`` looks in the cache again, in case it was cleared."""
        if verify or variant not in self._libraries:
            make = partial(self.module, variant)
            try:
                path = build.library((self.key, variant), make, target=self.target)
            except (CompileError, LookupError, ValueError) as error:
                if not variant.sizes:
                    raise
                path = self.library(Variant(meetings=variant.meetings), verify)
                message = f"the CPU engine runs this kernel a slower way, after: {error!s:.200}"
                warnings.warn(message, WorkbenchWarning, stacklevel=1)
            self._libraries[variant] = path
        return self._libraries[variant]

    def shape(self, launch: Launch, cores: int = 0) -> bytes:
        """The runtime's `Shape`. Given ``cores``, it regroups or reorders if none can tell."""
        self.lowered.check_threadgroup_memory(self.threadgroup_bytes, launch, self.uses_threadgroup)
        end = max((variable.offset + variable.size for variable in self.variables), default=0)
        offsets, sizes = [], dict(launch.threadgroup_memory)
        for parameter in self.lowered.threadgroups:
            offsets.append(round_up(end, 16))
            end = offsets[-1] + sizes.get(parameter.slot, 0)
        group, band = launch.threadgroup, 1
        if cores and self._any_group_will_do:
            group = _regrouped(
                launch.grid, group, cores, MAX_THREADS if self._has_own_loop else 4096
            )
        elif cores and group[1] > 1 and not (self.communicates or self.prints):
            band = _BAND
        counts = end, band, len(launch.arguments), len(offsets)
        return struct.pack(f"{10 + len(offsets)}I", *launch.grid, *group, *counts, *offsets)

    def on_fibers(self, module: Module) -> Module:
        """Finish a translation, with any calls of one's own added, as a fiber for each thread."""
        used = module.reachable(["__wb_thread"])
        if "__wb_meet" in used:
            reconvergence.mark(module, used)
        passes.weaken_alignments(module)
        passes.share(module, self.variables)
        passes.export(module, "__wb_thread")
        passes.inline(module, "__wb_thread")
        return module

    def in_loops(self, variant: Variant) -> Module:
        """Raises `loops.Declined` if the kernel does not allow it."""
        assert variant.sizes
        module = _without_turns(self._in_step(variant))
        return loops.whole_group(module, self.variables, variant.sizes, variant.apart, self.target)

    def module(self, variant: Variant) -> Module:
        """The code for the quickest way to run it that is sure to be right."""
        if variant.sizes:
            with contextlib.suppress(loops.Declined):
                return self.in_loops(variant)
        if self._waits or variant.meetings:
            return self.on_fibers(self._in_step(variant))
        module = self.translate()
        passes.export(module, "__wb_group", "__wb_narrow", "__wb_shared")  # Less to rewrite.
        passes.define_behaviour(module)
        passes.share(_without_turns(module), self.variables)
        passes.export(module, "__wb_group")
        passes.inline(module, "__wb_group")
        passes.allow_gathers(module)
        passes.describe_buffers(module, variant.apart)
        return module

    def uses_threadgroup(self, number: int) -> bool:
        """Whether the optimised kernel still refers to one of its `[[threadgroup(n)]]`."""

        def find() -> str:
            passes.export(module := self.translate(), "__wb_simulated")
            passes.inline(module, "__wb_simulated")
            kernel = build.simplify(module, self.target).functions["__wb_simulated"]
            used = {value for each in kernel for value in each.uses}
            calls = (each for each in kernel if each.callee == "__wb_threadgroup")
            return " ".join(each.operands[0] for each in calls if each.result in used)

        return str(number) in store.text(store.digest("used", self.key), find).split()

    def _in_step(self, variant: Variant) -> Module:
        module = self.translate()
        if not (variant.meetings or self._spins):
            passes.define_behaviour(module)
            return module
        module, functions = self.flatten(module)
        lockstep.add_meetings(module, functions, variant.meetings)
        return module


@lru_cache(maxsize=128)
def program(source: Source, entry: str, constants: Constants) -> Program:
    return Program(source, entry, constants)


def _without_turns(module: Module) -> Module:
    passes.weaken_alignments(module)
    passes.drop_calls(module, "__wb_poll")
    return module


def _polls(module: Module) -> bool:
    used = module.reachable(["__wb_thread"])
    is_recursive = module.call_order(used) is None
    return spins.polls_in_a_loop(module, used) or (is_recursive and "__wb_poll" in used)


def _regrouped(grid: Size, group: Size, cores: int, most: int) -> Size:
    """Longer rows, which vectorise better, while each core still has several groups to take."""
    x, y, z = group
    wanted = min(most, math.prod(grid) // (8 * cores)) // (y * z) // 32 * 32
    if wanted > x:
        rows = -(-grid[0] // wanted)
        x = min(grid[0], round_up(-(-grid[0] // rows), 32))
    return x, y, z

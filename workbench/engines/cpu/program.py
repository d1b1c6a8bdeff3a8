"""A kernel on the CPU: what its code needs, and so how it is built and launched."""

import math
import re
import struct
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from workbench import cache as store
from workbench.engines.cpu import build, passes, paths
from workbench.engines.cpu.ir import Module, round_up
from workbench.launch import Constants, Launch, Size, Source
from workbench.msl.lower import lower

# Large arrays are left alone: clearing them for every thread would cost more than the kernel.
_ZEROED = "-ftrivial-auto-var-init=zero", "-ftrivial-auto-var-init-max-size=1024"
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
    threadgroup: Size | None = None  # The size of every group.


class Program:
    """What `translate`'s call graph tells of a kernel. It keeps no code: that is in the cache."""

    def __init__(
        self, source: Source, entry: str, constants: Constants, target: build.Target = build.HOST
    ) -> None:
        self.lowered = lower(source, entry, constants)
        self.target = target
        self._key = store.digest(self.lowered.preamble, self.lowered.text)
        self._libraries: dict[Variant, Path] = {}
        module = self.translate()
        used = module.reachable(["__wb_thread"])
        passes.refuse_undefined(module, used)
        self.parameters = self.lowered.parameters(passes.reflection(module))
        self.variables = passes.threadgroup_variables(module, used)
        self.threadgroup_bytes = sum(variable.size for variable in self.variables)
        self.prints = "__wb_print" in used
        self.cooperates = not used.isdisjoint(("__wb_barrier", "__wb_meet"))
        self.needs_fibers = self.prints or paths.polls_in_a_loop(module, used)
        # Other cores may then change memory under a thread, on purpose.
        self._communicates = not used.isdisjoint(("__wb_poll", "__wb_fence"))
        self._knows_lane = "__wb_index" in used
        attributes = re.findall(r"^_ZN4__wb9attribute\d+([a-z_]+)5along", "\n".join(used), re.M)
        self._any_group_will_do = _SAME_IN_ANY_GROUP.issuperset(attributes) and not (
            self.cooperates
            or self.needs_fibers
            or self._knows_lane
            or self.variables
            or self.lowered.threadgroups
        )

    def translate(self, flags: Sequence[str] = _ZEROED) -> Module:
        return build.translate(self.lowered, flags, self.target)

    def variant(self, launch: Launch, apart: bool) -> Variant:
        return Variant(apart and not self._communicates)

    def has(self, variant: Variant) -> bool:
        return variant in self._libraries

    def library(self, variant: Variant, verify: bool = False) -> Path:
        """Builds it if need be. ``verify`` looks in the cache again, which may have been cleared."""
        if verify or variant not in self._libraries:
            self._libraries[variant] = build.library(
                (self._key, variant), lambda: self._build(variant), target=self.target
            )
        return self._libraries[variant]

    def shape(self, launch: Launch, cores: int = 0) -> bytes:
        """The runtime's `Shape`. Given ``cores``, it may choose other groups if none can tell."""
        self.lowered.check_threadgroup_memory(self.threadgroup_bytes, launch)
        end = max((variable.offset + variable.size for variable in self.variables), default=0)
        offsets, sizes = [], dict(launch.threadgroup_memory)
        for parameter in self.lowered.threadgroups:
            offsets.append(round_up(end, 16))
            end = offsets[-1] + sizes.get(parameter.slot, 0)
        group = launch.threadgroup
        if cores and self._any_group_will_do:
            group = _regrouped(launch.grid, group, cores)
        counts = end, len(launch.arguments), len(offsets)
        return struct.pack(f"{9 + len(offsets)}I", *launch.grid, *group, *counts, *offsets)

    def on_fibers(self, module: Module) -> Module:
        """Finish a translation, with any calls of one's own added, as a fiber for each thread."""
        used = module.reachable(["__wb_thread"])
        if "__wb_meet" in used:
            paths.mark(module, used)
        passes.skip_constructors(module)
        passes.share(module, self.variables)
        passes.export(module, "__wb_thread")
        passes.inline(module, "__wb_thread")
        return module

    def _build(self, variant: Variant) -> Module:
        module = self.translate()
        passes.define_behaviour(module)
        if self.cooperates or self.needs_fibers or self._knows_lane:
            return self.on_fibers(module)
        return self._as_one_loop(module, variant)

    def _as_one_loop(self, module: Module, variant: Variant) -> Module:
        if poll := module.functions.get("__wb_poll"):
            poll.lines = ["entry:", "  ret void"]
        passes.skip_constructors(module)
        passes.share(module, self.variables)
        passes.export(module, "__wb_group")
        passes.inline(module, "__wb_group")
        if not variant.apart:
            passes.allow_overlap(module)
        return module


@lru_cache(maxsize=128)
def program(source: Source, entry: str, constants: Constants) -> Program:
    return Program(source, entry, constants)


def _regrouped(grid: Size, group: Size, cores: int) -> Size:
    """Longer rows, which vectorise better, while each core still has several groups to take."""
    x, y, z = group
    wanted = min(4096 if grid[1] == 1 else 512, math.prod(grid) // (8 * cores * y * z))
    if wanted > x:
        rows = -(-grid[0] // wanted)
        x = min(grid[0], round_up(-(-grid[0] // rows), 32))
    return x, y, z

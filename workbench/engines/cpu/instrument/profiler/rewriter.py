"""Makes lanes meet at the end of each block, where the profiler counts their requests."""

import re
from pathlib import Path

from workbench.engines.cpu.instrument.rewriter import Instrumented, Rewriter
from workbench.engines.cpu.llvm.accesses import Access
from workbench.engines.cpu.llvm.ir import Code, Instruction
from workbench.engines.listeners import Site
from workbench.errors import CompileError

_QUEUE_LENGTH = 128  # As in hooks.cpp.


class ProfileRewriter(Rewriter):
    source = Path(__file__).with_name("hooks.cpp")

    @classmethod
    def finish(cls, whole: Instrumented) -> None:
        module, own = whole.module, whole.functions
        called = {name for caller in module.among(own) for name in caller.calls()}
        if module.call_order(own) is None or len(own - called) > 1:
            raise CompileError(
                "a profile cannot follow recursion, or a call through a function pointer"
            )
        # Every block calls them, and inlining them all would take far longer than the run.
        for function in module.among(["__wb_meet", "__wb_mark"]):
            function.head = re.sub(r"( alwaysinline| #\d+)+ ", " noinline ", function.head)

    def rewrite(self) -> None:
        self._passed: dict[str, None] = {}  # The locations that no meeting has counted yet.
        self._counted, self._queued = "", 0
        super().rewrite()

    def arguments(self, access: Access, others: list[Access]) -> tuple[Code, str]:
        if self.memory.origin(access.pointer)[0] in self.watched:
            return (), "i32 0, i32 1"
        self._queued += 1
        return (), f"i32 {self.site(access.action, access.copy)}, i32 1"

    def surround(self, each: Instruction) -> Code:
        if "!dbg" in each.metadata and not each.text.startswith(("br label", "ret", "phi")):
            self._passed[self.location] = None
        ends_block = each.op in ("br", "switch", "ret", "unreachable")
        leaves = each.op == "call" and (not each.callee or each.callee in self.whole.functions)
        waits = each.callee == "__wb_barrier"
        if ends_block or leaves or waits or self._queued > _QUEUE_LENGTH // 2:
            yield from self._meet()
        if waits:
            yield f"call void @__wb_at(i32 {self.site('barrier', new=True)})"
        yield each

    def _meet(self) -> Code:
        """The blocks of a library function are all at one location, which is counted once."""
        fresh = [location for location in self._passed if location and location != self._counted]
        if self._queued or fresh:
            chains = map(self.whole.places.frames, fresh)
            lines = dict.fromkeys(line for chain in chains for line in dict(chain[::-1]).items())
            yield f"call void @__wb_at(i32 {self.whole.number(Site('block', tuple(lines)))})"
            yield "call void @__wb_meet(ptr null, i32 0)"
        self._counted, self._queued = fresh[-1] if fresh else self._counted, 0
        self._passed.clear()

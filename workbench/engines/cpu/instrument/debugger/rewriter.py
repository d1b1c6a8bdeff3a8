"""The calls that the recorder needs once the kernel is flattened, beside those of marks.py."""

from pathlib import Path
from typing import ClassVar

from workbench.engines.cpu.instrument.debugger.marks import marked
from workbench.engines.cpu.instrument.rewriter import Rewriter
from workbench.engines.cpu.llvm.accesses import Access
from workbench.engines.cpu.llvm.ir import Code, Instruction, Module
from workbench.engines.cpu.program import Program


class DebugRewriter(Rewriter):
    source = Path(__file__).with_name("hooks.cpp")
    hooks: ClassVar[tuple[str, ...]] = ("void @__wb_copies(ptr)",)
    merges_aliases = True  # Or a group would seem not to depend on what another name wrote.

    @classmethod
    def translate(cls, program: Program) -> Module:
        return Module(marked(program).code)

    def rewrite(self) -> None:
        if self.whole.module.is_recursive(self.function):
            self.memory.locals.clear()  # They stay on the stack, but their accesses are heard.
        # Two stores to one variable are equal accesses, and only one of them may be a copy.
        self._sources = {id(write): source for write, source in self._copies()}
        super().rewrite()

    def unset_locals(self) -> set[str]:
        """The temporaries that carry one variable to another, as when it is passed by value."""
        origin, copies = self.memory.origin, self._copies()
        pairs = {(origin(source)[0], origin(write.pointer)[0]) for write, source in copies}
        named = {each.operands[0] for each in self.function if each.callee == "__wb_variable"}
        filled = {target for source, target in pairs if source in named}
        emptied = {source for source, target in pairs if target in named}
        return filled & emptied & self.memory.locals.keys()

    def arguments(self, access: Access, others: list[Access]) -> tuple[Code, str]:
        source = self._sources.get(id(access), "")
        is_local = source and self.memory.origin(source)[0] in self.watched
        code = [f"call void @__wb_copies(ptr {source})"] if is_local else []
        return code, f"i32 {self.site(access.action)}, i32 1"

    def surround(self, each: Instruction) -> Code:
        return [each]

    def _copies(self) -> list[tuple[Access, str]]:
        """The writes that only copy, and from where. What was not set is not set in a copy."""
        loaded = {each.result: each.operands[1] for each in self.function if each.op == "load"}
        found = []
        for each, accesses in self.memory.accesses.items():
            if each.op == "store" and each.operands[0] in loaded:
                found.append((accesses[0], loaded[each.operands[0]]))
            elif each.callee.startswith("llvm.mem") and len(accesses) == 2:
                found.append((accesses[1], accesses[0].pointer))
        return found

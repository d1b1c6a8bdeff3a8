"""The calls that the checker needs, beside those at accesses."""

from pathlib import Path

from workbench.engines.cpu.instrument.checker import branches
from workbench.engines.cpu.instrument.rewriter import Rewriter
from workbench.engines.cpu.llvm.accesses import Access
from workbench.engines.cpu.llvm.ir import Code, Instruction

_SHUFFLES = -1 << 31  # As in hooks.cpp.


class CheckRewriter(Rewriter):
    source = Path(__file__).with_name("hooks.cpp")
    hooks = "void @__wb_skip(i1 zeroext, i32, i32)", "void @__wb_fenced()"
    merges_aliases = True  # Or races through its two names would be missed.

    def rewrite(self) -> None:
        self._barriers: dict[Instruction, int] = {}
        super().rewrite()
        if self._barriers:
            branches.mark_skips(self.function, self._barriers)

    def unset_locals(self) -> set[str]:
        unset = set()
        for local, written in self.memory.declarations():
            found = self.describe(local)
            mask = found.mask or "1"
            if any(i not in written and mask[i % len(mask)] == "1" for i in range(found.size)):
                unset.add(local)
        return unset

    def surround(self, each: Instruction) -> Code:
        if each.callee == "__wb_barrier":
            self._barriers[each] = self.site("barrier", new=True)
            yield f"call void @__wb_at(i32 {self._barriers[each]})"
        elif each.callee == "__wb_meet" and each.operands[0] == "@__wb_combine_shuffle":
            yield f"call void @__wb_at(i32 {self.site('shuffle') + _SHUFFLES})"
        elif each.callee == "__wb_fence":
            yield "call void @__wb_fenced()"
        yield each

    def arguments(self, access: Access, others: list[Access]) -> tuple[Code, str]:
        """An alignment of zero says that an index has left its row."""
        code, alignment = [], str(self._alignment(access, others))
        for index, length in self.memory.subscripts(access.pointer):
            code.append(f"{(name := next(self.names))}.in = icmp ult {index}, {length}")
            code.append(f"{name} = select i1 {name}.in, i32 {alignment}, i32 0")
            alignment = name
        return code, f"i32 {self.site(access.action, access.copy)}, i32 {alignment}"

    def _alignment(self, access: Access, others: list[Access]) -> int:
        """Through a cast of a variable's address, clang claims only what the variable has."""
        variable = self.whole.variables.get(self.memory.origin(access.pointer)[0])
        if not variable or isinstance(size := access.size, str) or size <= variable.itemsize:
            return access.alignment
        vouching = (other.alignment for other in others if self.memory.is_whole(other.pointer))
        return size if not access.copy or size in vouching else access.alignment

"""The calls that the checker needs, beside those at accesses."""

from functools import partial
from pathlib import Path
from typing import ClassVar

from workbench.engines.cpu.instrument import debug_lines
from workbench.engines.cpu.instrument.checker import branches, lifetimes
from workbench.engines.cpu.instrument.checker.dataflow import SIGNED, Dataflow, Reading
from workbench.engines.cpu.instrument.rewriter import Instrumented, Rewriter, with_declarations
from workbench.engines.cpu.llvm import reconvergence
from workbench.engines.cpu.llvm.accesses import Access
from workbench.engines.cpu.llvm.ir import Code, Function, Instruction, Module, parse
from workbench.engines.cpu.program import Program
from workbench.engines.listeners import Site

# The SIMD calls that take other lanes' values, active or not. As in hooks.cpp.
_SHUFFLES = {"@__wb_combine_shuffle": 1 << 29, "@__wb_combine_matrices": 1 << 30}
# So that the code shows which arithmetic is signed, and where a function lacks a return.
_FLAGS = "-D__WB_CHECKING", "-fno-wrapv", "-fstrict-return"
_EMPTY = "!999999"
_ROUND_FACTOR = 1_000_003  # Makes one number of the rounds of nested loops.
_TANHS = {"__wb_math_tanh": "tanh", "__wb_math_fast_tanh": "fast::tanh"}
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "shl": "<<"}
_MARKERS = "__wb_assertion_fails", "__wb_lane_is_outside", "__wb_lacks_return"
_OUTSIDE_TEXTURE = {"__wb_reads_outside": "read", "__wb_writes_outside": "write"}


class CheckRewriter(Rewriter):
    source = Path(__file__).with_name("hooks.cpp")
    hooks: ClassVar[tuple[str, ...]] = (
        *("void @__wb_skip(i1 zeroext, i32, i32)", "void @__wb_fenced(i32)"),
        *("void @__wb_alive(i32, i1 zeroext)", "zeroext i1 @__wb_is_guess(i32)"),
        *("float @__wb_tanh(float, float, i32)", "void @__wb_fail(i32, i32)"),
        "void @__wb_outside_texture(ptr, i32, i32, i32, i32)",
    )
    helpers = "__wb_round", "__wb_may_wrap"
    merges_aliases = True  # Or races through its two names would be missed.

    @classmethod
    def translate(cls, program: Program) -> Module:
        def own(module: Module) -> list[Function]:
            return [function for function in module.functions.values() if "!dbg" in function.head]

        module = with_declarations(program, _FLAGS)
        # clang's marks of scopes reorder blocks, which only threads that never wait can bear.
        if program.is_plain and any(lifetimes.escaping(module, f) for f in own(module)):
            module = with_declarations(program, _FLAGS, scopes=True)
        for function in own(module):
            lifetimes.mark(module, function)
        for function in module.functions.values():
            function.rewrite(partial(_as_in_a_run, function))
        module.add("declare void @__wb_lifetime(ptr, i1)\ndeclare void @__wb_lacks_return()")
        module.add(f"{_EMPTY} = !{{}}")
        return module

    @classmethod
    def finish(cls, whole: Instrumented) -> None:
        whole.module.add("@__wb_round_of_write = external global i32")

    def rewrite(self) -> None:
        self._barriers: dict[Instruction, int] = {}
        flow = Dataflow(self.function, self.memory)
        self._wrapping = flow.wrapping_steps()
        self._updates = flow.updates()
        tests = {each: flow.compared_load(each) for each in self.function}
        self._tests = {
            t: load.result for t, load in tests.items() if load and self._may_be_unset(load)
        }
        self._guesses = {load: next(self.names) for load in self._tests.values()}
        super().rewrite()
        if self._barriers:
            branches.mark_skips(self.function, self._barriers)
        self._count_rounds()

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
            return f"call void @__wb_at(i32 {self._barriers[each]})", each
        if each.callee == "__wb_meet" and (kind := _SHUFFLES.get(each.operands[0])):
            return f"call void @__wb_at(i32 {self.site('shuffle') + kind})", each
        if each.callee == "__wb_fence":
            return f"call void @__wb_fenced(i32 {each.operands[0]})", each
        if each.callee in _MARKERS:
            given = f"i32 {_MARKERS.index(each.callee)}, i32 {self.site('marker')}"
            return [f"call void @__wb_fail({given})"]
        if each.callee in _OUTSIDE_TEXTURE:
            texels, *position = each.operands
            numbers = *position, self.site(_OUTSIDE_TEXTURE[each.callee])
            given = ", ".join(f"i32 {number}" for number in numbers)
            return [f"call void @__wb_outside_texture(ptr {texels}, {given})"]
        if each.callee == "__wb_lifetime":
            number = self.watched.get(each.operands[0])
            return [f"call void @__wb_alive(i32 {number}, i1 zeroext {each.operands[1]})"] * bool(
                number
            )
        if each.callee in _TANHS:
            given = f"float {each.operands[0]}, i32 {self.site(_TANHS[each.callee], operands=1)}"
            return self._passed_on(each, f"call float @__wb_tanh(float {{}}, {given})")
        if each in self._wrapping:
            return self._with_exact_result(each, self._wrapping[each])
        if each.op == "load" and each.result in self._guesses:
            site = self.site("atomic_read" if "atomic" in each.flags else "read")
            return (
                each,
                f"{self._guesses[each.result]} = call zeroext i1 @__wb_is_guess(i32 {site})",
            )
        if each in self._tests:
            return self._turned_round(each, self._guesses[self._tests[each]])
        return [each]

    def arguments(self, access: Access, others: list[Access]) -> tuple[Code, str]:
        """An alignment of zero says that an index has left its row."""
        code, alignment = [], str(self._alignment(access, others))
        for index, length in self.memory.subscripts(access.pointer):
            code.append(f"{(name := next(self.names))}.in = icmp ult {index}, {length}")
            code.append(f"{name} = select i1 {name}.in, i32 {alignment}, i32 0")
            alignment = name
        site = self.site(access.action, access.copy, updates=access in self._updates)
        return code, f"i32 {site}, i32 {alignment}"

    def _alignment(self, access: Access, others: list[Access]) -> int:
        """Through a cast of a variable's address, clang claims only what the variable has."""
        variable = self.whole.variables.get(self.memory.origin(access.pointer)[0])
        if not variable or isinstance(size := access.size, str) or size <= variable.itemsize:
            return access.alignment
        vouching = (other.alignment for other in others if self.memory.is_whole(other.pointer))
        return size if not access.copy or size in vouching else access.alignment

    def _may_be_unset(self, load: Instruction) -> bool:
        root = self.memory.origin(load.operands[1])[0]
        if root in self.watched:
            return self.whole.objects[self.watched[root]].unset
        return root not in self.memory.locals

    def _turned_round(self, test: Instruction, guess: str) -> Code:
        """If ``guess``, a comparison gives the other answer, and a switch takes another case."""
        if test.op != "switch":
            return self._passed_on(test, f"xor i1 {{}}, {guess}")
        default, *others = (branches.destination(self.function, to) for to in test.targets)
        targets = dict(zip(test.cases, others, strict=True))
        of_zero = targets.get("0", default)
        case = next((case for case, target in targets.items() if target != of_zero), "0")
        name = next(self.names)
        chosen = f"{name} = select i1 {guess}, i{test.bits} {case}, {test.parts[0]}"
        return chosen, test.with_operand(0, name)

    def _passed_on(self, each: Instruction, text: str) -> Code:
        """Its result goes through ``text``, at the braces."""
        raw = next(self.names)
        return Instruction(raw, each.text, each.metadata), each.with_text(text.replace("{}", raw))

    def _with_exact_result(self, each: Instruction, reading: Reading) -> Code:
        name, type, result = next(self.names), each.type, each.result
        yield each
        for side, operand in zip(("left", "right"), each.operands * 2, strict=False):
            widen = "sext" if each.bits < 64 else "bitcast"
            yield f"{name}.{side} = {widen} i{each.bits} {operand} to i64"
        yield f"{name}.signed = sext {type} {result} to i64"
        yield f"{name}.unsigned = zext {type} {result} to i64"
        if each.op == "trunc":
            exact, site = f"{name}.left", self.site(f"{reading} {type[1:]}", operands=1)
            yield f"{name}.fits = icmp eq i64 {name}.signed, {exact}"
            yield f"{name}.either = select i1 {name}.fits, i64 {exact}, i64 {name}.unsigned"
        else:
            exact, site = f"{name}.exact", self.site(_OPERATORS[each.op], operands=2)
            yield f"{exact} = {each.op} i64 {name}.left, {name}.right"
        numbers = ", ".join(f"i64 {name}.{part}" for part in (reading, "left", "right"))
        yield f"call void @__wb_may_wrap(i64 {exact}, {numbers}, i32 {site})"

    def _count_rounds(self) -> None:
        """Outer loops get the lower sites. Each round starts the counts of its inner loops anew."""
        blocks, spans = list(self.function.blocks.values()), self.function.loop_spans()
        for number, block in enumerate(blocks):
            around = [first for first, last in spans.items() if first <= number <= last]
            block[:] = parse(new for each in block for new in self._with_round(each, around))
        for first, last in spans.items():
            # The jump into a loop is at its keyword, and the way back may be at its `while`.
            jumps = (debug_lines.location_of(blocks[n][-1]) for n in (first - 1, last))
            ends = (self.whole.places.frames(jump)[:1] for jump in jumps)
            site = self.whole.number(Site("loop", tuple(dict.fromkeys(sum(ends, ())))))
            counting = reconvergence.count_round(counter := f"%watch.round{first}", first)
            counting += (f"store i32 0, ptr %watch.round{n}" for n in spans if first < n <= last)
            blocks[first][-1:-1] = parse(counting)
            blocks[last][-1:-1] = parse([f"call void @__wb_round(i32 {site})"])
            self.function.prepend([f"{counter} = alloca i32", f"store i32 0, ptr {counter}"])

    def _with_round(self, each: Instruction, loops: list[int]) -> Code:
        """Before a write, how often the loops around it have gone round: see races.h."""
        if each.callee == "__wb_write" and each.operands[0] not in self.watched:
            total = "0"
            for first in loops:
                yield f"{(name := next(self.names))}.own = load i32, ptr %watch.round{first}"
                yield f"{name}.outer = mul i32 {total}, {_ROUND_FACTOR}"
                yield f"{name} = add i32 {name}.outer, {name}.own"
                total = name
            yield f"store i32 {total}, ptr @__wb_round_of_write"
        yield each


def _as_in_a_run(function: Function, each: Instruction) -> Code:
    """Takes back what `_FLAGS` let clang assume, and leaves a mark in its place."""
    if each.op in _OPERATORS and "nsw" in each.flags:
        text = each.text.replace(" nsw ", " ", 1)
        return [Instruction(each.result, text, f"{each.metadata}, {SIGNED} {_EMPTY}")]
    if each.op == "unreachable" and ((type := function.type) or "sret(" in function.head):
        leave = f"ret {type} zeroinitializer" if type else "ret void"
        return each.with_text("call void @__wb_lacks_return()"), each.with_text(leave)
    return [each]

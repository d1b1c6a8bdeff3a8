"""Adds calls to the user's functions, before they are inlined, at statements and variables.

A variable whose address is passed to such a call stays in memory, so every store to it is heard.
"""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from workbench.core import cache as store
from workbench.engines.cpu.instrument import debug_lines
from workbench.engines.cpu.instrument.debugger.debug_types import Types, tidy
from workbench.engines.cpu.instrument.debugger.statements import Statement, statements
from workbench.engines.cpu.instrument.rewriter import with_declarations
from workbench.engines.cpu.llvm.ir import Code, Function, Instruction, Module, parse
from workbench.engines.cpu.program import Program
from workbench.engines.listeners import Field, Mark, Outline, Type, Variable

_FLAGS = "-g", "-fstandalone-debug", "-D__WB_DEBUGGING"
_HOOKS = (
    *("void @__wb_enter()", "void @__wb_leave()", "void @__wb_again()"),
    *("void @__wb_line(i32, i32, i32)", "void @__wb_variable(ptr, i32, i32, i64, i1 zeroext)"),
)
_JUMPS = "break", "continue", "return"
# clang's blocks for `?:`, `&&`, `||` and the elements of an array. They go on with a statement.
_INSIDE = "%cond.", "%land.", "%lor.", "%array", "%init"


class Marked(NamedTuple):
    code: str
    outline: Outline
    constants: dict[str, int]  # The types of the variables outside functions, by name.


def marked(program: Program) -> Marked:
    def make() -> str:
        module = with_declarations(program, _FLAGS)
        marker = Marker(module, program)
        return json.dumps([str(module), marker.outline, marker.constants])

    key = store.digest("marked", program.key)
    code, (marks, variables, types), constants = json.loads(store.text(key, make))
    outline = Outline(
        [Mark(*row)._replace(loops=tuple(row[-1])) for row in marks],
        [Variable(*row) for row in variables],
        [Type(*row)._replace(fields=tuple(map(Field._make, row[-1]))) for row in types],
    )
    return Marked(code, outline, constants)


class Marker:
    """Marks a module. The first mark and the first variable stand for none."""

    def __init__(self, module: Module, program: Program) -> None:
        self.places = places = debug_lines.Places(module, program.lowered.preamble)
        self.types, self.statements = Types(places), statements(program.lowered.text)
        self.marks, self.variables = [Mark("", 0, 0, "")], [Variable("", 0, "", 0)]
        self.outline = Outline(self.marks, self.variables, self.types.table)
        self.lines: dict[tuple[str, int], int] = {}  # A number for each.
        self.constants: dict[str, int] = {}
        shared = dict(self._globals(module))
        own = [f for f in module.functions.values() if any(map(self.is_own, f))]
        self.calls = module.callers_of(function.name for function in own)
        self.barriers = module.callers_of(["__wb_barrier"])
        for function in own:
            FunctionMarker(self, function, shared)
        for function in module.functions.values():
            function.rewrite(lambda each: [each] * (not each.op.startswith("#dbg_")))
        module.add("\n".join(f"declare {hook}" for hook in _HOOKS))

    def is_own(self, each: Instruction) -> bool:
        return bool(self.places.frames(location_of(each)))

    def _globals(self, module: Module) -> Iterator[tuple[str, dict[str, str]]]:
        """The threadgroup variables. It notes the types of the others."""
        for name, line in module.globals.items():
            if found := re.search(r"!dbg (!\d+)$", line):
                fields = self.places.fields(self.places.fields(found[1])["var"])
                if " thread_local " in line:
                    yield f"@{name}", fields
                elif "name" in fields and not self.places.is_hidden(fields.get("file", "")):
                    self.constants[fields["name"]] = self.types.number(fields["type"])


class FunctionMarker:
    def __init__(self, whole: Marker, function: Function, shared: dict[str, dict[str, str]]):
        self._whole, self._fields = whole, whole.places.fields
        self._own = re.findall(r"!dbg (!\d+)", function.head)[0]
        head = self._fields(self._own)
        self._name = tidy(head.get("name", ""))
        self._shared = {k: v for k, v in shared.items() if self._own in self._scopes(v["scope"])}
        self._scoped: dict[int, str] = {}  # The scope of each variable so far.
        self._visible: list[int] = []
        self._references: dict[str, dict[str, str]] = {}  # Still to be bound, by their slots.
        self._stored: dict[str, str] = {}  # What each local was last given.
        self._at: object = None  # The statement of the latest mark, while that holds.
        self._marks: list[tuple[int, int]] = []  # With the numbers of their blocks.

        labels = list(function.blocks)
        spans = {
            a: b for a, b in function.loop_spans().items() if not labels[a].startswith(_INSIDE)
        }
        self._headers = {labels[first]: first for first in spans}
        for self._block, (self._label, block) in enumerate(function.blocks.items()):
            if not self._label.startswith(_INSIDE):
                self._at = None
            start = sum(each.op in ("alloca", "phi") for each in block)
            code = list(self._entry(head) if self._block == 0 else ())
            code += ["call void @__wb_again()"] * self._label.startswith("%for.inc")
            for each in sorted(block, key=lambda each: each.op != "alloca")[start:]:
                code += self._marked(each)
            block[:] = parse([*(each for each in block if each.op in ("alloca", "phi")), *code])

        firsts = {block: number for number, block in reversed(self._marks)}
        for number, place in self._marks:
            loops = tuple(firsts[a] for a, b in spans.items() if a <= place <= b and a in firsts)
            whole.marks[number] = whole.marks[number]._replace(loops=loops)

    def _entry(self, head: dict[str, str]) -> Code:
        """The function's own line is a step, which shows its parameters."""
        yield "call void @__wb_enter()"
        places, line = self._whole.places, int(head.get("line", 0))
        if not places.is_hidden(head["file"]):
            statement = Statement(line, max(line, int(head.get("scopeLine", line))))
            yield self._mark(places.file(head["file"]), statement, [self._own], is_entry=True)

    def _marked(self, each: Instruction) -> Code:
        whole, location = self._whole, location_of(each)
        goes_back = any(self._headers.get(t, self._block + 1) <= self._block for t in each.targets)
        if frames := whole.places.frames(location):
            (file, line), fields = frames[0], self._fields(location)
            position = file, line, int(fields.get("column", 0))
            word, statement = whole.statements.get(position, ("", Statement(line, line)))
            scopes = self._scopes(fields["scope"])
            leaves_scope = self._visible and self._scoped[self._latest] not in scopes
            is_new = leaves_scope or self._at != (file, statement)
            if is_new and self._counts(each, word, goes_back):
                yield self._mark(file, statement, scopes)
                yield from self._declare_shared(statement.last, scopes)
        if each.op.startswith("#dbg_declare"):
            yield from self._declare(each)
        yield from ["call void @__wb_again()"] * (goes_back and "for.inc" not in self._label)
        yield from ["call void @__wb_leave()"] * (each.op == "ret")
        yield each
        if each.op == "store":
            value, slot = each.operands[:2]
            self._stored[slot] = value
            if slot in self._references:
                yield self._bind(value, self._references.pop(slot), is_set=True)
        elif each.op == "call" and (each.callee in whole.calls or not each.callee):
            # Back from a function, its caller's line is a step again.
            if frames:
                yield self._mark(file, statement, scopes)
        elif each.callee in whole.barriers:
            self._at = None

    def _counts(self, each: Instruction, word: str, goes_back: bool) -> bool:
        """Whether it is the work of the line that clang gives it. Most jumps are not."""
        if each.op == "ret" or each.text.startswith("br label"):
            enters = not goes_back and not self._headers.keys().isdisjoint(each.targets)
            return word in _JUMPS or (enters and word in ("for", "while", "do"))
        if word == "}":
            return each.callee in self._whole.calls  # A destructor.
        is_parameter = each.op.startswith("#dbg_") and "arg" in self._declared(each)
        return not is_parameter and each.op != "unreachable"

    def _mark(
        self, file: str, statement: Statement, scopes: list[str], is_entry: bool = False
    ) -> str:
        whole, number = self._whole, len(self._whole.marks)
        self._visible = [variable for variable, scope in self._scoped.items() if scope in scopes]
        self._at = file, statement
        self._marks.append((number, self._block))
        whole.marks.append(Mark(file, *statement, self._name, is_entry, self._latest))
        line = whole.lines.setdefault((file, statement.first), len(whole.lines) + 1)
        return f"call void @__wb_line(i32 {number}, i32 {line}, i32 {len(self._visible)})"

    @property
    def _latest(self) -> int:
        return self._visible[-1] if self._visible else 0

    def _declared(self, each: Instruction) -> dict[str, str]:
        return self._fields(each.metadata.split(", ")[1])

    def _declare(self, each: Instruction) -> Code:
        variable, slot = self._declared(each), each.text.partition("ptr ")[2]
        name, is_parameter = variable.get("name", "__"), "arg" in variable
        if name.startswith(("__wb", "__range", "__begin", "__end")) or name == "__":
            return
        if member := re.search(r"DIExpression\(DW_OP_plus_uconst, (\d+)\)", each.metadata):
            binding = f"%wb.binding{len(self._whole.variables)}"  # Of `auto [a, b] = ...`.
            yield f"{binding} = getelementptr i8, ptr {slot}, i64 {member[1]}"
            yield self._bind(binding, variable, is_set=False)
            return
        if "DIExpression()" not in each.metadata:
            return
        referent = self._whole.types.referent(variable["type"])
        referent = self._fields(variable["type"])["baseType"] if name == "this" else referent
        if not referent:
            yield self._bind(slot, variable, is_set=is_parameter)
        elif is_parameter and slot in self._stored:
            yield self._bind(self._stored[slot], variable | {"type": referent}, is_set=True)
        else:  # A reference stands for what it refers to, once that is known.
            self._references[slot] = variable | {"type": referent}

    def _declare_shared(self, line: int, scopes: list[str]) -> Code:
        """A threadgroup variable's declaration has no code, so the next statement stands in."""
        for name, variable in list(self._shared.items()):
            own = self._scopes(variable["scope"])[0]
            if own in scopes and int(variable["line"]) <= line:
                # clang may give it the function's scope, though it is declared in a block.
                inner = min(own, self._scoped.get(self._latest, own), key=scopes.index)
                yield self._bind(name, self._shared.pop(name) | {"scope": inner}, is_set=True)

    def _bind(self, address: str, variable: dict[str, str], is_set: bool) -> str:
        whole, type = self._whole, self._whole.types.number(variable["type"])
        file = whole.places.file(variable["file"]) if "file" in variable else ""
        number, slot, line = len(whole.variables), len(self._visible), int(variable.get("line", 0))
        whole.variables.append(Variable(variable["name"], type, file, line, self._latest))
        self._visible.append(number)
        self._scoped[number] = self._scopes(variable["scope"])[0]
        if self._marks:
            latest = self._marks[-1][0]
            whole.marks[latest] = whole.marks[latest]._replace(variable=number)
        given = f"i32 {number}, i32 {slot}, i64 {whole.types.table[type].size}"
        return f"call void @__wb_variable(ptr {address}, {given}, i1 zeroext {int(is_set)})"

    def _scopes(self, node: str) -> list[str]:
        """A scope and those around it, up to its function's. A change of file is no scope."""
        fields = self._fields(node)
        if "spFlags" in fields or "scope" not in fields:
            return [node]
        return [node] * ("discriminator" not in fields) + self._scopes(fields["scope"])


def location_of(each: Instruction) -> str:
    if each.op.startswith("#dbg_"):
        return each.metadata.rpartition(" ")[2].rstrip(")")
    return debug_lines.location_of(each)

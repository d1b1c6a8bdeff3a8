"""Reads `__wb_one` of launchers.h, once it is inlined and simplified, into a `Graph`."""

from collections.abc import Sequence

from workbench.core.launch import round_up
from workbench.engines.cpu.llvm.ir import LOCAL, Instruction, Module
from workbench.engines.cpu.llvm.loops.graph import EXIT, Declined, Graph
from workbench.engines.cpu.llvm.passes import Variable, threadgroup_address

X, Y, Z, INDEX = "%wb.x", "%wb.y", "%wb.z", "%wb.index"
POSITIONS = X, Y, Z, INDEX
ROW_LENGTH = 1024 + 16  # As in abi.h.
MAX_LOCAL_BYTES = 16 << 10

_HINTS = "llvm.lifetime", "llvm.assume", "llvm.experimental.noalias", "__wb_pin", "__wb_hold"
_PLAIN_UPDATES = "add", "sub", "and", "or", "xor", "fadd"


class Reader:
    """Every value and label gets a plain new name, and what the loops will supply a fixed one:
    the `POSITIONS`, ``%wb.group``, ``%wb.words``, and ``%wb.buffer``, ``%wb.shared`` or
    ``%wb.local`` with a number.
    """

    def __init__(self, module: Module, variables: Sequence[Variable]) -> None:
        self.locals: list[int] = []  # The size of each array that a thread has to itself.
        self._module = module
        self._shared = {variable.name: number for number, variable in enumerate(variables)}
        function = module.functions["__wb_one"]
        self._names = {LOCAL.findall(function.head)[0]: "%wb.group"}
        for label, block in function.blocks.items():
            self._names[label] = f"%b{len(self._names)}"
            for each in block:
                if each.result:
                    self._names[each.result] = self._given(each) or f"%v{len(self._names)}"
        self.graph = self._split(function.blocks)

    def _given(self, instruction: Instruction) -> str | None:
        name = instruction.callee
        if name == "__wb_index":
            return INDEX
        if name in ("__wb_position", "__wb_buffer"):
            number = int(instruction.operands[0])
            return POSITIONS[number] if name == "__wb_position" else f"%wb.buffer{number}"
        if variable := threadgroup_address(instruction):
            return f"%wb.shared{self._shared[variable]}"
        return None

    def _split(self, source: dict[str, list[Instruction]]) -> Graph:
        blocks: dict[str, list[Instruction]] = {}
        waits, ends = dict[str, Instruction](), dict[str, str]()
        for first, instructions in source.items():
            label = self._names[first]
            blocks[label] = []
            for each in instructions:
                result = self._names.get(each.result, "")
                if result.startswith("%wb.") or each.callee.startswith(_HINTS):
                    continue
                each = Instruction(result, each.renamed(self._names).text)
                if each.callee in ("__wb_barrier", "__wb_meet"):
                    following = f"%w{len(waits)}"
                    blocks[label].append(Instruction("", f"br label {following}"))
                    label, blocks[following], waits[following] = following, [], each
                else:
                    blocks[label] += self._plain(each, f"%p{label[1:]}.{len(blocks[label])}")
            ends[self._names[first]] = label
        empty = {
            label: EXIT
            for label in list(ends)[1:]
            if [each.text for each in blocks[label]] == [f"br label {EXIT}"]
        }
        for label in empty:
            del blocks[label]
        for block in blocks.values():
            block[:] = (each.renamed(ends) if each.op == "phi" else each for each in block)
            block[-1] = block[-1].renamed(empty)
        graph = Graph(blocks, waits)
        _demote_atomics(graph)
        return graph

    def _plain(self, each: Instruction, spare: str) -> list[Instruction]:
        """The same in terms of memory, with no call but those of LLVM's own functions."""
        if each.op == "ret":
            return [Instruction("", f"br label {EXIT}")]
        if each.op == "alloca":
            size = round_up(self._module.layout(each.type)[0], each.alignment(0))
            self.locals.append(size)
            if sum(self.locals) > MAX_LOCAL_BYTES:
                raise Declined("its local arrays are large")
            array = f"ptr %wb.local{len(self.locals) - 1}, i32 {INDEX}"
            return [Instruction(each.result, f"getelementptr inbounds [{size} x i8], {array}")]
        if each.callee in ("__wb_put", "__wb_take"):
            row, *word = each.operands
            words = f"[{ROW_LENGTH} x i32], ptr %wb.words, i32 {row}, i32 {INDEX}"
            access = f"store i32 {word[0]}" if word else "load i32"
            return [
                Instruction(spare, f"getelementptr inbounds {words}"),
                Instruction(each.result, f"{access}, ptr {spare}, align 4"),
            ]
        if each.op == "call" and not each.callee.startswith("llvm."):
            raise Declined("a call is not inlined")
        return [each]


def _demote_atomics(graph: Graph) -> None:
    """A group has one core to itself, so an update of its own memory needs no lock."""
    for block in graph.blocks.values():
        for each in [e for e in block if e.op == "atomicrmw" and e.flags[0] in _PLAIN_UPDATES]:
            operation, type, (pointer, value) = each.flags[0], each.type, each.operands
            root = pointer
            while root in graph.definitions and graph.definitions[root].op == "getelementptr":
                root = graph.definitions[root].operands[1]
            if root.startswith("%wb.shared"):
                at = block.index(each)
                block[at : at + 1] = (
                    Instruction(each.result, f"load volatile {type}, ptr {pointer}"),
                    Instruction(f"{each.result}.new", f"{operation} {type} {each.result}, {value}"),
                    Instruction("", f"store {type} {each.result}.new, ptr {pointer}"),
                )
    graph.index()

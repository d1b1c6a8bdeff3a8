"""Reads a kernel's PTX into blocks of instructions, and edits it."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.core.flow import spread

LANES = "__wb_lanes"  # The mask of active lanes, as in lanes.h.

_ITEM = re.compile(
    r"""//\ (?P<probe>probe\ \w+) | //.* | (?P<label>[$\w]+):(?!:)
      | /\*\ (?P<macro>\w+) (?P<arguments>[^*]*) \*/.*
      | (?:@(?P<guard>!?%?\w+)\s+)? (?P<name>[.a-z][\w.:]*) (?P<operands>[^;]*);""",
    re.VERBOSE,
)
_OPERAND = re.compile(r"\{[^}]*\}|[^,\s][^,]*")
_REGISTER = re.compile(r"%\w+")
_POINTER = re.compile(r"%rd\d+")
_VARIABLE = re.compile(r"\.(shared|local|global|const) \.align \d+ \.\w+ ([$\w]+)")
_MAY_SHARE = re.compile(r"\b(ld|st|atom)\.(?!param|local|const|global)")
_MAY_WRITE = re.compile(r"\b(st|atom)\.(?!param|local|global)")
_NO_RESULT = {"st", "red", "bra", "brx", "bar", "barrier", "call", "probe", "part", ""}
_PLAIN_SPACES = {"shared", "global", "local", "const", "param"}
_VECTORS = {"v2": 2, "v4": 4, "v8": 8}

# Their results follow from their operands alone.
PURE = {"mov", "cvt", "cvta", "add", "sub", "mul", "mad", "fma", "div", "rem", "neg", "abs", "min"}
PURE |= {
    "max",
    "and",
    "or",
    "xor",
    "not",
    "shl",
    "shr",
    "shf",
    "bfe",
    "bfi",
    "prmt",
    "setp",
    "selp",
}
PURE |= {"popc", "clz", "brev", "rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos", "copysign"}


class Instruction(NamedTuple):
    """A line that starts `/* name operands */` counts as one instruction."""

    name: str  # Such as "ld". A note of the probe's is "probe".
    suffixes: tuple[str, ...]  # Such as ("shared", "f32").
    operands: tuple[str, ...]
    guard: str
    span: tuple[int, int]  # In the text.

    @property
    def opcode(self) -> str:
        return ".".join((self.name, *self.suffixes))

    @property
    def results(self) -> list[str]:
        is_none = self.name in _NO_RESULT or not self.operands
        return [] if is_none else _REGISTER.findall(self.operands[0])

    @property
    def sources(self) -> list[str]:
        """The registers that it reads."""
        return _REGISTER.findall(" ".join((self.guard, *self.operands[bool(self.results) :])))

    @property
    def sets_lanes(self) -> bool:
        """Whether it is an `activate` of lanes.h."""
        return self.name == "mov" and self.operands[0] == LANES

    @property
    def space(self) -> str:
        """Of an access. It is "" for a generic address."""
        spaces = (suffix.partition(":")[0] for suffix in self.suffixes)
        return next((space for space in spaces if space in _PLAIN_SPACES), "")

    @property
    def address(self) -> tuple[str, int]:
        operand = next(operand for operand in self.operands if operand[0] == "[")
        register, _, offset = operand[1:-1].partition("+")
        return register, int(offset or 0)

    @property
    def size(self) -> int:
        """Of an access, in bytes."""
        count = math.prod(_VECTORS.get(suffix, 1) for suffix in self.suffixes)
        return count * int(self.suffixes[-1].lstrip("bfsu")) // 8


@dataclass(eq=False)
class Block:
    """Only its first instruction is jumped to. A barrier is a block's last."""

    instructions: list[Instruction] = field(default_factory=list)
    # Each with the guard under which it is taken, or "".
    successors: list[tuple["Block", str]] = field(default_factory=list)
    ends_at_barrier: bool = False


class Kernel:
    def __init__(self, text: str) -> None:
        start = text.index("\n{", text.index(".entry "))
        end = start + len(text[start:].partition(".func ")[0])
        self.text, self.start = text, start + 2
        self.spaces = {name: space for space, name in _VARIABLE.findall(text)}
        # Whether a function that was not inlined may reach memory other than its own.
        others = text[:start] + text[end:]
        self.calls_may_share = bool(_MAY_SHARE.search(others))
        # Whether one of the user's own, which all are inlined if they can be, may write there.
        is_given = "cvta.shared" in text or ".shared" in others
        self.calls_may_write = is_given and "// probe" in others and bool(_MAY_WRITE.search(others))
        self.blocks = [Block()]
        labels: dict[str, Block] = {}
        for item in _ITEM.finditer(text, start, end):
            if item["label"]:
                self.blocks.append(labels.setdefault(item["label"], Block()))
            elif item["probe"] or item["name"] or item["macro"]:
                self._append(item)
        for block, following in zip(self.blocks, [*self.blocks[1:], None], strict=True):
            _link(block, following, labels)
        self.instructions = [each for block in self.blocks for each in block.instructions]
        operands = (" ".join(each.operands[bool(each.results) :]) for each in self.instructions)
        self.read = set(_REGISTER.findall(" ".join(operands)))

    def _append(self, item: re.Match[str]) -> None:
        name, *suffixes = re.split("[. ]", item["probe"] or item["name"] or item["macro"])
        listed = item["operands"] or item["arguments"] or ""
        operands = tuple(each.strip() for each in _OPERAND.findall(listed))
        block, guard = self.blocks[-1], item["guard"] or ""
        block.instructions.append(Instruction(name, tuple(suffixes), operands, guard, item.span()))
        block.ends_at_barrier = name in ("bar", "barrier") and "warp" not in suffixes
        if block.ends_at_barrier or name in ("bra", "brx", "ret", "exit"):
            self.blocks.append(Block())


class Editor:
    """Collects changes to a kernel. The names that it makes start with the prefix."""

    def __init__(self, kernel: Kernel, prefix: str) -> None:
        self._kernel, self._prefix = kernel, prefix
        self._edits: dict[tuple[int, int], str] = {}
        self._counts = Counter[str]()

    def register(self, kind: str = "b32") -> str:
        self._counts[kind] += 1
        return f"%{self._prefix}_{kind}_{self._counts[kind] - 1}"

    def label(self) -> str:
        return self.register("pred").replace("%", "$")

    def original(self, each: Instruction) -> str:
        """Its text, or as it has been replaced."""
        return self._edits.get(each.span, self._kernel.text[slice(*each.span)])

    def replace(self, first: Instruction, last: Instruction, lines: Iterable[str]) -> None:
        """The lines need no semicolons."""
        ended = (
            f"{line};" if line and ";" not in line and line[-1] != ":" else line for line in lines
        )
        self._edits[first.span[0], last.span[1]] = "\n\t".join(ended)

    def text(self) -> str:
        text, done = self._kernel.text, self._kernel.start
        pieces = [text[:done]]
        for kind, count in self._counts.items():
            pieces.append(f"\n\t.reg .{kind} %{self._prefix}_{kind}_<{count}>;")
        for (start, end), new in sorted(self._edits.items()):
            pieces += [text[done:start], new]
            done = end
        return "".join(pieces) + text[done:]


def aligned(text: str) -> str:
    """With every variable in threadgroup memory at a multiple of 16 bytes."""
    return re.sub(r"(\.shared \.align) [1248] ", r"\1 16 ", text)


def bits_of(operand: str) -> int:
    """The width of a register, NVRTC's or an `Editor`'s. It is 0 for anything else."""
    if made := re.fullmatch(r"%\w_b(\d+)_\d+", operand):
        return int(made[1])
    return {"%rs": 16, "%r": 32, "%f": 32, "%rd": 64}.get(operand.rstrip("0123456789"), 0)


def low_word(register: str, address: str) -> str:
    """An instruction. Addresses in threadgroup memory have 32 or 64 bits, by NVRTC's version."""
    return f"{'cvt.u32.u64' if bits_of(address) == 64 else 'mov.u32'} {register}, {address}"


def _link(block: Block, following: Block | None, labels: dict[str, Block]) -> None:
    last = block.instructions[-1] if block.instructions else Instruction("", (), (), "", (0, 0))
    name, operands, guard = last.name, last.operands, last.guard
    if name == "bra":
        block.successors.append((labels[operands[0]], guard))
    elif name == "brx":
        table = labels[operands[1]].instructions[0].operands
        block.successors += [(labels[label], "") for label in table]
    if not following:
        return
    if name not in ("bra", "brx", "ret", "exit"):
        block.successors.append((following, ""))
    elif guard:
        block.successors.append((following, guard[1:] if guard[0] == "!" else f"!{guard}"))


def takes_as_constant(text: str, parameters: Collection[str]) -> bool:
    """Whether a load that is marked as read-only may go through one of these pointers.

    NVRTC merges two loads in the arms of a branch into one, and may leave on it the mark that only
    one of them had. That load then misses the kernel's own stores.
    """
    if not parameters or ".nc." not in text:
        return False
    flows: dict[str, list[str]] = {}
    marked = set[str]()
    for each in Kernel(text).instructions:
        sources = _POINTER.findall(" ".join(each.operands[1:]))
        results = _POINTER.findall(each.operands[0]) if each.results else []
        if each.name == "st":
            results = ["memory"]
        elif each.name == "ld" and "nc" in each.suffixes:
            marked.update(sources)
            continue
        elif each.name == "ld":
            sources = [each.operands[1][1:-1] if "param" in each.suffixes else "memory"]
        for source in sources:
            flows.setdefault(source, []).extend(results)
    return not spread(parameters, flows, set()).isdisjoint(marked)

"""Writes the PTX for products of SIMD-group matrices.

A product of halves or of bfloats goes to the tensor cores, also if they were first made floats. Any
other is shuffles and multiply-adds, which give the CPU engine's result to the bit. Products that do
not depend on each other are done together, since they share shuffles, and two fill one `mma`.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.engines.cuda.ptx import Block, Editor, Instruction, Kernel

_FIRST_CARD = {"f16": 75, "bf16": 80}
_ZEROS = {"0", "0f00000000"}
_FROM_BFLOAT = re.compile(r"\{0, (%\w+)\}")

_Pair = tuple[str, ...]  # A lane's two elements.


class _Product(NamedTuple):
    kind: str  # Of a and b: "f16", "bf16" or "f32".
    d: _Pair
    a: _Pair
    b: _Pair
    c: _Pair
    sums: str = "f32"  # Of c and d.


@dataclass
class _Wave:
    """Products that need only earlier waves, and the conversions of their results."""

    place: int = 0  # It follows this instruction of its block.
    products: list[_Product] = field(default_factory=list)
    conversions: list[str] = field(default_factory=list)


def expand(
    kernel: Kernel, editor: Editor, card: int, is_renumbered: bool, together: Collection[Block]
) -> None:
    """`card` is such as 90. In the blocks that are `together`, all 32 lanes are active."""
    kinds = [kind for kind, first in _FIRST_CARD.items() if is_renumbered and card >= first]
    narrow = {kind: {r: editor.register("b16") for r in _narrow(kernel, kind)} for kind in kinds}
    others = (each for each in kernel.instructions if each.opcode != "cvt.rn.f16.f32")
    rounded = kernel.read - {register for each in others for register in each.sources}
    for block in kernel.blocks:
        writer = _Writer(editor, is_renumbered, block in together)
        _Schedule(editor, block, narrow, rounded, writer).write()


def _narrow(kernel: Kernel, kind: str) -> list[str]:
    """The registers that may reach a product and only ever hold a float of this kind."""
    setters: dict[str, list[Instruction]] = {}
    for each in kernel.instructions:
        for register in each.results:
            setters.setdefault(register, []).append(each)
    waiting = [r for each in kernel.instructions if each.name == "multiply" for r in each.operands]
    copies: dict[str, set[str]] = {}
    while waiting:
        if (register := waiting.pop()) in setters and register not in copies:
            others = (each for each in setters[register] if not _widened(each, kind))
            copies[register] = {source for each in others for source in _copied(each)} - _ZEROS
            waiting += copies[register]
    while wide := [r for r, sources in copies.items() if not sources <= copies.keys()]:
        for register in wide:
            del copies[register]
    return list(copies)


def _widened(each: Instruction, kind: str) -> str:
    """The 16-bit register that it makes a float of, if any."""
    if each.guard:
        return ""
    if kind == "f16":
        return each.operands[1] * (each.opcode == "cvt.f32.f16")
    found = _FROM_BFLOAT.fullmatch(each.operands[-1])
    return found[1] if found and each.opcode == "mov.b32" else ""


def _copied(each: Instruction) -> tuple[str, ...]:
    """The operands of which its result is one. "?" stands for anything else."""
    is_copy = each.name in ("mov", "selp") and each.suffixes in (("b32",), ("f32",), ("u32",))
    return (
        each.operands[1:3] if is_copy and not each.guard and "{" not in each.operands[0] else ("?",)
    )


class _Schedule:
    """Puts a block's products off until their results are needed, and sorts them into waves.

    They work on copies that are set only once, so nothing that they are moved past can upset them.
    """

    def __init__(
        self,
        editor: Editor,
        block: Block,
        narrow: dict[str, dict[str, str]],
        rounded: set[str],
        writer: "_Writer",
    ) -> None:
        self.editor, self.block, self.writer = editor, block, writer
        self.narrow = narrow  # By kind, the register with the 16 bits of each narrow one.
        self.rounded = rounded  # Registers that are only read to be rounded to half.
        self.halves: dict[str, str] = {}  # For a copy of such a register, that half.
        self.lines = [[editor.original(each)] for each in block.instructions]
        self.copies: dict[str, str] = {}  # Of what each register holds now.
        self.owed: dict[str, str] = {}  # Registers yet to be set from their copies, with types.
        self.depths: dict[str, int] = {}  # How many waves come before each copy is set.
        self.waves: list[_Wave] = []

    def write(self) -> None:
        instructions = self.block.instructions
        for place, each in enumerate(instructions):
            if each.name == "multiply":
                self.lines[place] = []
                self._product(place, each)
            elif not (self.owed and self._converts(place, each)):
                touched = (*each.sources, *each.results, *self._shadows(each))
                leaves = each.name in ("bra", "brx", "ret", "exit", "bar", "barrier", "call")
                parts = each.name == "part" or each.sets_lanes
                if (
                    not self.owed.keys().isdisjoint(touched)
                    or (leaves and "warp" not in each.suffixes)
                    or (parts and not self.writer.is_together)
                ):
                    self._settle(place - 1)
                for register in each.results:
                    self.copies.pop(register, None)
                self._shadow(place, each)
        self._settle(len(instructions) - 1)
        for each, lines in zip(instructions, self.lines, strict=True):
            if lines != [self.editor.original(each)]:
                self.editor.replace(each, each, lines)

    def _shadows(self, each: Instruction) -> list[str]:
        registers = (*each.results, *each.sources)
        return [own[r] for own in self.narrow.values() for r in registers if r in own]

    def _shadow(self, place: int, each: Instruction) -> None:
        """Beside each narrow register, another holds the same number in 16 bits."""
        for kind, own in self.narrow.items():
            if each.results and (shadow := own.get(each.results[0])):
                source = _widened(each, kind)
                given = [source] if source else [own.get(r, "0") for r in _copied(each)]
                name = "selp" if len(given) == 2 else "mov"
                operands = ", ".join((shadow, *given, *each.operands[3:]))
                self.lines[place].append(f"{name}.b16 {operands}")
                self.copies.pop(shadow, None)
                if source:
                    self.copies[shadow] = self._copy(place, source, "b16")

    def _copy(self, place: int, operand: str, kind: str) -> str:
        if operand not in self.copies:
            self.copies[operand] = self.editor.register(kind)
            self.lines[place].append(f"mov.{kind} {self.copies[operand]}, {operand}")
        return self.copies[operand]

    def _owe(self, register: str, kind: str, depth: int) -> str:
        copy = self.copies[register] = self.editor.register(kind)
        self.owed[register], self.depths[copy] = kind, depth
        return copy

    def _product(self, place: int, each: Instruction) -> None:
        factors, kind = each.operands[1:5], "f32"
        for name, own in self.narrow.items():
            if kind == "f32" and all(r in own or r in _ZEROS for r in factors):
                factors, kind = tuple(own.get(r, "0") for r in factors), name
        given = [self._copy(place, r, "b32" if kind == "f32" else "b16") for r in factors]
        addends, halves = each.operands[5:], self.narrow.get("f16", {})
        in_half = kind == "f16" and self.writer.is_together and self.rounded >= set(each.results)
        if in_half := in_half and all(r in halves or r in _ZEROS for r in addends):
            given += [self._copy(place, halves.get(r, "0"), "b16") for r in addends]
        else:
            given += [self._copy(place, r, "b32") for r in addends]
        depth = max(self.depths.get(copy, 0) for copy in given)
        if depth == len(self.waves):
            self.waves.append(_Wave())
        d = tuple(self._owe(register, "b32", depth + 1) for register in each.results)
        a, b, c = (tuple(given[at : at + 2]) for at in (0, 2, 4))
        wave = self.waves[depth]
        if in_half:
            self.halves |= {copy: self.editor.register("b16") for copy in d}
            self.depths |= {self.halves[copy]: depth + 1 for copy in d}
            wave.conversions += [f"cvt.f32.f16 {copy}, {self.halves[copy]}" for copy in d]
            d = tuple(self.halves[copy] for copy in d)
        wave.products.append(_Product(kind, d, a, b, c, "f16" if in_half else "f32"))
        wave.place = place

    def _converts(self, place: int, each: Instruction) -> bool:
        """Puts off the rounding of a result to 16 bits too, and its way back to a float."""
        if each.guard or len(each.sources) != 1 or each.sources[0] not in self.owed:
            return False
        kind = next((kind for kind in _FIRST_CARD if _widened(each, kind)), "")
        rounds = each.opcode in ("cvt.rn.f16.f32", "cvt.rn.bf16.f32")
        if not (kind or rounds):
            return False
        source, (result,) = self.copies[each.sources[0]], each.results
        self.lines[place], depth = [], self.depths[source]
        if source in self.halves:
            self.copies[result], self.owed[result] = self.halves[source], "b16"
            return True
        copy = self._owe(result, "b16" if rounds else "b32", depth)
        operand = each.operands[1].replace(each.sources[0], source)
        wave = self.waves[depth - 1]
        wave.conversions.append(f"{each.opcode} {copy}, {operand}")
        if shadow := self.narrow.get(kind, {}).get(result):
            self.copies[shadow], self.owed[shadow] = source, "b16"
        return True

    def _settle(self, last: int) -> None:
        """Sets every register that is owed, by the end of this instruction."""
        place = 0
        for wave in self.waves:
            place = max(place, wave.place)
            self.lines[place] += [*self.writer.write(wave.products), *wave.conversions]
        for register, kind in self.owed.items():
            self.lines[last].append(f"mov.{kind} {register}, {self.copies[register]}")
        self.waves, self.owed, self.depths = [], {}, {}


class _Writer:
    def __init__(self, editor: Editor, is_renumbered: bool, is_together: bool) -> None:
        self.editor, self.is_together = editor, is_together
        # The bits of the card's lane that hold a row, and those that hold a pair of columns.
        self.row, self.column = ((2, 3, 4), (0, 1)) if is_renumbered else ((1, 2, 4), (0, 3))
        self.lines: list[str] = []
        self.made: dict[str, str] = {}

    def write(self, products: list[_Product]) -> list[str]:
        self.lines = []
        self._by_shuffles([each for each in products if each.kind == "f32"])
        narrow = [each for each in products if each.kind != "f32"]
        if narrow and not self.is_together:
            # Metal defines no result with lanes missing, but `mma` would wait for them for ever.
            apart, done = self.editor.label(), self.editor.label()
            self.lines.append(
                f"@{self._make('setp.ne.b32 {}, __wb_lanes, -1', 'pred')} bra {apart}"
            )
            self._on_tensor_cores(narrow)
            self.lines += [f"bra {done}", f"{apart}:"]
            self._by_shuffles(narrow)
            self.lines.append(f"{done}:")
        else:
            self._on_tensor_cores(narrow)
        return self.lines

    def _make(self, form: str, kind: str = "b32") -> str:
        """The register that this instruction sets. It is written only once."""
        if form not in self.made:
            self.made[form] = self.editor.register(kind)
            self.lines.append(form.replace("{}", self.made[form]))
        return self.made[form]

    def _on_tensor_cores(self, products: list[_Product]) -> None:
        """An `mma` has 16 rows: two products with the same right factor, or one and zeros."""
        for upper, lower in _pairs(products):
            a = [self._packed(each.a) if each else "0" for each in (upper, lower)]
            b = self._make(f"movmatrix.sync.aligned.m8n8.trans.b16 {{}}, {self._packed(upper.b)}")
            spare, after = (self.editor.register(), self.editor.register()), []
            if upper.sums == "f32":
                c = upper.c + (lower.c if lower else ("0f00000000",) * 2)
                d = upper.d + (lower.d if lower else spare)
            else:
                c, d = (self._packed(upper.c), self._packed(lower.c) if lower else "0"), spare
                results = zip(filter(None, (upper, lower)), d, strict=False)
                after = [f"mov.b32 {{{', '.join(each.d)}}}, {word}" for each, word in results]
            operands = ", ".join(f"{{{', '.join(each)}}}" for each in (d, a, [b], c))
            types = f"{upper.sums}.{upper.kind}.{upper.kind}.{upper.sums}"
            self.lines += [f"mma.sync.aligned.m16n8k8.row.col.{types} {operands}", *after]
        self.made = {}

    def _packed(self, pair: _Pair) -> str:
        return self._make(f"mov.b32 {{}}, {{{', '.join(pair)}}}")

    def _by_shuffles(self, products: list[_Product]) -> None:
        for k in range(8):
            for kind, d, a, b, c, _ in products:
                left = self._read(kind, a[k % 2], self.row, _lane(k // 2, self.column))
                for i in range(2):
                    right = self._read(kind, b[i], self.column, _lane(k, self.row))
                    self.lines.append(f"fma.rn.f32 {d[i]}, {left}, {right}, {(d if k else c)[i]}")
        self.made = {}

    def _read(self, kind: str, element: str, kept: tuple[int, ...], other: int) -> str:
        """An element as a float, from the lane that has this one's `kept` bits, and `other`."""
        if kind == "f16":
            element = self._make(f"cvt.f32.f16 {{}}, {element}")
        elif kind == "bf16":
            element = self._make(f"mov.b32 {{}}, {{0, {element}}}")
        lanes, segment = "-1" if self.is_together else "__wb_lanes", _lane(-1, kept) << 8 | 31
        return self._make(f"shfl.sync.idx.b32 {{}}, {element}, {other}, {segment}, {lanes}")


def _lane(number: int, bits: tuple[int, ...]) -> int:
    """The number, with its bits moved to these places."""
    return sum((number >> index & 1) << bit for index, bit in enumerate(bits))


def _pairs(products: list[_Product]) -> Iterator[tuple[_Product, _Product | None]]:
    alone: dict[tuple[str, str, _Pair], _Product] = {}
    for each in products:
        if other := alone.pop((each.kind, each.sums, each.b), None):
            yield other, each
        else:
            alone[each.kind, each.sums, each.b] = each
    yield from ((each, None) for each in alone.values())

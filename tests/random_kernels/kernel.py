"""A seed's kernel: its grid, its text, and what it must leave in ``out``."""

import math
import random
import re
from functools import cache
from typing import NamedTuple

import numpy as np

from random_kernels import names
from random_kernels.expressions import Piece
from random_kernels.model import COUNTING, Threads, X, read, write
from random_kernels.statements import Scope, Statements, effect, sequence


class Family(NamedTuple):
    first: str  # The kinds that its outermost statements are of, if not all of ``kinds``.
    kinds: str  # Methods of `Statements`. One that is named twice is twice as likely.
    lengths: tuple[int, ...]
    depth: int = 0


_FLOW = "assignment local leave branch branch loop loop helper "
FAMILIES = {
    "index": Family("", "gather gather gather gather assignment overlap", (0, 0, 0, 1, 1, 2)),
    "array": Family("", "local local row_write gather atomic branch", (1, 2), 1),
    "loop": Family("long_loop", "gather gather local local leave" + " row_write" * 5, (1,), 1),
    "column": Family("long_loop", "column " * 7 + "leave", (1,), 1),
    "barrier": Family("", "exchange exchange exchange exchange tree", (1, 1, 2)),
    "step": Family("", "in_step in_step in_step in_step one_in_step tree", (1, 1, 2)),
    "flow": Family("", _FLOW + "gather overlap", (1, 2), 2),
    "simd": Family("branch loop helper", _FLOW + "simd simd simd simd shuffle leave", (1, 2), 3),
    "mixed": Family(
        "", _FLOW + "simd shuffle exchange exchange uniform in_step one_in_step", (2, 3, 4), 2
    ),
}
# Most are small, since a fault of the vectoriser shows only in a loop that it takes.
_TURNS = """
    index step loop barrier index simd index array loop column
    index mixed index loop index flow index step barrier index
""".split()  # noqa: SIM905


def family_of(seed):
    return _TURNS[seed % len(_TURNS)]


class Kernel:
    """Its buffers are ``x``, which holds `X`, and ``out`` and ``y``, which hold `initial`."""

    def __init__(self, seed):
        self.seed, self.family = seed, family_of(seed)
        self.grid, self.group = _geometry(random.Random(f"grid {seed}"), self.family == "loop")
        self._groups = math.prod(-(-a // b) for a, b in zip(self.grid, self.group, strict=True))
        writer = self._writer = self._new_writer()
        code = self._code()
        self._run = code.run
        self.header = "".join(f"{line}\n" for line in writer.header)
        self.body = self._with_positions(code.text)
        text = self.header + self.body
        self.cooperates = bool(re.search(r"barrier|simd_|quad_|volatile|near|pairs", text))
        # Whether one plain loop over threads is the only way that is likely to take it.
        self.is_plain = not (self.cooperates or writer.coalesces or "atomic" in text)
        self.initial = np.resize(
            X[COUNTING - 1 :: -1], writer.slots_at + self._groups * writer.group_size
        )
        self._expected = cache(self._model)

    def __str__(self):
        return f"// grid={self.grid}, threadgroup={self.group}\n{source([self])}"

    def expected(self, apart=True):
        """Unless ``apart``, ``y`` is ``out`` itself."""
        return self._expected(apart or not names.used(["y"], self.body))

    def _model(self, apart):
        e, writer = Threads(self.grid, self.group), self._writer
        e["out"] = self.initial.copy()
        e["y"] = self.initial if apart else e["out"]
        e["own"] = np.zeros(len(e.real) * writer.own, np.uint32)
        for name in names.THREADGROUP:
            e[name] = np.zeros(self._groups * writer.group_size, np.uint32)
        e.left = dict.fromkeys(("break", "continue", "return"), np.zeros_like(e.real))
        self._run(e, e.real)
        return e["out"]

    def _new_writer(self):
        (width, height, _), (x, y, z), threads = self.grid, self.group, math.prod(self.grid)
        positions = {
            "i": threads,
            "t": x * y * z,
            "tx": x,
            "px": width,
            "g": self._groups,
            "lane": 32,
        }
        positions |= {"ty": y, "py": height} if height > 1 else {}
        kinds = FAMILIES[self.family].kinds.split()
        smallest = math.prod(a % b or b for a, b in zip(self.grid, self.group, strict=True))
        writer = Statements(self.seed, positions, smallest, kinds)
        if FAMILIES[self.family].depth > 1:
            writer.variables = ["a", "b", "c"][: writer.pick(1, 2, 3)]
            writer.uniforms = ["u", "w"] * ("uniform" in kinds)
        return writer

    def _code(self):
        writer, (first, _, lengths, depth) = self._writer, FAMILIES[self.family]
        start = [self._result_index()]
        start += [_declared(name, writer.load(uniform=True)) for name in writer.uniforms]
        start += [_declared(name, writer.load()) for name in writer.variables]
        body = sequence(
            [
                getattr(writer, writer.pick(*first.split()) if first else "statement")(Scope(depth))
                for _ in range(writer.pick(*lengths))
            ]
        )
        before, after = self._arrays(body.text)
        text, run = sequence([*start, *before, body, *after, writer.save()])
        text = re.sub("\n+", "\n", text)
        return Piece(re.sub(rf"{re.escape(names.BARRIER)}\n(?=out\[o\].*$)", "", text), run)

    def _result_index(self):
        """Where each thread's result goes: a permutation, of the grid rounded up to 256."""
        writer = self._writer
        m, c = writer.pick(4, 16, 64, 256), writer.random.randrange(1, 64)
        text, apply = writer.pick(
            *[("i", lambda i: i)] * 12,
            (f"i ^ {c}", lambda i: i ^ c),
            (f"i / {m} * {m} + (i + {c}) % {m}", lambda i: i // m * m + (i + c) % m),
            (f"(i & ~255u) + uchar(i + {c})", lambda i: i // 256 * 256 + (i + c) % 256),
            (f"{writer.totals_at - 1} - i", lambda i: writer.totals_at - 1 - i),
        )
        return _declared("o", Piece(text, lambda e: apply(e["i"])))

    def _arrays(self, text):
        """What fills the arrays that the text uses, and what adds the local one to the result."""
        writer, before, after = self._writer, [], []
        mine, length = writer.in_group(lambda e: e["t"]), writer.own

        def fill(text, name):
            return effect(text, lambda e, on: write(e[name], mine(e), e["a"], on))

        def add_own(e, active):
            weighted = e["own"].reshape(-1, length) * np.arange(1, 2 * length, 2, np.uint32)
            e.assign("a", e["a"] + weighted.sum(1, np.uint32), active)

        def fill_one(e, active):
            write(e["one"], e["g"], read(X, e["g"]), active & (e["t"] == 0))

        used = names.used(["own", *names.THREADGROUP], text)
        if "own" in used:
            before.append(Piece(f"uint own[{length}] = {{}};", lambda e, on: on))
            total = f"for (uint k = 0; k < {length}; ++k) a += own[k] * (2 * k + 1);"
            after.append(effect(total, add_own))
        if "s" in used and "return" in text:  # Or a thread may read what one that left never wrote.
            before.append(fill("s[t] = a;", "s"))
        if "near" in used:
            before.append(fill("near[t] = a;", "near"))
        if "pairs" in used:
            before.append(fill("pairs[t] = uint2(t, a);", "pairs"))
        if "one" in used:
            before.append(effect(f"if (t == 0) one = x[g];\n{names.BARRIER}", fill_one))
        return before, after

    def _with_positions(self, text):
        axes = 3 if self.grid[2] > 1 else 2 if self.grid[1] > 1 else 1
        for name, line in reversed(names.positions(axes).items()):
            if names.used([name], text):
                text = f"{line}\n{text}"
        return text


def source(kernels, name="generated"):
    """A Metal file with one entry point. Of several kernels, its last argument picks one."""
    body, buffers = kernels[0].body, dict(names.BUFFERS)
    if len(kernels) > 1:
        cases = (f"case {n}: {{\n{k.body}\nreturn;\n}}" for n, k in enumerate(kernels))
        body, buffers["which"] = "\n".join(["switch (which) {", *cases, "}"]), "constant uint&"
    parameters = [f"{type} {b} [[buffer({n})]]" for n, (b, type) in enumerate(buffers.items())]
    parameters += [f"{names.ATTRIBUTES[a]} {a} [[{a}]]" for a in names.used(names.ATTRIBUTES, body)]
    size = max(math.prod(kernel.group) for kernel in kernels)
    arrays = [
        f"threadgroup {names.THREADGROUP[a].format(size)};"
        for a in names.used(names.THREADGROUP, body)
    ]
    lines = ["#include <metal_stdlib>", "using namespace metal;"]
    lines += "".join(kernel.header for kernel in kernels).splitlines()
    lines += [
        f"kernel void {name}(",
        *(f"    {p}," for p in parameters[:-1]),
        f"    {parameters[-1]}) {{",
    ]
    return _indented([*lines, *arrays, *body.splitlines(), "}"])


def _indented(lines):
    depth, text = 0, ""
    for line in lines:
        depth -= line.startswith("}")
        text += f"{'  ' * depth}{line}\n"
        depth += line.endswith("{")
    return text


def _declared(name, value):
    return effect(f"uint {name} = {value.text};", lambda e, _: e.update({name: value.run(e)}))


def _geometry(chooser, few):
    """Rows are mostly long enough for an unrolled vector loop, and most grids are ragged."""
    axes = chooser.choice([1, 1, 1, 2, 2, 3])
    widths = [8, 21, 32, 64, 70, 96, 128, 131, 256, chooser.randint(1, 300)]
    if axes == 1 and not few:
        widths += [256, 300, 512, chooser.choice([1000, 1024])]
    group, most = [chooser.choice(widths), 1, 1], 256 if few else 1024
    for axis in range(1, axes):
        group[axis] = min(chooser.choice([1, 2, 3, 5]), max(1, most // math.prod(group)))
    grid, ragged = [1, 1, 1], chooser.random() < 0.7
    for axis, size in enumerate(group[:axes]):
        whole = 1 if few or axes == 3 else chooser.randint(1, 3 if axis == 0 else 2)
        grid[axis] = size * whole + (chooser.randint(1, size) if ragged else size * (whole == 1))
    return tuple(grid), tuple(group)

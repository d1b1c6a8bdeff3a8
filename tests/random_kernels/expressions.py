"""Random indices, values and conditions."""

import operator
import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from random_kernels.model import COUNTING, X, read

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "^": operator.xor}
COMPARISONS = {"<": operator.lt, ">": operator.gt, ">=": operator.ge, "==": operator.eq}
NARROW = {"uchar": np.uint8, "char": np.int8, "ushort": np.uint16, "short": np.int16}


class Piece(NamedTuple):
    """An expression, whose ``run`` takes `Threads`; or a statement, whose ``run`` takes the active
    threads too, and returns those that go on.
    """

    text: str
    run: Callable


class Index(NamedTuple):
    """An integer of any type, which is at least zero and under ``limit``. ``run`` gives int64."""

    text: str
    run: Callable
    limit: int


class Expressions:
    def __init__(self, seed, positions):
        self.seed, self.random = seed, random.Random(seed)
        self.positions = positions  # The limit of each name that tells where a thread is.
        self.counters = {}  # Of the loops around: the limit, and whether the group shares it.
        self.variables, self.uniforms = ["a"], []
        self.header = []
        self.coalesces = False  # Whether neighbouring threads read neighbouring elements in a loop.

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def named(self, uniform=False):
        """The innermost counter is the likeliest, as it is the one that a vector loop runs over."""
        limits = {k: limit for k, (limit, same) in self.counters.items() if same or not uniform}
        if limits and self.chance(0.7):
            name = list(limits)[-1]
        else:
            limits |= {"g": self.positions["g"]} if uniform else self.positions
            name = self.pick(*limits, *(k for k in ("i", "i", "t", *["tx"] * 4) if k in limits))
        return Index(name, lambda e: e[name].astype(np.int64), limits[name])

    def index(self, size, uniform=False):
        index = self.named(uniform)
        for _ in range(self.pick(0, 1, 1, 1, 1, 1, 2, 2, 3)):
            step = self.pick(self.wrapped, self.wrapped, self.wrapped, self.moved, self.moved)
            index = (self.looked_up if self.chance(0.1) else step)(index)
            if self.chance(0.1):
                index = self.added(index, self.named(uniform))
            index = self.within(index, len(X))
        return self.within(index, size)

    def within(self, index, size):
        a, f, limit = index
        if limit <= size:
            return index
        if self.chance(0.5):
            mask = (1 << size.bit_length() - 1) - 1
            return Index(f"({a} & {mask})", lambda e: f(e) & mask, size)
        return Index(f"({a} % {size})", lambda e: f(e) % size, size)

    def added(self, first, second):
        (a, f, limit), (b, g, other), c = first, second, self.pick(1, 1, 4, 16, 37)
        return Index(f"({a} + {b} * {c})", lambda e: f(e) + g(e) * c, limit + other * c)

    def wrapped(self, index):
        """An index that goes back to its start on the way through a loop."""
        (a, f, _), bits = index, self.random.randint(1, 7)
        m, odd, c = 1 << bits, self.pick(3, 5, 6, 7, 12, 24, 100), self.random.randrange(1, 70)
        mask, up = self.pick(m - 1, 2 * m - 2, 4 * m - 4, c), 32 - bits
        text, apply, limit = self.pick(
            *[(f"({a} % {m})", lambda v: v % m, m)] * 4,
            *[(f"({a} & {m - 1})", lambda v: v % m, m)] * 2,
            (f"(({a} + {c}) % {m})", lambda v: (v + c) % m, m),
            (f"({a} % x[{COUNTING + c}])", lambda v: v % c, c),
            (f"({a} & x[{COUNTING + mask}])", lambda v: v & mask, mask + 1),
            (f"({a} % {odd})", lambda v: v % odd, odd),
            (f"({a} & {mask})", lambda v: v & mask, mask + 1),
            (f"({a} - {a} / {m} * {m})", lambda v: v % m, m),
            (f"(uint({a}) << {up} >> {up})", lambda v: v % m, m),
            (f"((int(uint({a}) << {up}) >> {up}) + {m // 2})", lambda v: (v + m // 2) % m, m),
            (f"extract_bits(uint({a}), 0, {bits})", lambda v: v % m, m),
            (f"(ulong({a}) % {m})", lambda v: v % m, m),
            (f"(({c}u - uint({a})) % {m})", lambda v: (c - v) % m, m),
            (f"((int({a}) - {c}) % {m} + {m})", lambda v: np.fmod(v - c, m) + m, 2 * m),
            (f"uchar({a})", lambda v: v % 256, 256),
            (f"uchar({a} + {256 - c})", lambda v: (v - c) % 256, 256),
            (f"(char({a} + {c}) + 128)", lambda v: (v + c + 128) % 256, 256),
            (f"ushort({a} + {65536 - c})", lambda v: (v - c) % 65536, 65536),
            (f"(short({a} + {32768 - c}) + 32768)", lambda v: (v - c) % 65536, 65536),
            (f"(ulong(uint({a}) - {c}u) % 1021)", lambda v: (v - c) % (1 << 32) % 1021, 1021),
            (f"uint(bool({a} & {m}))", lambda v: v >> bits & 1, 2),
        )
        return Index(text, lambda e: apply(f(e)), limit)

    def moved(self, index):
        (a, f, limit), c, k = index, self.random.randrange(1, 70), self.pick(1, 2, 3, 4)
        text, apply, limit = self.pick(
            (f"({a} + {c})", lambda v: v + c, limit + c),
            (f"({a} * {k + 1})", lambda v: v * (k + 1), limit * (k + 1)),
            (f"({a} << {k})", lambda v: v << k, limit << k),
            (f"({a} / {k + 1})", lambda v: v // (k + 1), limit // (k + 1) + 1),
            (f"({a} / x[{COUNTING + c}])", lambda v: v // c, limit // c + 1),
            (f"({a} >> {k})", lambda v: v >> k, (limit >> k) + 1),
            (f"({a} ^ {c})", lambda v: v ^ c, limit + c),
            (f"({a} | {k})", lambda v: v | k, limit + k),
            (f"({limit} - {a})", lambda v, top=limit: top - v, limit + 1),
            (f"min(uint({a}), {c}u)", lambda v: np.minimum(v, c), c + 1),
            (f"max(int({a}) - {c}, 0)", lambda v: np.maximum(v - c, 0), limit),
        )
        return Index(text, lambda e: apply(f(e)), limit)

    def looked_up(self, index):
        if self.chance(0.5):
            a, f, _ = index
            return Index(f"(x[{a}] >> 22)", lambda e: read(X, f(e)).astype(np.int64) >> 22, 1024)
        table = np.array([self.random.randrange(256) for _ in range(self.pick(4, 7, 16, 64))])
        name, (a, f, _) = f"table{self.seed}_{len(self.header)}", self.within(index, len(table))
        type = self.pick("uchar", "short", "int", "uint")
        self.header.append(f"constant {type} {name}[] = {{{', '.join(map(str, table))}}};")
        return Index(f"{name}[{a}]", lambda e: read(table, f(e)), 256)

    def load(self, uniform=False):
        """A `uint` that is made from a read of ``x`` as some type."""
        a, f, limit = self.index(len(X), uniform)
        if self.counters and not uniform and self.chance(0.12):
            self.coalesces = True
            first = Index("i", lambda e: e["i"].astype(np.int64), self.positions["i"])
            a, f, limit = self.within(self.added(first, self.index(64, True)), len(X))
        if self.chance(0.75):
            return Piece(f"x[{a}]", lambda e: read(X, f(e)))
        if limit <= len(X) // 4 and self.chance(0.3):
            part = self.random.randrange(4)
            text = f"((const device uint4*)x)[{a}].{'xyzw'[part]}"
            return Piece(text, lambda e: read(X, 4 * f(e) + part))
        type, dtype = self.pick(*NARROW.items())
        text = f"uint(((const device {type}*)x)[{a}])"
        return Piece(text, lambda e: read(X.view(dtype), f(e)).astype(np.uint32))

    def value(self, uniform=False, depth=1):
        """A `uint`. If ``uniform``, it is the same in all the threads of a group."""
        pick = self.random.random()
        if depth and pick < 0.4:
            (a, f), (b, g) = self.value(uniform, depth - 1), self.value(uniform, depth - 1)
            sign, apply = self.pick(*OPERATORS.items())
            return Piece(f"({a} {sign} {b})", lambda e: apply(f(e), g(e)))
        if depth and pick < 0.55:
            return self.converted(self.value(uniform, depth - 1))
        pick, names = self.random.random(), self.uniforms + self.variables * (not uniform) * 2
        if pick < 0.35:
            return self.load(uniform)
        if pick < 0.8 and names:
            name = self.pick(*names)
            return Piece(name, lambda e: e[name])
        if pick < 0.93:
            a, f, _ = self.named(uniform)
            return Piece(f"uint({a})", lambda e: f(e).astype(np.uint32))
        constant = self.random.randrange(40)
        return Piece(f"{constant}u", lambda e: e.constant(constant))

    def converted(self, value):
        """Floats hold only small whole numbers, so that they too are exact."""
        (a, f), c, (type, dtype) = value, self.random.randrange(1, 32), self.pick(*NARROW.items())
        text, apply = self.pick(
            (f"uint({type}({a}))", lambda v: v.astype(dtype)),
            (f"({a} >> {c})", lambda v: v >> c),
            (f"({a} << {c})", lambda v: v << c),
            (f"({a} / {c})", lambda v: v // c),
            (f"uint(int({a}) >> {c})", lambda v: v.view(np.int32) >> c),
            (f"uint(int({a}) % {c})", lambda v: np.fmod(v.view(np.int32), c)),
            (f"uint(ulong({a}) * 2654435761ul >> {c})", lambda v: v * np.uint64(2654435761) >> c),
            (f"uint(float({a} & 4095) * {c}.0f + 1.0f)", lambda v: (v & 4095) * c + 1),
            (f"uint(half({a} & 63) * {c}.0h)", lambda v: (v & 63) * c),
        )
        return Piece(text, lambda e: apply(f(e)).astype(np.uint32))

    def below(self, limit, uniform=False):
        a, f = self.value(uniform, self.pick(0, 0, 1))
        return Piece(f"{a} % {limit}", lambda e: f(e) % limit)

    def condition(self, uniform=False, rare=False):
        if rare:
            a, f = self.below(self.pick(5, 7, 23), uniform)
            return Piece(f"{a} == 1", lambda e: f(e) == 1)
        sign, apply = self.pick(*COMPARISONS.items())
        if not uniform and self.chance(0.25):  # These recur, which invites merging of branches.
            bit = self.random.randrange(6)
            return Piece(f"(i >> {bit}) % 2", lambda e: (e["i"] >> bit) % 2 == 1)
        if not uniform and self.chance(0.35):
            name, (b, g) = self.pick("t", "tx"), self.below(50, uniform=True)
            return Piece(f"{name} {sign} {b}", lambda e: apply(e[name], g(e)))
        a, f = self.below(3, uniform)
        return Piece(f"{a} {sign} 1", lambda e: apply(f(e), 1))

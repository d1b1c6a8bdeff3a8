"""Random statements: control flow, each kind of memory, barriers and SIMD calls."""

from typing import NamedTuple

import numpy as np

from random_kernels import names
from random_kernels.expressions import Expressions, Index, Piece
from random_kernels.model import COUNTING, X, read, write
from random_kernels.names import BARRIER

TOTALS = 16  # How many elements of ``out`` are updated atomically.

SIMD = {
    "simd_sum({})": lambda v, on: v.sum(1),
    "simd_max({})": lambda v, on: v.max(1),
    "simd_min({})": lambda v, on: np.where(on, v, 0xFFFFFFFF).min(1),
    "simd_xor({})": lambda v, on: np.bitwise_xor.reduce(v, 1),
    "simd_prefix_inclusive_sum({})": lambda v, on: v.cumsum(1),
    "simd_prefix_exclusive_sum({})": lambda v, on: v.cumsum(1) - v,
    "simd_broadcast_first({})": lambda v, on: v[np.arange(len(v)), on.argmax(1)],
    "quad_sum({})": lambda v, on: v.reshape(-1, 4).sum(1).repeat(4).reshape(-1, 32),
    "uint(simd_any({} % 8 == 1))": lambda v, on: (v % 8 == 1).any(1),
}


class Scope(NamedTuple):
    """What a statement may do where it stands."""

    depth: int  # How much deeper it may nest.
    together: bool = True  # All the threads of the group that have not returned are here.
    in_step: bool = True  # Not so in an `else`, which a GPU may run before its `if` or after.
    loop: str = ""  # "together" if threads may leave the loop around only as one; or "apart".
    in_helper: bool = False


def sequence(pieces):
    def run(e, active):
        for piece in pieces:
            active = piece.run(e, active) if active.any() else active
        return active

    return Piece("\n".join(piece.text for piece in pieces), run)


def effect(text, apply):
    """A statement after which every thread goes on."""

    def run(e, active):
        apply(e, active)
        return active

    return Piece(text, run)


class Statements(Expressions):
    """``out`` holds the threads' results, the totals, a row for each thread and a slot for each."""

    def __init__(self, seed, positions, smallest_group, kinds):
        super().__init__(seed, positions)
        self.kinds, self.smallest_group = kinds, smallest_group
        self.totals_at = -(-positions["i"] // 256) * 256
        self.rows_at = self.totals_at + TOTALS
        self.row = self.pick(8, 40, 70, 136, 136, 270)
        self.slots_at = self.rows_at + positions["i"] * self.row * ("row_write" in kinds)
        self.own = self.pick(4, 7, 16, 72)  # The length of the local array.
        self.group_size = positions["t"]

    def block(self, scope, length):
        return sequence([self.statement(scope) for _ in range(length)])

    def statement(self, scope):
        barred = set()
        if not scope.depth:
            barred |= {"branch", "loop", "helper", "long_loop"}
        if not scope.together:
            barred |= {"exchange", "uniform", "tree"}
        if not scope.in_step:
            barred |= {"in_step", "one_in_step"}
        kinds = [kind for kind in self.kinds if kind not in barred]
        return getattr(self, self.pick(*kinds or ["assignment"]))(scope)

    def update(self, value, uniform=False):
        """Keeps what the variable held, so that no earlier mistake is overwritten."""
        name, (a, f) = self.pick(*self.uniforms if uniform else self.variables), value
        text, apply = self.pick(
            (f"{name} += {a};", lambda old, new: old + new),
            (f"{name} ^= {a};", lambda old, new: old ^ new),
            (f"{name} = {name} * 3 + {a};", lambda old, new: old * 3 + new),
        )

        def run(e, active):
            e["active"] = active
            e.assign(name, apply(e[name], f(e)), active)

        return effect(text, run)

    def assignment(self, scope):
        return self.update(self.value(self.chance(0.1), depth=2))

    def gather(self, scope):
        return self.update(self.load())

    def column(self, scope):
        """A term of a matrix product, whose loop the loops pass turns inside out."""
        self.coalesces = True
        (k,), thread, width = self.counters, self.pick("i", "px", "tx"), self.pick(64, 100, 256)
        weight, f, _ = self.wrapped(Index(k, lambda e: e[k].astype(np.int64), self.counters[k][0]))
        text = f"x[{k} * {width} + {thread}] * x[{weight}]"
        return self.update(Piece(text, lambda e: read(X, e[k] * width + e[thread]) * read(X, f(e))))

    def uniform(self, scope):
        return self.update(self.value(uniform=True), uniform=True)

    def save(self):
        """Writes the thread's result."""
        weights = dict(zip(self.variables + self.uniforms, (1, 3, 5, 7, 11), strict=False))
        text = " + ".join(f"{k} * {name}".removeprefix("1 * ") for name, k in weights.items())

        def run(e, active):
            write(e["out"], e["o"], sum(k * e[name] for name, k in weights.items()), active)

        return effect(f"out[o] = {text};", run)

    # Memory that is a thread's own.

    def store(self, place, memory, where, value):
        """``place`` is the text of the element, and ``where`` its index in the model's memory."""
        (a, f), adds = value, self.chance(0.4)

        def run(e, active):
            index = where(e)
            write(e[memory], index, f(e) + read(e[memory], index) * adds, active)

        return effect(f"{place} {'+=' if adds else '='} {a};", run)

    def source(self):
        return self.load() if self.chance(0.6) else self.value()

    def own_index(self, size):
        return self.within(self.named(), size) if self.chance(0.7) else self.index(size)

    def local(self, scope):
        def element():
            a, f, _ = self.own_index(self.own)
            return f"own[{a}]", lambda e: e.every * self.own + f(e)

        place, where = element()
        if self.chance(0.6):
            return self.store(place, "own", where, self.source())
        return self.update(Piece(place, lambda e: read(e["own"], where(e))))

    def row_write(self, scope):
        (a, f, _), at, row = self.own_index(self.row), self.rows_at, self.row
        place = f"out[{at} + i * {row} + {a}]"
        return self.store(place, "out", lambda e: at + e["i"] * row + f(e), self.source())

    def overlap(self, scope):
        """Reads back what it has just written, if ``y`` is ``out``."""
        store = self.store("out[o]", "out", lambda e: e["o"], self.source())
        return sequence([store, self.update(Piece("y[o]", lambda e: read(e["y"], e["o"])))])

    def atomic(self, scope):
        (a, f, _), (b, g), at = self.index(TOTALS), self.value(), self.totals_at
        total = f"(device atomic_uint*)out + {at} + {a}"
        text = f"atomic_fetch_add_explicit({total}, {b}, memory_order_relaxed);"
        return effect(text, lambda e, on: np.add.at(e["out"], at + f(e)[on], g(e)[on]))

    # Threads that cooperate.

    def simd(self, scope):
        (a, f), (call, combine) = self.value(), self.pick(*SIMD.items())
        return self.update(
            Piece(call.format(a), lambda e: e.across_lanes(combine, f(e), e["active"]))
        )

    def shuffle(self, scope):
        """What comes from a lane that is not active is undefined, and is dropped."""
        (a, f), (b, g, _), c = self.value(), self.index(32), self.pick(1, 2, 5, 16)
        call, source, lane = self.pick(
            (f"simd_shuffle({a}, ushort({b}))", b, g),
            (f"simd_shuffle_xor({a}, {c})", f"lane ^ {c}", lambda e: e["lane"] ^ c),
            (f"simd_shuffle_down({a}, {c})", f"lane + {c}", lambda e: e["lane"] + c),
            (f"simd_shuffle_up({a}, {c})", f"lane - {c}", lambda e: e["lane"] - c),
        )

        def fetched(e):
            there = e.every - e["lane"] + lane(e)
            return np.where((lane(e) < 32) & read(e["active"], there), read(f(e), there), 0)

        text, run = self.update(Piece("(from < 32 && live >> from & 1 ? got : 0)", fetched))
        return Piece(
            f"{{\nuint got = {call}, from = {source}, live = simd_or(1u << lane);\n{text}\n}}", run
        )

    def in_group(self, index):
        """Where an element of the group's array is in the model's memory."""
        return lambda e: e["g"] * self.group_size + index(e)

    def exchange(self, scope):
        uniform = bool(self.uniforms) and self.chance(0.3)
        (a, f), (b, g, limit) = self.source(), self.index(self.group_size, uniform)
        if limit > self.smallest_group:
            b, g = f"{b} % n", lambda e, g=g: g(e) % e["n"]
        mine, theirs = self.in_group(lambda e: e["t"]), self.in_group(g)
        put = effect(f"s[t] = {a};\n{BARRIER}", lambda e, on: write(e["s"], mine(e), f(e), on))
        text, take = self.update(Piece(f"s[{b}]", lambda e: read(e["s"], theirs(e))), uniform)
        return sequence([put, Piece(f"{text}\n{BARRIER}", take)])

    def tree(self, scope):
        """A sum by halving, whose last steps may lean on lanes in step."""
        (a, f), mine = self.source(), self.in_group(lambda e: e["t"])
        top = 1 << (self.group_size - 1).bit_length() >> 1
        wait = f"if (step >= 32) {BARRIER}" if "in_step" in self.kinds else BARRIER
        text = (
            f"s[t] = {a};\nfor (uint step = {top}; step; step /= 2) {{\n{wait}\n"
            f"if (t < step && t + step < n) s[t] += s[t + step];\n}}\n{BARRIER}"
        )

        def run(e, active):
            s, t = e["s"], e["t"]
            write(s, mine(e), f(e), active)
            for step in (top >> k for k in range(top.bit_length())):
                adding = active & (t < step) & (t + step < e["n"])
                write(s, mine(e), read(s, mine(e)) + read(s, mine(e) + step), adding)

        total, take = self.update(Piece("s[0]", lambda e: e["s"][e["g"] * self.group_size]))
        return sequence([effect(text, run), Piece(f"{total}\n{BARRIER}", take)])

    def lane_memory(self):
        """An element for each thread, which only its SIMD group touches: the text of one, the
        model's memory, and where the group's start in it.
        """
        at, size = self.slots_at, self.group_size
        return self.pick(
            *[("near[{}]", "near", 0)] * 3,
            ("((volatile threadgroup uint*)near)[{}]", "near", 0),
            (self.pick("pairs[{}].y", "((volatile threadgroup uint2*)pairs)[{}].y"), "pairs", 0),
            (f"((volatile device uint*)out)[{at} + g * {size} + ({{}})]", "out", at),
        )

    def in_step(self, scope):
        """Lanes hand values to each other through memory, with no barrier."""
        (element, memory, at), (b, g, _) = self.lane_memory(), self.index(32)
        c = self.pick(1, 2, 4, 16)
        other, there, guard, holds = self.pick(
            (f"t - lane + {b} % lanes", lambda e: g(e) % e["lanes"], "", None),
            ("t - lane", lambda e: 0, "", None),
            (
                f"t + {c}",
                lambda e: e["lane"] + c,
                f"lane + {c} < lanes",
                lambda e: e["lane"] + c < e["lanes"],
            ),
            (f"t - {c}", lambda e: e["lane"] - c, f"lane >= {c}", lambda e: e["lane"] >= c),
            (
                f"(t ^ {c})",
                lambda e: e["lane"] ^ c,
                f"(lane ^ {c}) < lanes",
                lambda e: e["lane"] ^ c < e["lanes"],
            ),
        )
        mine = self.in_group(lambda e: at + e["t"])
        theirs = self.in_group(lambda e: at + e["t"] - e["lane"] + there(e))
        own = Piece(element.format("t"), lambda e: read(e[memory], mine(e)))
        others = Piece(element.format(other), lambda e: read(e[memory], theirs(e)))

        def guarded(piece):
            return self.when(Piece(guard, holds), piece) if guard else piece

        def put():
            return self.store(own.text, memory, mine, self.source())

        steps = self.pick(
            lambda: [put(), guarded(self.update(others))],
            lambda: [guarded(self.update(others)), put()],
            lambda: [put(), guarded(self.update(others)), put()],
            lambda: [guarded(self.store(own.text, memory, mine, others)), self.update(own)],
        )
        return sequence(steps())

    def one_in_step(self, scope):
        """The first SIMD group reads a variable that one of its lanes writes, before or after."""
        lane = self.pick(0, 0, 3, 31)
        store = self.store("one", "one", lambda e: e["g"], self.value())
        put = self.when(Piece(f"t == {lane}", lambda e: e["t"] == lane), store)
        take = self.update(Piece("one", lambda e: e["one"][e["g"]]))
        steps = sequence(self.pick([take, put], [put, take], [take, put, take]))
        return self.when(Piece("t < 32", lambda e: e["t"] < 32), steps)

    # Control flow.

    def when(self, condition, first, second=None):
        test, f = condition

        def run(e, active):
            taken = f(e)
            going_on = first.run(e, active & taken)
            return going_on | (second.run(e, active & ~taken) if second else active & ~taken)

        otherwise = f" else {{\n{second.text}\n}}" if second else ""
        return Piece(f"if ({test}) {{\n{first.text}\n}}{otherwise}", run)

    def branch(self, scope):
        uniform = self.chance(0.35)
        inner = scope._replace(depth=scope.depth - 1, together=scope.together and uniform)
        condition, first = self.condition(uniform), self.block(inner, self.pick(1, 1, 2))
        if self.chance(0.5):
            return self.when(condition, first)
        inner = inner._replace(in_step=scope.in_step and uniform)
        return self.when(condition, first, self.block(inner, self.pick(1, 1, 2)))

    def leave(self, scope):
        may_break = scope.loop == "apart" or (scope.loop == "together" and scope.together)
        word = self.pick("return", *["break", "continue"] * 2 * may_break)
        uniform = word != "return" and scope.loop == "together"

        def run(e, active):
            e.left[word] = e.left[word] | active
            return np.zeros_like(active)

        steps = [self.simd(scope)] if "simd" in self.kinds and self.chance(0.2) else []
        steps += [self.save()] if word == "return" and not scope.in_helper else []
        return self.when(
            self.condition(uniform, rare=True), sequence([*steps, Piece(f"{word};", run)])
        )

    def helper(self, scope):
        outer, self.counters = self.counters, {}
        inner = Scope(scope.depth - 1, False, scope.in_step, in_helper=True)
        body, self.counters = self.block(inner, self.pick(1, 2, 3)), outer
        name = f"helper{self.seed}_{len(self.header)}"
        parameters, arguments = names.as_parameters(body.text)
        self.header.append(f"void {name}({parameters}) {{\n{body.text}\n}}")
        return effect(f"{name}({arguments});", body.run)

    def loop(self, scope):
        """A few rounds of anything."""
        together = scope.together and self.chance(0.6)
        if self.chance(0.2):
            return self.rounds(scope, Piece("2", lambda e: 2), 4, together, scope.depth - 1)
        return self.rounds(
            scope, self.below(4, together or self.chance(0.3)), 4, together, scope.depth - 1
        )

    def long_loop(self, scope):
        """Enough rounds of a simple body for a vector loop."""
        most = self.pick(*[self.row] * 4, self.own, 100, 300)
        (a, f), half = self.below(most // 2, uniform=self.chance(0.7)), most // 2
        bound = Piece(f"{a} + {half}", lambda e: f(e) + half)
        if self.chance(0.75):
            bound = Piece(self.pick(str(most), *[f"x[{COUNTING + most}]"] * 3), lambda e: most)
        return self.rounds(scope, bound, most, False, 0)

    def rounds(self, scope, bound, most, together, depth):
        """A loop whose counter stays under ``most``."""
        k, (limit, f) = f"k{scope.depth}", bound
        type = self.pick("uint", "uint", "int", "int", "ushort", "ulong")
        form = self.pick("for", "for", "endless", "while", "do", *["strided"] * (not together))
        self.counters[k] = most, together
        inner = scope._replace(
            depth=depth, together=together, loop="together" if together else "apart"
        )
        body = self.block(inner, self.pick(1, 1, 1, 2))
        del self.counters[k]
        test = f"{k} < {type}({limit})"
        text = {
            "for": f"for ({type} {k} = 0; {test}; ++{k}) {{\n{body.text}\n}}",
            "strided": f"for ({type} {k} = t; {test}; {k} += n) {{\n{body.text}\n}}",
            "while": f"{{\n{type} {k} = {type}(-1);\nwhile (++{test}) {{\n{body.text}\n}}\n}}",
            "endless": f"for ({type} {k} = 0;; ++{k}) {{\nif (!({test})) break;\n{body.text}\n}}",
            "do": f"{{\n{type} {k} = 0;\ndo {{\n{body.text}\n}} while (++{test});\n}}",
        }[form]

        def run(e, active):
            outer, counter = dict(e.left), e.get(k)
            e[k], step = (e["t"], e["n"]) if form == "strided" else (e.constant(0), 1)
            done, tests = np.zeros_like(active), form != "do"
            while active.any():
                inside = active & (e[k] < f(e)) if tests else active
                e.left["break"], e.left["continue"] = active & ~inside, np.zeros_like(active)
                active = body.run(e, inside) | e.left["continue"]
                done, e[k], tests = done | e.left["break"], e[k] + step, True
            e.left, e[k] = outer, counter
            return done

        return Piece(text, run)

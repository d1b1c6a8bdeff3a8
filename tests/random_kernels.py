"""Seeded kernels with barriers and SIMD calls, free of races, and what a GPU would make of them.

Each piece is Metal text and a function that does the same in NumPy, to all the active threads of a
group at once.
"""

import operator
import random

import numpy as np

VALUES, SHARED = ("a", "b", "c"), ("u", "w")
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "^": operator.xor}
TESTS = {"<": operator.lt, ">": operator.gt, ">=": operator.ge, "==": operator.eq}
BARRIER = "threadgroup_barrier(mem_flags::mem_threadgroup);"
SAVE = "out[i] = a + 3 * b + 5 * c + 7 * u + 11 * w + own[0] + own[3];"
START = f"""
threadgroup uint s[1024];
uint3 size = threads_per_threadgroup, at = thread_position_in_grid;
uint t = thread_index_in_threadgroup, n = size.x * size.y, i = at.y * threads_per_grid.x + at.x;
uint tx = thread_position_in_threadgroup.x, ty = thread_position_in_threadgroup.y;
uint g = threadgroup_position_in_grid.x, a = x[i], b = t, c = 1, u = g, w = x[0];
uint own[4] = {{1, 2, 3, 4}};
s[t] = 0; {BARRIER}
"""


def _simd(values, active, combine):
    result = values.copy()
    for first in range(0, len(values), 32):
        lanes = slice(first, first + 32)
        result[lanes] = combine(np.where(active[lanes], values[lanes], np.uint32(0)))
    return result


SIMD = {
    "simd_sum({})": lambda v: v.sum(dtype=np.uint32),
    "simd_max({})": np.max,
    "simd_prefix_inclusive_sum({})": lambda v: v.cumsum(dtype=np.uint32),
    "simd_shuffle_xor({}, 1)": lambda v: np.append(v, np.uint32(0))[np.arange(len(v)) ^ 1],
}


def _save(e, active):
    total = e["a"] + 3 * e["b"] + 5 * e["c"] + 7 * e["u"] + 11 * e["w"] + e["own"][0] + e["own"][3]
    e["out"][e["i"][active]] = total[active]


def _assign(e, name, values, active):
    e[name] = np.where(active, values, e[name])
    return active


class Kernel:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.counters = {}  # Those in scope, and whether each is the same for the whole group.
        body, self.run = self.block(3, together=True, may_break=None, length=5)
        self.source = f"{START}{body}\n{SAVE}"

    def expected(self, x, grid, group):
        out = np.zeros(grid[0] * grid[1], np.uint32)
        for top in range(0, grid[1], group[1]):
            for left in range(0, grid[0], group[0]):
                shape = min(group[1], grid[1] - top), min(group[0], grid[0] - left)
                ty, tx = np.indices(shape, np.uint32).reshape(2, -1)
                t, one = np.arange(len(tx), dtype=np.uint32), np.ones_like(tx)
                i, g = (top + ty) * grid[0] + left + tx, one * (left // group[0])
                e = {"t": t, "tx": tx, "ty": ty, "i": i, "g": g, "n": one * len(t), "x": x}
                e |= {"a": x[i], "b": t, "c": one, "u": g, "w": one * x[0], "s": 0 * one}
                e |= {"own": np.outer(np.arange(1, 5, dtype=np.uint32), one), "out": out}
                _save(e, self.run(e, one > 0))
        return out

    def value(self, uniform, depth=2):
        pick = self.random.random()
        if depth and pick < 0.45:
            (a, f), (b, g) = self.value(uniform, depth - 1), self.value(uniform, depth - 1)
            sign, apply = self.random.choice(list(OPERATORS.items()))
            return f"({a} {sign} {b})", lambda e: apply(f(e), g(e))
        if depth and pick < 0.55:
            a, f = self.value(uniform, depth - 1)
            return f"x[{a} % 512]", lambda e: e["x"][f(e) % 512]
        if pick > 0.88:
            constant = self.random.randrange(40)
            return f"{constant}u", lambda e: np.full_like(e["t"], constant)
        names = [*SHARED, "g", *(k for k, same in self.counters.items() if same or not uniform)]
        name = self.random.choice(names if uniform else [*names, *VALUES, *VALUES, "t", "tx", "ty"])
        return name, lambda e: e[name]

    def small(self, uniform, limit):
        a, f = self.value(uniform, 1)
        return f"{a} % {limit}", lambda e: f(e) % limit

    def test(self, uniform):
        sign, apply = self.random.choice(list(TESTS.items()))
        if not uniform and self.random.random() < 0.4:
            name, (b, g) = self.random.choice(["t", "tx"]), self.small(True, 50)
            return f"{name} {sign} {b}", lambda e: apply(e[name], g(e))
        a, f = self.small(uniform, 3)
        return f"{a} {sign} 1", lambda e: apply(f(e), 1)

    def block(self, depth, together, may_break, length=2):
        """``may_break`` is None outside loops, and else whether threads may leave one apart."""
        kinds = [self.assignment, self.simd, self.local, self.leave, self.strided]
        kinds += [self.exchange, self.exchange, self.shared] * together
        kinds += [self.branch, self.branch, self.loop, self.loop] * (depth > 0)
        count = self.random.randint(length - 1, length + 1)
        parts = [self.random.choice(kinds)(depth, together, may_break) for _ in range(count)]

        def run(e, active):
            for _, step in parts:
                active = step(e, active) if active.any() else active
            return active

        return "\n".join(text for text, _ in parts), run

    def assignment(self, *_):
        name, (a, f) = self.random.choice(VALUES), self.value(self.random.random() < 0.2)
        return f"{name} = {a};", lambda e, on: _assign(e, name, f(e), on)

    def shared(self, *_):
        name, (a, f) = self.random.choice(SHARED), self.value(True)
        return f"{name} = {a};", lambda e, on: _assign(e, name, f(e), on)

    def simd(self, *_):
        name, (a, f) = self.random.choice(VALUES), self.value(False, 1)
        call, combine = self.random.choice(list(SIMD.items()))
        text = f"{name} += {call.format(a)};"
        return text, lambda e, on: _assign(e, name, e[name] + _simd(f(e), on, combine), on)

    def local(self, *_):
        (a, f), (b, g) = self.small(False, 4), self.value(False, 1)

        def run(e, active):
            e["own"][f(e)[active], e["t"][active]] += g(e)[active]
            return active

        return f"own[{a}] += {b};", run

    def exchange(self, *_):
        uniform = self.random.random() < 0.3
        name = self.random.choice(SHARED if uniform else VALUES)
        (a, f), (b, g) = self.value(False), self.value(uniform, 1)

        def run(e, active):
            _assign(e, "s", f(e), active)
            return _assign(e, name, e[name] + e["s"][g(e) % e["n"]], active)

        return f"s[t] = {a}; {BARRIER} {name} += s[{b} % n]; {BARRIER}", run

    def strided(self, *_):
        name, (a, f) = self.random.choice(VALUES), self.small(True, 300)

        def run(e, active):
            for j in (e["t"] + e["n"] * k for k in range(300 // len(active) + 1)):
                _assign(e, name, e[name] * 3 + e["x"][j % 512], active & (j < f(e)))
            return active

        return f"for (uint j = t; j < {a}; j += n) {name} = {name} * 3 + x[j];", run

    def leave(self, depth, together, may_break):
        word = self.random.choice(["return", *["break", "continue"] * 2 * (may_break is not None)])
        if word != "return" and not may_break and not together:
            return self.assignment()
        if word == "return" and self.random.random() < 0.6:
            return self.simd()
        a, f = self.test(uniform=word != "return" and not may_break)

        def run(e, active):
            leaving = active & f(e)
            if word == "return":
                _save(e, leaving)
            else:
                e[word] = e[word] | leaving
            return active & ~leaving

        return f"if ({a}) {{ {SAVE * (word == 'return')} {word}; }}", run

    def branch(self, depth, together, may_break):
        uniform = self.random.random() < 0.4
        test, f = self.test(uniform)
        a, first = self.block(depth - 1, together and uniform, may_break)
        b, second = "", lambda e, active: active
        if self.random.random() < 0.5:
            b, second = self.block(depth - 1, together and uniform, may_break)

        def run(e, active):
            taken = f(e)
            return first(e, active & taken) | second(e, active & ~taken)

        return f"if ({test}) {{\n{a}\n}} else {{\n{b}\n}}", run

    def loop(self, depth, together, _):
        uniform = together and self.random.random() < 0.6
        k, (limit, f) = f"k{depth}", self.small(uniform or self.random.random() < 0.3, 4)
        self.counters[k] = uniform
        text, body = self.block(depth - 1, uniform, may_break=not uniform)
        del self.counters[k]

        def run(e, active):
            outer = e.get("break"), e.get("continue")
            done, e[k] = np.zeros_like(active), 0 * e["t"]
            while active.any():
                inside = e[k] < f(e)
                e["break"], e["continue"] = active & ~inside, np.zeros_like(active)
                active = body(e, active & inside) | e["continue"]
                done, e[k] = done | e["break"], e[k] + 1
            e["break"], e["continue"] = outer
            return done

        return f"for (uint {k} = 0; {k} < {limit}; ++{k}) {{\n{text}\n}}", run

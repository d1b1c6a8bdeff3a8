"""Seeded random branches, loops and helpers around SIMD calls agree with a model of the lanes.

The model runs every thread in step under a mask, as the hardware does. Each statement is a pair
of its Metal text and a function from a `State` and the active lanes to the lanes that go on.
"""

import random
from dataclasses import dataclass, field

import numpy as np
import pytest

import workbench as wb

THREADS = 64 + 45  # In groups of 64, so the last SIMD group is partial.
INDEX = np.arange(THREADS, dtype=np.uint32)
SAME_GROUP = INDEX[:, None] // 32 == INDEX // 32
CALLS = {
    "v * 5 + 1": lambda v, peers: v * 5 + 1,
    "simd_sum(v)": lambda v, peers: (peers * v).sum(1),
    "simd_max(v)": lambda v, peers: (peers * v).max(1),
    "simd_xor(v)": lambda v, peers: np.bitwise_xor.reduce(peers * v, 1),
    "simd_prefix_exclusive_sum(v)": lambda v, peers: (np.tril(peers, -1) * v).sum(1),
    "simd_broadcast_first(v)": lambda v, peers: v[peers.argmax(1)],
    "quad_sum(v)": lambda v, peers: ((INDEX[:, None] // 4 == INDEX // 4) * peers * v).sum(1),
    "uint(simd_any(v % 8 == 0))": lambda v, peers: (peers & (v % 8 == 0)).any(1),
}


@dataclass
class State:
    v: np.ndarray
    waiting: list = field(default_factory=list)  # For each open loop, the lanes that continued.
    returned: np.ndarray = field(default_factory=lambda: np.zeros(THREADS, bool))


class Writer:
    def __init__(self, seed):
        self.source, self.helpers = random.Random(seed), []

    def function(self, depth):
        text, run = self.block(depth, looping=False)
        name = f"helper{len(self.helpers)}"
        self.helpers.append(f"void {name}(thread uint& v, uint i) {{\n{text}}}\n")

        def call(state, active):
            inner = State(state.v)
            run(inner, active)
            state.v = inner.v
            return active

        return f"{name}(v, i);\n", call

    def block(self, depth, looping):
        statements = [self.statement(depth, looping) for _ in range(self.source.randint(1, 3))]

        def run(state, active):
            for _, step in statements:
                active = step(state, active)
            return active

        return "".join(text for text, _ in statements), run

    def condition(self, modulo):
        shift = self.source.randrange(6)
        if self.source.random() < 0.4:  # These recur, which invites the compiler to merge branches.
            return f"(i >> {shift}) % 2", lambda state: (INDEX >> shift) % 2 == 1
        return f"(v >> {shift}) % {modulo} == 0", lambda state: (state.v >> shift) % modulo == 0

    def statement(self, depth, looping):
        kinds = (
            ["call"] * 3 + ["leave"] + ["branch", "branch", "loop", "loop", "helper"] * (depth > 0)
        )
        kind = self.source.choice(kinds)
        return self.function(depth - 1) if kind == "helper" else getattr(self, kind)(depth, looping)

    def call(self, depth, looping):
        text, function = self.source.choice(list(CALLS.items()))

        def run(state, active):
            result = function(state.v, SAME_GROUP & active).astype(np.uint32)
            state.v = np.where(active, state.v * 3 + result + INDEX, state.v)
            return active

        return f"v = v * 3 + {text} + i;\n", run

    def leave(self, depth, looping):
        word = self.source.choice(["return"] + ["break", "continue"] * 2 * looping)
        text, holds = self.condition(5)

        def run(state, active):
            leaving = active & holds(state)
            if word == "return":
                state.returned |= leaving
            elif word == "continue":
                state.waiting[-1] |= leaving
            return active & ~leaving

        return f"if ({text}) {word};\n", run

    def branch(self, depth, looping):
        text, holds = self.condition(2)
        (yes, first), (no, second) = (self.block(depth - 1, looping) for _ in range(2))

        def run(state, active):
            taken = holds(state)
            return first(state, active & taken) | second(state, active & ~taken)

        return f"if ({text}) {{\n{yes}}} else {{\n{no}}}\n", run

    def loop(self, depth, looping):
        text, body = self.block(depth - 1, looping=True)
        even = self.source.random() < 0.3

        def run(state, active):
            rounds, inside = 2 if even else state.v % 4, active
            for k in range(3):
                state.waiting.append(np.zeros(THREADS, bool))
                inside = body(state, inside & (k < rounds)) | state.waiting.pop()
            return active & ~state.returned

        return f"for (uint k = 0, n = {'2' if even else 'v % 4'}; k < n; k++) {{\n{text}}}\n", run


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("where", wb.devices(), ids=str)
def test_random_control_flow(where, seed):
    writer = Writer(seed)
    programs = [writer.function(3) for _ in range(6)]
    source = "uint i = thread_position_in_grid.x, v;\n" + "".join(
        f"v = x[i]; {text} out[{at * THREADS} + i] = v;\n" for at, (text, _) in enumerate(programs)
    )
    x = np.random.default_rng(seed).integers(0, 2**32, THREADS, np.uint32)
    kernel = wb.kernel(source, ["x"], ["out"], header="".join(writer.helpers))
    out = kernel(x, shape=(len(programs), THREADS), grid=THREADS, threadgroup=64, device=where)
    for got, (text, run) in zip(np.array(out), programs, strict=True):
        state = State(x)
        run(state, np.ones(THREADS, bool))
        np.testing.assert_array_equal(got, state.v, f"{text} of\n{kernel.header}")

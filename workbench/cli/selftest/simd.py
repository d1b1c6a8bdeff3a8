"""SIMD-group and quad-group functions, and simdgroup_matrix."""

from collections.abc import Iterator
from typing import Any

import mlx.core as mx
import numpy as np

import workbench as wb
from workbench.cli.selftest.checks import FORMATS, Checks, case, equal, metal
from workbench.cli.selftest.tables import Row, split, table
from workbench.core.dtypes import SPELLINGS

# A whole threadgroup, then one whose only SIMD group is partial and ends in a partial quad.
_THREADS = 64 + 22


def _rows(prefix: str, type: str, active: np.ndarray, *operands: np.ndarray) -> Iterator[Row]:
    x, y, z = operands
    size, scalar = 32 if prefix == "simd" else 4, split(type)[0]
    i = np.arange(_THREADS)
    lane = i % size
    peers = (i[:, None] // size == i // size) & active  # The lanes that each thread's call covers.
    first = peers.argmax(axis=1)

    def row(call: str, want: np.ndarray, where: Any = True) -> Row:
        return Row(call.replace("@", prefix), want, where=(active & where)[:, None])

    def fold(function: np.ufunc, values: np.ndarray, among: np.ndarray, empty: int) -> np.ndarray:
        spread = np.broadcast_to(values, (_THREADS, *values.shape))
        return function.reduce(spread, axis=1, where=among[..., None], initial=empty)

    def read(call: str, source: Any, filled: Any = False) -> Row:
        """What an inactive lane gives is unspecified."""
        thread = i - lane + source
        present = np.isin(thread, i[active])
        thread %= _THREADS
        return row(call, np.where(np.c_[filled], y[thread], x[thread]), present)

    yield row("@_min(x)", fold(np.minimum, x, peers, 99))
    yield row("@_max(x)", fold(np.maximum, x, peers, -99))
    for name, function, operand, values, empty in (
        ("sum", np.add, "x", x, 0),
        ("product", np.multiply, "z", z, 1),
    ):
        yield row(f"@_{name}({operand})", fold(function, values, peers, empty))
        for kind, below in (("inclusive", i <= i[:, None]), ("exclusive", i < i[:, None])):
            want = fold(function, values, peers & below, empty)
            yield row(f"@_prefix_{kind}_{name}({operand})", want)
    if scalar not in FORMATS:
        yield row("@_and(V(x | T(8)))", fold(np.bitwise_and, x | 8, peers, -1))
        yield row("@_or(x)", fold(np.bitwise_or, x, peers, 0))
        yield row("@_xor(x)", fold(np.bitwise_xor, x, peers, 0))
    yield read("@_broadcast(x, 2)", 2)
    if scalar != "bfloat":  # MLX's preamble does not add this one.
        yield read("@_broadcast_first(x)", first % size)
    yield read(f"@_shuffle(x, ushort((i * 3 + 1) % {size}))", (i * 3 + 1) % size)
    yield read("@_shuffle_xor(x, 3)", lane ^ 3)
    yield read("@_shuffle_up(x, 3)", np.where(lane < 3, lane, lane - 3))
    yield read("@_shuffle_down(x, 3)", np.where(lane + 3 < size, lane + 3, lane))
    yield read("@_shuffle_rotate_up(x, 1)", (lane - 1) % size)
    yield read("@_shuffle_rotate_down(x, 1)", (lane + 1) % size)
    for modulo, argument in ((size, ""), (size // 2, f", {size // 2}")):
        for way, place in (("up", lane % modulo - 1), ("down", lane % modulo + 1)):
            call = f"@_shuffle_and_fill_{way}(x, y, 1{argument})"
            yield read(call, lane - lane % modulo + place % modulo, place != place % modulo)
    if type == "int":
        votes, bit = x > 0, (1 << lane)[:, None]
        yield row("@_all(x > -6)", fold(np.logical_and, x > -6, peers, True))
        yield row("@_any(x > 5)", fold(np.logical_or, x > 5, peers, False))
        yield row("@_is_first()", (i == first)[:, None])
        yield row("uint(@_vote::vote_t(@_ballot(x > 0)))", fold(np.add, votes * bit, peers, 0))
        yield row("uint(@_vote::vote_t(@_active_threads_mask()))", fold(np.add, bit, peers, 0))


def _functions(device: str, type: str, active: np.ndarray, before: str = "") -> Checks:
    """Operands are small integers, so that every order of summing gives the same."""
    scalar, width = split(type)
    random = np.random.default_rng(6)
    x, y = random.integers(0 if scalar[0] == "u" else -7, 8, (2, _THREADS, width))
    z = random.choice([1, 1, 1, 1, 2, 1 if scalar[0] == "u" else -1], (_THREADS, width))
    prefixes = ["simd"] if scalar == "bfloat" else ["simd", "quad"]  # As MLX's preamble has them.
    rows = [row for prefix in prefixes for row in _rows(prefix, type, active, x, y, z)]
    yield from table(device, type, rows, x, y, z, before=before)


@case("simd", "float", "half", "bfloat", "int", "uint", "short", "float3", "uint2")
def functions(device: str, type: str) -> Checks:
    yield from _functions(device, type, np.full(_THREADS, True))


@case("simd/after early returns", "float", "int")
def after_returns(device: str, type: str) -> Checks:
    i = np.arange(_THREADS)
    yield from _functions(
        device, type, (i % 5 != 0) & (i != 1), "if (i % 5 == 0 || i == 1) return;"
    )


@case("simdgroup_matrix", "float", "half", "bfloat")
def matrix(device: str, scalar: str) -> Checks:
    a, b = np.random.default_rng(7).integers(-3, 4, (2, 16, 16)).astype(np.float32)
    kernel = wb.kernel(metal("matrix"), ["a", "b"], ["out"])
    inputs = [mx.array(operand).astype(SPELLINGS[scalar]) for operand in (a, b)]
    out = kernel(*inputs, shape=(2, 8, 8, 8), grid=64, threadgroup=64, device=device)
    lane = np.arange(32)
    rows, columns = (lane // 4 & 4) + lane // 2 % 4, (lane // 4 & 2) * 2 + lane % 2 * 2
    for group in range(2):
        left, right = a[8 * group : 8 * group + 8], b[:, :8]
        written = np.zeros((8, 8))
        written[rows, columns], written[rows, columns + 1] = lane, -lane
        wants = {
            "simdgroup_multiply": left[:, :8] @ right[:8],
            "simdgroup_multiply_accumulate": left @ right + 2,
            "a diagonal": 3 * np.eye(8),
            "simdgroup_load, transposed": left[:, :8].T,
            "simdgroup_store, transposed": left[:, 8:].T,
            "through threadgroup memory": a[8 - 8 * group : 16 - 8 * group, :8],
            "thread_elements, read": np.c_[left[rows, columns], left[rows, columns + 1]],
            "thread_elements, written": written,
        }
        for index, (name, want) in enumerate(wants.items()):
            yield equal(f"{name}, SIMD group {group}", out[group, index], want.reshape(8, 8))

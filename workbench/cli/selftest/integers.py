"""Integer operators and functions, against Python's unbounded integers."""

import random
from typing import Any

import numpy as np

from workbench.cli.selftest.checks import Checks, case
from workbench.cli.selftest.floats import COMPARISONS
from workbench.cli.selftest.tables import Row, operands, split, table
from workbench.core.dtypes import SPELLINGS


@case(
    "integers",
    "char",
    "uchar4",
    "short3",
    "ushort",
    "int",
    "int4",
    "uint",
    "uint2",
    "long",
    "ulong2",
)
def integers(device: str, type: str) -> Checks:
    scalar, width = split(type)
    bits, signed, n = 8 * SPELLINGS[scalar].size, scalar[0] != "u", str(width) * (width > 1)
    low, span = -(2 ** (bits - 1)) * signed, 2**bits
    high, source = low + span - 1, random.Random(5)

    def wrap(a: Any) -> Any:
        return (a - low) % span + low

    def others(count: int) -> np.ndarray:
        drawn = [source.randint(low, high) >> source.randrange(bits) for _ in range(count)]
        return np.array(drawn, dtype=object)

    def each(function: Any) -> np.ndarray:
        """Applies to the bits of x as a string."""
        return np.frompyfunc(lambda a: function(f"{a % span:0{bits}b}"), 1, 1)(x)

    def arithmetic(text: str, exact: np.ndarray) -> Row:
        """Signed overflow is undefined."""
        return Row(f"V({text})", wrap(exact), where=not signed or wrap(exact) == exact)

    edges = [
        wrap(e) for e in (0, 1, 2, 3, 7, bits, -1, -2, low + 1, high - 1, high // 2, span // 2)
    ]
    x, y, z = operands([*edges, high], others, width)
    z[(z == 0) | (z == -1)] = 3  # It is the divisor.
    quotient = np.abs(x) // np.abs(z) * np.where((x < 0) == (z < 0), 1, -1)
    ordered, count, pattern = np.sort([x, y, z], axis=0), y % bits, x % span
    field = (pattern >> 2) % 32
    rows = [
        arithmetic("x + y", x + y),
        arithmetic("x - y", x - y),
        arithmetic("x * y", x * y),
        arithmetic("-x", -x),
        arithmetic("x / z", quotient),
        arithmetic("x % z", x - quotient * z),
        Row("V(x & y)", x & y),
        Row("V(x | y)", x | y),
        Row("V(x ^ y)", x ^ y),
        Row("V(~x)", wrap(~x)),
        Row(f"V(x << (y & T({bits - 1})))", wrap(x << count)),
        Row(f"V(x >> (y & T({bits - 1})))", x >> count),
        *(Row(f"x {sign} y", compare(x, y)) for sign, compare in COMPARISONS.items()),
        Row("!x", x == 0),
        Row("x && y", (x != 0) & (y != 0)),
        Row("x || y", (x != 0) | (y != 0)),
        Row(f"uchar{n}(x)", x % 256),
        Row(f"short{n}(x)", (x + 2**15) % 2**16 - 2**15),
        Row(f"ulong{n}(x)", x),
        Row(f"float{n}(x)", x.astype(float), where=np.abs(x) < 2**53),
        Row(f"half{n}(x)", x.astype(float), format="half", where=np.abs(x) <= 65504),
        Row("abs(x)", np.abs(x), where=np.abs(x) <= high),
        Row("absdiff(x, y)", np.abs(x - y)),
        Row("addsat(x, y)", np.clip(x + y, low, high)),
        Row("subsat(x, y)", np.clip(x - y, low, high)),
        Row("madsat(x, y, z)", np.clip(x * y + z, low, high)),
        Row("hadd(x, y)", (x + y) >> 1),
        Row("rhadd(x, y)", (x + y + 1) >> 1),
        Row("mulhi(x, y)", x * y >> bits),
        Row("madhi(x, y, z)", wrap((x * y >> bits) + z)),
        Row("min(x, y)", np.minimum(x, y)),
        Row("max(x, y)", np.maximum(x, y)),
        Row("min3(x, y, z)", ordered[0]),
        Row("median3(x, y, z)", ordered[1]),
        Row("max3(x, y, z)", ordered[2]),
        Row("clamp(x, y, z)", np.minimum(np.maximum(x, y), z), where=y <= z),
        Row("select(x, y, z > T(2))", np.where(z > 2, y, x)),
        Row("clz(x)", each(lambda digits: bits - len(digits.lstrip("0")))),
        Row("ctz(x)", each(lambda digits: bits - len(digits.rstrip("0")))),
        Row("popcount(x)", each(lambda digits: digits.count("1"))),
        Row("reverse_bits(x)", wrap(each(lambda digits: int(digits[::-1], 2)))),
        Row("rotate(x, y)", wrap(pattern << count | pattern >> (bits - count))),
        Row("extract_bits(x, 2u, 5u)", field - (field >> 4) * 32 * signed),
        Row("extract_bits(x, 3u, 0u)", x * 0),
        Row(f"extract_bits(x, 0u, {bits}u)", x),
        Row("insert_bits(x, y, 2u, 5u)", x & ~124 | y % 32 << 2),
        Row(f"insert_bits(x, y, 0u, {bits}u)", y),
    ]
    if bits == 32:
        short = (np.abs(x) < 2**23) & (np.abs(y) < 2**23)
        rows.append(Row("mul24(x, y)", wrap(x * y), where=short))
        rows.append(Row("mad24(x, y, z)", wrap(x * y + z), where=short))
    if bits >= 32 or width > 1:  # Unlike C++, Metal takes a shift's count modulo the width.
        rows += [Row("x << y", wrap(x << count)), Row("x >> y", x >> count)]
    yield from table(device, type, rows, x, y, z)

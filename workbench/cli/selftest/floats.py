"""The maths, common, relational, geometric and pack functions.

Tolerances are the specification's. Subnormal operands are left out, since a GPU may flush them.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from workbench.cli.selftest.checks import FORMATS, Checks, case
from workbench.cli.selftest.tables import Row, operands, split, table


def _sinpi(x: np.ndarray) -> np.ndarray:
    return np.sin(np.pi * (x - np.rint(x))) * (1 - 2 * np.mod(np.rint(x), 2))


def _cospi(x: np.ndarray) -> np.ndarray:
    return np.sin(np.pi * (0.5 - np.abs(x - 2 * np.rint(x / 2))))


# Each function, with its error in a float's ulps. Zero is correctly rounded.
UNARY: dict[str, tuple[Callable[[np.ndarray], np.ndarray], int]] = {
    **{name: (getattr(np, name), 0) for name in ("ceil", "fabs", "floor", "rint", "sqrt", "trunc")},
    **{name: (getattr(np, name), 4) for name in ("cos", "cosh", "exp", "exp2", "sin", "sinh")},
    **{name: (getattr(np, name), 4) for name in ("log", "log2", "log10")},
    "abs": (np.abs, 0),
    "acos": (np.arccos, 4),
    "acosh": (np.arccosh, 4),
    "asin": (np.arcsin, 4),
    "asinh": (np.arcsinh, 4),
    "atan": (np.arctan, 5),
    "atanh": (np.arctanh, 5),
    "cospi": (_cospi, 4),
    "exp10": (lambda x: 10**x, 4),
    "round": (lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x), 0),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 0),
    "sinpi": (_sinpi, 4),
    "tan": (np.tan, 6),
    "tanh": (np.tanh, 5),
    "tanpi": (lambda x: _sinpi(x) / _cospi(x), 6),
}


def _edge_operands(type: str) -> list[np.ndarray]:
    scalar, width = split(type)
    format, random = FORMATS[scalar], np.random.default_rng(1)
    step, whole = 2.0**-format.digits, 2.0 ** (format.digits - 1)
    sizes = [0, 0.25, 0.5 - step / 2, 0.5, 1 - step, 1, 1 + 2 * step, 1.5, 2, 2.5, 3, np.pi / 2]
    sizes += [np.pi, 10, 88.5, 1000, whole + 1, format.smallest, format.largest, np.inf]

    def others(count: int) -> np.ndarray:
        return random.normal(size=count) * 2.0 ** random.choice([-9, -1, 0, 0, 1, 3, 5, 11], count)

    edges = [*sizes, *(-float(size) for size in sizes), np.nan]
    rounded = [format.round(operand) for operand in operands(edges, others, width)]
    return [np.where(np.abs(a) < format.smallest, np.copysign(0, a), a) for a in rounded]


def _uniform(type: str, low: float, high: float) -> list[np.ndarray]:
    """Multiples of 1/16, whose sums and products are exact or nearly so."""
    values = np.random.default_rng(2).uniform(low, high, (3, 256, split(type)[1]))
    return list(np.rint(values * 16) / 16 + 0.0)


def _maths(scalar: str, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> Iterator[Row]:
    # Only floats have `precise::`. The 16-bit types are allowed one ulp.
    space, most = ("precise::", 16) if scalar == "float" else ("", 1)
    for name, (function, ulps) in UNARY.items():
        want = function(x)
        where = np.isfinite(want) | ~np.isfinite(x) if name == "tanpi" else True
        yield Row(f"{space}{name}(x)", want, min(ulps, most), 0, where, signed="pi" not in name)
    ordered = np.sort([x, y, z], axis=0)
    numbers, finite = ~np.isnan(ordered[2]), np.isfinite(x)
    below_one = 1 - 2.0 ** -FORMATS[scalar].digits
    via_float = 2 * (scalar == "bfloat")  # MLX works these out in float, and rounds again.
    for row in (
        Row("atan2(x, y)", np.arctan2(x, y), min(6, most), where=(x != 0) | (y != 0)),
        Row("fdim(x, y)", np.where(x > y, x - y, 0), where=numbers),
        Row("fma(x, y, z)", x * y + z, via_float),
        Row("fmax(x, y)", np.fmax(x, y)),
        Row("fmin(x, y)", np.fmin(x, y)),
        Row("max(x, y)", np.fmax(x, y), where=numbers),
        Row("min(x, y)", np.fmin(x, y), where=numbers),
        Row("fmax3(x, y, z)", ordered[2], where=numbers),
        Row("fmedian3(x, y, z)", ordered[1], where=numbers),
        Row("fmin3(x, y, z)", ordered[0], where=numbers),
        Row("fmod(x, y)", np.fmod(x, y), signed=True),
        Row("fract(x)", np.minimum(x - np.floor(x), below_one), via_float, where=finite),
        Row("pow(x, y)", x**y, 16, signed=True),
        Row("powr(x, y)", x**y, 16, where=(x > 0) & finite & np.isfinite(y)),
    ):
        yield row._replace(metal=space + row.metal)


@case("maths", "float", "float3", "half", "half2", "bfloat")
def maths(device: str, type: str) -> Checks:
    values = _edge_operands(type)
    yield from table(device, type, _maths(split(type)[0], *values), *values)


@case("maths/fast and default")
def fast(device: str) -> Checks:
    """Fast maths promises little outside a modest range, and unqualified names may be fast."""
    x, y, z = np.random.default_rng(3).uniform(-3, 3, (3, 512, 1)).astype("f4").astype(float)
    wants = {f"{name}(x)": function(x) for name, (function, _) in UNARY.items()}
    wants |= {"atan2(x, y)": np.arctan2(x, y), "divide(x, y)": x / y, "fma(x, y, z)": x * y + z}
    wants |= {"pow(abs(x), y)": np.abs(x) ** y, "powr(abs(x), y)": np.abs(x) ** y}
    wants |= {"fmax(x, y)": np.fmax(x, y), "fmin(x, y)": np.fmin(x, y), "fract(x)": x % 1}
    rows = [
        Row(space + call, want, atol=2.0**-11 * (1 + want**2), where=np.abs(want) < 30)
        for space in ("fast::", "")
        for call, want in wants.items()
    ]
    yield from table(device, "float", rows, x, y, z)


@case("operators", "float", "float4", "half", "half3", "bfloat", "bfloat4")
def operators(device: str, type: str) -> Checks:
    x, y, z = values = _edge_operands(type)
    scalar, width = split(type)
    format, n = FORMATS[scalar], str(width) * (width > 1)
    rows = [
        Row("x + y", x + y, signed=True),
        Row("x - y", x - y, signed=True),
        Row("x * y", x * y, signed=True),
        Row("x / y", x / y, signed=True),
        Row("-x", -x, signed=True),
        Row("x * T(2)", x * 2),
        Row("T(1) - x", 1 - x),
        *(Row(f"x {sign} y", compare(x, y)) for sign, compare in COMPARISONS.items()),
        Row(f"float{n}(x)", x, signed=True),
        Row(f"half{n}(x)", x, format="half"),
        Row(f"bfloat{n}(x)", x, format="bfloat"),
        Row(f"bool{n}(x)", x != 0),
        Row(f"int{n}(x) /* of NaN */", np.zeros(x.shape, int), where=np.isnan(x)),
        Row(f"ulong{n}(x) /* of NaN */", np.zeros(x.shape, int), where=np.isnan(x)),
        *(
            Row(f"{name}{n}(x)", x.astype(np.int64), where=(low <= x) & (x < high))
            for name, low, high in (
                ("int", -(2**31), 2**31),
                ("uchar", 0, 256),
                ("long", -1e18, 1e18),
            )
        ),
    ]
    if scalar != "bfloat":  # Which has no functions of its own.
        finite, numbers = np.isfinite(x), ~np.isnan(x) & ~np.isnan(y)
        fraction, exponent = np.frexp(x)
        rows += [
            Row("isfinite(x)", finite),
            Row("isinf(x)", np.isinf(x)),
            Row("isnan(x)", np.isnan(x)),
            Row("isnormal(x)", finite & (x != 0)),
            Row("isordered(x, y)", numbers),
            Row("isunordered(x, y)", ~numbers),
            Row("signbit(x)", np.signbit(x), where=numbers),
            Row("select(x, y, z > T(0))", np.where(z > 0, y, x), signed=True),
            Row("copysign(x, y)", np.copysign(x, y), where=numbers, signed=True),
            Row("sign(x)", np.where(x == 0, x, np.nan_to_num(np.sign(x))), signed=True),
            Row("step(x, y)", np.where(y < x, 0.0, 1.0), where=numbers),
            Row("saturate(x)", np.clip(x, 0, 1), where=numbers),
            Row("clamp(x, V(-2), V(3))", np.clip(x, -2, 3), where=numbers),
            Row("ilogb(x)", exponent - 1, where=finite & (x != 0)),
            Row(f"ldexp(x, int{n}(-3))", x / 8, signed=True),
            Row(f"ldexp(x, int{n}(20))", x * 2**20, signed=True),
            Row("frexp(x, e)", fraction, signed=True),
            Row("(frexp(x, e), e)", exponent, where=finite),
            Row("modf(x, v)", np.modf(x)[0], where=finite),
            Row("(modf(x, v), v)", np.modf(x)[1], where=finite),
            Row("sincos(x, v)", np.sin(x), atol=2.0**-10, where=np.abs(x) < 3),
            Row("(sincos(x, v), v)", np.cos(x), atol=2.0**-10, where=np.abs(x) < 3),
        ]
        kind = np.float32 if scalar == "float" else np.float16
        after = np.nextafter(x.astype(kind), y.astype(kind)).astype(float)
        rows.append(Row("nextafter(x, y)", after, where=np.abs(x) > format.smallest))
    yield from table(device, type, rows, *values, before=f"V v; int{n} e;")


COMPARISONS: dict[str, Any] = {
    "<": np.less,
    "<=": np.less_equal,
    "==": np.equal,
    "!=": np.not_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}


@case("geometry", "float2", "float3", "half4")
def geometry(device: str, type: str) -> Checks:
    x, y, z = values = _uniform(type, -2, 2)
    scalar, width = split(type)
    error = 2.0**-6 if scalar == "half" else 2.0**-16

    def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (a * b).sum(axis=1, keepdims=True)

    u, n = x / np.sqrt(dot(x, x)), y / np.sqrt(dot(y, y))
    k = 1 - 1.25**2 * (1 - dot(n, u) ** 2)
    bent = np.where(k < 0, 0, 1.25 * u - (1.25 * dot(n, u) + np.sqrt(k)) * n)
    t = np.clip((x + 1) / 2, 0, 1)
    rows = [
        Row("dot(x, y)", dot(x, y), 4, error),
        Row("length(x)", np.sqrt(dot(x, x)), 4, error),
        Row("length_squared(x)", dot(x, x), 4, error),
        Row("distance(x, y)", np.sqrt(dot(x - y, x - y)), 4, error),
        Row("distance_squared(x, y)", dot(x - y, x - y), 4, error),
        Row("normalize(x)", u, 4, error, where=np.isfinite(u)),
        Row("faceforward(x, y, z)", np.where(dot(z, y) < 0, x, -x), where=abs(dot(z, y)) > error),
        Row("reflect(x, normalize(y))", x - 2 * dot(n, x) * n, 4, 2 * error, np.isfinite(n)),
        Row("refract(normalize(x), normalize(y), T(1.25))", bent, 4, error, np.abs(k) > 0.1),
        Row("mix(x, y, saturate(z))", x + (y - x) * np.clip(z, 0, 1), 4, error),
        Row("smoothstep(V(-1), V(1), x)", t * t * (3 - 2 * t), 4, error),
        Row("all(x < y)", (x < y).all(axis=1, keepdims=True)),
        Row("any(x < y)", (x < y).any(axis=1, keepdims=True)),
    ]
    if width == 3:
        rows.append(Row("cross(x, y)", np.cross(x, y), 4, error))
    if scalar == "float":
        rows += [
            r._replace(metal=f"{s}::{r.metal}") for r in rows[1:6:2] for s in ("fast", "precise")
        ]
    yield from table(device, type, rows, *values)


@case("matrices", "float2", "float3", "float4", "half3")
def matrices(device: str, type: str) -> Checks:
    """``m`` is square, and ``w`` has the two columns x and y. Small integers keep all exact."""
    x, y, z = values = [np.rint(value) for value in _uniform(type, -3, 3)]
    scalar, n = split(type)
    m, w = np.stack([x, y, z, x * y][:n], axis=2), np.stack([x, y], axis=2)
    columns = ", ".join(["x", "y", "z", "x * y"][:n])
    square, wide = f"{scalar}{n}x{n}", f"{scalar}2x{n}"
    a, b = f"{square}({columns})", f"{wide}(x, y)"
    rows = [
        Row(f"{a} * z", (m @ z[..., None])[..., 0]),
        Row(f"z * {a}", (z[:, None] @ m)[:, 0]),
        Row(f"{b} * z.xy", (w @ z[:, :2, None])[..., 0]),
        Row(f"z * {b}", (z[:, None] @ w)[:, 0]),
        Row(f"({a} * {b})[1]", (m @ w)[..., 1]),
        Row(f"({b} * transpose({b}))[{n - 1}]", (w @ w.swapaxes(1, 2))[..., -1]),
        Row(f"transpose({b})[{n - 1}]", w[:, -1]),
        Row(f"({a} + {square}(T(2)))[1]", (m + 2 * np.eye(n))[..., 1]),
        Row(f"({a} - transpose({a}))[0]", (m - m.swapaxes(1, 2))[..., 0]),
        Row(f"(T(3) * {b})[0] + ({b} * T(2))[1]", 3 * x + 2 * y),
        Row(f"{a}[1][0]", y[:, :1]),
        Row(f"determinant({a})", np.rint(np.linalg.det(m))[:, None]),
    ]
    yield from table(device, type, rows, *values)


# The bits of each field, lowest first.
_LAYOUTS = {
    "unorm4x8": (8, 8, 8, 8),
    "snorm4x8": (8, 8, 8, 8),
    "unorm2x16": (16, 16),
    "snorm2x16": (16, 16),
    "unorm10a2": (10, 10, 10, 2),
    "unorm565": (5, 6, 5),
}


@case("pack", "float", "half")
def pack(device: str, scalar: str) -> Checks:
    random = np.random.default_rng(4)
    x, y, z = FORMATS[scalar].round(random.uniform(-1.2, 1.2, (3, 512, 4)))
    x[:3] = [[0], [1], [-1]]
    word = np.arange(512)[:, None] * 2654435761 % 2**32
    rows = []
    for name, widths in _LAYOUTS.items():
        bits, signed = np.array(widths), name.startswith("s")
        shifts, top = np.cumsum(bits) - bits, 2 ** (bits - signed) - 1
        scaled = np.clip(x[:, : len(bits)], -1 if signed else 0, 1) * top
        packed = (np.rint(scaled).astype(int) % 2**bits << shifts).sum(axis=1, keepdims=True)
        # Near a tie, either neighbour is allowed.
        clear = (np.abs(scaled % 1 - 0.5) > 0.11).all(axis=1, keepdims=True)
        rows.append(Row(f"pack_{scalar}_to_{name}(x.{'xyzw'[: len(bits)]})", packed, where=clear))
        fields = (word >> shifts) % 2**bits
        fields = np.where(fields > top, fields - 2**bits, fields)
        argument = "ushort(word)" if bits.sum() == 16 else "word"
        rows.append(Row(f"unpack_{name}_to_{scalar}({argument})", np.maximum(fields / top, -1), 2))

    def linear(c: np.ndarray) -> np.ndarray:
        curve = np.where(c <= 0.04045, c / 12.92, ((c + 0.055) / 1.055) ** 2.4)
        return np.where(np.arange(4) < 3, curve, c)

    codes = (word >> np.arange(0, 32, 8)) % 256
    y = FORMATS[scalar].round(linear(codes / 255))
    rows.append(Row(f"unpack_unorm4x8_srgb_to_{scalar}(word)", y, atol=2.0**-9))
    rows.append(Row(f"pack_{scalar}_to_srgb_unorm4x8(y)", word))
    yield from table(device, f"{scalar}4", rows, x, y, z, before="uint word = i * 2654435761u;")

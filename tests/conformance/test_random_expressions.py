"""Seeded random expressions agree with NumPy."""

import random

import numpy as np
import pytest

import workbench as wb
from workbench.cli.selftest.checks import FORMATS
from workbench.cli.selftest.tables import Row, split, table
from workbench.core.dtypes import SPELLINGS


def swizzle(source, width):
    order = [source.randrange(width) for _ in range(width)]
    letters = source.choice(["xyzw", "rgba"])
    return "." + "".join(letters[k] for k in order) if width > 1 else "", order


def real(source, depth, leaves, format):
    """Its text, its exact value, and a bound on the error, whether or not products are fused."""
    width = leaves["x"].shape[1]
    if depth == 0:
        name = source.choice([*leaves, *leaves, source.randint(-40, 40) / 8])
        value = leaves.get(name, np.full_like(leaves["x"], name if name not in leaves else 0))
        return name if name in leaves else f"V({name})", value, 0 * value
    (a, x, dx), (b, y, dy) = (
        real(source, below, leaves, format) for below in (depth - 1, source.randrange(depth))
    )
    letters, order = swizzle(source, width)
    product_error = abs(x) * dy + abs(y) * dx + dx * dy
    less, divisor = leaves["x"] < leaves["z"], abs(y) + 1
    text, value, error, ulps = source.choice(
        [
            (f"({a} + {b})", x + y, dx + dy, 1),
            (f"({a} - {b})", x - y, dx + dy, 1),
            (f"({a} * {b})", x * y, product_error, 1),
            (f"({a} / (abs({b}) + 1))", x / divisor, dx + abs(x) * dy, 4),
            (f"fma({a}, {b}, z)", x * y + leaves["z"], product_error, 1),
            (f"(-{a})", -x, dx, 0),
            (f"min({a}, {b})", np.minimum(x, y), np.maximum(dx, dy), 0),
            (f"max({a}, {b})", np.maximum(x, y), np.maximum(dx, dy), 0),
            (f"select({a}, {b}, x < z)", np.where(less, y, x), np.where(less, dy, dx), 0),
            (f"sqrt(abs({b}) + 1)", np.sqrt(divisor), dy, 4),
            (f"V(precise::sin(F({a})))", np.sin(x), dx, 4),
            (f"V(precise::tanh(F({a})))", np.tanh(x), dx, 5),
            (f"V(precise::exp(-abs(F({a}))))", np.exp(-abs(x)), dx, 4),
            (f"({a}){letters}", x[:, order], dx[:, order], 0),
        ]
    )
    return text, value, error + ulps * format.ulp(abs(value) + error) + format.smallest


def whole(source, depth, leaves):
    """Its text and its value. Arithmetic is done in the unsigned type U, which wraps."""
    like = leaves["x"]
    if depth == 0:
        name = source.choice([*leaves, *leaves, source.randrange(128)])
        return (name, leaves[name]) if name in leaves else (f"V({name})", np.full_like(like, name))
    (a, x), (b, y) = (
        whole(source, below, leaves) for below in (depth - 1, source.randrange(depth))
    )
    letters, order = swizzle(source, like.shape[1])
    count, divisor = source.randrange(8 * like.itemsize), (y & 63) + 1
    remainder = np.fmod(x, divisor)
    return source.choice(
        [
            (f"V(U({a}) + U({b}))", x + y),
            (f"V(U({a}) - U({b}))", x - y),
            (f"V(U({a}) * U({b}))", x * y),
            (f"({a} / (({b} & 63) + 1))", (x - remainder) // divisor),
            (f"({a} % (({b} & 63) + 1))", remainder),
            (f"({a} & {b})", x & y),
            (f"({a} | {b})", x | y),
            (f"({a} ^ {b})", x ^ y),
            (f"(~{a})", ~x),
            (f"V(U({a}) << {count})", x << count),
            (f"({a} >> {count})", x >> count),
            (f"min({a}, {b})", np.minimum(x, y)),
            (f"V({a} < {b})", (x < y).astype(like.dtype)),
            (f"select({a}, {b}, x >= y)", np.where(like >= leaves["y"], y, x)),
            (f"({a}){letters}", x[:, order]),
        ]
    )


@pytest.mark.parametrize(
    "type", ["float", "float4", "half", "half3", "int", "uint3", "char4", "ushort2", "long"]
)
@pytest.mark.parametrize("where", wb.devices(), ids=str)
def test_random_expressions(where, type):
    scalar, width = split(type)
    source, numbers = random.Random(type), np.random.default_rng(width)
    if format := FORMATS.get(scalar):
        values = format.round(numbers.uniform(-2, 2, (3, 128, width)))
        trees = [real(source, 4, dict(zip("xyz", values, strict=True)), format) for _ in range(40)]
        rows = [Row(text, value, atol=error) for text, value, error in trees]
        # The bounds are tight enough to mean something.
        assert np.median([error for *_, error in trees]) < 2.0 ** (5 - format.digits)
        before = f"using F = {type.replace(scalar, 'float')};"
    else:
        dtype = np.dtype(str(SPELLINGS[scalar]).rpartition(".")[2])
        values = np.frombuffer(numbers.bytes(3 * 128 * width * dtype.itemsize), dtype)
        values = values.reshape(3, 128, width)
        rows = [Row(*whole(source, 4, dict(zip("xyz", values, strict=True)))) for _ in range(40)]
        before = f"using U = u{type.removeprefix('u')};"
    checks = list(table(str(where), type, rows, *values, before=before))
    assert [str(check) for check in checks if check.problem] == []
    assert len(checks) == 40

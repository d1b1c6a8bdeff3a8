import math
import runpy
from types import SimpleNamespace

import mlx.core as mx
import numpy as np
import pytest

from workbench.calls import rule_text
from workbench.calls.launch_rules import seen

TILE, SETTINGS, WEIGHTS = 8, SimpleNamespace(widths={4: 2, 2: 4}), np.ones((5, 2))


def ceil_div(a, b=TILE):
    return -(-a // b)


def by_rows(x):
    """With names, and a choice."""
    rows, columns = x.shape
    if columns > 32:
        return rows, 32
    side = max(rows, columns)
    return side, side


def by_tiles(x):
    across, down = (ceil_div(n) for n in reversed(x.shape))
    across *= TILE
    return across, down


def power_of_two(x):
    n = 1
    while n < x.size:
        n *= 2
    return n


ON_ONE_LINE = lambda x: x.size + 1, lambda x: x.size - 1, lambda x: 1 - x.size


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        (lambda x: x.shape[::-1], "x.shape[::-1]"),
        (lambda x, by=3: x.size // TILE * by, "x.size // 8 * 3"),
        (lambda x: ceil_div(len(x) + 1), "-(-(len(x) + 1) // 8)"),
        (lambda x: (*x.shape[:-1], WEIGHTS.shape[1]), "(*x.shape[:-1], (5, 2)[1])"),
        (lambda x: SETTINGS.widths[x.dtype.size], "{4: 2, 2: 4}[x.dtype.size]"),
        (lambda x: np.prod(x.shape) + math.isqrt(9), "math.prod(x.shape) + math.isqrt(9)"),
        (lambda x: x.dtype == mx.float16, "x.dtype == mx.float16"),
        (lambda x: [ceil_div(x, 2) for x in x.shape], "[-(-x_ // 2) for x_ in x.shape]"),
        (lambda x: 1 << (x.size - 1).bit_length(), "1 << (x.size - 1).bit_length()"),
        *zip(ON_ONE_LINE, ["x.size + 1", "x.size - 1", "1 - x.size"], strict=True),
        (by_rows, None),
        (by_tiles, None),
    ],
)
def test_the_text_gives_what_the_function_gives(rule, text):
    written = rule_text.written(rule)
    assert text in (written.text, None)
    for shape in ((3, 4), (20, 50)):
        x = seen("x", np.ones(shape))
        assert written(x) == rule_text.parsed(repr(written))(x) == rule(x)


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        (power_of_two, "it has the line `while n < x.size:`"),
        (lambda x: len(WEIGHTS), "it uses a value of type ndarray"),
        (lambda x: x.sum(), "it uses `x.sum`"),
        (lambda max: ceil_div(by_rows(max)), "it needs Python's max, which a parameter hides"),
    ],
)
def test_what_is_not_arithmetic_is_refused(rule, reason):
    with pytest.raises(rule_text.Unwritable, match=reason):
        rule_text.written(rule)


def test_a_file_that_has_been_edited_is_not_believed(tmp_path):
    (path := tmp_path / "rule.py").write_text("rule = lambda x: x.size // 2\n")
    rule = runpy.run_path(str(path))["rule"]
    path.write_text("rule = lambda x: x.size // 4\n")
    assert rule_text.written(rule).text == "x.size // 2"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(x.shape[::-1], {'a': mx.float16})", "(x.shape[::-1], {'a': mx.float16})"),
        ("min(ceil_div(len(x), 4), 2 * TILE)", "min(-(-len(x) // 4), 2 * 8)"),
        ("math.ceil(1 - x.size / 3)", "math.ceil(1 - x.size / 3)"),
        ("1 if x.size else 2", None),
        ("1 if x.dtype is mx.float16 else 2", None),
        ("isinstance(x, int)", None),
        ("f'{x.size}'", None),
    ],
)
def test_a_rule_with_no_source_is_traced_unless_it_branches(text, expected):
    rule = eval(f"lambda x: {text}")
    if expected:
        assert rule_text.written(rule).text == expected
    else:
        with pytest.raises(rule_text.Unwritable, match="does not have its source"):
            rule_text.written(rule)


@pytest.mark.parametrize(
    "text",
    ["lambda x: open('f')", "lambda x: x.__class__", "lambda x: mx.save('f', x)", "print(1)", "("],
)
def test_a_saved_rule_can_only_be_arithmetic(text):
    with pytest.raises(ValueError, match="is not plain arithmetic"):
        rule_text.parsed(text)

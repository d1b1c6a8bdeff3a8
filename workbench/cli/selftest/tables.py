"""Runs many expressions in one kernel, and still names each one that fails."""

from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

import workbench as wb
from workbench.cli.selftest.checks import FORMATS, Check, Checks, close, metal, verdict
from workbench.core.dtypes import SPELLINGS, name_of
from workbench.errors import CompileError


class Row(NamedTuple):
    """An expression over ``x``, ``y`` and ``z``, which have type ``V`` with elements ``T``."""

    metal: str
    want: Any  # By thread and component. Exact integers, or floats before rounding.
    ulps: float = 0
    atol: Any = 0
    where: Any = True  # Where the specification says what the result is.
    signed: bool = False  # Whether it also says which sign a zero has.
    format: str = ""  # Of the result, if not T.


def split(name: str) -> tuple[str, int]:
    """``("half", 3)`` for ``"half3"``."""
    return (name[:-1], int(name[-1])) if name[-1].isdigit() else (name, 1)


def compiled(
    lines: list[str], names: dict[int, str], run: Callable[[str], Any]
) -> Generator[Check, None, Any]:
    """Run the text, failing and dropping each line that the compiler refuses.

    ``names`` are of the lines that can go, by index. Those that do are removed from it.
    """
    lines = list(lines)
    while True:
        try:
            return run("\n".join(lines))
        except CompileError as error:
            index = (error.line or 0) - 1
            if error.file != "source" or index not in names:
                raise
            lines[index] = ""
            yield Check(names.pop(index), f"does not compile: {error.message}")


def table(
    device: str, type: str, rows: Iterable[Row], *operands: np.ndarray, before: str = ""
) -> Checks:
    """Check the rows on one thread for each row of the three operands, in groups of 64."""
    scalar, width = split(type)
    threads, dtype = len(operands[0]), SPELLINGS[scalar]
    lines = [f"using V = {type}; const uint i = thread_position_in_grid.x; {before}"]
    lines += [f"const V x = load<V, {width}>(a, i), y = load<V, {width}>(b, i);"]
    lines += [f"const V z = load<V, {width}>(c, i);"]
    by_line = dict(enumerate(rows, len(lines)))
    for line, row in by_line.items():
        out = "reals" if row.want.dtype.kind == "f" else "wholes"
        place = f"{out} + 4 * ({line} * {threads} + i)"
        lines.append(f"Put<{row.want.shape[1]}>::at({place}, {row.metal});")
    carrier = "float32" if scalar in FORMATS else name_of(dtype)
    inputs = [mx.array(operand.astype(carrier)).astype(dtype) for operand in operands]

    def run(text: str) -> list[np.ndarray]:
        kernel = wb.kernel(text, ["a", "b", "c"], ["reals", "wholes"], header=metal("table"))
        outputs = kernel(
            *inputs,
            template={"T": dtype},
            shape=(len(lines), threads, 4),
            dtype={"reals": mx.float32, "wholes": mx.int64},
            init=77,
            grid=threads,
            threadgroup=min(64, threads),
            device=device,
        )
        return [np.array(output) for output in outputs]

    names = {line: row.metal for line, row in by_line.items()}
    reals, wholes = yield from compiled(lines, names, run)
    for line in names:
        row = by_line[line]
        got = (reals if row.want.dtype.kind == "f" else wholes)[line, :, : row.want.shape[1]]
        yield _judge(row, got, scalar, operands)


def _judge(row: Row, got: np.ndarray, scalar: str, operands: tuple[np.ndarray, ...]) -> Check:
    want = row.want
    if want.dtype.kind == "f":
        format = FORMATS.get(row.format or scalar, FORMATS["float"])
        right = close(got.astype(float), want, format, row.ulps, row.atol)
        if row.signed:
            right &= (want != 0) | (np.signbit(got) == np.signbit(want))
    else:
        right = (got.astype(object) - want.astype(object)) % 2**64 == 0
    specified = np.broadcast_to(row.where, want.shape)
    if not specified.any():
        return Check(row.metal, "no input is in its domain")
    shown = {name: a for name, a in zip("xyz", operands, strict=True) if a.shape == want.shape}
    return verdict(row.metal, right | ~specified, **shown, got=got, expected=want)


def operands(edges: list[Any], others: Callable[[int], Any], width: int) -> list[np.ndarray]:
    """Three arrays, in which every pair of edge values meets, followed by ordinary values."""
    edge, count = np.array(edges, dtype=np.asarray(others(1)).dtype), len(edges)
    pairs = np.arange(count * count)
    first, second = pairs // count, pairs % count
    extra = 600 + -len(pairs) % width
    indices = first, second, (first * 3 + second * 5 + 1) % count
    return [np.concatenate([edge[index], others(extra)]).reshape(-1, width) for index in indices]

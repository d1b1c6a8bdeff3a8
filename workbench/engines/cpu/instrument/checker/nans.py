"""Finds the operations that made the NaNs and infinities in a launch's results.

A second build reports each operation that makes one from good operands, and can heal it: give 1
instead. An operation is to blame if healing it changes which results are NaN or infinite. So one
that is masked away is never blamed, whatever path its value takes through memory or other lanes.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import mlx.core as mx
import numpy as np

from workbench.core.launch import Launch
from workbench.engines.cpu.dispatch import Runner
from workbench.engines.cpu.instrument.checker.log import Entry, Options, logged
from workbench.engines.cpu.instrument.checker.rewriter import CheckRewriter
from workbench.engines.cpu.instrument.session import Run
from workbench.engines.cpu.llvm.ir import Code, Instruction
from workbench.engines.listeners import Fault, Object
from workbench.errors import KernelFault

Classes = dict[Object, np.ndarray]  # For each element of a result: 0, 1 if infinite or 2 if NaN.

_OPERATORS = {"fadd": "+", "fsub": "-", "fmul": "*", "fdiv": "/"}
_FLOATS = "half", "bfloat", "float"
_BFLOAT_ONE = 0x3F80


class NanRewriter(CheckRewriter):
    hooks = (*CheckRewriter.hooks, "zeroext i1 @__wb_number(double, double, double, double, i32)")

    def surround(self, each: Instruction) -> Code:
        if not (operation := _operation(each)):
            yield from super().surround(each)
            return
        raw, type = next(self.names), each.type
        yield Instruction(raw, each.text, each.metadata)
        result = f"{type} {raw}"
        if type == "i16":  # See `define_behaviour`.
            yield f"{raw}.bfloat = bitcast {result} to bfloat"
            result = f"bfloat {raw}.bfloat"
        first = each.parts[0].split()[0]
        numbers = [result, *(f"{first} {operand}" for operand in each.operands)]
        given = ["double 0.0"] * 4
        for place, number in enumerate(numbers):
            kind = number.split()[0]
            cast = "fpext" if kind in _FLOATS else "bitcast" if kind == "double" else each.op
            yield f"{raw}.{place} = {cast} {number} to double"
            given[place] = f"double {raw}.{place}"
        site = self.site(operation, operands=len(numbers) - 1)
        yield f"{raw}.healed = call zeroext i1 @__wb_number({', '.join(given)}, i32 {site})"
        one = _BFLOAT_ONE if type == "i16" else 1.0
        yield each.with_text(f"select i1 {raw}.healed, {type} {one}, {type} {raw}")


def _operation(each: Instruction) -> str:
    """Its name, if it may make a NaN or an infinity. A conversion's is that of its type."""
    if each.callee == "__wb_narrow":
        return "bfloat"
    if each.callee.startswith("__wb_math_"):
        return each.callee.rpartition("_")[2]
    if each.callee.startswith(("llvm.fmuladd.", "llvm.fma.")):
        name = "fma"
    elif each.op in ("fptrunc", "sitofp", "uitofp"):
        name = each.type
    else:
        name = _OPERATORS.get(each.op, "")
    return name if name and each.type in _FLOATS else ""


def classes(run: Run) -> Classes:
    found = {}
    for item, argument, memory in run.results():
        if mx.issubdtype(argument.dtype, mx.inexact):
            values = argument.view(memory).reshape(-1)
            if argument.dtype == mx.bfloat16:
                values = (values.astype(np.uint32) << 16).view(np.float32)
            found[item] = (~np.isfinite(values)).view(np.uint8) + np.isnan(values)
    return found


def origins(runner: Runner, launch: Launch, seconds: float) -> Iterator[Fault]:
    """``seconds`` is how long a check of it takes."""
    tracer = _Tracer(runner, launch, seconds)
    # With other numbers a loop may never end. Then no more can be told.
    with contextlib.suppress(KernelFault):
        yield from tracer.blame(of_infinities=False)
        # Such as inf - inf, where no operation made the infinity: it was written, or given.
        yield from tracer.blame(of_infinities=True)


class _Tracer:
    def __init__(self, runner: Runner, launch: Launch, seconds: float) -> None:
        self._runner, self._launch = runner, launch._replace(timeout=2 + 50 * seconds)
        self._bad: dict[Object, np.ndarray] = {}

    def run(self, options: Options) -> tuple[Classes, list[Entry]]:
        """Only the elements that are bad with nothing healed count."""
        with logged(self._runner, self._launch, NanRewriter, options) as (run, entries):
            found = classes(run)
        self._bad = self._bad or {item: each > 0 for item, each in found.items()}
        made = [each for each in entries if each.fault.name == "not_finite"]
        return {item: each * self._bad[item] for item, each in found.items()}, made

    def blame(self, of_infinities: bool) -> Iterator[Fault]:
        def only(entries: list[Entry]) -> Options:
            spared = {each.site: 0 for each in entries}
            return Options(poisons=spared, usual_poison=1, of_infinities=of_infinities)

        whole, blamed = self.run(Options(of_infinities=of_infinities))
        # Latest first, so that of two which are each enough, the earlier is left.
        for entry in blamed[::-1]:
            others = [each for each in blamed if each is not entry]
            if not _changed(self.run(only(others))[0], whole):
                blamed = others
        yield from map(partial(self._first_to_matter, only(blamed)), blamed)

    def _first_to_matter(self, options: Options, entry: Entry) -> Fault:
        """Bisects over the times that a site made one, since the earliest may all be masked."""
        options = options._replace(focus=entry.site)
        without, (whole, made) = self.run(options)[0], self.run(options._replace(admitted=1 << 62))
        (fault,) = (each.fault for each in made if each.site == entry.site)
        item, reached = _changed(whole, without)[0]
        count, low, high, index = fault.count, 0, fault.count, int(reached.argmax())
        while high - low > 1:
            middle = (low + high) // 2 if low else 1
            found, made = self.run(options._replace(admitted=middle))
            if changed := _changed(found, without):
                (fault,) = (each.fault for each in made if each.site == entry.site)
                high, item, index = middle, changed[0][0], int(changed[0][1].argmax())
            else:
                low = middle
        flags = whole[item] != without[item]
        example = fault.examples[0]._replace(offset=index * (item.size // len(flags)))
        return replace(fault, object=item, count=count, examples=[example], flags=flags)


def _changed(ours: Classes, theirs: Classes) -> list[tuple[Object, np.ndarray]]:
    differences = ((item, each != theirs[item]) for item, each in ours.items())
    return [(item, differs) for item, differs in differences if differs.any()]

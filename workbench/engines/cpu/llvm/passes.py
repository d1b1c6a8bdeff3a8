"""Small rewrites of the unoptimised code, which every way of running a kernel needs."""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import count
from typing import NamedTuple

from workbench.core.launch import round_up
from workbench.engines.cpu.llvm.ir import NAME, Function, Module, leading_type, split
from workbench.errors import CompileError

MAX_INLINED_LINES = 200_000

_INTEGER = r"i\d+|<\d+ x i\d+>"
_RISKY = re.compile(
    rf"  (%{NAME}) = ([su]div|[su]rem|shl|[al]shr)(?: exact| n[su]w)* ({_INTEGER})"
    rf" (%{NAME}|[-\w]+), (%{NAME}|[-\w]+)(,.*)?$"
)
_NO_VALUE = re.compile(r"(?<= )(?:poison|undef)(?=[ ,)]|$)")
_BFLOAT = re.compile(
    rf"  (%{NAME}) = (?:(fptrunc) float (\S+) to bfloat|(fadd|fsub|fmul|fdiv) bfloat (.*?)"
    r"|call bfloat @llvm\.(fmuladd)\.bf16\((.*)\))(, !.*)?$"
)
_SATURATING = re.compile(
    rf"  (%{NAME}) = call (i(?:8|16|32)) @llvm\.fpto([su])i\.sat\.\w+\.f32\(float (\S+)\)(, !.*)?$"
)
_RESULT = re.compile(r"  %retval = alloca (.*), align")
_WIDE_ALIGNMENT = re.compile(r"\balign (?:16|32|64)\b")
_LINKAGE = re.compile(r"^define (?:(?:linkonce_odr|weak_odr|internal|dso_local|hidden) )*")
_COMDAT = re.compile(rf" comdat(?:\(\${NAME}\))?(?= )")


class Variable(NamedTuple):
    """A threadgroup variable."""

    name: str
    offset: int  # In the group's memory.
    size: int


def reflection(module: Module) -> list[int]:
    text = module.globals["__wb_reflection"]
    zeros = sum(
        map(int, re.findall(r"\[(\d+) x i32\] zeroinitializer", text))
    )  # A long tail of them.
    return [*map(int, re.findall(r"i32 (-?\d+)", text)), *[0] * zeros]


def define_behaviour(module: Module) -> None:
    """Give a value to what C++ leaves undefined and a GPU does not."""
    for function in module.functions.values():
        names = (f"%wb.{n}" for n in count())
        function.lines = [new for line in function.lines for new in _defined(line, names)]
        function.head = _WIDE_ALIGNMENT.sub("align 4", function.head)


def _defined(line: str, names: Iterator[str]) -> Iterator[str]:
    if "poison" in line or "undef" in line:
        line = _NO_VALUE.sub("zeroinitializer", line)  # What clang makes of `7 / 0`.
    if risky := _RISKY.match(line):
        result, operation, type, left, right, rest = risky.groups("")
        bits = int(re.findall(r"i(\d+)", type)[0])

        def constant(value: int) -> str:
            return f"splat (i{bits} {value})" if type[0] == "<" else str(value)

        safe, truth = next(names), type.replace(f"i{bits}", "i1")
        if "sh" in operation:
            yield f"  {safe} = and {type} {right}, {constant(bits - 1)}"
        else:
            yield f"  {(bad := next(names))} = icmp eq {type} {right}, {constant(0)}"
            if operation[0] == "s":
                yield f"  {safe}.a = icmp eq {type} {left}, {constant(-1 << bits - 1)}"
                yield f"  {safe}.b = icmp eq {type} {right}, {constant(-1)}"
                yield f"  {safe}.c = and {truth} {safe}.a, {safe}.b"
                yield f"  {safe}.d = or {truth} {safe}.c, {bad}"
                bad = f"{safe}.d"
            yield f"  {safe} = select {truth} {bad}, {type} {constant(1)}, {type} {right}"
        yield f"  {result} = {operation} {type} {left}, {safe}{rest}"
    elif " bfloat" in line and (steps := _in_float(line, names)):
        yield from steps
    elif saturating := _SATURATING.match(line):
        yield from _saturated(next(names), *saturating.groups(""))
    elif slot := _RESULT.match(line):
        yield line
        yield f"  store {slot[1]} zeroinitializer, ptr %retval, align 1"
    elif " = alloca " in line:
        yield line
    else:
        # x86 faults on a vector that is less aligned than the compiler was told.
        yield _WIDE_ALIGNMENT.sub("align 4", line)


def _saturated(name: str, result: str, type: str, sign: str, x: str, place: str) -> Iterator[str]:
    """Spelled out, since LLVM's own does not vectorise on x86."""
    bits = int(type[1:])
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1)) if sign == "s" else (0, 2**bits)
    yield f"  {name}.0 = fpto{sign}i float {x} to {type}"
    limits = ("olt", low, low), ("oge", high, high - 1), ("uno", 0, 0)
    for step, (test, limit, value) in enumerate(limits):
        yield f"  {name}.if{step} = fcmp {test} float {x}, {limit}.0"
        chosen = result if step == 2 else f"{name}.{step + 1}"
        yield f"  {chosen} = select i1 {name}.if{step}, {type} {value}, {type} {name}.{step}{place}"


def _in_float(line: str, names: Iterator[str]) -> list[str]:
    """LLVM's own narrowing is a call on x86, flushes subnormals or misrounds ties on others."""
    if not (match := _BFLOAT.match(line)):
        return []
    result, operation, text = (group for group in match.groups()[:-1] if group)
    place, lines = match[8] or "", []

    def emit(instruction: str) -> str:
        lines.append(f"  {(name := next(names))} = {instruction}{place}")
        return name

    def narrowed(value: str) -> str:
        return f"bitcast i16 {emit(f'call i16 @__wb_narrow(float {value})')} to bfloat"

    def apply(operation: str, *operands: str) -> str:
        left, right = (emit(f"fpext bfloat {operand} to float") for operand in operands)
        return narrowed(emit(f"{operation} float {left}, {right}"))

    operands = split(text.replace("bfloat ", ""))
    if operation == "fmuladd":
        last = apply("fadd", emit(apply("fmul", *operands[:2])), operands[2])
    else:
        last = narrowed(text) if operation == "fptrunc" else apply(operation, *operands)
    return [*lines, f"  {result} = {last}{place}"]


def threadgroup_variables(module: Module, used: set[str]) -> list[Variable]:
    """Lays out those that are among the names in ``used``."""
    variables, end = [], 0
    for name, line in module.globals.items():
        if name in used and " thread_local " in _head(line) and "_ZGV" not in name:
            size, _ = module.layout(leading_type(re.split(" global | constant ", line)[1]))
            variables.append(Variable(name, end, size))
            end = round_up(end + size, 16)
    return variables


def skip_constructors(module: Module) -> None:
    """Threadgroup variables are never constructed: tell their guards that it has been done."""
    for name, line in module.globals.items():
        if "_ZGV" in name and " thread_local " in _head(line):
            module.globals[name] = f"@{name} = internal constant i64 1"


def share(module: Module, variables: list[Variable]) -> None:
    """Move threadgroup variables into the running group's memory."""
    offsets = {variable.name: variable.offset for variable in variables}
    address = re.compile(rf"call .*@llvm\.threadlocal\.address\.p0\(ptr [^@]*@({NAME})\)")

    def moved(match: re.Match[str]) -> str:
        name = match[1]
        return f"call ptr @__wb_shared(i32 {offsets[name]})" if name in offsets else match[0]

    for function in module.functions.values():
        function.lines = [
            address.sub(moved, line) if "threadlocal" in line else line for line in function.lines
        ]


def refuse_undefined(module: Module, used: set[str]) -> None:
    """Nothing is linked to a kernel, so nothing else can define what it only declares."""
    variables = (name for name, line in module.globals.items() if " = external " in _head(line))
    for name in (*module.declarations, *variables):
        if name in used and not name.startswith("llvm."):
            mangled = re.match(r"_Z[A-Z]*(\d+)(.*)", name)
            plain = mangled[2][: int(mangled[1])] if mangled else name
            raise CompileError(f"'{plain}' is declared and used, but never defined")


def call_order(module: Module, names: set[str]) -> list[str] | None:
    """These functions, each after those of them that it calls. None if any is recursive."""
    graph = {name: names.intersection(module.functions[name].calls()) for name in sorted(names)}
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError:
        return None


def export(module: Module, entry: str, *kept: str) -> None:
    """Keep only what ``entry`` needs, all private to it. ``kept`` are for later passes to call."""
    module.keep([entry, *kept, "llvm.global_ctors"])
    module.preface = [line for line in module.preface if not line.startswith("$")]
    for name, line in module.globals.items():
        module.globals[name] = re.sub(rf', comdat(?:\(\${NAME}\))?(?=(?:, [^"]*)?$)', "", line)
    for function in module.functions.values():
        linkage = "define " if function.name in (entry, *kept) else "define internal "
        function.head = _COMDAT.sub("", _LINKAGE.sub(linkage, function.head))


def inline(module: Module, entry: str) -> bool:
    """Inline all that ``entry`` calls, as a GPU compiler does, unless that would be vast."""
    names = module.reachable([entry]) & module.functions.keys()
    order, sizes = call_order(module, names), dict[str, int]()
    for name in order or ():
        function = module.functions[name]
        sizes[name] = len(function.lines) + sum(sizes.get(call, 0) for call in function.calls())
    if order is None or sizes[entry] > MAX_INLINED_LINES:
        return False
    fixed = [line.split()[1] for line in module.rest if re.search(r"\bnoinline\b", line)]
    for name in names - {entry}:
        function = module.functions[name]
        if not any(f" {group} " in function.head for group in fixed):
            add_attribute(function, "alwaysinline")
    return True


def add_attribute(function: Function, attribute: str) -> None:
    function.head = re.sub(r" #\d+ ", rf" {attribute}\g<0>", function.head, count=1)


def buffer_promises(apart: bool) -> str:
    """The slack is always readable, so a load of a constant may be hoisted out of an `if`."""
    return "noalias " * apart + "align 4 dereferenceable(65536)"


def describe_buffers(module: Module, apart: bool) -> None:
    for function in module.functions.values():
        if function.name.startswith("_ZN4__wb3cpu11each_thread"):
            function.head = function.head.replace(" noalias ", f" {buffer_promises(apart)} ")


def allow_gathers(module: Module) -> None:
    """On AMD's cores, one load of ``w[k]`` under an `if` would otherwise keep a loop scalar."""
    module.rest = [line.replace("+avx2,", "+avx2,+fast-gather,") for line in module.rest]


def _head(variable: str) -> str:
    """A variable's line up to its type: a string after that could say anything."""
    return re.split(" global | constant ", variable)[0] + " "

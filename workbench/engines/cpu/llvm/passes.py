"""Small rewrites of the unoptimised code, which every way of running a kernel needs."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import NamedTuple

from workbench.core.launch import round_up
from workbench.engines.cpu.llvm import symbols
from workbench.engines.cpu.llvm.ir import NAME, Code, Function, Instruction, Module
from workbench.errors import CompileError

MAX_INLINED = 200_000  # Instructions.

_NO_VALUE = re.compile(r"(?<= )(?:poison|undef)(?=[ ,)]|$)")
_SATURATING = re.compile(r"llvm\.fpto([su])i\.sat\.i(8|16|32)\.f32")
_WIDE_ALIGNMENT = re.compile(r"\balign (?:16|32|64)\b")
_LINKAGE = re.compile(r"^define (?:(?:linkonce_odr|weak_odr|internal|dso_local|hidden) )*")
_COMDAT = rf" comdat(?:\(\${NAME}\))?"


class Variable(NamedTuple):
    """A threadgroup variable."""

    name: str
    offset: int  # In the group's memory.
    size: int


def reflection(module: Module) -> list[int]:
    text = module.globals["__wb_reflection"]
    zeros = sum(map(int, re.findall(r"\[(\d+) x i32\] zeroinitializer", text)))  # A long tail.
    return [*map(int, re.findall(r"i32 (-?\d+)", text)), *[0] * zeros]


def define_behaviour(module: Module) -> None:
    """Give a value to what C++ leaves undefined and a GPU does not."""
    for function in module.functions.values():
        function.rewrite(partial(_defined, (f"%wb.{n}" for n in count())))


def _defined(names: Iterator[str], each: Instruction) -> Code:
    if "poison" in each.text or "undef" in each.text:
        each = each.with_text(_NO_VALUE.sub("zeroinitializer", each.text))  # As of `7 / 0`.
    if each.op in ("sdiv", "udiv", "srem", "urem", "shl", "ashr", "lshr"):
        return _with_safe_operand(each, next(names))
    is_arithmetic = each.op in ("fptrunc", "fadd", "fsub", "fmul", "fdiv")
    if (is_arithmetic or each.callee.startswith("llvm.fmuladd")) and each.type == "bfloat":
        return _in_float(each, names)
    if saturating := _SATURATING.fullmatch(each.callee):
        return _saturated(each, next(names), saturating[1], int(saturating[2]))
    if each.result == "%retval":
        return each, f"store {each.type} zeroinitializer, ptr %retval, align 1"
    return [each]


def _with_safe_operand(each: Instruction, safe: str) -> Code:
    type, (left, right) = each.type, each.operands
    bits = int(re.findall(r"i(\d+)", type)[0])

    def constant(value: int) -> str:
        return f"splat (i{bits} {value})" if type[0] == "<" else str(value)

    if "sh" in each.op:
        yield f"{safe} = and {type} {right}, {constant(bits - 1)}"
    else:
        bad, truth = f"{safe}.zero", type.replace(f"i{bits}", "i1")
        yield f"{bad} = icmp eq {type} {right}, {constant(0)}"
        if each.op[0] == "s":
            yield f"{safe}.a = icmp eq {type} {left}, {constant(-1 << bits - 1)}"
            yield f"{safe}.b = icmp eq {type} {right}, {constant(-1)}"
            yield f"{safe}.c = and {truth} {safe}.a, {safe}.b"
            yield f"{safe}.d = or {truth} {safe}.c, {bad}"
            bad = f"{safe}.d"
        yield f"{safe} = select {truth} {bad}, {type} {constant(1)}, {type} {right}"
    yield each.with_text(f"{each.op} {type} {left}, {safe}")


def _saturated(each: Instruction, name: str, sign: str, bits: int) -> Code:
    """Spelled out, since LLVM's own does not vectorise on x86."""
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1)) if sign == "s" else (0, 2**bits)
    yield f"{name}.0 = fpto{sign}i {each.parts[0]} to i{bits}"
    limits = ("olt", low, low), ("oge", high, high - 1), ("uno", 0, 0)
    for step, (test, limit, value) in enumerate(limits):
        yield f"{name}.if{step} = fcmp {test} {each.parts[0]}, {limit}.0"
        choice = f"select i1 {name}.if{step}, i{bits} {value}, i{bits} {name}.{step}"
        yield each.with_text(choice) if step == 2 else f"{name}.{step + 1} = {choice}"


def _in_float(each: Instruction, names: Iterator[str]) -> Code:
    """LLVM's own narrowing is a call on x86, flushes subnormals or misrounds ties on others."""
    code, operands = [], each.operands

    def emit(text: str) -> str:
        code.append(Instruction(next(names), text, each.metadata))
        return code[-1].result

    def narrowed(value: str) -> str:
        return f"bitcast i16 {emit(f'call i16 @__wb_narrow(float {value})')} to bfloat"

    def apply(operation: str, *operands: str) -> str:
        left, right = (emit(f"fpext bfloat {operand} to float") for operand in operands)
        return narrowed(emit(f"{operation} float {left}, {right}"))

    if each.callee:
        last = apply("fadd", emit(apply("fmul", *operands[:2])), operands[2])
    elif each.op != "fptrunc":
        last = apply(each.op, *operands)
    else:
        last = narrowed(*operands) if each.parts[0].startswith("float") else each.text
    return *code, each.with_text(last)


def weaken_alignments(module: Module) -> None:
    """x86 faults on a vector that is less aligned than the compiler was told."""
    weakened = partial(_WIDE_ALIGNMENT.sub, "align 4")
    for function in module.functions.values():
        function.head = weakened(function.head)
        function.rewrite(lambda e: [e if e.op == "alloca" else e.with_text(weakened(e.text))])


def drop_calls(module: Module, *callees: str) -> None:
    for function in module.functions.values():
        function.rewrite(lambda each: [each] * (each.callee not in callees))


def drop_debug_lines(module: Module) -> None:
    """LLVM strips those of a version that it does not know."""
    version = '"Debug Info Version", i32 '
    module.rest = [line.replace(f"{version}3", f"{version}0") for line in module.rest]


def threadgroup_variables(module: Module, used: set[str]) -> list[Variable]:
    """Lays out those that are among the names in ``used``."""
    variables, end = [], 0
    for name, qualifiers, type in module.variables():
        if name in used and "thread_local" in qualifiers:
            variables.append(Variable(name, end, module.layout(type)[0]))
            end = round_up(end + variables[-1].size, 16)
    return variables


def skip_constructors(module: Module) -> None:
    """Threadgroup variables are never constructed: tell their guards that it has been done."""
    for variable in module.variables():
        if variable.is_guard and "thread_local" in variable.qualifiers:
            module.globals[variable.name] = f"@{variable.name} = internal constant i64 1"


def threadgroup_address(each: Instruction) -> str:
    """The thread-local variable whose address it takes, or ""."""
    return each.operands[0][1:] if each.callee.startswith("llvm.threadlocal") else ""


def share(module: Module, variables: list[Variable]) -> None:
    """Move threadgroup variables into the running group's memory."""
    calls = {name: f"call ptr @__wb_shared(i32 {offset})" for name, offset, _ in variables}
    for function in module.functions.values():
        function.rewrite(lambda e: [e.with_text(calls.get(threadgroup_address(e), e.text))])


def refuse_undefined(module: Module, used: set[str]) -> None:
    """Nothing is linked to a kernel, so nothing else can define what it only declares."""
    variables = (each.name for each in module.variables() if "external" in each.qualifiers)
    for name in (*module.declarations, *variables):
        if name in used and not name.startswith("llvm."):
            plain = symbols.function_name(name)
            raise CompileError(
                f"'{plain}' is declared and used, but never defined",
                hint="If another .metal file defines it, #include that file.",
            )


def export(module: Module, *kept: str) -> None:
    """Keep only what these functions need, all private to them."""
    used = module.reachable([*kept, "llvm.global_ctors"])
    for table in (module.functions, module.globals, module.declarations):
        for name in table.keys() - used:
            del table[name]
    module.preface = [line for line in module.preface if not line.startswith("$")]
    for name, line in module.globals.items():
        module.globals[name] = re.sub(rf',{_COMDAT}(?=(?:, [^"]*)?$)', "", line)
    for function in module.functions.values():
        linkage = "define " if function.name in kept else "define internal "
        function.head = re.sub(rf"{_COMDAT}(?= )", "", _LINKAGE.sub(linkage, function.head))


def vast(order: list[Function]) -> set[str]:
    """Of functions in their `call_order`, those that are too long with their calls inlined."""
    sizes: dict[str, int] = {}
    for function in order:
        sizes[function.name] = len(function) + sum(sizes.get(n, 0) for n in function.calls())
    return {name for name, size in sizes.items() if size > MAX_INLINED}


def inline(module: Module, entry: str) -> bool:
    """Inline all that ``entry`` calls, as a GPU compiler does, unless that would be vast."""
    order = module.call_order(module.reachable([entry]))
    if order is None or entry in vast(order):
        return False
    fixed = [line.split()[1] for line in module.rest if re.search(r"\bnoinline\b", line)]
    for function in order:
        if function.name != entry and not any(f" {group} " in function.head for group in fixed):
            add_attribute(function, "alwaysinline")
    return True


def add_attribute(function: Function, attribute: str) -> None:
    function.head = re.sub(r" #\d+ ", rf" {attribute}\g<0>", function.head, count=1)


def buffer_promises(apart: bool) -> str:
    """The slack is always readable, so a load of a constant may be hoisted out of an `if`."""
    return "noalias " * apart + "align 4 dereferenceable(65536)"


def describe_buffers(module: Module, apart: bool) -> None:
    for function in module.functions.values():
        if "__wb_takes_buffers" in function.calls():
            function.head = function.head.replace(" noalias ", f" {buffer_promises(apart)} ")


def allow_gathers(module: Module) -> None:
    """On AMD's cores, one load of ``w[k]`` under an `if` would otherwise keep a loop scalar."""
    module.rest = [line.replace("+avx2,", "+avx2,+fast-gather,") for line in module.rest]

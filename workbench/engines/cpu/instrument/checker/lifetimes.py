"""Marks where a local begins and ends, if a pointer to it may outlive it."""

from functools import partial

from workbench.engines.cpu.llvm.accesses import Memory
from workbench.engines.cpu.llvm.ir import Code, Function, Instruction, Module


def escaping(module: Module, function: Function) -> set[str]:
    """The locals of an unoptimised function whose addresses it stores or returns."""
    kept = [e.operands[0] for e in function if e.text.startswith(("store ptr %", "ret ptr %"))]
    made = {each.result for each in function if each.op in ("alloca", "getelementptr")}
    if made.isdisjoint(kept):
        return set()
    memory = Memory(module, function)
    return {memory.origin(pointer)[0] for pointer in kept} & memory.locals.keys()


def mark(module: Module, function: Function) -> None:
    """Where clang gives no marks of its own, a local lives until its function returns."""
    function.rewrite(partial(_marked, sorted(escaping(module, function))))


def _marked(locals: list[str], each: Instruction) -> Code:
    def call(local: str, alive: bool) -> str:
        return f"call void @__wb_lifetime(ptr {local}, i1 {int(alive)})"

    if each.callee.startswith("llvm.lifetime."):
        return [call(each.operands[-1], ".start" in each.callee)] * (each.operands[-1] in locals)
    if each.op == "ret":
        return *(call(local, False) for local in locals), each
    return [each, call(each.result, True)] if each.result in locals else [each]

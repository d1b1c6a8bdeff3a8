"""Turns the code between barriers and SIMD calls into loops over a group's threads.

Such loops vectorise, and switch no stacks. `whole_group` raises `Declined` for whatever it cannot
show to give the same result as fibers, which then run the kernel.
"""

import re
from collections.abc import Sequence

from workbench.core.launch import MAX_THREADS, Size
from workbench.engines.cpu.llvm import build, passes
from workbench.engines.cpu.llvm.ir import Module
from workbench.engines.cpu.llvm.loops import order, strides
from workbench.engines.cpu.llvm.loops.divergence import Divergence
from workbench.engines.cpu.llvm.loops.graph import EXIT, Declined, Graph
from workbench.engines.cpu.llvm.loops.reader import Reader
from workbench.engines.cpu.llvm.loops.regions import Regions
from workbench.engines.cpu.llvm.loops.writer import Writer

__all__ = ["Declined", "whole_group"]

# Past these, compiling takes longer than fibers would.
MAX_INSTRUCTIONS = 8000
MAX_STOPS = 128

_HELPERS = [f"__wb_{n}" for n in ("earliest", "combine", "multiply", "shared", "part", "size")]
_WAITS = "convergent nomerge nounwind"
_ORDERED = "nomerge nounwind willreturn memory(inaccessiblemem: readwrite)"
_OPAQUE = {
    "void @__wb_barrier(i32)": _WAITS,
    "void @__wb_meet(ptr, i32)": _WAITS,
    "void @__wb_hold()": _WAITS,
    "void @__wb_put(i32, i32)": _ORDERED,
    "i32 @__wb_take(i32)": _ORDERED,
    "void @__wb_pin()": _ORDERED,
    "i32 @__wb_index()": "nounwind willreturn speculatable memory(none)",
}


def whole_group(
    module: Module,
    variables: Sequence[passes.Variable],
    sizes: Size,
    apart: bool,
    target: build.Target = build.HOST,
) -> Module:
    """A module whose `__wb_group` runs a group. A size that is not 0 is that of every group."""
    module = _simplify(module, variables, sizes, target)
    if len(module.functions["__wb_one"]) > MAX_INSTRUCTIONS:
        raise Declined("it is long")
    reader = Reader(module, variables)
    regions = _partition(module, reader.graph)
    threads = sizes[0] * sizes[1] * sizes[2] or MAX_THREADS
    _assemble(module, Writer(module, regions, reader.locals, threads).lines, variables, apart)
    return module


def _simplify(
    module: Module, variables: Sequence[passes.Variable], sizes: Size, target: build.Target
) -> Module:
    """Optimise one thread's code, with the waits as calls that may change any shared memory."""
    order.pin(module)
    for signature, attributes in _OPAQUE.items():
        module.functions.pop(re.findall(r"@(\w+)", signature)[0], None)
        module.add(f"declare {signature} {attributes}")
    for function in module.among(module.callers_of(["__wb_barrier", "__wb_meet"])):
        passes.add_attribute(function, _WAITS)
    constants = ", ".join(f"i32 {size}" for size in sizes)
    module.add(f"@__wb_sizes = internal constant [3 x i32] [{constants}]")
    for variable in variables:
        module.add(f"@{variable.name} = external thread_local global [0 x i8]")
    passes.export(module, "__wb_one", *_HELPERS)
    if not passes.inline(module, "__wb_one"):
        raise Declined("it is recursive, or vast")
    return build.simplify(module, target)


def _partition(module: Module, graph: Graph) -> Regions:
    divergence = Divergence(graph)
    stops = {*graph.waits, *strides.worth_sharing(module, graph, divergence)}
    headers = {header for header, body in graph.loops.items() if not body.isdisjoint(stops)}
    if not stops:
        raise Declined("it is one plain loop")
    strides.separate_counters(graph, headers, divergence)
    divergence = Divergence(graph)
    for label, wait in graph.waits.items():
        if wait.callee == "__wb_barrier" and label in divergence.split:
            raise Declined("threads may wait at different barriers")
    # Or each round would pay for masked stores of what follows the last.
    after = {b for h in headers for a in graph.loops[h] for b in graph.successors[a]}
    after -= {EXIT, *divergence.split}.union(*map(graph.loops.__getitem__, headers))
    regions = Regions(graph, divergence, stops | headers | after)
    if len(regions.blocks) > MAX_STOPS:
        raise Declined("it waits in many places")
    return regions


def _assemble(
    module: Module, body: list[str], variables: Sequence[passes.Variable], apart: bool
) -> None:
    """Each piece of memory is a parameter, so that the compiler can be told that it is apart."""
    calls = {
        "%wb.scratch": "part(ptr %wb.group, i32 -1)",
        "%wb.words": "part(ptr %wb.group, i32 -2)",
    }
    for number, variable in enumerate(variables):
        calls[f"%wb.shared{number}"] = f"shared(i32 {variable.offset})"
    parameters = [
        "ptr %wb.group",
        *(f"ptr noalias align 16 dereferenceable(32768) {name}" for name in calls),
    ]
    for number in sorted(set(re.findall(r"%wb\.buffer(\d+)", "\n".join(body)))):
        calls[f"%wb.buffer{number}"] = f"part(ptr %wb.group, i32 {number})"
        parameters.append(f"ptr {passes.buffer_promises(apart)} %wb.buffer{number}")
    sizes = [
        f"  %wb.{name} = call i32 @__wb_size(ptr %wb.group, i32 {axis})"
        for axis, name in enumerate(("width", "height", "depth"))
    ]
    # The target's attributes, and none of those that the optimiser inferred for one thread.
    settings = module.attributes(module.functions["__wb_one"].head)
    attributes = " ".join(
        ["nounwind null_pointer_is_valid", *re.findall(r'"[^"]*"="[^"]*"', settings)]
    )
    signature = ", ".join(parameters)
    lines = (
        "declare i64 @llvm.smin.i64(i64, i64)",
        "declare i64 @llvm.smax.i64(i64, i64)",
        f"define internal void @wb.regions({signature}) noinline {attributes} {{",
        *(body[0], *sizes, *body[1:], "}"),
        f"define void @__wb_group(ptr %wb.group) {attributes} {{",
        "start:",
        *(f"  {name} = call ptr @__wb_{call}" for name, call in calls.items()),
        *(f"  call void @wb.regions({signature.replace(' noalias', '')})", "  ret void", "}"),
    )
    module.add("\n".join(lines))
    passes.export(module, "__wb_group")

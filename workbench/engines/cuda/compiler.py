"""Compiles lowered Metal with NVRTC. It needs no card."""

import re
import struct
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from cuda.bindings.nvrtc import nvrtcVersion

from workbench.core import cache as store
from workbench.core.launch import Constants, Launch, Parameter, Source, round_up
from workbench.engines.cuda import adapt, conditionals, geometry, nvrtc, optimise, ptx, sharing
from workbench.errors import CompileError
from workbench.msl import diagnostics, toolchain
from workbench.msl.lint import rules
from workbench.msl.lowering.lower import Lowered, lower
from workbench.msl.tokens import tokenize

KERNEL = "__wb_kernel"

# How an argument is passed. A positive number is the size of its bytes, in the launch itself.
POINTER, RESTRICTED = 0, -1

_REGISTER_FILE = 65536
_MAX_MENDS = 8
_RESTRICT = "__restrict__ "
_SIMD = re.compile(r"\b(simd|simdgroup|quad)_")
_LABEL = b"\1reflection\0"  # As in engine.h.


class Variant(NamedTuple):
    """All else that machine code depends on."""

    architecture: str  # Such as "sm_90".
    passing: tuple[int, ...]
    shape: str = "whole"
    threads: int = 0  # A threadgroup size that it must leave enough registers for.
    blocks: geometry.Blocks | None = None  # If its lanes may share memory.
    block: tuple[int, ...] = ()  # The size of every threadgroup, if that helps its SIMD calls.


class Binary(NamedTuple):
    cubin: bytes
    registers: int
    spill_bytes: int
    threadgroup_bytes: int

    def fits(self, threads: int) -> bool:
        """Registers are given out by eights, to warps by fours."""
        return round_up(self.registers, 8) * round_up(threads, 128) <= _REGISTER_FILE


@lru_cache(maxsize=256)
def parameters(
    source: Source, entry: str, constants: Constants, architecture: str
) -> tuple[Parameter, ...]:
    lowered = lower(source, entry, constants)
    cubin = _compile(lowered, "__wb::Label<__wb_entry> __wb_label;", architecture)[0]
    start = cubin.index(_LABEL) + len(_LABEL)
    count = int.from_bytes(cubin[start : start + 4], "little")
    return lowered.parameters(struct.unpack_from(f"{count}I", cubin, start + 4))


def variant(launch: Launch, passing: tuple[int, ...], architecture: str) -> Variant:
    lowered = lower(launch.source, launch.entry, launch.constants)
    sizes = launch.grid, launch.threadgroup
    plain = Variant(architecture, passing, geometry.shape(*sizes))
    if lowered.threadgroups or "__WB_THREADGROUP" in lowered.text or "volatile" in lowered.text:
        plain = plain._replace(blocks=geometry.blocks(*sizes))
    if plain.shape == "whole" and (plain.blocks or _SIMD.search(lowered.text)):
        plain = plain._replace(block=geometry.pieces(*sizes)[0].block)
    return plain


def binary(lowered: Lowered, variant: Variant) -> Binary:
    """Its cubin is empty if the kernel needs more shared memory than CUDA has."""
    # Two parameters come before the arguments.
    written = [f"{KERNEL}_param_{n}" for n, how in enumerate(variant.passing, 2) if how == POINTER]
    kept = steps(lowered, variant)
    ending = _kernel(variant)
    cubin, log = _compile(lowered, ending, variant.architecture, kept, written, variant.block)

    def figure(pattern: str) -> int:
        return max((int(number, 0) for number in re.findall(pattern, log)), default=0)

    shared = figure(r"(\d+) bytes smem") or figure(r"too much shared data \((0x\w+)")
    return Binary(
        cubin, figure(r"Used (\d+) registers"), figure(r"(\d+) bytes spill stores"), shared
    )


def steps(lowered: Lowered, variant: Variant) -> frozenset[int]:
    """The steps of `steps.py` at which its lanes must wait for each other."""
    if not variant.blocks:
        return frozenset()
    ending = _kernel(variant._replace(threads=0), is_probe=True)
    try:
        probe, _ = _compile(lowered, ending, variant.architecture.replace("sm", "compute"), None)
    except CompileError as error:
        if error.log:  # The plain text gives a clearer one.
            _compile(lowered, _kernel(variant), variant.architecture)
        raise
    return sharing.steps(probe.decode(), variant.blocks.sizes, "volatile" in lowered.text)


def uses_threadgroup(lowered: Lowered, variant: Variant, number: int) -> bool:
    """Whether the optimised kernel still refers to one of its `[[threadgroup(n)]]`."""
    architecture = variant.architecture.replace("sm", "compute")
    probe, _ = _compile(lowered, _kernel(variant, is_probe=True), architecture)
    return f"set_apartILi{number + 1}E".encode() in probe


def _kernel(variant: Variant, is_probe: bool = False) -> str:
    declared = ["const __wb::Piece piece", "const __wb::Offsets offsets"]
    addresses = []
    for index, passing in enumerate(variant.passing):
        if passing > 0:
            declared.append(f"const __grid_constant__ __wb::Inline<{passing}> a{index}")
        else:
            declared.append(f"void* {_RESTRICT * (passing == RESTRICTED)}a{index}")
        addresses.append(f"(void*){'&' * (passing > 0)}a{index}, ")
    bounds = f"__launch_bounds__({variant.threads})" if variant.threads else ""
    facts = [f"blockDim.{a} == {size}" for a, size in zip("xyz", variant.block, strict=False)]
    facts += variant.blocks.facts() if is_probe and variant.blocks else ()
    assumed = "".join(f"  __builtin_assume({fact});\n" for fact in facts)
    arguments = f"__wb_entry, __wb::Shape::{variant.shape}, {int(is_probe)}"
    return (
        f'extern "C" __global__ void {bounds} {KERNEL}({", ".join(declared)}) {{\n'
        f"{assumed}  void* const buffers[] = {{{''.join(addresses)}nullptr}};\n"
        f"  __wb::run<{arguments}>(piece, offsets, buffers);\n}}"
    )


def _compile(
    lowered: Lowered,
    ending: str,
    architecture: str,
    kept: frozenset[int] | None = frozenset(),
    written: Sequence[str] = (),
    block: tuple[int, ...] = (),
) -> tuple[bytes, str]:
    """The code, and what the compiler said. See `adapt.with_steps` for ``kept``."""

    def build(path: Path) -> None:
        code, log = _mending(lowered, ending, architecture, kept, written, block)
        path.write_bytes(log.encode().replace(b"\0", b"") + b"\0" + code)

    parts = lowered.preamble, lowered.alone, ending, architecture, kept and sorted(kept)
    with rules.enforced(lowered, always=True):
        path = store.entry(store.digest(_identity(), *parts), ".cubin", build)
    log, _, code = path.read_bytes().partition(b"\0")
    return code, log.decode()


def _mending(
    lowered: Lowered,
    ending: str,
    architecture: str,
    kept: frozenset[int] | None,
    written: Sequence[str],
    block: tuple[int, ...],
) -> tuple[bytes, str]:
    marked = lowered.alone if kept == frozenset() else adapt.with_steps(lowered.alone, kept)
    preamble, text, places = lowered.preamble, marked, set[tuple[str | None, int | None]]()
    is_renumbered = bool(block) and adapt.has_matrices(lowered.text)
    for name, answer in (("has_steps", bool(kept)), ("is_renumbered", is_renumbered)):
        ending = f"bool __wb::cuda::{name}() {{ return {int(answer)}; }}\n{ending}"
    for _ in range(_MAX_MENDS):
        adapted = adapt.source(text, is_probe=kept is None)
        unit = f'namespace __msl {{\n{adapted}\n#line 1 "<generated>"\n{ending}\n}}\n'
        code, assembly, log = nvrtc.translate(preamble, unit, architecture)
        if _RESTRICT in ending and ptx.takes_as_constant(assembly, written):
            ending = ending.replace(_RESTRICT, "")
            continue
        if code and KERNEL in ending and architecture.startswith("sm_"):
            better = adapt.ptx(optimise.optimised(assembly, architecture, block, is_renumbered))
            return (code, log) if better == assembly else _assembled(better, architecture, log)
        if code or "too much shared data" in log:
            return code, log
        found = {(d.file, d.line) for d in diagnostics.parse(log) if '"?" operation' in d.message}
        if found <= places:
            break
        places |= found
        preamble, text = (conditionals.mend(t, places) for t in (lowered.preamble, marked))
    if "__wb_printf_needs_the_cpu" in log:
        raise _printing(lowered)
    raise diagnostics.compile_error(log, lowered.source)


def _assembled(assembly: str, architecture: str, first_log: str) -> tuple[bytes, str]:
    """Threadgroup memory is counted as it was before any padding for alignment."""
    code, log = nvrtc.assemble(assembly, architecture)
    shared = " ".join(re.findall(r"\d+ bytes smem", first_log))
    return code, re.sub(r"\d+ bytes smem", "", log) + f"\n{shared}"


def _printing(lowered: Lowered) -> CompileError:
    calls = [t for t in tokenize(lowered.text) if re.fullmatch(r"printf|log_[a-z]+", t.text)]
    file, line = (calls[0].file, calls[0].line) if calls else (None, None)
    excerpt = diagnostics.excerpt(lowered.source, file, line, "", None) if file and line else ""
    hint = 'To print from a kernel, use --device cpu (device="cpu").'
    return CompileError("printf does not run on cuda", file, line, excerpt, hint)


@cache
def _identity() -> str:
    folders = Path(__file__).parent, toolchain.LIBRARY
    return store.digest(nvrtcVersion()[1:], *map(store.fingerprint, folders))

"""Compiles lowered Metal with NVRTC. It needs no card."""

import io
import os
import re
import struct
import tempfile
import threading
from contextlib import closing
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from cuda.bindings import nvrtc
from cuda.core import Program, ProgramOptions

from workbench.core import cache as store
from workbench.core.launch import Constants, Parameter, Source, round_up
from workbench.engines.cuda import adapt, conditionals
from workbench.errors import CompileError
from workbench.msl import diagnostics, toolchain
from workbench.msl.lint import rules
from workbench.msl.lowering.lower import Lowered, lower
from workbench.msl.tokens import tokenize

INCLUDE = Path(__file__).with_name("include")
KERNEL = "__wb_kernel"

# How an argument is passed. A positive number is the size of its bytes, in the launch itself.
POINTER, RESTRICTED = 0, -1

_REGISTER_FILE = 65536
_MAX_MENDS = 8
# Unused names, a repeated const, statements after a return, and narrowing in braces.
_HARMLESS = [177, 550, 83, 111, 2361]
_DESIGNATOR = re.compile(r"[{,]\s*\.[A-Za-z_]")  # clang takes `{.x = 1}` in any version.
_LABEL = b"\1reflection\0"  # As in engine.h.

_precompiling = threading.Lock()


class Variant(NamedTuple):
    """All else that machine code depends on."""

    architecture: str  # Such as "sm_90".
    passing: tuple[int, ...]
    shape: str = "whole"
    threads: int = 0  # A threadgroup size that it must leave enough registers for.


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


def binary(lowered: Lowered, variant: Variant) -> Binary:
    """Its cubin is empty if the kernel needs more shared memory than CUDA has."""
    cubin, log = _compile(lowered, _kernel(variant), variant.architecture)

    def figure(pattern: str) -> int:
        return max((int(number, 0) for number in re.findall(pattern, log)), default=0)

    shared = figure(r"(\d+) bytes smem") or figure(r"too much shared data \((0x\w+)")
    return Binary(
        cubin, figure(r"Used (\d+) registers"), figure(r"(\d+) bytes spill stores"), shared
    )


def _kernel(variant: Variant) -> str:
    declared = ["const __wb::Piece piece", "const __wb::Offsets offsets"]
    addresses = []
    for index, passing in enumerate(variant.passing):
        if passing > 0:
            declared.append(f"const __grid_constant__ __wb::Inline<{passing}> a{index}")
        else:
            declared.append(f"void* {'__restrict__ ' * (passing == RESTRICTED)}a{index}")
        addresses.append(f"(void*){'&' * (passing > 0)}a{index}, ")
    bounds = f"__launch_bounds__({variant.threads})" if variant.threads else ""
    return (
        f'extern "C" __global__ void {bounds} {KERNEL}({", ".join(declared)}) {{\n'
        f"  void* const buffers[] = {{{''.join(addresses)}nullptr}};\n"
        f"  __wb::run<__wb_entry, __wb::Shape::{variant.shape}>(piece, offsets, buffers);\n}}"
    )


def _compile(lowered: Lowered, ending: str, architecture: str) -> tuple[bytes, str]:
    """The code, and what the compiler said."""

    def build(path: Path) -> None:
        code, log = _mending(lowered, ending, architecture)
        path.write_bytes(log.encode().replace(b"\0", b"") + b"\0" + code)

    key = store.digest(_identity(), lowered.preamble, lowered.text, ending, architecture)
    with rules.enforced(lowered, always=True):
        log, _, code = store.entry(key, ".cubin", build).read_bytes().partition(b"\0")
    return code, log.decode()


def _mending(lowered: Lowered, ending: str, architecture: str) -> tuple[bytes, str]:
    preamble, text, places = lowered.preamble, lowered.text, set[tuple[str | None, int | None]]()
    for _ in range(_MAX_MENDS):
        unit = f'namespace __msl {{\n{adapt.source(text)}\n#line 1 "<generated>"\n{ending}\n}}\n'
        code, log = _nvrtc(preamble, unit, architecture)
        if code or "too much shared data" in log:
            return code, log
        found = {(d.file, d.line) for d in diagnostics.parse(log) if '"?" operation' in d.message}
        if found <= places:
            break
        places |= found
        preamble, text = (conditionals.mend(t, places) for t in (lowered.preamble, lowered.text))
    if "__wb_printf_needs_the_cpu" in log:
        raise _printing(lowered)
    raise diagnostics.compile_error(log, lowered.source)


def _printing(lowered: Lowered) -> CompileError:
    calls = [t for t in tokenize(lowered.text) if re.fullmatch(r"printf|log_[a-z]+", t.text)]
    file, line = (calls[0].file, calls[0].line) if calls else (None, None)
    excerpt = diagnostics.excerpt(lowered.source, file, line, "", None) if file and line else ""
    hint = 'To print from a kernel, use --device cpu (device="cpu").'
    return CompileError("printf does not run on cuda", file, line, excerpt, hint)


def _nvrtc(preamble: str, unit: str, architecture: str) -> tuple[bytes, str]:
    """The code, which is empty after an error, and the log."""
    first = f'#include "engine.h"\nnamespace __msl {{\n{preamble}\n}}\n'
    header = store.entry(store.digest(first), ".h", lambda path: path.write_text(first, "utf-8"))
    # Precompiled headers halve the time, but they belong to a process and serve one thread.
    precompile = nvrtc.nvrtcVersion()[1:] >= (12, 8) and _precompiling.acquire(blocking=False)
    log = io.StringIO()
    try:
        options = ProgramOptions(
            arch=architecture,
            std="c++20" if _DESIGNATOR.search(unit) else "c++17",
            device_as_default_execution_space=True,
            include_path=[str(header.parent), str(INCLUDE), str(toolchain.LIBRARY)],
            ptxas_options="-v",
            diag_suppress=_HARMLESS,
            pch=precompile,
            pch_dir=_scratch(os.getpid()).name if precompile else None,
        )
        with closing(Program(f'#include "{header.name}"\n{unit}', "c++", options)) as program:
            cubin = bytes(program.compile("cubin", logs=log).code)
            ptx = b" " * nvrtc.nvrtcGetPTXSize(program.handle)[1]
            nvrtc.nvrtcGetPTX(program.handle, ptx)
        if (mended := adapt.ptx(ptx.decode())) != ptx.decode():
            registers = re.findall(r"Used (\d+) registers", log.getvalue())
            cubin = _assemble(mended, architecture, max(map(int, registers), default=255))
        return cubin, log.getvalue()
    except Exception as error:  # cuda-core's class for this is private.
        if "NVRTC_ERROR" not in str(error):
            raise
        return b"", str(error).partition("compilation log:")[2] or str(error)
    finally:
        if precompile:
            _precompiling.release()


def _assemble(ptx: str, architecture: str, registers: int) -> bytes:
    options = ProgramOptions(arch=architecture, max_register_count=min(255, round_up(registers, 8)))
    with closing(Program(ptx.rstrip("\0"), "ptx", options)) as program:
        return bytes(program.compile("cubin").code)


@cache
def _scratch(process: int) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix=f"workbench-{process}-")


@cache
def _identity() -> str:
    folders = Path(__file__).parent, toolchain.LIBRARY
    return store.digest(nvrtc.nvrtcVersion()[1:], *map(store.fingerprint, folders))

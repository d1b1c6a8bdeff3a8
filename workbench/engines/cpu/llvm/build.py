"""The steps from lowered text to a library: clang's front end, then its optimiser and a linker."""

import platform
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from workbench.core import cache as store
from workbench.core import deadline
from workbench.engines.cpu.llvm import long_code, masks, vectoriser
from workbench.engines.cpu.llvm.ir import Module
from workbench.errors import CompileError
from workbench.msl import toolchain
from workbench.msl.diagnostics import compile_error
from workbench.msl.lowering.lower import Lowered

FOLDER = Path(__file__).parents[1]  # The engine's.

_HEADERS = '#include "target.h"\n#include "engine.h"\n#include "metal.h"\n'
_COMMON = "-fPIC", "-fno-stack-protector", "-ffp-contract=on"
_FRONT_END = (
    "-O2",
    # The driver would drop it for macOS, and a huge frame could then step over a stack's guard.
    "-Xclang",
    "-fstack-clash-protection",
    "-fno-discard-value-names",
    "-Xclang",
    "-disable-llvm-passes",
    # A GPU compiler does not punish these, and kernels that work there rely on it.
    "-fwrapv",
    "-fno-wrapv-pointer",
    "-fno-strict-aliasing",
    "-fno-finite-loops",
    "-fno-strict-return",
    "-fno-strict-float-cast-overflow",
    "-fno-delete-null-pointer-checks",
    "-Xclang",
    "-no-enable-noundef-analysis",
    # Endless recursion is then a stack overflow, and not an endless loop.
    "-fno-optimize-sibling-calls",
    f"-I{FOLDER / 'include'}",
)
# Without them, the order of a function's blocks is plainly that of its text.
_NO_SCOPES = "-Xclang", "-disable-lifetime-markers"
_AS_TEXT = "-fno-discard-value-names", "-S", "-emit-llvm"
# These passes assume that an index does not wrap, and check it wrongly. See vectoriser.py.
_UNSOUND = "-mllvm", "-opt-disable=loop-distribute,loop-load-elim"
_SCALAR = "-mllvm", f"{_UNSOUND[1]},loop-vectorize"
# LLVM's name for the inliner and all the simplification that it drives.
_ALREADY_SIMPLE = "-mllvm", "-opt-disable=inliner-ml-advisor-release"


class Target(NamedTuple):
    """A machine to compile for."""

    triple: str
    cpu: str

    @property
    def flags(self) -> tuple[str, ...]:
        tuning = "-march=" if self.is_x86 else "-mcpu="
        # The macro is there to change the keys of what is built with these flags.
        return f"--target={self.triple}", tuning + self.cpu, *_COMMON, f"-D__WB_BUILD={_identity()}"

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_apple(self) -> bool:
        return "apple" in self.triple


HOST = Target(
    f"{platform.machine()}-" + ("apple-macos13" if sys.platform == "darwin" else "linux-gnu"),
    "native",
)


@cache
def processor() -> dict[str, str]:
    """What tells this kind of processor from others; ``model name`` is for people."""
    if sys.platform == "darwin":
        command = "/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"
        return {
            "model name": subprocess.run(command, capture_output=True, text=True).stdout.strip()
        }
    wanted = "model name|flags|Features|CPU implementer|CPU part"
    try:
        return dict(re.findall(rf"^({wanted})\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M))
    except OSError:
        return {"node": platform.node()}


@cache
def _identity() -> str:
    return store.digest(toolchain.identity(), store.fingerprint(FOLDER / "include"), processor())


def _key(*parts: object) -> str:
    return store.digest(store.fingerprint(FOLDER), *parts)


def translate(
    lowered: Lowered, flags: Sequence[str] = (), target: Target = HOST, scopes: bool = False
) -> Module:
    """The kernel as LLVM's unoptimised code, with every way to launch it."""
    options = *toolchain.LANGUAGE, *target.flags, *_FRONT_END, *flags
    text = f'{lowered.text}\n#include "launchers.h"\n'

    def compile() -> str:
        try:
            header = toolchain.precompiled(_HEADERS + lowered.preamble, options)
            command = "clang", *options, "-include-pch", str(header), "-S", "-emit-llvm"
            command += () if scopes else _NO_SCOPES
            return toolchain.zig(*command, "-x", "c++", "-", "-o", "-", stdin=text)
        except toolchain.ToolError as error:
            raise compile_error(error.log, lowered.source) from None

    return Module(store.text(store.digest("ir", options, scopes, lowered.preamble, text), compile))


def simplify(module: Module, target: Target = HOST) -> Module:
    """With calls inlined and variables in registers, and short loops unrolled."""
    unrolling = "threshold=400", "runtime=0", "allow-partial=0", "allow-peeling=0"
    options = ["-O1", "-funroll-loops", *_SCALAR, *long_code.simplification(module), *_AS_TEXT]
    options += (word for setting in unrolling for word in ("-mllvm", f"-unroll-{setting}"))
    command = "clang", *target.flags, *options, "-x", "ir", "-", "-o", "-"
    return Module(toolchain.zig(*command, stdin=str(module)))


def assemble(module: Module, path: Path, optimisation: str = "-O3", target: Target = HOST) -> None:
    """Write the module's object code. Loops are vectorised only at ``-O3``."""
    command = "clang", *target.flags, optimisation, *long_code.simplification(module), "-xir", "-"
    if vectorises := optimisation == "-O3":
        # The first half of link-time optimisation stops just short of the vectoriser.
        half = "-flto=thin", *_AS_TEXT, "-o", "-"
        module = Module(toolchain.zig(*command, *half, stdin=str(module)))
    command += (*long_code.tame(module), "-o", str(path))
    if not (vectorises and _vectorise(module, command, path)):
        toolchain.zig(*command, "-c", *_SCALAR, stdin=str(module))


def _vectorise(module: Module, command: Sequence[str], path: Path) -> bool:
    """Whether the object code that ``command`` wrote to ``path`` can be trusted."""
    vectoriser.hide_wrapping(module)
    has_masks = masks.may_be_slow(module)
    options = *_UNSOUND, *_ALREADY_SIMPLE, *(_AS_TEXT if has_masks else ["-c"])
    # A few passes run first, so look at what the vectoriser was really given.
    shown = "-fno-discard-value-names", "-mllvm", "-print-before=loop-vectorize"
    given = toolchain.log(*command, *options, *shown, stdin=str(module))
    if any(map(vectoriser.wrapping_steps, Module(given).functions.values())):
        return False
    if has_masks:
        module = Module(path.read_text("utf-8"))
        for function in module.functions.values():
            masks.bypass(function)
        toolchain.zig(*command, "-c", "-Xclang", "-disable-llvm-passes", stdin=str(module))
    return True


def library(
    key: object,
    make: Callable[[], Module],
    objects: Sequence[Path] = (),
    optimisation: str = "-O3",
    target: Target = HOST,
) -> Path:
    """A library of the module that ``make`` returns, which is called only if ``key`` is new."""

    def build(path: Path) -> None:
        code = path.with_suffix(".o")
        try:
            assemble(make(), code, optimisation, target)
            _link([code, native(FOLDER / "runtime/builtins.cpp", target), *objects], path, target)
        except toolchain.ToolError as error:
            problem = re.search(r"error: (.*)", error.log)
            reason = problem[1] if problem else error.message
            raise CompileError(
                f"the CPU engine cannot compile this: {reason}", log=error.log
            ) from None

    return store.entry(_key(key, target.flags, objects, optimisation), ".so", build)


def native(source: Path, target: Target = HOST) -> Path:
    """The object code of one of the package's own C++ files, which may include the runtime's."""
    folders = FOLDER / "include", FOLDER / "runtime", FOLDER / "instrument"
    options = *toolchain.LANGUAGE, *target.flags, *(f"-I{folder}" for folder in folders)
    options += "-O2", *_SCALAR, "-fno-strict-aliasing", "-fvisibility=hidden", "-c"
    # Or a few bytes more in one function make the checker a fifth slower, on Intel's cores.
    options += "-falign-functions=64", *["-mbranches-within-32B-boundaries"] * target.is_x86
    key = store.digest(source.read_text("utf-8"), [*map(store.fingerprint, folders)], options)

    def build(path: Path) -> None:
        with deadline.paused():
            toolchain.zig("clang", *options, source, "-o", path)

    return store.entry(key, ".o", build)


def runtime(target: Target = HOST) -> Path:
    def build(path: Path) -> None:
        _link([native(FOLDER / "runtime/runtime.cpp", target)], path, target)

    return store.entry(_key("runtime", target.flags), ".so", build)


def _link(objects: Sequence[Path], path: Path, target: Target) -> None:
    """What it leaves undefined, the worker's own libc supplies."""
    if target.is_apple:
        # Zig would otherwise spend half a minute building its own runtimes.
        options = "-dynamic", "-fno-compiler-rt", "-fno-ubsan-rt", "-fallow-shlib-undefined"
        caches = "--cache-dir", path.parent, "--global-cache-dir", path.parent
        command = "build-lib", "-target", "aarch64-macos.13.0", *options, *caches
        toolchain.zig(*command, *objects, f"-femit-bin={path}")
    else:
        toolchain.zig("ld.lld", "-shared", "-Bsymbolic", "--threads=1", *objects, "-o", path)

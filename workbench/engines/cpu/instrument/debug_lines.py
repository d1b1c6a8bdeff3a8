"""Puts a kernel into one function, with every access as it was written, and each on its line."""

import re

from workbench.engines.cpu.llvm import build
from workbench.engines.cpu.llvm.ir import Function, Module
from workbench.engines.cpu.program import Program
from workbench.msl import toolchain

Frame = tuple[str, int]  # A file and a line.

DEBUG = re.compile(r"!dbg (!\d+)")

# clang marks the stores that zero a variable, which tells where each is declared.
_FLAGS = (
    "-gline-tables-only",
    "-gno-key-instructions",
    "-fdebug-compilation-dir=.",
    "-ftrivial-auto-var-init=zero",
)
_ZEROING = re.compile(
    r"  (?:store (.+) \S+, ptr (%\S+), "
    r"|call void @llvm\.memset\S*\(ptr [^%]*(%\S+), i8 0, i64 (\d+))"
    r".*(!dbg !\d+).*!annotation"
)
_OWN_FOLDERS = str(toolchain.LIBRARY), str(build.FOLDER)
_FIELD = re.compile(r'(\w+): (!?\d+|"[^"]*")')


def flatten(program: Program) -> tuple[Module, list[Function]]:
    """The module, and the user's functions in it: the kernel, then any that stay apart."""
    module = program.translate(_FLAGS)
    for function in module.functions.values():
        function.lines = [_prepare(module, line) for line in function.lines]
    module.add("declare void @__wb_unset(ptr, i64)")
    return program.flatten(module)


def _prepare(module: Module, line: str) -> str:
    if "!annotation" in line and (zeroing := _ZEROING.match(line)):
        type, scalar, aggregate, size, debug = zeroing.groups()
        size = size or module.layout(type)[0]
        return f"  call void @__wb_unset(ptr {scalar or aggregate}, i64 {size}), {debug}"
    # Hidden from `define_behaviour`, which would weaken the alignments that are to be checked.
    return line.replace(" align ", " align  ") if "%retval = " not in line else line


class Places:
    """Reads the debug lines of a flattened module."""

    def __init__(self, module: Module, preamble: str) -> None:
        self._nodes = dict(line.split(" = ", 1) for line in module.rest if line[0] == "!")
        self._hidden = {"<generated>", *re.findall(r'^#(?:line)? \d+ "(.*)"', preamble, re.M)}
        self._frames: dict[str, tuple[Frame, ...]] = {}

    def frames(self, location: str) -> tuple[Frame, ...]:
        """The line of a ``!dbg``, then its callers'. Not the library's, or the preamble's."""
        if location not in self._frames:
            fields = self._fields(location)
            name = self._fields(self._fields(fields["scope"])["file"])["filename"][1:-1]
            file, line = unescape(name), int(fields["line"])
            hidden = file in self._hidden or file.startswith(_OWN_FOLDERS)
            own = ((file, line),) if line and not hidden else ()
            outer = self.frames(fields["inlinedAt"]) if "inlinedAt" in fields else ()
            self._frames[location] = own + outer
        return self._frames[location]

    def _fields(self, node: str) -> dict[str, str]:
        return dict(_FIELD.findall(self._nodes[node]))


def unescape(text: str) -> str:
    def byte(match: re.Match[bytes]) -> bytes:
        return b"\\" if match[1] == b"\\" else bytes([int(match[1], 16)])

    return re.sub(rb"\\(\\|[0-9A-F]{2})", byte, text.encode()).decode(errors="replace")

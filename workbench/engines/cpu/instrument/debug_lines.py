"""Tells which lines of the user's text an instruction came from."""

import re

from workbench.engines.cpu.llvm import build
from workbench.engines.cpu.llvm.ir import Instruction, Module
from workbench.engines.cpu.llvm.symbols import unescape
from workbench.engines.listeners import Frame
from workbench.msl import toolchain

FLAGS = "-gline-tables-only", "-gno-key-instructions", "-fdebug-compilation-dir=."

_OWN_FOLDERS = str(toolchain.LIBRARY), str(build.FOLDER)
_FIELD = re.compile(r'(\w+): (!?\d+|"[^"]*")')


def location_of(each: Instruction) -> str:
    found = re.search(r"!dbg (!\d+)", each.metadata)
    return found[1] if found else ""


class Places:
    """Reads the debug lines of a flattened module."""

    def __init__(self, module: Module, preamble: str) -> None:
        self._nodes = dict(line.split(" = ", 1) for line in module.rest if line[0] == "!")
        self._hidden = {"<generated>", *re.findall(r'^#(?:line)? \d+ "(.*)"', preamble, re.M)}
        self._frames: dict[str, tuple[Frame, ...]] = {"": ()}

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

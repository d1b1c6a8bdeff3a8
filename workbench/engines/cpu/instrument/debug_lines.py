"""Tells which lines of the user's text an instruction came from."""

import re

from workbench.engines.cpu.llvm import build
from workbench.engines.cpu.llvm.ir import Instruction, Module
from workbench.engines.cpu.llvm.symbols import unescape
from workbench.engines.listeners import Frame
from workbench.msl import toolchain

FLAGS = "-gline-tables-only", "-gno-key-instructions", "-fdebug-compilation-dir=."

_OWN_FOLDERS = str(toolchain.LIBRARY), str(build.FOLDER)
_FIELD = re.compile(r'(\w+): (?:"([^"]*)"|([^,)]+))')


def location_of(each: Instruction) -> str:
    found = re.search(r"!dbg (!\d+)", each.metadata)
    return found[1] if found else ""


class Places:
    """Reads a module's debug information."""

    def __init__(self, module: Module, preamble: str) -> None:
        self._nodes = dict(line.split(" = ", 1) for line in module.rest if line[0] == "!")
        self._hidden = {"<generated>", *re.findall(r'^#(?:line)? \d+ "(.*)"', preamble, re.M)}
        self._frames: dict[str, tuple[Frame, ...]] = {"": ()}
        self._fields: dict[str, dict[str, str]] = {}

    def frames(self, location: str) -> tuple[Frame, ...]:
        """The line of a ``!dbg``, then its callers'. Not the library's, or the preamble's."""
        if location not in self._frames:
            fields = self.fields(location)
            file, line = self.fields(fields["scope"])["file"], int(fields["line"])
            own = ((self.file(file), line),) if line and not self.is_hidden(file) else ()
            self._frames[location] = own + self.frames(fields.get("inlinedAt", ""))
        return self._frames[location]

    def file(self, node: str) -> str:
        return self.fields(node).get("filename", "<generated>")

    def is_hidden(self, node: str) -> bool:
        """Whether this file is not the user's."""
        return (file := self.file(node)) in self._hidden or file.startswith(_OWN_FOLDERS)

    def fields(self, node: str) -> dict[str, str]:
        if node not in self._fields:
            found = _FIELD.findall(self._nodes.get(node, ""))
            self._fields[node] = {key: word or unescape(text) for key, text, word in found}
        return self._fields[node]

    def items(self, node: str | None) -> list[str]:
        """The nodes in a list."""
        return re.findall(r"!\d+", self._nodes.get(node or "", ""))

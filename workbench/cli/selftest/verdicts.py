"""Cases that hold `wb.lint`'s verdicts against Apple's compiler, wherever that is the device's.

``verdicts.metal`` is a header and then topics. Each paragraph of a topic is a small file, under a
line such as ``// valid: NAME``, ``// refused: NAME`` or ``// from 4.1: NAME``.
"""

import re

import workbench as wb
from workbench.cli.selftest.checks import REGISTERED, Case, Check, Checks, metal
from workbench.errors import CompileError
from workbench.msl import versions
from workbench.msl.includes import source_of
from workbench.msl.lint import verdict

_PARAGRAPH = re.compile(r"^// (valid|refused|from ([\d.]+)): (.*)\n((?:.+\n)+)", re.MULTILINE)
_A_KERNEL = "kernel void other() {}\n"  # `wb.compile` refuses a file with none.


def topic(device: str, header: str, text: str) -> Checks:
    usual = versions.chosen() or versions.of_system()
    for kind, first, name, code in _PARAGRAPH.findall(text):
        expected = {usual: kind == "valid"}
        if first:
            before = versions.VERSIONS[versions.VERSIONS.index(first) - 1]
            expected = {before: False, first: True}
        for version, is_valid in expected.items():
            if device != "metal" or version <= versions.of_system():
                said = _refusal(device, header + code + _A_KERNEL, version)
                wrong = said if is_valid else "" if said else "accepted, and should be refused"
                yield Check(f"{name}, in Metal {version}", wrong)


def _refusal(device: str, text: str, version: str) -> str:
    """What the judge has against the text, or ""."""
    if device != "metal":
        errors = verdict.judge(source_of(text, "source", (), (), "safe", {}, version)).errors
        return "; ".join(f"line {error.line}: {error.message}" for error in errors)
    try:
        wb.compile(text, metal=version, device=device)
    except CompileError as error:
        return f"line {error.line}: {error.message}"
    return ""


_HEADER, *_parts = re.split(r"^// topic: (.*)$", metal("verdicts"), flags=re.MULTILINE)
for _name, _text in zip(_parts[::2], _parts[1::2], strict=True):
    REGISTERED.append(Case(f"verdicts/{_name}", topic, (_HEADER, _text)))

"""Reads what clang, Apple's compiler or NVRTC said, and puts it at the user's own line."""

import difflib
import re
from dataclasses import dataclass, field
from pathlib import Path

from workbench.core.launch import Source
from workbench.errors import CompileError
from workbench.msl import hints, includes
from workbench.msl.tokens import tokenize
from workbench.msl.toolchain import LIBRARY

_HEAD = re.compile(
    r"(?:(?P<file>.+?)(?::(?P<line>\d+)(?::\d+)?|\((?P<row>\d+)\)): |[\w.-]+: )?"
    r"(?:fatal |catastrophic )?(?P<level>error|warning|note)(?: #[\w-]+)?: (?P<message>.*)"
)
_NVRTC_CONTEXT = re.compile(r"(?:instantiation|generation) of .* at line (\d+)(?: of (.+?))?\s*$")
_CARET = re.compile(r"(?:[ \t~]*[ \t])?(~*\^~*)[ ~^]*")
_SPACES = {"1": "device", "2": "constant", "3": "threadgroup"}
_WIDTH = 120
# The compiler's spelling of what lowering and the library wrote, and Metal's.
_SPELLINGS = [
    (r"__WB_(DEVICE|CONSTANT|THREADGROUP)_SPACE", lambda m: m[1].lower()),
    (r"__attribute__\(\(address_space\(([123])\)\)\)", lambda m: _SPACES[m[1]]),
    (r"address space '([123])'", lambda m: f"address space '{_SPACES[m[1]]}'"),
    (r"generic address space", "address space 'thread'"),
    (r"\bconst constant\b", "constant"),
    (r"\b__msl::|\b__wb::|__overload\d+", ""),
    (r"\b_Float16\b", "half"),
    (r"\b__bf16\b", "bfloat"),
    (r"\b(?:metal::)?(?:__types::)?vec<(?:(u)nsigned )?(\w+) ?\[(\d)\], true>", r"packed_\1\2\3"),
    (
        r"\b(?:metal::)?(?:__types::)?vec<(?:(u)nsigned )?(\w+)(?:, | ?\[)(\d)\]?"
        r"(?:, (?:\(default\) )?false)?>",
        r"\1\2\3",
    ),
    (r"\bconstant (\w+) const\b", r"constant \1"),
    (r"'([^']*)' \(aka '\1'\)", r"'\1'"),
    (r" \[-W[\w,+=-]+\]$", ""),
]


@dataclass
class Diagnostic:
    level: str
    message: str
    file: str | None
    line: int | None
    seen: str = ""  # The line as the compiler saw it.
    span: tuple[int, int] | None = None  # What it marked there.
    notes: list["Diagnostic"] = field(default_factory=list)


def parse(log: str) -> list[Diagnostic]:
    """The errors and warnings of a log, each with its notes."""
    found: list[Diagnostic] = []
    last, previous = None, ""
    for text in log.splitlines():
        if not text.startswith(" ") and (head := _HEAD.fullmatch(text[:4000])):
            number = int(head["line"] or head["row"] or 0) or None
            last = Diagnostic(head["level"], respell(head["message"]), head["file"], number)
            (found[-1].notes if last.level == "note" and found else found).append(last)
        elif last and last.span is None and (caret := _CARET.fullmatch(text)):
            last.seen, last.span = previous, caret.span(1)
        elif last and (context := _NVRTC_CONTEXT.search(text[:4000])):
            file = context[2] or last.file
            found[-1].notes.append(Diagnostic("note", "requested here", file, int(context[1])))
        previous = text
    return found


def compile_error(log: str, source: Source) -> CompileError:
    """The first error of a compiler's log."""
    errors = [found for found in parse(log) if found.level == "error"]
    if not errors:
        return CompileError(log.strip()[:2000] or "the compiler failed and said nothing", log=log)
    return error_from(errors[0], source, log)


def error_from(found: Diagnostic, source: Source, log: str) -> CompileError:
    place = found
    if not is_users(found.file):
        # Inside a template of the library, the line to mend is the one that called for it.
        callers = (n for n in found.notes if is_users(n.file) and "candidate" not in n.message)
        place = next(callers, found)
    file, line = place.file, place.line
    if file == "<generated>":
        # The function around a body closes right after the body's last line.
        text = dict(source.texts).get("source", "").rstrip()
        at_end = "expected" in found.message and text
        file, line = ("source", text.count("\n") + 1) if at_end else (None, None)
    elif file is not None and not is_users(file) and not Path(file).is_file():
        file, line = None, None
    shown = excerpt(source, file, line, place.seen, place.span) if file and line else ""
    context = [note.message for note in found.notes]
    own = line_of(source, file, line) if file and line else None
    message = hints.reword(found.message)
    marked = place.seen[slice(*place.span)] if place.span else ""
    hint = hints.hint(message, source, own or "", context, marked)
    at = column(source, file, line, place.seen, place.span) if file and line else None
    given = dict(source.texts).get(file or "")
    return CompileError(message, file, line, shown, hint, log, given, at)


def is_users(file: str | None) -> bool:
    """Whether the user wrote this file, and not MLX, Apple or the workbench."""
    if file is None or "/" not in file:
        return file in ("source", "header", "defines")
    is_ours = file.startswith(str(LIBRARY.parents[1])) and not file.endswith(".metal")
    return not (is_ours or "mlx/backend/metal/kernels/" in file or file.startswith("/System/"))


def is_judged(file: str, source: Source) -> bool:
    """Whether `lint` speaks of this file: any that it is given, but not MLX's installed headers."""
    is_given = file in dict(source.texts[:1])
    return is_given or not file.startswith(("<generated>", includes.MLX_INCLUDE))


def column(source: Source, file: str, line: int, seen: str, span: tuple[int, int] | None) -> int:
    """Where `excerpt` starts its mark, counting characters from 1."""
    text = line_of(source, file, line) or ""
    found = span and _align(seen, span, text)
    return 1 + (found[0] if found else len(text) - len(text.lstrip()))


def excerpt(source: Source, file: str, line: int, seen: str, span: tuple[int, int] | None) -> str:
    """The user's line, marked where ``span`` marks ``seen``, which is that line once expanded."""
    text = line_of(source, file, line)
    if text is None or not text.strip():
        return ""
    text = text.expandtabs(4).rstrip()
    start, end = (span and _align(seen, span, text)) or (len(text) - len(text.lstrip()), len(text))
    if len(text) > _WIDTH:
        cut = max(0, start - _WIDTH // 2)
        text, start, end = text[cut : cut + _WIDTH], start - cut, min(end - cut, _WIDTH)
    margin = f"  {line} | "
    return f"{margin}{text}\n{'| ':>{len(margin)}}{' ' * start}^{'~' * (end - start - 1)}"


def line_of(source: Source, file: str, line: int) -> str | None:
    defines = "\n".join(f"#define {name} {value}" for name, value in source.defines)
    text = defines if file == "defines" else includes.text_of(source, file)
    lines = text.split("\n")
    return lines[line - 1] if 0 < line <= len(lines) else None


def _align(seen: str, span: tuple[int, int], text: str) -> tuple[int, int] | None:
    """The span of ``text`` whose tokens match those that ``span`` covers in ``seen``."""
    theirs, ours = (tokenize(line.replace("#", " ")[:4000]) for line in (seen, text))
    if not theirs or not ours:
        return None
    marked = [i for i, t in enumerate(theirs) if t.end > span[0] and t.start < span[1]]
    if not marked and span[0] >= theirs[-1].end:  # Something is missing at the end.
        return ours[-1].end, ours[-1].end + 1
    marked = marked or [next(i for i, t in enumerate(theirs) if t.start >= span[0])]
    matcher = difflib.SequenceMatcher(None, [t.text for t in theirs], [t.text for t in ours], False)
    covered: list[int] = []
    for operation, a, b, c, d in matcher.get_opcodes():
        hits = [i for i in marked if a <= i < b]
        if operation == "equal":
            covered += [i - a + c for i in hits]
        elif hits:
            covered += range(c, d)
    return (ours[covered[0]].start, ours[covered[-1]].end) if covered else None


def respell(message: str) -> str:
    for pattern, spelling in _SPELLINGS:
        message = re.sub(pattern, spelling, message)  # type: ignore[call-overload]
    return message

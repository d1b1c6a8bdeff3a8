"""Reads Metal files and what they include, with no compiler."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import mlx.core as mx

from workbench.core.cache import digest
from workbench.core.launch import Source
from workbench.errors import CompileError, LaunchError
from workbench.msl.tokens import functions, is_whole_file, line_mark, tokenize

MAX_BYTES = 4 << 20  # Of one text.
MAX_TOTAL_BYTES = 64 << 20  # With its includes in place.
MAX_DEPTH = 200  # As in clang.
MLX_INCLUDE = str(Path(mx.__file__).parent / "include")
SYSTEM_INCLUDE = str(Path(__file__).parent / "include" / "system")
PREAMBLE = '#include "mlx/backend/metal/kernels/utils.h"\n'

_COMMENT = re.compile(r'("[^"]*"|<[^>*]*>)|/\*.*?\*/|//.*', re.DOTALL)
_DIRECTIVE = re.compile(r"#\s*(\w*)\s*(.*)", re.DOTALL)
_ASKS_FOR_FILE = re.compile(r'__has_include\s*\(\s*"')
_GUARD = re.compile(r"(?:ifndef |if !\s*defined\b)\s*\(?\s*(\w+)\s*\)?")


class _Directive(NamedTuple):
    word: str
    rest: str
    start: int
    end: int
    file: str  # These two follow `#line`.
    line: int


def clean(text: str, name: str) -> str:
    """The text with no BOM and with plain newlines, if it is text of a size to compile."""
    if not isinstance(text, str):
        raise LaunchError(f"the {name} must be a string of Metal, not {type(text).__name__}.")
    _check_size(len(text), name)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise CompileError("this is not Metal text: it holds a NUL character.", name, line)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return text.encode(errors="replace").decode()


def read(path: Path) -> str:
    """A file's text, from UTF-8, from UTF-16 with a BOM, or else from Latin-1."""
    from bs4.dammit import UnicodeDammit  # Slow to import, and a body never needs it.

    try:
        if path.exists() and not path.is_file():
            raise CompileError(f"cannot read {path}: it is not a file.")
        _check_size(path.stat().st_size, str(path))
        data = path.read_bytes() or b"\n"
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}.") from None
    text = UnicodeDammit(data, user_encodings=["utf-8", "latin-1"]).unicode_markup
    return clean(text or "", str(path))


def text_of(source: Source, file: str) -> str:
    """What was compiled under this name. Empty if a `#line` named a file that is not there."""
    try:
        return dict(source.texts).get(file) or read(Path(file))
    except (CompileError, ValueError):
        return ""


def source_of(
    text: str,
    name: str,
    defines: tuple[tuple[str, str], ...],
    include: Iterable[str],
    math: str,
    known: Mapping[str, str] = {},
    metal: str = "",
) -> Source:
    """The `Source` of a whole file that ``name``, a path or ``"source"``, stands for.

    ``known`` has the texts, by path, of headers that are not to be read again.
    """
    folders = tuple(dict.fromkeys((*include, MLX_INCLUDE)))
    whole = f"{line_mark(1, name)}\n{text}\n"
    walk = _Walk(folders, known, defines)
    if "include" in text or "import" in text:
        expanded = walk.expand(whole, name, ())
        for path in _companions({name: text, **walk.texts}, known):
            whole += (directive := f'#include "{path}"\n')
            expanded += walk.expand(directive, name, ())
        whole = expanded if walk.texts and not walk.unsure else whole
    stamp = str(time.time_ns()) if walk.unsure else ""
    texts = (name, text), *walk.texts.items()
    return Source(whole, texts, defines, folders, math, False, stamp, metal)


def _companions(texts: Mapping[str, str], known: Mapping[str, str]) -> Iterator[str]:
    """Each `x.metal` that defines what is used of an included `x.h`, and that Xcode would link."""
    own = {path: text for path, text in texts.items() if not path.startswith(MLX_INCLUDE)}
    for header in (path for path in own if path.endswith(".h")):
        path = os.path.realpath(Path(header).with_suffix(".metal"))
        if path in texts or not (path in known or Path(path).is_file()):
            continue
        with suppress(CompileError):  # It cannot be read, and may not be needed.
            text = known[path] if path in known else read(Path(path))
            wanted = functions(text, defined=True) & functions(own[header])
            wanted &= set().union(*(functions(own[other]) for other in own if other != header))
            wanted -= set().union(*(functions(other, defined=True) for other in own.values()))
            if wanted and not is_whole_file(text):
                yield path


def inline(source: Source) -> str:
    """One text for a compiler that has no include path: defines, preamble and includes in place.

    An include that is not found stays as it is. It may be the system's, or under a false `#if`.
    """
    text = PREAMBLE * source.preamble + source.text
    if source.preamble or source.stamp:
        walk = _Walk((*source.include, MLX_INCLUDE), dict(source.texts), source.defines)
        text = walk.expand(text, source.texts[0][0], ())
    return "".join(f"#define {name} {value}\n" for name, value in source.defines) + text


class _Walk:
    """Puts includes in place without evaluating any `#if`.

    A place in the text is known by the branches that enclose it. A guarded file is left out only
    where an earlier copy is sure to have been read.
    """

    def __init__(
        self,
        folders: tuple[str, ...],
        known: Mapping[str, str],
        defines: tuple[tuple[str, str], ...],
    ) -> None:
        self.folders, self.known = folders, known
        self.texts: dict[str, str] = {}
        self.unsure = False  # Whether only a preprocessor can tell which files are meant.
        self.macros = {name: {value} for name, value in defines}
        self.undefined: set[str] = set()
        self.imported: set[str] = set()  # `#import` acts as a `#pragma once` in the file.
        self.included: set[tuple[str, tuple[object, ...]]] = set()
        self.open: list[tuple[str, tuple[object, ...]]] = []
        self.size = 0

    def expand(self, text: str, path: str, branches: tuple[object, ...]) -> str:
        directives, guard = _scan(text, path)
        self.size += max(len(text), 4096)  # Many tiny files cost time too.
        if self.size > MAX_TOTAL_BYTES or len(self.open) > MAX_DEPTH:
            raise CompileError(
                f"the includes come to more than {MAX_TOTAL_BYTES >> 20} MB, or nest more than"
                f" {MAX_DEPTH} deep, at {path}. Give each header a #pragma once."
            )
        self.open.append((path, branches))
        pieces: list[str] = []
        position, floor = 0, len(branches)
        for directive in directives[1:-1] if guard not in (None, "once") else directives:
            word, rest, start, end, file, line = directive
            if word in ("endif", "else") or word.startswith("elif"):
                branches = branches[: max(floor, len(branches) - 1)]
            if word.startswith(("if", "el")):
                branches = (*branches, object())
            elif word == "undef":
                self.undefined.add(rest)
            elif word == "define" and len(parts := rest.split(None, 1)) == 2:
                self.macros.setdefault(parts[0], set()).add(parts[1])

            self.unsure |= word == "include_next" or bool(_ASKS_FOR_FILE.search(rest))
            if word in ("include", "import"):
                new = self._include(directive, path, branches)
            elif (word, rest) == ("pragma", "once"):
                new = ""
            else:  # A false branch hides the marks inside it, so the count starts again here.
                new = text[start:end] if pieces and word.startswith(("endif", "el")) else None
            if new is not None:
                after = line_mark(line + text.count("\n", start, end) + 1, file)
                pieces += [text[position:start], new, "\n", after]
                position = end
        self.open.pop()
        return "".join(pieces) + text[position:]

    def _include(
        self, directive: _Directive, path: str, branches: tuple[object, ...]
    ) -> str | None:
        found = self._find(directive.rest, path)
        if found is None:
            return None
        if found not in self.texts:
            try:
                self.texts[found] = self.known[found] if found in self.known else read(Path(found))
            except CompileError as error:
                return self._fail(directive, error.message, certain=not branches)
        if directive.word == "import":
            self.imported.add(found)
        guard = _scan(self.texts[found], found)[1] or ("once" if found in self.imported else None)
        guarded = guard is not None and guard not in self.undefined
        if guarded and any(
            (found, branches[:n]) in self.included for n in range(len(branches) + 1)
        ):
            return ""
        visits = [index for index, (name, _) in enumerate(self.open) if name == found]
        if guarded and visits:
            return ""
        # A file may include itself on purpose, with macros set to end it.
        if len(visits) > 2 or (
            visits and self.open[visits[-1]][1] == branches and self._bare(visits)
        ):
            names = [name for name, _ in self.open[visits[-1] :]] + [found]
            cycle = " -> ".join(Path(name).name for name in names)
            message = f"include cycle: {cycle}. Put #pragma once at the top of {Path(found).name}."
            return self._fail(directive, message, certain=not branches)
        self.included.add((found, branches))
        body = f"{line_mark(1, found)}\n{self.expand(self.texts[found], found, branches)}\n"
        if guard != "once":
            return body
        macro = f"__wb_once_{digest(found)}"
        return f"#ifndef {macro}\n#define {macro}\n{body}\n#endif"

    def _bare(self, visits: list[int]) -> bool:
        """Whether no file on the way back to the last visit has a guard that ends the cycle."""
        names = [name for name, _ in self.open[visits[-1] :]]
        return all(_scan(self.texts[name], name)[1] is None for name in names if name in self.texts)

    def _find(self, spelling: str, path: str) -> str | None:
        if spelling[:1] not in ('"', "<"):
            values = self.macros.get(spelling, ())
            spelling = next(iter(values)) if len(values) == 1 else ""
            if spelling[:1] not in ('"', "<"):
                self.unsure = True
                return None
        beside = [str(Path(path).parent)] if spelling[0] == '"' and Path(path).is_absolute() else []
        for folder in (*beside, *self.folders, SYSTEM_INCLUDE):
            candidate = os.path.realpath(Path(folder, spelling[1:-1]))
            # `Path.is_file` would raise for a bad name.
            if candidate in self.known or os.path.isfile(candidate):  # noqa: PTH113
                return candidate
        return None

    @staticmethod
    def _fail(directive: _Directive, message: str, certain: bool) -> str:
        if certain:
            raise CompileError(message, directive.file, directive.line)
        return "#error " + re.sub(r"""["'\\\n]|/\*""", " ", message)


@lru_cache(maxsize=256)
def _scan(text: str, path: str) -> tuple[tuple[_Directive, ...], str | None]:
    """The directives, and the guard: ``"once"``, the macro of an enclosing `#ifndef`, or None."""
    if not any(word in text for word in ("include", "import", "once", "endif", "define")):
        return (), None
    tokens = tokenize(text, path, coarse=True)
    directives, depth, closes, once = [], 0, [], False
    for token in tokens:
        if token.kind == "directive":
            plain = _COMMENT.sub(lambda m: m[1] or " ", token.text.replace("\\\n", ""))
            word, rest = _DIRECTIVE.findall(plain.strip())[0]
            directives.append(_Directive(word, rest, token.start, token.end, *token[3:]))
            once |= (word, rest, depth) == ("pragma", "once", 0)
            if depth == 1 and word.startswith(("endif", "el")):
                closes.append(token)
            depth += word.startswith("if") - (word == "endif")
    if once:
        return tuple(directives), "once"
    if len(directives) > 2 and tokens[0].kind == "directive" and closes == tokens[-1:]:
        first, second = directives[:2]
        guard = _GUARD.fullmatch(f"{first.word} {first.rest}")
        if guard and [second.word, *second.rest.split()[:1]] == ["define", guard[1]]:
            return tuple(directives), guard[1]
    return tuple(directives), None


def _check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise CompileError(
            f"{name} is {size / 2**20:.1f} MB, but the most is {MAX_BYTES >> 20} MB."
            " Pass large tables as arrays."
        )

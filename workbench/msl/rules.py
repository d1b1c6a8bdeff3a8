"""Holds Metal to those of Apple's rules that need types, by asking clang for a second opinion."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from workbench import cache
from workbench.errors import CompileError
from workbench.msl import diagnostics, toolchain
from workbench.msl.diagnostics import Diagnostic
from workbench.msl.lower import Lowered

_LIBRARY = '#include "target.h"\n#include "metal.h"\n'
_POINTER = r"'([^']*[*\]][^']*)'(?: \(aka '([^']*)'\))?"
_CONVERSIONS = re.compile(
    rf"cannot initialize .*?of type {_POINTER} with an [lr]value of type {_POINTER}"
    rf"|assigning {_POINTER} to {_POINTER} changes address space.*"
    rf"|(?:reinterpret|static)_cast from {_POINTER} to {_POINTER} is not allowed"
)
_CAST = re.compile(rf"no matching conversion for C-style cast from {_POINTER} to '(\w+)_pointer'")
_REFERENCE = re.compile(r"binding reference of type '(?!const)[^']*'.* changes address space")
_CALL = re.compile(r"no matching (?:member )?function for call to '(\w+)'")
_WRONG_SPACE = re.compile(
    r"cannot pass pointer to address space '\w+' as a pointer to address space"
    r"|cannot bind reference in address space '\w+' to object in address space"
    r"|cannot deduce a type for '\w+' that would make '[^']*(device|constant|threadgroup)"
)
_SPACE = re.compile(r"\b(device|constant|threadgroup)\b")


@contextmanager
def enforced(lowered: Lowered) -> Iterator[None]:
    """Check while the block compiles. Every engine then gives the same `CompileError`."""
    if toolchain.zig_path() is None:
        yield
        return
    with ThreadPoolExecutor(1) as pool:
        verdict = pool.submit(_check, lowered)
        try:
            yield
        except CompileError as error:
            if not error.log or not (errors := _errors(_log(lowered.preamble, lowered.text))):
                raise
            # With `constant` erased to const, a wrong address space can look like a lost const.
            first, broken = errors[0], verdict.result()
            if broken and (broken.file, broken.line) == (first.file, first.line):
                first = broken
            raise diagnostics.error_from(first, lowered.source, error.log) from None
        if (broken := verdict.result()) is not None:
            raise diagnostics.error_from(broken, lowered.source, "")


def _check(lowered: Lowered) -> Diagnostic | None:
    if "bfloat" in lowered.text:
        for found in diagnostics.parse(_log(lowered.preamble, lowered.text)):
            narrows = re.match("implicit conversion loses.* to .*bfloat", found.message)
            if narrows and diagnostics.is_users(found.file):
                return found
    # Classes know nothing of clang's address spaces, so most errors of this pass mean nothing.
    preamble, text = lowered.marked()
    errors = _errors(_log(f'#include "spaces.h"\n{preamble}', text))
    return next(filter(None, map(_mismatch, errors)), None)


def _errors(log: str) -> list[Diagnostic]:
    return [found for found in diagnostics.parse(log) if found.level == "error"]


def _log(preamble: str, text: str) -> str:
    flags = (*toolchain.LANGUAGE, "-ferror-limit=0")

    def build() -> str:
        allowing = ("-Xclang", "-fallow-pch-with-compiler-errors")
        header = toolchain.precompiled(_LIBRARY + preamble, (*flags, *allowing))
        checking = ("-Wimplicit-float-conversion", "-include-pch", header, "-fsyntax-only")
        return toolchain.complaints("clang", *flags, *allowing, *checking, "-xc++", "-", stdin=text)

    return cache.text(cache.digest("rules", toolchain.identity(), preamble, text), build)


def _mismatch(found: Diagnostic) -> Diagnostic | None:
    """The error, if it is certain to be one address space passed as another."""
    if not diagnostics.is_users(found.file):
        return None
    if match := _CONVERSIONS.fullmatch(found.message):
        first, first_aka, second, second_aka = _pair(match)
        types = first_aka or first, second_aka or second
        is_literal = any("char[" in name for name in types)
        return found if _space(types[0]) != _space(types[1]) and not is_literal else None
    if match := _CAST.fullmatch(found.message):
        found.message = f"cannot cast '{match[1]}' to a pointer in the {match[3]} address space"
        found.notes.clear()
        return found
    if _REFERENCE.match(found.message):
        return found
    if match := _CALL.fullmatch(found.message):
        candidates = [note for note in found.notes if note.message.startswith("candidate")]
        fitting = [note for note in candidates if " provided" not in note.message]
        if fitting and all(
            diagnostics.is_users(note.file)
            and _WRONG_SPACE.search(note.message)
            and "char" not in note.seen
            for note in fitting
        ):
            reason = fitting[0].message.partition(": ")[2]
            found.message = f"cannot call '{match[1]}': {reason}"
            return found
    return None


def _pair(match: re.Match[str]) -> tuple[str, ...]:
    """The four groups of whichever alternative matched."""
    groups = match.groups()
    return next(groups[i : i + 4] for i in range(0, len(groups), 4) if groups[i])


def _space(pointer: str) -> str:
    found = _SPACE.search(pointer)
    return found[1] if found else "thread"

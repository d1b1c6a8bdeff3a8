"""Gets the verdict while an engine compiles, and stops at the errors that no engine runs past."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from workbench.core import deadline
from workbench.errors import CompileError
from workbench.msl import diagnostics, toolchain
from workbench.msl.diagnostics import Diagnostic
from workbench.msl.lint import verdict
from workbench.msl.lowering import pruning
from workbench.msl.lowering.lower import Lowered

_TYPE = re.compile(r"'([^']*)'(?: \(aka '([^']*)'\))?")
_CONVERSION = re.compile(r"cannot initialize|assigning|(reinterpret|static)_cast from")
_CAST = re.compile(r"no matching conversion for C-style cast from (('[^']*').*) to '(\w+)_pointer'")
_REFERENCE = re.compile(r"binding reference of type '(?!const)[^']*'.* changes address space")
_CALL = re.compile(r"no matching (?:member function|function|constructor) for .*? ('[^']*').*")
_CANDIDATE = re.compile(r"candidate(?!.* provided|.*the implicit)")  # Of the right length.
_WRONG_SPACE = re.compile(
    r"cannot pass pointer to address space '\w+' as a pointer to address space"
    r"|cannot bind reference in address space '\w+' to object in address space"
    r"|cannot deduce a type for '\w+' that would make '[^']*(device|constant|threadgroup)"
)
_NARROWING = re.compile("implicit conversion loses.* to .*bfloat")
_SPACE = re.compile(r"\b(device|constant|threadgroup)\b")


@contextmanager
def enforced(lowered: Lowered, always: bool = False) -> Iterator[None]:
    """Check while the block compiles. Every engine then gives the same `CompileError`.

    ``always`` is for a compiler that may accept what clang would not, such as CUDA's own names,
    and that cannot be stopped if a template runs away. Then the check comes first.
    """
    if toolchain.zig_path() is None:
        yield
        return
    with deadline.beside() as submit:
        check = submit(partial(_fatal, lowered, always))
        if always and (broken := check.result()):
            raise diagnostics.error_from(broken, lowered.source, "")
        try:
            yield
        except CompileError as error:
            if not error.log or not (broken := _check(lowered, True)):
                raise
            raise diagnostics.error_from(broken, lowered.source, error.log) from None
        if broken := check.result():
            raise diagnostics.error_from(broken, lowered.source, "")
    if not verdict.of_launch(lowered.source, lowered.entry):
        pruning.remember(lowered.source, lowered.given)


def _fatal(lowered: Lowered, always: bool) -> Diagnostic | None:
    """Of what Apple's compiler refuses, what no engine runs either."""
    errors = verdict.of_launch(lowered.source, lowered.entry)
    if not (errors or always):
        return None
    return _check(lowered, always or "bfloat" in lowered.text)


def _check(lowered: Lowered, erased_too: bool) -> Diagnostic | None:
    # Classes know nothing of clang's address spaces, so most errors of this pass mean nothing.
    lines = {error.line for error in verdict.of_launch(lowered.source, lowered.entry)}
    said = []
    if lines:
        preamble, text = lowered.marked()
        said = diagnostics.parse(toolchain.opinion(f'#include "spaces.h"\n{preamble}', text))
    suspects = (found for found in said if found.level == "error" and found.line in lines)
    mismatch = next(filter(None, map(_mismatch, suspects)), None)
    erased_too = erased_too or any(map(_varies_in_length, said))
    for found in (
        diagnostics.parse(toolchain.opinion(lowered.preamble, lowered.text)) if erased_too else ()
    ):
        narrows = _NARROWING.match(found.message) and diagnostics.is_users(found.file)
        if found.level == "error" or narrows or _varies_in_length(found):
            # With `constant` erased to const, a wrong address space can look like a lost const.
            return mismatch if mismatch and mismatch.line == found.line else found
    return mismatch


def _varies_in_length(found: Diagnostic) -> bool:
    """Apple's compiler can work out a size that reads a const float or vector."""
    is_sized = found.message.startswith("variable length arrays in C++")
    return is_sized and "non-constexpr" not in str([note.message for note in found.notes])


def _mismatch(found: Diagnostic) -> Diagnostic | None:
    """The error, if it is certain to be one address space passed as another."""
    if not diagnostics.is_users(found.file):
        return None
    if _REFERENCE.match(found.message) or (
        _CONVERSION.match(found.message) and _spaces_differ(found.message)
    ):
        return found
    if (match := _CAST.fullmatch(found.message)) and re.search(r"[*\]]", match[1]):
        message = f"cannot cast {match[2]} to a pointer in the {match[3]} address space"
        return replace(found, message=message, notes=[])
    if match := _CALL.fullmatch(found.message):
        if "constructor" in found.message and "cannot bind" in str(found.notes):
            return None  # A copy out of another address space, which Metal allows.
        candidates = [note for note in found.notes if _CANDIDATE.match(note.message)]
        if candidates and all(map(_takes_another_space, candidates)):
            reason = candidates[0].message.partition(": ")[2]
            return replace(found, message=f"cannot call {match[1]}: {reason}")
    return None


def _takes_another_space(note: Diagnostic) -> bool:
    # A string literal is `constant` in Metal, and in no address space here.
    takes_text = re.search(r"\bchar\b", note.seen)
    wrong = _WRONG_SPACE.search(note.message) or _spaces_differ(note.message)
    return diagnostics.is_users(note.file) and bool(wrong) and not takes_text


def _spaces_differ(message: str) -> bool:
    """Whether the message names two pointers or arrays, which are in different address spaces."""
    types = [spelled_out or name for name, spelled_out in _TYPE.findall(message)]
    pointers = [
        name for name in types if name.endswith(("*", "]", "*const")) and "char[" not in name
    ]
    spaces = {found[1] if (found := _SPACE.search(name)) else "thread" for name in pointers}
    return len(pointers) == len(spaces) == 2

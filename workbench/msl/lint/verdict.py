"""What Apple's compiler would say of a text, worked out with clang's front end."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from workbench.core import cache, deadline
from workbench.core.launch import Source
from workbench.errors import CompileError
from workbench.msl import diagnostics, toolchain, versions
from workbench.msl.lint import cures, kernels, language, messages, unjudged
from workbench.msl.lint.dialect import FILE, PREAMBLE, Dialect
from workbench.msl.lowering import entries, pruning, refusals
from workbench.msl.lowering.preprocess import includes_library, parsed, preprocess
from workbench.msl.lowering.syntax import Declaration, Syntax
from workbench.msl.tokens import Token

MAX_ERRORS = 100

_FOLDER = Path(__file__).parent
_BATCH = 350  # Instantiations for one run of clang, which keeps them all in memory.
_RUNS = 2  # At once.
_FLAGS = (
    *(flag for flag in toolchain.LANGUAGE if not flag.startswith("-std=")),
    *("--target=x86_64-linux-gnu", "-cl-std=clc++1.0", "-cl-no-stdinc"),
    *("-ferror-limit=500", "-fno-caret-diagnostics"),
    *("-Wuser-defined-warnings", "-Xclang", "-fallow-pch-with-compiler-errors"),
    *("-Werror=c++11-narrowing", "-Werror=return-mismatch", "-Werror=address-of-temporary"),
    f"-I{_FOLDER / 'include'}",
)


class Verdict(NamedTuple):
    errors: tuple[CompileError, ...] = ()  # In the order of the text.
    kernels: int = 0  # How many were judged, counting each instantiation.
    passed_over: tuple[tuple[str, str], ...] = ()  # Entry points, each with the feature it has.


def of_file(source: Source) -> Verdict:
    """Of every kernel and instantiation. A limit of ours raises a `CompileError` with no line."""
    return _with_cures(source, None)


@lru_cache(maxsize=1024)
def of_launch(source: Source, entry: str) -> tuple[CompileError, ...]:
    """Of the text, but for its other instantiations. Empty where it cannot be judged."""
    try:
        return _with_cures(source, entry).errors if toolchain.zig_path() else ()
    except CompileError:
        return ()


def _with_cures(source: Source, entry: str | None) -> Verdict:
    """An error that another version does not give says so."""
    verdict, version = judge(source, entry), versions.of(source)

    def cured(other: str, errors: Sequence[CompileError]) -> list[CompileError]:
        left = judge(replace(source, metal=other), entry)
        lines = {(error.file, error.line) for error in left.errors}
        # With no kernel judged, an earlier error has hidden the rest.
        return [e for e in errors if (e.file, e.line) not in lines and (left.kernels or not lines)]

    newer = [other for other in versions.VERSIONS if other > version]
    waiting = cured(newer[-1], verdict.errors) if newer and verdict.errors else []
    first: dict[CompileError, str] = {}
    for other in newer:
        if waiting := [error for error in waiting if error not in first]:
            first |= dict.fromkeys(cured(other, waiting), other)
    for error, other in first.items():
        cure = f'Metal {other} accepts this: choose it with --metal {other} (metal="{other}").'
        error.hint = f"{error.hint} {cure}".lstrip()
    return verdict


def judge(source: Source, entry: str | None = None) -> Verdict:
    """By the source's own version. With ``entry``, other instantiations are left out."""
    try:
        preamble, text = preprocess(source)
        syntax = parsed(source, pruning.pruned(source, entry) if entry else text)
        found, dialect = entries.find_kernels(syntax), Dialect(syntax)
    except CompileError as error:
        if error.line is None:
            raise
        return Verdict((error,))
    passed = unjudged.declarations(syntax)
    judged = {name: each for name, each in found.items() if not passed.keys() & set(each)}
    kernels.add_checks(dialect, packs=entry is not None)

    instances = [each.declaration for each in found.values() if each[0] is not each[1]]
    wanted = [each.declaration for name, each in judged.items() if entry in (None, name)]
    wanted = sorted(set(wanted).intersection(instances), key=lambda each: each.start)
    # For a launch on a Mac, the workbench includes the library itself.
    has_library = entry is not None or includes_library(text)
    library = _library(preamble, versions.of(source), has_library)
    count = len(wanted) // _BATCH + 1
    batches = [wanted[first::count] for first in range(count)]  # Neighbours cost much the same.

    def log_of(batch: list[Declaration]) -> str:
        omitted = set(instances).difference(batch).union(passed)
        return _ask(library, dialect.render(omitted), len(batch))

    with deadline.beside(_RUNS) as submit:
        logs = [submit(partial(log_of, batch)) for batch in batches]
        broken = [*refusals.problems(syntax), *language.problems(syntax), *kernels.problems(syntax)]
        problems = [(index, message, list[str]()) for index, message in broken]
        # Past a keyword that is taken for a name, clang cannot make sense of the text.
        if not any(message.endswith(language.NOT_A_NAME) for _, message in broken):
            problems += (each for log in logs for each in messages.problems(log.result(), syntax))

    errors = tuple(_errors(syntax, problems, list(passed), has_library))
    others = (
        (syntax.words[each.name], feature)
        for each, feature in passed.items()
        if unjudged.is_entry(syntax, each)
    )
    return Verdict(errors, len(judged), tuple(others))


def _errors(
    syntax: Syntax,
    problems: list[tuple[int | Token, str, list[str]]],
    passed: list[Declaration],
    has_library: bool,
) -> Iterator[CompileError]:
    """The first of each line, since the others mostly follow from it."""
    source, by_line = syntax.source, dict[object, tuple[Token, str, list[str]]]()
    told = set[str]()
    spans = [range(syntax.tokens[f.start].start, syntax.tokens[f.end - 1].end) for f in passed]
    for at, message, notes in problems:
        token = at if isinstance(at, Token) else syntax.tokens[at]
        if any(token.start in span for span in spans):
            continue
        if token.file == "<generated>":
            # A body's signature has what the body names.
            named = (t for t in syntax.tokens if (t.file, t.text) == ("source", token.text))
            token = next(named, token)
        if diagnostics.is_judged(token.file, source):
            is_name = message.startswith("use of undeclared")  # Each is told of once.
            if not (is_name and message in told):
                by_line.setdefault((token.file, token.line), (token, message, notes))
            told.add(message)
    for token, message, notes in sorted(by_line.values(), key=lambda e: e[0].start)[:MAX_ERRORS]:
        line = diagnostics.line_of(source, token.file, token.line) or ""
        cure = cures.cure(message, source, line, notes)
        if re.search("undeclared|unknown|no template", message) and not has_library:
            cure = "If it is Metal's, add `#include <metal_stdlib>` and `using namespace metal;`."
        yield syntax.error(token, message, cure)


@lru_cache(maxsize=16)
def _library(preamble: str, version: str, has_functions: bool) -> str:
    """All that comes before the user's text."""
    source, ours = Source(preamble, (), metal=version), cache.fingerprint(_FOLDER.parent)
    headers = "types", "checks", *(("functions", "threads", "textures") * has_functions)
    lines = [f"// {ours}", f"#define __METAL_VERSION__ {versions.number(source)}"]
    lines += [f'#include "{header}.h"' for header in headers]

    def build() -> str:
        return Dialect(Syntax(preamble, source)).render().replace(FILE, PREAMBLE)

    mlx = cache.text(cache.digest(ours, version, preamble), build) if preamble else ""
    return "\n".join([*lines, mlx])


def _ask(library: str, text: str, instantiations: int) -> str:
    seconds = toolchain.MAX_FRONT_END_SECONDS + instantiations // 4

    def build() -> str:
        header = toolchain.precompiled(library, _FLAGS, "cl-header")
        command = "clang", *_FLAGS, "-include-pch", str(header), "-fsyntax-only", "-xclcpp", "-"
        return toolchain.complaints(*command, stdin=text, seconds=seconds)

    return cache.text(cache.digest(toolchain.identity(), library, text), build)

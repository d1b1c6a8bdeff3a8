"""Turns a Metal file and one of its kernels into C++, for clang or NVRTC."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import TypeVar

import mlx.core as mx

from workbench.core import cache
from workbench.core.launch import (
    MAX_THREADGROUP_BYTES,
    NO_CONSTANTS,
    TEXTURE_SIZES,
    Constants,
    Launch,
    Parameter,
    Source,
)
from workbench.core.spelling import spelt
from workbench.core.textures import AXES, FORMATS, SIZES, texel_bytes
from workbench.errors import CompileError, LaunchError, WorkbenchWarning, did_you_mean
from workbench.msl import diagnostics, hints, toolchain
from workbench.msl.lowering import constants as function_constants
from workbench.msl.lowering import entries, overloads, probes, pruning, refusals, textures
from workbench.msl.lowering.preprocess import parsed, preprocess
from workbench.msl.lowering.rewrite import Rewritten
from workbench.msl.lowering.syntax import CLASS_KEYS, Declaration, Syntax
from workbench.msl.tokens import line_mark

Mark = TypeVar("Mark")

# Numbered as `Element` in entry.h.
_DTYPES = (
    *(None, mx.bool_, mx.int8, mx.int16, mx.int32, mx.int64),
    *(mx.uint8, mx.uint16, mx.uint32, mx.uint64, mx.float16, mx.bfloat16, mx.float32),
)
_UNASKED = (
    "its results may be wrong. It has one value in braces, or a choice by address space, whose"
    " meaning only clang can tell. Install that with: pip install ziglang"
)
_TABLES = "buffer", "texture", "sampler"
_TABLE_SIZE = 1 << 16  # As in texture_entry.h.


@dataclass(frozen=True)
class Lowered:
    """One kernel as C++. After ``metal.h`` come ``preamble`` and then ``text``."""

    source: Source
    entry: str
    constants: Constants
    given: str = field(repr=False)  # The Metal that it was made from, preprocessed and pruned.
    preamble: str = field(repr=False)  # MLX's, the same for every body; or "".
    text: str = field(repr=False)  # Defines `__wb_entry`: see entry.h.
    buffers: tuple[entries.Declared, ...]  # As declared, also those that a constant leaves out.
    threadgroups: tuple[entries.Declared, ...]
    most_threads: int | None  # In a group, if the kernel says.
    formats: tuple[int, ...] = ()  # Of its textures, once a launch has given them.
    edits: probes.Edits = field(default_factory=dict, repr=False, compare=False)

    @cached_property
    def alone(self) -> str:
        """``text`` without the file's other kernels, for a compiler that is slow to read them."""
        file = _read(self.source, self.given)
        others = file.unnamed.difference(file.kernels[self.entry])
        if self.formats or not others:
            return self.text
        return file.render(file.rewritten, self.entry, self.constants, self.edits, others)[0]

    def parameters(self, words: Sequence[int]) -> tuple[Parameter, ...]:
        """In a launch's order, given the words of ``__wb_entry::reflection``."""
        count, found = (len(words) - 1) // 3, dict[int, Parameter]()
        for name, _, _, _, position in self.buffers:
            number, size, bits = words[1 + position :: count] if position >= 0 else (0, 0, 0)
            if not number:
                continue
            table, slot = divmod(number - 1, _TABLE_SIZE)
            kind = _TABLES[table]
            if other := found.get(number):
                raise CompileError(f"{other.name!r} and {name!r} are both [[{kind}({slot})]]")
            kind = list(AXES)[size] if kind == "texture" else kind
            dtype, pointer, writable = _DTYPES[bits >> 2], bool(bits & 2), bool(bits & 1)
            found[number] = Parameter(name, slot, writable, dtype, size, pointer, kind)
        ordered, texels = (
            [found[number] for number in sorted(found)],
            map(texel_bytes, self.formats),
        )
        ordered = [p._replace(itemsize=next(texels, 1)) if p.kind in AXES else p for p in ordered]
        return (*ordered, *[TEXTURE_SIZES] * any(p.kind in AXES for p in ordered))

    def check_threadgroup_memory(
        self, static_bytes: int, launch: Launch, is_used: Callable[[int], bool]
    ) -> None:
        """Refuse what a Mac would, given the bytes of the kernel's own threadgroup variables.

        ``is_used`` tells whether the optimised code still has one of ``threadgroups``.
        """
        if self.most_threads and (threads := math.prod(launch.threadgroup)) > self.most_threads:
            message = (
                f"{launch.name}: a Mac would refuse groups of {threads} threads, since the kernel"
                f" has [[max_total_threads_per_threadgroup({self.most_threads})]]."
            )
            warnings.warn(message, WorkbenchWarning, stacklevel=1)
        sizes = dict(launch.threadgroup_memory)
        for number, item in enumerate(self.threadgroups):
            if item.slot not in sizes and not item.optional and is_used(number):
                raise LaunchError(
                    f"the parameter {item.name!r} of {launch.name} needs a size."
                    f" Pass {spelt(f'threadgroup_memory={{{item.slot}: bytes}}')}."
                )
        if unknown := sizes.keys() - {item.slot for item in self.threadgroups}:
            raise LaunchError(f"{launch.name} has no [[threadgroup({min(unknown)})]] parameter")
        if (total := static_bytes + sum(sizes.values())) > MAX_THREADGROUP_BYTES:
            message = (
                f"{launch.name} uses {total} bytes of threadgroup memory,"
                f" and Metal allows {MAX_THREADGROUP_BYTES}"
            )
            if static_bytes > MAX_THREADGROUP_BYTES:
                raise CompileError(message, hint=hints.LESS_THREADGROUP_MEMORY)
            raise LaunchError(f"{message}. {hints.LESS_THREADGROUP_MEMORY}")

    def marked(self) -> tuple[str, str]:
        """The preamble and the text with their address spaces kept, for clang to check."""
        file = _read(self.source, self.given)
        text, _ = file.render(file.marked, self.entry, self.constants)
        return _preamble(file.preamble, True), text


def kernel_names(source: Source) -> tuple[str, ...]:
    file = _read(source, pruning.pruned(source))
    return pruning.kernel_names(source) or tuple(file.kernels)


@lru_cache(maxsize=32)
def lower(source: Source, entry: str, constants: Constants = NO_CONSTANTS) -> Lowered:
    if constants and constants[-1][0] == FORMATS:
        plain, formats = lower(source, entry, Constants(constants[:-1])), constants[-1][1]
        text = textures.header(formats) + plain.text.removeprefix(textures.header())
        buffers = *plain.buffers, entries.Declared(SIZES, "constant", -1, False, -1)
        return replace(plain, text=text, buffers=buffers, formats=formats)
    file = _read(source, pruning.pruned(source, entry))
    if entry not in file.kernels:
        raise LaunchError(f"the file has no kernel {entry!r}.{did_you_mean(entry, file.kernels)}")
    edits = file.corrections(entry, constants)
    text, memory = file.render(file.rewritten, entry, constants, edits)
    buffers = tuple(item for item in memory if item.space != "threadgroup")
    threadgroups = tuple(item for item in memory if item.space == "threadgroup")
    preamble = _preamble(file.preamble, False)
    limit = entries.most_threads(file.syntax, file.rewritten.out, file.kernels[entry])
    parts = file.syntax.text, preamble, text, buffers, threadgroups, limit
    return Lowered(source, entry, constants, *parts, edits=edits)


class _File:
    """What the kernels of one file share."""

    def __init__(self, source: Source, text: str) -> None:
        self.preamble, _ = preprocess(source)
        self.syntax = syntax = parsed(source, text)
        refusals.check(syntax)
        self.kernels = entries.find_kernels(syntax)
        self.outer = [found for found in syntax.declarations if not found.owner]
        self.by_name: dict[str, list[Declaration]] = {}
        for found in self.outer:
            if (
                not entries.is_instantiation(syntax, found)
                and syntax.words[found.head + 1] != "namespace"
            ):
                self.by_name.setdefault(syntax.words[found.name], []).append(found)
        self.by_name.pop("", None)

    @cached_property
    def rewritten(self) -> Rewritten:
        rewritten = Rewritten(self.syntax)
        names = rewritten.confusable() - {"operator", *self.kernels}
        if not names or toolchain.zig_path() is None:
            return rewritten
        # A copy, since other threads may be reading this one.
        syntax = copy(self.syntax)
        syntax.words, syntax.tokens = list(syntax.words), list(syntax.tokens)
        overloads.separate(syntax, names, _preamble(self.preamble, True))
        return Rewritten(syntax)

    @cached_property
    def marked(self) -> Rewritten:
        return Rewritten(self.syntax, marked=True)

    @cached_property
    def refused(self) -> dict[Declaration, CompileError]:
        """What needs a Mac, or names something that does. The rest of the file still runs."""
        refused = {}
        for found in self.outer:
            errors = refusals.unsupported(self.syntax, found, self._own)
            if found in self.textured:
                errors = chain(errors, textures.unsupported(self.syntax, found, self._own))
            if error := next(errors, None):
                refused[found] = error
        return self._spread(refused)

    @cached_property
    def textured(self) -> Collection[Declaration]:
        """What uses textures or samplers. Other kernels are compiled without it."""
        return self._spread(dict.fromkeys(textures.users(self.syntax, self.outer, self._own)))

    @cached_property
    def unnamed(self) -> set[Declaration]:
        """The kernels that nothing else depends on."""
        syntax, uses = self.syntax, Counter(self.syntax.words)
        return {
            found
            for _, found in self.kernels.values()
            if uses[syntax.words[found.name]] == 1 and found.start not in syntax.pragmas
        }

    @cached_property
    def _own(self) -> set[str]:
        return _own_names(self.syntax)

    def _spread(self, marked: dict[Declaration, Mark]) -> dict[Declaration, Mark]:
        """With all that names one of these, and so on."""
        grown = bool(marked)
        while grown:
            lost = {
                name: marked[named[0]]
                for name, named in self.by_name.items()
                if all(found in marked for found in named)
            }
            grown = False
            for found in self.outer:
                if found not in marked and (used := sorted(self._names(found) & lost.keys())):
                    marked[found], grown = lost[used[0]], True
        return marked

    def corrections(self, entry: str, constants: Constants) -> probes.Edits:
        def ask(edits: probes.Edits, marked: bool) -> list[diagnostics.Diagnostic]:
            if toolchain.zig_path() is None:
                warnings.warn(f"{entry}: {_UNASKED}", WorkbenchWarning, stacklevel=1)
                return []
            rewritten = self.marked if marked else self.rewritten
            return self._opinion(self.render(rewritten, entry, constants, edits)[0], marked)

        reached = self._reached(self.kernels[entry], *self.by_name.get("operator", ()))
        return probes.corrections(self.rewritten, reached, ask)

    def render(
        self,
        rewritten: Rewritten,
        entry: str,
        constants: Constants,
        edits: Mapping[int, str] = {},
        without: Collection[Declaration] = (),
    ) -> tuple[str, list[entries.Declared]]:
        syntax, kernel, out = self.syntax, self.kernels[entry], list(rewritten.out)
        if error := self.refused.get(kernel.definition):
            raise CompileError(*error.args)
        function_constants.specialize(syntax, out, constants, self._reached(kernel))
        for index, edit in edits.items():
            out[index] = edit.replace("\0", out[index])
        instances = (each.declaration for each in self.kernels.values() if each[0] is not each[1])
        is_textured = any(found in self.textured for found in kernel)
        omitted = *self.refused, *instances, *without, *(() if is_textured else self.textured)
        text = textures.header() * is_textured + rewritten.render(out, omitted)

        def compute(expression: str) -> int | None:
            probe = f"__wb::probe::Number<long({expression})> __wb_number;"
            if namespace := "::".join(entries.namespace_of(syntax, kernel.definition)):
                probe = f"namespace {namespace} {{ {probe} }}"
            return probes.number_in(self._opinion(text + probe, rewritten.marked))

        binding, memory = entries.bind(syntax, out, kernel, compute, is_textured)
        name = syntax.tokens[kernel.declaration.name]
        return f"{text}{line_mark(name.line, name.file)}\n{binding}\n", memory

    def _opinion(self, text: str, marked: bool) -> list[diagnostics.Diagnostic]:
        preamble = '#include "spaces.h"\n' * marked + _preamble(self.preamble, marked)
        return diagnostics.parse(toolchain.opinion(preamble, f'#include "probes.h"\n{text}'))

    def _names(self, found: Declaration) -> set[str]:
        """Those that it uses, and that the file declares outside it."""
        words, scopes = self.syntax.words, self.syntax.scopes
        return {
            words[i]
            for i in range(found.start, found.end)
            if words[i] in self.by_name and words[i - 1] not in (".", "->")
            if words[i - 1] == "::" or not found.start < scopes.declaration(i) != found.name
        }

    def _reached(self, kernel: entries.Kernel, *more: Declaration) -> set[int]:
        """The tokens of the kernel and of all that it may use, but for the names they declare."""
        syntax, waiting, seen, tokens = self.syntax, [*kernel, *more], set[str](), set[int]()
        while waiting:
            found = waiting.pop()
            tokens.update(i for i in range(found.start, found.end) if i != found.name)
            attributes = syntax.attributes_in(found.start, found.end - 1)
            names = self._names(found) | {t.text for item in attributes for t in item.arguments}
            for name in names - seen:
                waiting += self.by_name.get(name, ())
            seen |= names
        return tokens


def _own_names(syntax: Syntax) -> set[str]:
    """The namespaces, types, functions and globals that the file declares."""
    words, own = syntax.words, set[str]()
    for found in syntax.declarations:
        own.update(found.namespace)
        if not found.owner and words[found.head] != "using":
            own.add(words[found.name])
    for index, word in enumerate(words):
        if word in (*CLASS_KEYS, "using", "typename") and words[index + 2] in ("{", "=", ",", ">"):
            own.add(words[index + 1])
    return own


_read = lru_cache(maxsize=8)(_File)


@lru_cache(maxsize=4)
def _preamble(text: str, marked: bool) -> str:
    def build() -> str:
        rewritten = Rewritten(Syntax(text, Source(text, ())), marked)
        return rewritten.render(rewritten.out)

    key = cache.digest("preamble", text, marked, cache.fingerprint(Path(__file__).parents[1]))
    return cache.text(key, build) if text else ""

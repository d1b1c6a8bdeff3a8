"""Leaves out of a long file what has compiled before, and what the kernel does not need.

Once a whole file has compiled with no error, its outline is remembered. A text that differs from it
only inside functions is cut down to the kernel, those functions and their users, and all that these
name. So an edit is still judged wherever it could matter, and the rest is not read again.
"""

import re
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from workbench.core.flow import reverse, spread
from workbench.core.launch import Source
from workbench.msl import versions
from workbench.msl.lowering import entries
from workbench.msl.lowering.preprocess import parsed, preprocess
from workbench.msl.lowering.syntax import Declaration, Syntax

MIN_LENGTH = 100_000  # Of preprocessed text. Any shorter is soon read whole.

_CUTS = re.compile(r"""\)\s*\{|[{};]|\n#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""")
_LAYOUT = re.compile(r"^(?:# \d.*)?\n", re.MULTILINE)
_NOT_LINE_MARKS = re.compile(r"^(?!# \d).+", re.MULTILINE)
_LASTING_PRAGMA = re.compile(r"^\s*#\s*pragma(?!\s+(?:unroll|nounroll|clang\s+loop))", re.MULTILINE)
_NAME = re.compile(r"[\w$]+")
_CALLED_UNNAMED = {"operator", "begin", "end", "get"}


class _Outline(NamedTuple):
    """Each list has an item for each piece of the text."""

    version: str
    texts: list[str]  # With no line marks and no blank lines.
    names: list[str]  # What it declares, or "" if it must always stay.
    mentions: list[set[str]]
    kernels: dict[str, int]  # By host name, the piece that gives it.
    instances: set[int]  # The pieces that instantiate kernels. A launch compiles only its own.


_outlines: deque[_Outline] = deque(maxlen=4)


def remember(source: Source, text: str) -> None:
    """Call it when this text, from `pruned`, has compiled and Apple's compiler would take it."""
    if len(text) < MIN_LENGTH or source.preamble or text != preprocess(source)[1]:
        return
    syntax, (pieces, texts) = parsed(source, text), _cut(text)
    ends = [*accumulate(map(len, pieces))]

    def piece_of(index: int) -> int:
        return bisect_right(ends, syntax.tokens[index].start)

    outer = [found for found in syntax.declarations if not found.owner]
    counts = Counter(n for f in outer for n in range(piece_of(f.start), piece_of(f.end - 1) + 1))
    names = [""] * len(pieces)
    for found in outer:
        at = piece_of(found.start)
        is_alone = counts[at] == 1 and at == piece_of(found.end - 1)
        if is_alone and _is_used_by_name(syntax, found) and not _LASTING_PRAGMA.search(pieces[at]):
            names[at] = syntax.words[found.name]
    found_kernels = entries.find_kernels(syntax)
    kernels = {name: piece_of(each.declaration.start) for name, each in found_kernels.items()}
    instances = {kernels[name] for name, (a, b) in found_kernels.items() if a is not b}
    mentions = [set(_NAME.findall(each)) for each in texts]
    _outlines.appendleft(_Outline(versions.of(source), texts, names, mentions, kernels, instances))


def pruned(source: Source, entry: str = "") -> str:
    """The source's own preprocessed text, or as much as a launch of this kernel has to judge."""
    text = preprocess(source)[1]
    if not (match := _match(source)) or (entry and entry not in match[0].kernels):
        return text
    outline, pieces, edited = match
    mentions = outline.mentions.copy()
    for at in edited:
        mentions[at] = set(_NAME.findall(pieces[at]))
    declaring: dict[str, list[int]] = {}
    for at, name in enumerate(outline.names):
        if at not in outline.instances or not name:
            declaring.setdefault(name, []).append(at)
    needs = {
        at: [other for name in mentions[at] & declaring.keys() for other in declaring[name]]
        for at in range(len(pieces))
    }
    judged = {at: needs[at] for pieces_of_name in declaring.values() for at in pieces_of_name}
    affected = spread(edited, reverse(judged), set())
    if not all(outline.names[at] for at in affected):
        return text  # What uses a class, say, is not known.
    own = [outline.kernels[entry]] if entry else []
    kept = spread([*own, *affected, *declaring.get("", ())], needs, set())
    return "".join(
        piece if at in kept else _NOT_LINE_MARKS.sub("", piece) for at, piece in enumerate(pieces)
    )


def kernel_names(source: Source) -> tuple[str, ...] | None:
    """Those of the whole file, if it has a known outline."""
    return (match := _match(source)) and tuple(match[0].kernels)


def _match(source: Source) -> tuple[_Outline, list[str], list[int]] | None:
    """An outline that the source fits, the source's pieces, and which of them were edited."""
    if len(text := preprocess(source)[1]) < MIN_LENGTH or source.preamble or not _outlines:
        return None
    pieces, texts = _cut(text)
    for outline in tuple(_outlines):
        if outline.version == versions.of(source) and len(texts) == len(outline.texts):
            edited = [at for at, old in enumerate(outline.texts) if old != texts[at]]
            if all(_is_same_function(outline.texts[at], texts[at]) for at in edited):
                return outline, pieces, edited
    return None


@lru_cache(maxsize=2)
def _cut(text: str) -> tuple[list[str], list[str]]:
    pieces = [*_pieces(text)]
    return pieces, [_LAYOUT.sub("", piece) for piece in pieces]


def _pieces(text: str) -> Iterator[str]:
    """Most hold one declaration. A namespace goes whole with the declaration after it."""
    start, depth, is_function = 0, 0, False
    for cut in _CUTS.finditer(text):
        last = cut[0][-1] if cut[0][0] != "\n" else ""
        is_function = is_function if depth else cut[0][0] == ")"
        depth += (last == "{") - (last == "}")
        if not depth and last == ("}" if is_function else ";"):
            yield text[start : cut.end()]
            start = cut.end()
    yield text[start:]


def _is_same_function(old: str, new: str) -> bool:
    head = old.partition("{")[0]
    is_whole = old.endswith("}") and new.endswith("}") and not _LASTING_PRAGMA.search(new)
    return is_whole and head.rstrip().endswith(")") and new.startswith(head + "{")


def _is_used_by_name(syntax: Syntax, found: Declaration) -> bool:
    """Whether it declares one name, and matters only to what spells that."""
    words = syntax.words
    if found.name < 0 or found.is_class or found.namespace or words[found.name] in _CALLED_UNNAMED:
        return False
    if entries.is_instantiation(syntax, found) or found.body >= 0:
        return words[found.name - 1] != "::"
    is_plain = words[found.head] in ("typedef", "constant", "static", "constexpr")
    is_single = len(syntax.split(found.head, found.end)) == 1 and found.parameters < 0
    has_attributes = bool(syntax.attributes_in(found.start, found.end - 1))
    return (
        is_plain
        and is_single
        and not has_attributes
        and "enum" not in words[found.head : found.end]
    )

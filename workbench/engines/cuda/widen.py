"""Merges a thread's accesses to neighbouring bytes into one of 4, 8 or 16.

Apple's GPUs read a run of elements at any address, so kernels seldom declare an alignment, and
NVRTC then moves them one by one. In threadgroup memory the alignment can often be proved. Where it
is only likely, the code is written both ways and the addresses are tested as it runs.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from workbench.engines.cuda import sums
from workbench.engines.cuda.addresses import ANYWHERE, Registers, Value
from workbench.engines.cuda.ptx import PURE, Editor, Instruction, Kernel, aligned, bits_of, low_word

_WIDTHS = 16, 8, 4
_PLAIN = re.compile(r"((global|shared|local|const|param)\.)?(nc\.)?(v[24]\.)?[bsuf](8|16|32|64)")
_CAST = re.compile(r"cvt\.[su](\d+)\.[su](\d+)")
_WAIT = "bar.warp.sync __wb_lanes;"  # As in lanes.h.
_ROUND = Value(np.int64(4096))  # The guess for each pointer, size and stride.
_TYPICAL_BLOCK = 64, 2, 1

_Run = dict[int, int]  # The places of some accesses in their stretch, by their distance in bytes.


class _Bytes(NamedTuple):
    word: str  # A register that is set only once.
    start: int
    size: int


class _Merge(NamedTuple):
    places: list[int]  # In the order of their addresses.
    place: int  # Where it is done: with the first load, or the last store.
    base: str  # Its address is this register, as it is there, plus the offset.
    offset: int
    width: int
    is_proved: bool


def widened(text: str, block: Sequence[int]) -> str:
    """`block` is the size of every threadgroup, if that is known."""
    kernel = Kernel(_without_idle_waits(aligned(text)))
    known = sums.of_kernel(kernel)
    found = [(each, runs) for each in _stretches(kernel) if (runs := list(_runs(each, known)))]
    bases = {each[at].address[0] for each, runs in found for run in runs for at in run.values()}
    if not bases:
        return text
    proofs = Registers(kernel, [block], bases) if block else None
    guesses = Registers(kernel, [block or _TYPICAL_BLOCK], bases, _ROUND)
    # How many accesses pay for a test. A matrix has two elements in a lane, and little else to do.
    editor, fewest = Editor(kernel, "w"), 2 if "mma.sync" in text else 4
    for stretch, runs in found:
        merges = [merge for run in runs for merge in _merges(stretch, run, proofs, guesses, fewest)]
        if merges:
            first = min(at for merge in merges for at in merge.places)
            editor.replace(stretch[first], stretch[-1], _versions(editor, stretch, first, merges))
    new = editor.text()
    return text if new == kernel.text else new


def _without_idle_waits(text: str) -> str:
    """Each load of a matrix waits for the lanes. Among loads alone, the first and last will do."""
    if _WAIT not in text:
        return text
    kernel = Kernel(text)
    editor = Editor(kernel, "i")
    for block in kernel.blocks:
        has_waited = has_read = False
        last: Instruction | None = None  # It keeps later stores behind what has been read.
        for each in block.instructions:
            if editor.original(each) == _WAIT:
                idle = last if has_read else each if has_waited else None
                last, has_waited = each if has_read else None, True
                if idle:
                    editor.replace(idle, idle, [])
            elif each.name == "ld" and _PLAIN.fullmatch(".".join(each.suffixes)):
                has_read |= has_waited and not _is_fixed(each)
            elif each.name not in PURE or each.sets_lanes:
                has_waited, has_read, last = False, False, None
    return editor.text()


def _stretches(kernel: Kernel) -> Iterator[list[Instruction]]:
    """Straight code that only computes, loads and stores: no barrier, atomic or `volatile`."""
    for block in kernel.blocks:
        stretch: list[Instruction] = []
        for each in block.instructions:
            is_access = each.name in ("ld", "st") and _PLAIN.fullmatch(".".join(each.suffixes))
            is_plain = (is_access or each.name in PURE) and not each.guard
            between = kernel.text[stretch[-1].span[1] : each.span[0]] if stretch else ""
            if not is_plain or "{" in between or "}" in between or "__wb_lanes" in each.operands:
                yield stretch
                stretch = []
            if is_plain and "__wb_lanes" not in each.operands:
                stretch.append(each)
        yield stretch


def _runs(stretch: list[Instruction], known: dict[str, sums.Sum]) -> Iterator[_Run]:
    """Loads that may all be done with the first, and stores that may all wait for the last."""
    runs: dict[tuple[object, ...], _Run] = {}
    ended: list[_Run] = []
    for place, (terms, offset) in sums.addresses(stretch, known).items():
        each = stretch[place]
        own = each.name, each.space, terms
        for key, run in list(runs.items()):
            may_clash = "st" in (key[0], each.name) and each.space in (key[1], "")
            if may_clash and "fixed" not in key and not _is_fixed(each):
                overlaps = (-each.size < offset - at < stretch[i].size for at, i in run.items())
                if key != own or any(overlaps):
                    del runs[key]
                    if all(_is_fixed(stretch[i]) for i in run.values()):
                        runs.setdefault((*key, "fixed"), {}).update(run)
                    else:
                        ended.append(run)
        if each.space in ("global", "shared") and _elements(each):
            own_key = (*own, "fixed") if _is_fixed(each) and (*own, "fixed") in runs else own
            runs.setdefault(own_key, {}).setdefault(offset, place)
    for run in (*ended, *runs.values()):
        if any(offset + stretch[place].size in run for offset, place in run.items()):
            yield run


def _is_fixed(each: Instruction) -> bool:
    """Whether it reads what the kernel never writes."""
    return "nc" in each.suffixes


def _elements(each: Instruction) -> list[str]:
    """What an access loads or stores, or nothing if it is not of a kind to merge."""
    found = each.operands[each.name == "st"].strip("{}").replace(" ", "").split(",")
    is_known = all(bits_of(element) or element[0] in "-0123456789" for element in found)
    return found if is_known and each.size < 16 and each.size <= 4 * len(found) else []


def _merges(
    stretch: list[Instruction], run: _Run, proofs: Registers | None, guesses: Registers, fewest: int
) -> Iterator[_Merge]:
    end = min(run)
    for offset in sorted(run):
        for width in _WIDTHS:
            places, at = [], offset
            while end <= at < offset + width and at in run:
                if (at - offset) % stretch[run[at]].size:
                    break
                places.append(run[at])
                at += stretch[run[at]].size
            if at != offset + width or len(places) < 2:
                continue
            place = min(places) if stretch[places[0]].name == "ld" else max(places)
            base, start = stretch[place].address
            start -= sum(stretch[i].size for i in places[: places.index(place)])
            is_proved = False
            if proofs and stretch[place].space == "shared":
                is_known = proofs[base].base not in ("", ANYWHERE)
                is_proved = is_known and _is_aligned(proofs[base], start, width)
            pays = (len(places) >= fewest or width == 16) and bits_of(base)  # For the test.
            if is_proved or (pays and _is_aligned(guesses[base], start, width)):
                yield _Merge(places, place, base, start, width, is_proved)
                end = at
                break


def _is_aligned(value: Value, offset: int, width: int) -> bool:
    return value.modulus % width == 0 and not np.any((value.residues + offset) % width)


def _versions(
    editor: Editor, stretch: list[Instruction], first: int, merges: list[_Merge]
) -> list[str]:
    """The stretch from `first` on."""
    proved = [merge for merge in merges if merge.is_proved]
    lines, tested, seen = list[str](), list[_Merge](), set[tuple[str, int, int]]()
    stray, low, early = editor.register(), editor.register(), dict[int, str]()
    for merge in merges:
        if merge.is_proved:
            continue
        if base := _ahead(editor, stretch, first, merge.place, merge.base, early, lines):
            tested.append(merge)
            if (key := (base, merge.offset % merge.width, merge.width)) not in seen:
                seen.add(key)
                lines += [low_word(low, base), f"add.s32 {low}, {low}, {key[1]}"]
                lines += [f"and.b32 {low}, {low}, {merge.width - 1}"]
                lines += [f"or.b32 {stray}, {stray}, {low}"]
    narrow = _merged(editor, stretch, first, proved)
    if not tested:
        return narrow
    strays, slow, done = editor.register("pred"), editor.label(), editor.label()
    return [
        f"mov.b32 {stray}, 0",
        *lines,
        f"setp.ne.b32 {strays}, {stray}, 0",
        f"@{strays} bra {slow}",
        *_merged(editor, stretch, first, proved + tested),
        f"bra {done}",
        f"{slow}:",
        *narrow,
        f"{done}:",
    ]


def _ahead(
    editor: Editor,
    stretch: list[Instruction],
    first: int,
    place: int,
    register: str,
    early: dict[int, str],
    lines: list[str],
) -> str:
    """Works out before `first` what a register will hold at `place`, unless that needs a load."""
    setter = next(
        (i for i in range(place - 1, first - 1, -1) if register in stretch[i].results), -1
    )
    if setter < 0:
        return register
    if setter not in early:
        each, early[setter] = stretch[setter], ""
        is_pure = each.name in PURE or (each.name == "ld" and each.space == "param")
        if is_pure and each.operands[0] == register and bits_of(register) and len(early) < 200:
            names = {
                r: _ahead(editor, stretch, first, setter, r, early, lines) for r in each.sources
            }
            if all(names.values()):
                early[setter] = editor.register(f"b{bits_of(register)}")
                operands = re.sub(r"%\w+", lambda r: names[r[0]], ", ".join(each.operands[1:]))
                lines.append(f"{each.opcode} {early[setter]}, {operands}")
    return early[setter]


def _merged(
    editor: Editor, stretch: list[Instruction], first: int, merges: list[_Merge]
) -> list[str]:
    owners = {place: merge for merge in merges for place in merge.places}
    words = {merge.place: [editor.register() for _ in range(merge.width // 4)] for merge in merges}
    lines: list[str] = []
    origins: dict[
        str, _Bytes
    ] = {}  # Of the low bytes of each register, so that a copy stays whole.
    pieces: dict[str, dict[int, _Bytes]] = {}  # Of each word to be stored, by where they go.
    for place, each in enumerate(stretch[first:], first):
        kept = _kept(each, origins)
        for register in each.results:
            origins.pop(register, None)
        origins |= kept
        if not (merge := owners.get(place)):
            lines.append(editor.original(each))
            continue
        own, elements = words[merge.place], _elements(each)
        size = each.size // len(elements)
        start = sum(stretch[i].size for i in merge.places[: merge.places.index(place)])
        if each.name == "ld" and place == merge.place:
            lines.append(_access(stretch, merge, own))
        for index, element in enumerate(elements):
            word, byte = own[(at := start + index * size) // 4], at % 4
            if each.name == "ld":
                origins[element] = _Bytes(word, byte, size)
                lines += _unpacked(editor, element, origins[element], each.suffixes[-1][0] == "s")
                continue
            if not (source := origins.get(element)) or source.size < size:
                move = "mov.b32" if bits_of(element) in (0, 32) else f"cvt.u32.u{bits_of(element)}"
                source = _Bytes(editor.register(), 0, size)
                lines.append(f"{move} {source.word}, {element}")
            pieces.setdefault(word, {})[byte] = source._replace(size=size)
        if each.name == "st" and place == merge.place:
            lines += [line for word in own for line in _packed(word, pieces[word])]
            lines.append(_access(stretch, merge, own))
    return lines


def _kept(each: Instruction, origins: dict[str, _Bytes]) -> dict[str, _Bytes]:
    """A change of an integer's width keeps its low bytes."""
    cast = _CAST.fullmatch(each.opcode)
    if not cast or not (source := origins.get(each.operands[1])):
        return {}
    size = min(source.size, int(cast[1]) // 8, int(cast[2]) // 8)
    return {each.operands[0]: source._replace(size=size)}


def _access(stretch: list[Instruction], merge: _Merge, words: list[str]) -> str:
    each, is_fixed = stretch[merge.place], all(_is_fixed(stretch[i]) for i in merge.places)
    name = f"{each.name}.{each.space}{'.nc' * is_fixed}{f'.v{len(words)}' * (len(words) > 1)}.b32"
    value, address = f"{{{', '.join(words)}}}", f"[{merge.base}+{merge.offset}]"
    return f"{name} {value}, {address}" if each.name == "ld" else f"{name} {address}, {value}"


def _unpacked(editor: Editor, register: str, source: _Bytes, is_signed: bool) -> list[str]:
    word, byte, size = source
    bits, sign, lines = bits_of(register), "s" if is_signed else "u", []
    if size == 2:
        halves = editor.register("b16"), editor.register("b16")
        lines, word = [f"mov.b32 {{{', '.join(halves)}}}, {word}"], halves[byte // 2]
    elif byte:
        shifted = editor.register()
        lines, word = [f"shr.b32 {shifted}, {word}, {8 * byte}"], shifted
    move = f"mov.b{bits}" if bits == 8 * size else f"cvt.{sign}{bits}.{sign}{8 * size}"
    return [*lines, f"{move} {register}, {word}"]


def _packed(word: str, pieces: dict[int, _Bytes]) -> Iterator[str]:
    if all(piece[:2] == (pieces[0].word, byte) for byte, piece in pieces.items()):
        yield f"mov.b32 {word}, {pieces[0].word}"
        return
    for index, (byte, (source, start, size)) in enumerate(pieces.items()):
        # Each digit picks a byte: 0 to 3 of the first operand, and 4 to 7 of the second.
        picks = (4 + start + i - byte if 0 <= i - byte < size else i for i in range(4))
        selector = sum(pick << 4 * i for i, pick in enumerate(picks))
        yield f"prmt.b32 {word}, {word if index else source}, {source}, {selector:#x}"

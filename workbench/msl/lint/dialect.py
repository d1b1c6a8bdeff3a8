"""Rewrites Metal as C++ for OpenCL, the nearest language with address spaces that clang knows."""

import re
from collections.abc import Iterable, Iterator

from workbench.msl import versions
from workbench.msl.lowering import swizzles
from workbench.msl.lowering.rewrite import literal
from workbench.msl.lowering.syntax import CLASS_KEYS, OPAQUE, SPACES, Declaration, Syntax
from workbench.msl.signature import ATTRIBUTES
from workbench.msl.tokens import line_mark

FILE = "<token>"  # Its line numbers are token indices, counted from 1.
PREAMBLE = "<preamble>"
RENAMED = "__wb_"

_OPENCL_WORDS = re.compile(
    r"global|local|generic|read_only|write_only|read_write|pipe|vec_step|addrspace_cast"
    r"|(image[123]d\w*|sampler|event|clk_event|queue|reserve_id)_t"
    r"|atomic_(u?int|u?long|float|double|half|flag)"
)
_ELSEWHERE = SPACES - {"thread"}
_GIVEN = frozenset({"function_constant", "buffer", "texture", "sampler", *ATTRIBUTES})
_LANES = frozenset("xyzwrgba")
_BEFORE_OPERANDS = frozenset({"(", ",", "=", "?", ":", "{", "return", "*"})
_LIBRARY_REFERENCES = {"frexp": {1}, "modf": {1}, "sincos": {1}}


class Dialect:
    """One piece of text in ``out`` for each token."""

    def __init__(self, syntax: Syntax) -> None:
        self.syntax, self.out = syntax, list(syntax.words[: len(syntax.tokens)])
        self._twins: list[Declaration] = []  # Constructors that differ only in their space.
        self._rewrite_words()
        self._qualify_methods()
        for found in syntax.declarations:
            self._rewrite_head(found)
            self._rewrite_function_pointers(found)
        for name, end in threadgroup_variables(syntax):
            # OpenCL has such variables only at the top of a kernel that is no template.
            self.out[name] = f"(&{self.out[name]})"
            if syntax.words[name + 1] == "alignas":
                close = syntax.partner[name + 2]
                self.out[name + 1 : close + 1] = [""] * (close - name)
            ends = {*"={(,;", "__attribute__"}
            outer = syntax.outer(name, end + 1)
            last = next(i for i in outer if self.out[i] in ends or i == end)
            self.out[last:end] = [""] * (end - last)
            self.out[end] = f"= __wb::memory(){self.out[end]}"
        self._definitions = sorted(swizzles.rewrite(syntax, self.out))
        for start, suffix, after in self._addressed():
            is_lane = syntax.words[suffix] == "." and syntax.words[suffix + 1] in _LANES
            if self.out[after - 1].startswith("template __get<"):
                self.out[after - 1] = self.out[after - 1].replace("__get", "__addressed")
            elif (is_lane or syntax.words[suffix] == "[") and (
                self.out[start:after] == syntax.words[start:after]  # No swizzle on the way.
            ):
                self.out[start] = f"__wb::addressed({self.out[start]}"
                self.out[suffix] = f"){self.out[suffix]}"

    def render(self, omitted: Iterable[Declaration] = ()) -> str:
        """With each token on a line of its own, so that an error's line says which it is about."""
        out = list(self.out)
        for found in (*omitted, *self._twins):
            out[found.start : found.end] = [""] * (found.end - found.start)
        for index, pragmas in self.syntax.pragmas.items():
            for pragma in pragmas:
                if index < len(out) and re.match(r"#\s*pragma\s+pack\b", pragma.text):
                    out[index] = f"{pragma.text}\n{mark(index)}{out[index]}"
        return "\n".join([*self._definitions, mark(0) + "\n".join(out), ""])

    def _rewrite_words(self) -> None:
        syntax, words, out = self.syntax, self.syntax.words, self.out
        for index, token in enumerate(syntax.tokens):
            word = token.text
            if token.kind == "number":
                out[index] = literal(word)
            elif word == "?" and words[index + 1] not in ("0", ":"):  # 0 may be a null pointer.
                out[index] = "?" if _is_assigned_to(syntax, index) else "? __wb::branch(),"
            elif token.kind != "name":
                out[index] = '""' if "\n" in word else out[index]
            elif word == "thread" and _is_idle(syntax, index):
                out[index] = ""
            elif word in SPACES and out[index]:
                out[index] = f"__{word.upper()}"
                if word == "threadgroup" and _qualifies_method(syntax, index):
                    # A method takes only OpenCL's own spaces, and the other three are taken.
                    out[index] = "__generic"
            elif word == "coherent" and SPACES.intersection(words[index - 2 : index + 6]):
                scoped = words[index + 1] == "(" and words[index + 3] == ")"
                if scoped or syntax.is_name(index + 1):
                    out[index : index + 1 + 3 * scoped] = [""] * (1 + 3 * scoped)
            elif word == "kernel" or (word == "restrict" and words[index - 1] in ("*", "&")):
                out[index] = ""
            elif word == "decltype" and words[index + 1] == "(" and words[index + 2] != "auto":
                out[index] = "__wb::declared<decltype"
                out[syntax.partner[index + 1]] += ">"
            elif _OPENCL_WORDS.fullmatch(word):
                out[index] = RENAMED + word

    def _qualify_methods(self) -> None:
        syntax, words, out = self.syntax, self.syntax.words, self.out
        methods, constructors = dict(_methods(syntax)), set[object]()
        elsewhere = {words[f.name] for f, at in methods.items() if words[at] in _ELSEWHERE}
        generic = {_key(syntax, f) for f, at in methods.items() if words[at] == "threadgroup"}
        for found, at in methods.items():
            name, is_default = words[found.name], words[found.end - 2] == "default"
            if name == _class_name(syntax, found):
                # clang builds a temporary only with a constructor that is for every space.
                out[at] = "" if words[at] in SPACES else out[at]
                if (head := (found.owner, *words[found.start : at])) in constructors:
                    self._twins.append(found)
                constructors.add(head)
                continue
            converts = name == "operator" and syntax.is_name(found.name + 1)
            if converts and words[at] not in _ELSEWHERE and _key(syntax, found) not in generic:
                # clang converts a temporary only with an operator that is for every space.
                out[at] = "" if words[at] in SPACES else out[at]
                continue
            if words[at] not in SPACES:
                # Before Metal 4.1, a method with no address space is for objects in `thread`.
                is_generic = versions.number(syntax.source) >= 410 or is_default
                if is_generic and _key(syntax, found) not in generic:
                    continue
                out[at - 1] += " __THREAD"
            if is_default:
                out[found.end - 3 : found.end - 1] = "", ""  # clang writes only generic ones.
            if name in elsewhere and words[at] not in _ELSEWHERE:
                out[found.head] = f"__PREFERRED {out[found.head]}"

    def _rewrite_function_pointers(self, found: Declaration) -> None:
        """OpenCL gives a space to what a `*` points to, but not to a function that decays."""
        syntax, words, out = self.syntax, self.syntax.words, self.out
        is_alias = words[found.head] in ("using", "typedef")
        last = found.end if is_alias else syntax.partner.get(found.parameters, found.head)
        for index in range(found.start, last):
            if words[index : index + 2] != ["(", "*"] or words[syntax.partner[index] + 1] != "(":
                continue
            out[index] = out[index + 1] = out[syntax.partner[index]] = ""
            if words[found.head] == "using":
                out[found.head + 2], out[found.end - 1] = "= __wb::decayed<", ">;"
            elif is_alias:
                name = out[index + 2]
                out[index + 2] = f"__{name}"
                out[found.end - 1] = f"; typedef __wb::decayed<__{name}> {name};"

    def _rewrite_head(self, found: Declaration) -> None:
        """What the host sets is declared and not defined, and a result has no space."""
        syntax, words = self.syntax, self.syntax.words
        outer = list(syntax.outer(found.head, found.name)) if found.parameters >= 0 else []
        if not any(words[index] in ("*", "&") for index in outer):
            for index in (index for index in outer if words[index] == "thread"):
                self.out[index] = self.out[index].removesuffix("__THREAD")
        is_variable = found.parameters < 0 and not found.is_class and not found.owner
        if is_variable and is_set_by_host(syntax, found) and words[found.name + 1] != "=":
            for index in range(found.head, found.name):
                if words[index] in ("static", "extern", "constexpr"):
                    self.out[index] = ""
            self.out[found.head] = f"extern {self.out[found.head]}"

    def _addressed(self) -> Iterator[tuple[int, int, int]]:
        """Each `v.x` or `v[i]` whose address is taken: its start, its last suffix and its end."""
        syntax, words, references = self.syntax, self.syntax.words, self._reference_parameters()
        for index, word in enumerate(words):
            starts = []
            if word == "&" and (words[index - 1] in _BEFORE_OPERANDS or _ends_cast(words, index)):
                starts = [(index + 1, -1)]
            elif word == "&" and words[index + 2] == "=" and _is_mutable(syntax, index):
                starts = [(index + 3, -1)]
            elif references.get(word) and words[index + 1] == "(":
                spans = syntax.split(index + 2, syntax.partner[index + 1])
                starts = [span for at, span in enumerate(spans) if at in references[word]]
            for start, end in starts:
                suffix, after = _last_suffix(syntax, start)
                is_declared = words[start + 1 : start + 3] == ["(", "&"]  # As in `T (&a)[4]`.
                if suffix >= 0 and end in (after, -1) and not is_declared:
                    yield start, suffix, after

    def _reference_parameters(self) -> dict[str, set[int]]:
        """By function, the positions at which every overload takes a reference that may change."""
        syntax, references = self.syntax, dict(_LIBRARY_REFERENCES)
        for found in syntax.declarations:
            if found.parameters == found.name + 1:
                spans = syntax.split(found.parameters + 1, syntax.partner[found.parameters])
                taken = {
                    position
                    for position, (start, end) in enumerate(spans)
                    if "&" in syntax.words[start:end]
                    and not {"const", "constant"}.intersection(syntax.words[start:end])
                }
                name = syntax.words[found.name]
                references[name] = references.get(name, taken) & taken
        return references


def mark(index: int) -> str:
    """The directive after which text counts as this token."""
    return f"{line_mark(index + 1, FILE)}\n"


def is_set_by_host(syntax: Syntax, variable: Declaration) -> bool:
    """Whether a variable outside functions has an attribute that gives it its value."""
    names = {each.name for each in syntax.attributes_in(variable.start, variable.end - 1)}
    return bool(syntax.attributes.get(variable.end - 1) or names & _GIVEN)


def threadgroup_variables(syntax: Syntax) -> Iterator[tuple[int, int]]:
    """The name of each that a function declares, and the `,` or `;` that ends its declarator."""
    words, spellings = syntax.words, {"threadgroup"}
    bodies = [(f.body, f.end) for f in syntax.declarations if f.body >= 0 and not f.is_class]
    for index, word in enumerate(words):
        if word not in spellings or (start := _statement_start(syntax, index)) < 0:
            continue
        ends = (i for i in syntax.outer(start, len(syntax.tokens)) if words[i] in (";", "}", ")"))
        if words[end := next(ends, -1)] != ";" or words[index + 1] in ("{", ":"):
            continue
        for first, last in syntax.split(start, end):
            name = _declared_name(syntax, first, last)
            if words[start] == "using":
                is_plain = not {"*", "&"}.intersection(words[start:end])
                spellings.add(words[start + 1] if is_plain else "threadgroup")
            elif words[start] == "typedef":
                spellings.add(words[name] if name >= 0 else "threadgroup")
            elif name > index and any(opener < index < close for opener, close in bodies):
                yield name, last


def _statement_start(syntax: Syntax, index: int) -> int:
    """Where the declaration starts that has this specifier, or -1 if it is in none."""
    words = syntax.words
    while index > 0 and words[index - 1] not in (";", "{", "}", ":"):
        if words[index - 1] == ")" and words[syntax.partner[index - 1] - 1] in OPAQUE:
            index = syntax.partner[index - 1]
        elif words[index - 1] in (">", ">>") and syntax.opening_angle(index - 1) >= 0:
            index = syntax.opening_angle(index - 1)
        elif words[index - 1] == "=" and words[index - 3] == "using":
            return index - 3
        elif syntax.is_name(index - 1) or words[index - 1] == "::":
            index -= 1
        else:
            return -1
    return index


def _declared_name(syntax: Syntax, start: int, end: int) -> int:
    """The name in a declarator, or -1 if it declares a pointer or a reference."""
    words, name = syntax.words, -1
    for index in syntax.outer(start, end):
        word = words[index]
        if word in ("*", "&", "&&") or (word == "(" and words[index + 1] in ("*", "&")):
            return -1
        is_class = word == "{" and CLASS_KEYS & {words[index - 1], words[index - 2]}
        if word in ("=", "[", "{", "(") and words[index - 1] not in OPAQUE and not is_class:
            break
        if syntax.is_name(index) and word not in OPAQUE:
            name = index
    return name


def _methods(syntax: Syntax) -> Iterator[tuple[Declaration, int]]:
    """Each that has a `this`, and the token where its address space is or would be."""
    words, names = syntax.words, set[str]()
    for found in syntax.declarations:
        is_outside = words[found.name - 1] == "::" and words[found.name] in names
        if found.parameters < 0 or not (found.owner or is_outside):
            continue
        said = set(words[found.head : found.name + 1])
        is_pointer = words[found.parameters + 1] in ("*", "&")
        if not is_pointer and not said & {"static", "static_assert", "friend", "typedef", "~"}:
            names.add(words[found.name])
            at = syntax.partner[found.parameters] + 1
            while words[at] in ("const", "volatile"):
                at += 1
            yield found, at


def _is_assigned_to(syntax: Syntax, question: int) -> bool:
    """Whether it is `(c ? a : b) = ...`, or the like."""
    words = syntax.words
    end = next((i for i in syntax.outer(question, len(words)) if words[i] in (")", ";")), -1)
    return words[end] == ")" and words[end + 1] in ("=", "+=", "-=", "*=", "/=")


def _is_idle(syntax: Syntax, index: int) -> bool:
    """Whether this `thread` gives way to another space, one that is deduced included."""
    words, first, last = syntax.words, index, index
    while syntax.is_name(first - 1):
        first -= 1
    while syntax.is_name(last + 1):
        last += 1
    said = set(words[first : last + 1])
    return words[last + 1] == "&&" or "auto" in said or bool(said & _ELSEWHERE)


def _key(syntax: Syntax, method: Declaration) -> tuple[str, ...]:
    return _class_name(syntax, method), *syntax.words[method.name : method.parameters]


def _class_name(syntax: Syntax, method: Declaration) -> str:
    if method.owner:
        return syntax.words[method.owner.name]
    before = method.name - 2
    is_template = syntax.words[before] in (">", ">>")
    return syntax.words[syntax.opening_angle(before) - 1 if is_template else before]


def _qualifies_method(syntax: Syntax, index: int) -> bool:
    words = syntax.words
    follows = words[index + 1 + (words[index + 1] in ("const", "volatile"))]
    before = words[index - 1 - (words[index - 1] in ("const", "volatile"))]
    return before == ")" and follows in ("{", ";", ":", "=", "->")


def _ends_cast(words: list[str], index: int) -> bool:
    return words[index - 2 : index] == ["*", ")"]


def _is_mutable(syntax: Syntax, index: int) -> bool:
    """Whether this `&` declares a reference that is not const."""
    start = _statement_start(syntax, index)
    return 0 <= start < index and not {"const", "constant"}.intersection(syntax.words[start:index])


def _last_suffix(syntax: Syntax, index: int) -> tuple[int, int]:
    """Of the postfix expression that starts here: its last `.` or bracket or -1, and its end."""
    words, suffix = syntax.words, -1
    if words[index] != "(" and not syntax.is_name(index):
        return -1, index
    index = syntax.partner.get(index, index) + 1
    while words[index] in (".", "->", "::", "[", "("):
        suffix, index = index, syntax.partner.get(index, index + 1) + 1
    return suffix, index

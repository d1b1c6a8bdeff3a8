"""Reads what clang said of the dialect: which errors Apple's compiler shares, and in what words."""

import re
from collections.abc import Callable, Iterator

from workbench.msl import diagnostics
from workbench.msl.diagnostics import Diagnostic
from workbench.msl.lint import dialect
from workbench.msl.lowering.syntax import Syntax

# Errors that come of how Metal is modelled: by a message, and what one of its notes has.
_ARTEFACTS = [
    # What the library's methods give out has lost its space. Only Metal 4.1 has such pointers.
    (r"(of type|from|from incompatible type|assigning) '[^']*generic", ""),
    (r"cannot (bind|pass)[^']*'generic'", ""),
    ("", r"(bind reference in|pass pointer to|object is in) address space 'generic'"),
    ("", r"(equal|conversion from|against|adjusted type) '[^']*generic"),
    # A temporary has no space, and so is not in `thread`.
    ("", "reference in default address space to object in address space 'thread'"),
    (r"reference of type '(const )?thread .* cannot bind to a temporary", ""),
    ("", "'this' object is in default address space, but method expects .* 'thread'"),
    (r"binding reference (?!.*\b(device|constant|threadgroup)\b).* changes address space", ""),
    # Classes convert both ways where a built-in type has a better way.
    (r"conditional expression is ambiguous.*(bfloat|packed_)", ""),
    # A constexpr function with such an error in it can no longer be called.
    ("no matching", r"substitution failure \[with (?!.*\]: )"),
    ("default member initializer for .* needed within", ""),  # Nor can such an initialiser.
    # Apple's own builtins, which libraries call.
    ("undeclared identifier '__metal_", ""),
    # OpenCL's own restrictions.
    (r"generic ?\*[^']*\)\(", ""),
    ("constructor cannot be redeclared", ""),
    (r"incompatible operand types \('(?:\w+ )*([^'*[]*)'.* and '(?:\w+ )*\1'", ""),
    ("return value cannot be qualified with address space", ""),
    (r"'(const )?__constant char|\bchar\[", ""),
    ("", "__constant char|address space '__constant'"),
    # Apple's compiler can work out a size that reads a const float or vector.
    ("variable length arrays|array size is not", "read of non-constexpr variable"),
]
_SPELLINGS: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"'[^']*<[^']*' \(aka ('[^']*')\)", r"\1"),  # The first may spell out our templates.
    (r"('[^']*') \(aka '[^']*(_atomic|vote|simdgroup_matrix)<[^']*'\)", r"\1"),
    (r"'__(level|offset|place|whole|four)' \(aka ('[^']*')\)", r"\2"),
    (r"\(default\) |(?<=\w) aka \d+", ""),
    (r"\b_atomic<", "atomic<"),
    (r"__(THREADGROUP|THREAD|DEVICE|CONSTANT)\b", lambda match: match[1].lower()),
    (r"; did you mean '(double|__\w+)'\?", ""),
    (rf"\b{dialect.RENAMED}|metal::__impl::|__impl::|(metal::)?__types::", ""),
    (r"__wb::declared<(.*?)>(?=')", r"\1"),
    (r"(const )?__global", "constant"),
    ("__local", "device"),
    (r"__private (?=[^']*[*&])|(?<=')__private(?=')", "thread "),
    (r"'thread '", "'thread'"),
    (r" ?__private(?! \w)|__private ", ""),
    (r"\bposition<1>", "uint"),
    (r"\bposition<(\d)>", r"uint\1"),
    ("__generic", "generic"),
    (r"('\w+'); did you mean \1\?", r"\1"),
    (r"\(lambda at [^)]*\)", "lambda"),
    (r"matrix<(\w+), (\d), (\d)>", r"\1\2x\3"),
    (r"'([^']*)' \(aka '(const )?\1'\)", r"'\1'"),
]
_WORDINGS = [
    (r"static assertion failed due to requirement .*\'(?:: (?!.*\': ))(.+)", r"\1"),
    ("(static assertion failed) due to .*", r"\1"),
    (
        "variable length arrays .*|array size is not a constant expression",
        "variable length arrays are not supported in Metal",
    ),
    (
        r"cannot initialize object parameter of type '(?:const )?(?:\w+ )?([^']*)'.* of type"
        r" '(?:const )?(device|constant|threadgroup).*",
        r"this method of '\1' cannot be called on an object in \2 memory",
    ),
    (
        r"(?:no viable conversion from|cannot assign) [^']*'[^']*\b(float|half)'.*"
        r" to [^']*'(?:\w+ )*bfloat(?:16_t)?'.*",
        r"cannot assign a \1 to a bfloat",
    ),
    (
        "function scope variable cannot be declared in global .*|non-kernel function variable .*",
        "a variable in a function cannot be device or constant",
    ),
    (
        # clang names the argument's space as the reference's.
        r"(.*): cannot bind reference in address space '(\w+)' to object in address space '(\w+)'"
        r" in (\w+) argument",
        r"\1: its \4 argument must be in the \3 address space, and is in \2",
    ),
    (
        r"(.*): cannot bind reference in default address space to object in address space '(\w+)'"
        r" in (\w+) argument",
        r"\1: its \3 argument must be in the \2 address space, and is a temporary",
    ),
    (r"(.*) in OpenCL.*", r"\1 in Metal"),
]
# In OpenCL, `n += object` does not look for the object's conversions.
_NUMBER_AND_CLASS = re.compile(r"invalid operands .*' and '(?![^']*\b[a-z_]+[234]')")
_VECTOR = re.compile(r"\b(packed_)?(float|half|int)[234]\b")
_NO_SPACE = r"(?!(?:const |volatile )*__)"
_IN_THREAD = r"'(?:const )?__private [^'*]*"
_TEMPORARY = re.compile(
    rf"(would make|could not match) {_IN_THREAD}'.* (equal|against) '{_NO_SPACE}"
    rf"|cannot initialize object parameter .* expression of type '{_NO_SPACE}"
    rf"|conversion from '{_NO_SPACE}[^']*[]*]'.* to {_IN_THREAD}\*"
    rf"|of type {_IN_THREAD}\*.* with an .value of type '{_NO_SPACE}[^']*[]*]'"
)
_OPERAND = re.compile(rf"invalid argument type '{_NO_SPACE}")
_OBJECT_SPACE = re.compile(r"'this' object is in address space '(device|constant|threadgroup)'")
_NO_CONVERSION = re.compile(
    r"no known conversion from ('[^']*').*? to '(?:const |volatile |generic )*([^'&]*[\w>])"
)


def problems(log: str, syntax: Syntax) -> Iterator[tuple[int, str, list[str]]]:
    """For each error: the token that it is about, its message, and its notes."""
    for found in diagnostics.parse(log):
        message, notes = _respell(found.message), [_respell(n.message) for n in found.notes]
        if (index := _token(found, syntax)) < 0 or _is_artefact(message, notes):
            continue
        if syntax.words[index][-1] == "=" and _NUMBER_AND_CLASS.match(message):
            continue
        if message.startswith("excess elements") and _VECTOR.search(syntax.text):
            continue  # A vector's lanes need no braces of their own, but a class's would.
        if message.startswith("no matching") and _passes_braces(found, syntax, index):
            continue
        if _is_of_temporary(found, syntax, index):
            continue
        if "ambiguous" in message and _is_false_tie(found, syntax):
            continue
        if found.level == "error":
            yield index, _reword(message, notes), notes
        elif message == "branch" and found.file == dialect.FILE and _is_branch(syntax, index):
            yield index, "a vector of integers cannot be combined with a float", []


def _token(found: Diagnostic, syntax: Syntax) -> int:
    """Inside a template that is not the user's, the place to mend is the one that called for it."""
    callers = (note for note in found.notes if re.search("requested|required", note.message))
    places = [each for each in (found, *callers) if each.file == dialect.FILE and each.line]
    indices = [min(place.line or 0, len(syntax.tokens)) - 1 for place in places]
    own = (i for i in indices if diagnostics.is_judged(syntax.tokens[i].file, syntax.source))
    return next(own, indices[0] if indices else -1)


def _is_artefact(message: str, notes: list[str]) -> bool:
    return any(
        re.search(pattern, message) and (not noted or any(re.search(noted, n) for n in notes))
        for pattern, noted in _ARTEFACTS
    )


def _is_of_temporary(found: Diagnostic, syntax: Syntax, index: int) -> bool:
    """Having no space, it fits no const method, `thread` pointer or template's `thread T&`."""
    if any(_TEMPORARY.search(each.message) for each in (found, *found.notes)):
        return True
    if not _OPERAND.match(found.message):
        return False
    words = syntax.words
    operators = {words[f.name + 1] for f in syntax.declarations if words[f.name] == "operator"}
    return words[index] in operators


def _passes_braces(found: Diagnostic, syntax: Syntax, index: int) -> bool:
    """Braces deduce nothing for our templates, where Apple's library has an overload."""
    if syntax.words[index + 1] != "(" or all(note.file == dialect.FILE for note in found.notes):
        return False
    arguments = syntax.split(index + 2, syntax.partner[index + 1])
    return any(syntax.words[start] == "{" for start, _ in arguments)


def _is_false_tie(found: Diagnostic, syntax: Syntax) -> bool:
    """Among the user's overloads, a temporary fits every space, and a bfloat every number."""
    notes = [note for note in found.notes if note.message.startswith("candidate")]
    if not notes or any(note.file not in (dialect.FILE, dialect.PREAMBLE) for note in notes):
        return False
    names = {note.line - 1 for note in notes if note.line}
    heads = (
        syntax.words[f.start : max(f.body, 0) or f.end]
        for f in syntax.declarations
        if f.name in names
    )
    return "bfloat" in syntax.text or any("&" in head and "thread" in head for head in heads)


def _is_branch(syntax: Syntax, index: int) -> bool:
    """Whether the token is in one side of a `?:`, and is no constructor."""
    if syntax.words[index + 1] in ("(", "{", "<") or syntax.words[index] in ("(", ")"):
        return False
    while index > 0 and syntax.words[index - 1] not in ("?", ";", ",", "=", "(", "[", "{", "}"):
        index = min(index - 1, syntax.partner.get(index - 1, index))
    return syntax.words[index - 1] == "?"


def _respell(message: str) -> str:
    for pattern, spelling in _SPELLINGS:
        message = re.sub(pattern, spelling, message)
    return diagnostics.respell(message)


def _reword(message: str, notes: list[str]) -> str:
    candidates = [note for note in notes if note.startswith("candidate")]
    at = _OBJECT_SPACE.search(candidates[0]) if candidates else None
    if message.startswith("no viable overloaded") and at:
        message = f"this operator cannot be called on an object in {at[1]} memory"
    elif message.startswith("no viable overloaded '='") or "'__ref'" in message:
        if "'this' " in str(candidates):
            message = "read-only variable is not assignable"
        elif candidates and (types := _NO_CONVERSION.search(candidates[0])):
            message = f"cannot assign {types[1]} to '{types[2]}'"
    elif message.startswith("no matching") and len(candidates) == 1:
        reason = candidates[0].partition("not viable: ")[2].replace("generic ", "")
        message += f": {reason}" * bool(reason)
    for pattern, wording in _WORDINGS:
        if match := re.fullmatch(pattern, message):
            return match.expand(wording)
    return message

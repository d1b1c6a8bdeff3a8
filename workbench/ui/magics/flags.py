"""Reads the first line of a magic, by a table of its flags; and has the table of ``%%metal``.

A shell-style parser will not do: values are Python expressions, with spaces and minus signs.
"""

import builtins
import keyword
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from workbench.calls.values import to_dtype
from workbench.engines.base import Device
from workbench.errors import LaunchError, did_you_mean


class Flag(NamedTuple):
    takes: str  # "NAMES", "NAME=EXPR", "EXPR", "WORD" (a bare word or an expression), or "".
    # Brackets around it mean that it may be left out.
    purpose: str


class Words(NamedTuple):
    loose: list[str]  # Those that belong to no flag.
    given: list[tuple[str, str]]  # Each flag, as its table spells it, and its value or "".


class Magic(NamedTuple):
    name: str
    flags: Mapping[str, Flag]
    error: type[Exception] = LaunchError
    prose: bool = False  # Its words are not Python, so "Bob's (first" and "run#2" are whole.

    def read(self, text: str) -> Words:
        bare = _masked_prose(text) if self.prose else masked(text)
        marks = self._marks(bare)
        ends = [mark.start() for mark in marks] + [len(bare)]
        words = Words(text[: ends[0]].split(), [])
        for mark, end in zip(marks, ends[1:], strict=True):
            flag, value = self.known(mark[0]), text[mark.end() : end]
            value, (takes, purpose) = value.strip().removeprefix("=").strip(), self.flags[flag]
            if takes and not value and not takes.startswith("["):
                raise self.error(f"{flag} needs a value: {flag} {takes}. {purpose}")
            if not takes and value and not self.prose and (words.loose or not value.isidentifier()):
                self.refuse_flags(value.split())
                raise self.error(f"{flag} takes no value, but {value!r} follows it.")
            words.given.append((flag, value if takes else ""))
            words.loose.extend(() if takes else value.split())
        return words

    def known(self, word: str) -> str:
        flag = word.lower().replace("_", "-") if word.startswith("--") else word
        flag = _ALIASES.get(flag, flag)
        if flag not in self.flags:
            guess = did_you_mean("--" + flag.lstrip("-"), self.flags)
            guess = guess or did_you_mean(flag.swapcase(), self.flags)
            raise self.error(f"unknown flag {word!r}.{guess} `{self.name}?` lists the flags.")
        return flag

    def refuse_flags(self, words: list[str]) -> None:
        for word in words:
            if word.startswith("-"):
                self.known(word)

    def _marks(self, bare: str) -> list[re.Match[str]]:
        """Where each flag is. After an expression ``-Total`` subtracts, and ``-TN=4`` is a flag."""
        marks: list[re.Match[str]] = []
        for mark in _FLAG.finditer(bare):
            short = len(mark[0]) == 2
            glued = short and re.match(r"\w+(\s|$)", bare[mark.end() :])
            subtracts = glued and marks and self.flags[self.known(marks[-1][0])].takes == "EXPR"
            if not (subtracts or (short and mark[0] not in self.flags)):
                marks.append(mark)
        return marks


FLAGS = {
    "-i": Flag("NAMES", "Inputs: notebook variables, or NAME=EXPR. For a file, its arguments."),
    "-o": Flag("NAMES", "Outputs of a body, which are bound in the notebook."),
    "--shape": Flag("EXPR", "Of the outputs, or a dict by name. Default: the first input's."),
    "--dtype": Flag("WORD", "Of the outputs, or a dict by name. Default: the first input's."),
    "--init": Flag("EXPR", "Fill the outputs with this first."),
    "--into": Flag("EXPR", "Write the outputs into this Buffer, NumPy array or tensor, or a dict."),
    "--grid": Flag("EXPR", "Threads: an int or up to three. Default: the first output's size."),
    "--groups": Flag("EXPR", "Threadgroups, instead of --grid. Needs --threadgroup."),
    "--threadgroup": Flag("EXPR", "Threads in each group. Default: at most 256."),
    "-D": Flag("NAME=EXPR", "A #define."),
    "-T": Flag("NAME=EXPR", "A template argument: a dtype, an int or a bool."),
    "--defines": Flag("EXPR", "A dict of #defines."),
    "--template": Flag("EXPR", "A dict of template arguments."),
    "--header": Flag("EXPR", "Metal text to put before a body."),
    "--atomic": Flag("", "Make a body's outputs atomic."),
    "--no-contiguous": Flag("", "Leave a body's inputs their own strides."),
    "--math": Flag("WORD", "safe (the default), relaxed or fast."),
    "--metal": Flag("WORD", "The version of the language, from 3.0 to 4.1."),
    "--include": Flag("EXPR", "Folders in which a file's #includes are found."),
    "--constants": Flag("EXPR", "A dict of a file's function constants."),
    "--threadgroup-memory": Flag("EXPR", "A dict of bytes by [[threadgroup(n)]] index."),
    "--device": Flag("WORD", "metal, cuda, cuda:1 or cpu."),
    "--stream": Flag("EXPR", "An MLX stream, on Metal."),
    "--timeout": Flag("EXPR", "Seconds, where the device can be stopped."),
    "--ref": Flag("EXPR", "Compare with this array, tuple, dict or function of the inputs."),
    "--rtol": Flag("EXPR", "The relative tolerance of --ref. Default: by dtype."),
    "--atol": Flag("EXPR", "The absolute tolerance of --ref. Default: by dtype and scale."),
    "--check": Flag("", "Find bad accesses, races and divergence."),
    "--verify": Flag("", "Check it against --ref on other sizes, values, types and layouts."),
    "--assume": Flag("EXPR", "What --verify may take to be true of the inputs."),
    "--debug": Flag("[EXPR]", "Step through this thread. Alone, through the first to go wrong."),
    "--profile": Flag("", "Count each line's memory traffic."),
    "--no-sample": Flag("", "With --profile, run every threadgroup of a large launch."),
    "--bench": Flag("", "Time the kernel."),
    "--flops": Flag("EXPR", "The operations in one launch, for --bench."),
    "--nbytes": Flag("EXPR", "The bytes that one launch reads and writes, for --bench."),
    "--tune": Flag("EXPR", "Search this dict of lists, and use the best configuration."),
    "--budget": Flag("EXPR", "Seconds for --tune, or else for --verify and --bench."),
    "--resume": Flag("[EXPR]", "Go on from this tuning or its file. Alone, from NAME.tuning."),
    "--no-check": Flag("", "With --tune, keep configurations in which the checker finds errors."),
    "--show": Flag("", "Draw the results: a line, a heat map or an image."),
    "--interact": Flag("NAME=EXPR", "A control for a scalar or a define, as in gain=(0.0, 2.0)."),
    "--capture": Flag("", "Run inside a GPU capture."),
    "--no-gputrace": Flag("", "With --capture, record only the timeline."),
    "--no-run": Flag("", "Compile and bind the kernel, but do not launch it."),
}
METAL = Magic("%%metal", FLAGS)
LAUNCHING = (
    "--check",
    "--verify",
    "--debug",
    "--profile",
    "--bench",
    "--tune",
    "--capture",
    "--show",
    "--interact",
    "--into",
)
_ALIASES = {"--input": "-i", "--inputs": "-i", "--output": "-o", "--outputs": "-o"}
_NEEDS = {
    "--rtol": "--ref",
    "--atol": "--ref",
    "--flops": "--bench",
    "--nbytes": "--bench",
    "--no-sample": "--profile",
    "--no-gputrace": "--capture",
    "--budget": "--tune or --verify or --bench",
    "--verify": "--ref",
    "--assume": "--verify",
    "--resume": "--tune",
    "--no-check": "--tune",
}

_STRING = re.compile(r"""('''|\"\"\"|'|")(?:\\.|[^\\])*?\1""")
_FLAG = re.compile(r"(?<!\S)(?:--[A-Za-z][\w-]*|-[ioDT](?![^\s=])|-[DT](?=\w+(?:=(?!=)|\s|$)))")
_ASSIGNMENT = re.compile(r"(\w+)\s*=(?!=)\s*")
_METAL_NUMBER = re.compile(r"-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?([fh]|bf|ul?|l)", re.IGNORECASE)
_WORD_TYPES = (str, dict, type, mx.Dtype, np.dtype, Device)


@dataclass
class Line:
    """The flags, with their expressions not yet evaluated."""

    name: str = ""
    inputs: list[tuple[str, str]] = field(default_factory=list)  # A name or "", and an expression.
    outputs: list[str] = field(default_factory=list)
    pairs: dict[str, dict[str, str]] = field(default_factory=dict)  # For -D, -T and --interact.
    given: dict[str, str] = field(default_factory=dict)  # Every flag, with the text after it.


class Given:
    """A line's flags, with the values that they have in the notebook. Each is evaluated once."""

    def __init__(self, line: Line, namespace: dict[str, Any]) -> None:
        self.line, self.namespace, self._values = line, namespace, dict[str, Any]()

    def has(self, flags: str) -> str:
        """The first of these flags that the cell has."""
        return next((flag for flag in flags.split() if flag in self.line.given), "")

    def value(self, flag: str) -> Any:
        if flag not in self._values and (text := self.line.given.get(flag)):
            self._values[flag] = evaluate(flag, text, self.namespace)
        return self._values.get(flag)

    def values(self, *names: str) -> dict[str, Any]:
        return {name: self.value(f"--{name}") for name in names if self.has(f"--{name}")}

    def pairs(self, flag: str) -> dict[str, Any]:
        pairs = self.line.pairs.get(flag, {}).items()
        return {name: evaluate(flag, text, self.namespace) for name, text in pairs}


def parse(text: str) -> Line:
    line, (loose, given) = Line(), METAL.read(text)
    for flag, value in given:
        takes = FLAGS[flag].takes
        if flag == "-i":
            line.inputs += map(_named, _items(value))
        elif flag == "-o":
            line.outputs += _items(value)
        elif takes == "NAME=EXPR":
            line.pairs.setdefault(flag, {}).update(_pairs(flag, value))
        elif takes and flag in line.given:
            raise LaunchError(f"{flag} is given twice.")
        line.given[flag] = value

    like_flags = [e for name, e in line.inputs if not name and re.fullmatch(r"-[A-Za-z]+", e)]
    METAL.refuse_flags([*loose, *line.outputs, *like_flags])
    if len(loose) > 1:
        raise LaunchError(
            f"a cell has one name, not {' '.join(loose)!r}. Inputs follow -i, and outputs -o."
        )
    line.name = "".join(loose)
    for name in loose + line.outputs:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise LaunchError(f"{name!r} cannot be the name of a Python variable. Choose another.")
    for flag, needed in _NEEDS.items():
        if flag in line.given and line.given.keys().isdisjoint(needed.split(" or ")):
            raise LaunchError(f"{flag} has no effect without {needed}.")
    for flag in LAUNCHING:
        if flag in line.given and "--no-run" in line.given:
            raise LaunchError(f"{flag} needs a launch, so it cannot go with --no-run.")
    return line


def evaluate(flag: str, text: str, namespace: dict[str, Any]) -> Any:
    """The value of the text that follows ``flag``."""
    if FLAGS[flag].takes == "WORD" and re.fullmatch(r"\w+(:\w*)?", text):
        held = namespace.get(text)
        return held if isinstance(held, _WORD_TYPES) else text
    if FLAGS[flag].takes == "NAME=EXPR" and text not in namespace:
        if text in ("true", "false"):
            return text == "true"
        if flag == "-D" and _METAL_NUMBER.fullmatch(text):
            return text
        if text.isidentifier() and _is_dtype(text):
            return to_dtype(text, flag)
    with blamed(flag, text, namespace):
        return eval(text, namespace)


@contextmanager
def blamed(flag: str, text: str, namespace: dict[str, Any]) -> Iterator[None]:
    """Turn whatever the user's expression raises into an error that names its flag."""
    try:
        yield
    except SyntaxError as error:
        message = f"{flag} {text}: this is not a Python expression ({error.msg})."
        raise LaunchError(message + _with_commas(flag, text)) from None
    except Exception as error:
        if isinstance(error, NameError) and error.name and error.name in names_in(text):
            known = [name for name in (*namespace, *dir(builtins)) if not name.startswith("_")]
            advice = did_you_mean(error.name, known) or " Run the cell that defines it first."
            if f"--{error.name}" in FLAGS and re.search(rf"\s-{error.name}\b", text):
                advice = f" For the flag, write --{error.name}."
            message = f"{flag}: there is no variable {error.name!r}.{advice}"
            raise LaunchError(message, unknown=error.name) from None
        raise LaunchError(f"{flag} {text} raised {type(error).__name__}: {error}") from error


def _with_commas(flag: str, text: str) -> str:
    """Advice, if the text is values with spaces between them, or an x."""
    parts = _items(re.sub(r"(?<=\d)[x×](?=\d)", " ", text))
    is_size = flag in ("--grid", "--groups", "--threadgroup", "--shape", "--debug")
    if is_size and parts[1:] and all(re.fullmatch(r"\w.*[\w)\]]|\w", part) for part in parts):
        return f" Write {flag} {', '.join(parts)}."
    return ""


def names_in(text: str) -> set[str]:
    return set(re.findall(r"(?<![\w.])[^\W\d]\w*", _STRING.sub(" ", text)))


def _is_dtype(word: str) -> bool:
    try:
        return bool(to_dtype(word, ""))
    except LaunchError:
        return word in ("float64", "double")  # These have an error of their own.


def masked(text: str) -> str:
    """The text, with a dot for each character inside quotes or brackets, up to any comment."""
    kept, depth, opened = list[str](), 0, 0
    for character in _STRING.sub(lambda string: "." * len(string[0]), text):
        if character == "#":
            break
        opened = opened if depth else len(kept)
        depth += character in "([{'\""
        kept.append("." if depth else character)
        depth -= depth > 0 and character in ")]}"
    if depth:
        raise LaunchError(f"a bracket or quote is not closed in: {text[opened:].strip()}")
    return "".join(kept)


def _masked_prose(text: str) -> str:
    """Like `masked`, but quotes count only around whole words, and a comment follows a space."""
    text = re.sub(r"""(?<!\S)(['"]).*?\1(?!\S)""", lambda quoted: "." * len(quoted[0]), text)
    return re.split(r"(?<!\S)#", text)[0]


def _items(text: str) -> list[str]:
    """The parts between commas and spaces."""
    parts = re.finditer(r"(?:\s*=\s*|[^\s,])+", masked(text))
    return [text[part.start() : part.end()] for part in parts]


def _named(item: str) -> tuple[str, str]:
    named = _ASSIGNMENT.match(item)
    return (named[1], item[named.end() :]) if named else ("", item)


def _pairs(flag: str, text: str) -> Iterator[tuple[str, str]]:
    """``A=1 B=n - 1``. A name alone defines it as 1, and a dtype alone is ``T``."""
    starts = [found.start() for found in _ASSIGNMENT.finditer(masked(text))]
    for word in _items(text[: starts[0]] if starts else text):
        if flag == "--interact":
            raise LaunchError(f"{flag} {word} needs its values, as in {flag} {word}=(0, 10).")
        yield (word, "1") if flag == "-D" else ("T", word)
    for start, end in zip(starts, [*starts[1:], None], strict=False):
        name, value = _named(text[start:end].rstrip(", \t"))
        if not value:
            raise LaunchError(f"{flag} {name}= needs a value.")
        yield name, value

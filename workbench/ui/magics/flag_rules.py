"""Turns a cell's flags into launch options. One that reads only shapes and types is a rule."""

import ast
import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.calls import launch_rules as rules
from workbench.calls import rule_text
from workbench.calls.fitted import CellSize, Tuned
from workbench.calls.launch_rules import Rule
from workbench.calls.options import is_function
from workbench.calls.values import to_dtype, to_ints
from workbench.core.launch import Launch
from workbench.errors import LaunchError
from workbench.ui.magics import flags

SIZES = ("shape", "grid", "groups")

_PAIRS = {"-D": "defines", "-T": "template"}
_FAILED = object()


class FlagRules:
    """``inputs`` has the expression of each input, and ``value_of`` evaluates it, by its name.

    ``tuned`` is the first configuration of the cell's space.
    """

    def __init__(
        self,
        line: flags.Line,
        namespace: dict[str, Any],
        inputs: Mapping[str, str],
        value_of: Callable[[str], Any],
        tuned: Mapping[str, Any],
        whole: bool,
    ) -> None:
        self._line, self._namespace, self._tuned = line, namespace, tuned
        self._inputs, self._value_of, self._whole = inputs, value_of, whole
        self.warnings: list[str] = []
        self.remarks: list[str] = []
        self._entries: dict[str, tuple[str, str]] = {}  # The flag and the text of each define.
        self._homes: dict[str, dict[str, Any]] = {}  # By option, each entry's name or its value.
        self._found: dict[str, tuple[Any, Any]] = {}
        self._pending: list[str] = []
        if text := line.given.get("--threadgroup"):
            self._entries["threadgroup"] = "--threadgroup", text
        for option in rules.BY_KEY:
            self._split(option)

    def option(self, name: str) -> Any:
        """A value or a rule, or a dict of them. None if the cell does not give it."""
        flag = "--" + name.replace("_", "-")
        if isinstance(home := self._homes.get(name), dict):
            return {key: self._entry(key)[0] if key in self._entries else home[key] for key in home}
        if not (text := self._line.given.get(flag)):
            return None
        if name == "threadgroup":
            return self._entry(name)[0]
        if name not in rules.RULED or name in rules.BY_KEY:
            if flags.names_in(text) & self._tuned.keys():
                return lambda config: flags.evaluate(flag, text, {**self._namespace, **config})
            return flags.evaluate(flag, text, self._namespace)
        parts = _parts(text) if self._meanings(text) else None
        if parts is None:
            return self._read(flag, text)[0]
        return {key: self._read(flag, f"({part})")[0] for key, part in parts.items()}

    def first_values(self, name: str) -> dict[str, Any]:
        """Those defines or constants that have a value before the kernel's parameters are known."""
        values = dict(self._homes.get(name, {}))
        for key in values.keys() & self._entries.keys():
            try:
                values[key] = self._entry(key)[1]
            except LaunchError as error:
                if not error.unknown:
                    raise
                values[key] = _FAILED
        return {k: v for k, v in values.items() if v is not _FAILED and not is_function(v)}

    def waiting(self, name: str) -> dict[str, Any]:
        """The others, each as some rule."""
        return dict.fromkeys(self._homes.get(name, {}).keys() - self.first_values(name).keys(), len)

    def inputs_of(self, option: Any) -> set[str]:
        """The inputs that its rules take, themselves or through other rules."""
        names = {name for rule in rules.functions(option) for name in rules.parameters(rule)}
        others = [self._found[name][0] for name in names & self._found.keys() - self._tuned.keys()]
        return (names & self._inputs.keys()).union(*map(self.inputs_of, others))

    def watch_reference(self, bound: Iterable[str]) -> None:
        """``bound`` are the names that the cell binds. A rerun would match the kernel to itself."""
        read = set(_free_names(f"[{self._line.given.get('--ref', '')}]"))
        read -= {name for _, text in self._line.inputs for name in flags.names_in(text)}
        self.warnings += [
            f"--ref reads {name}, which this cell replaces: when it runs again, the kernel is"
            " compared with its own last run. Rename one of them."
            for name in bound
            if name in read
        ]

    def _split(self, option: str) -> None:
        """Each entry of a dict is a rule of its own, so that a call can replace one."""
        flag, home = f"--{option}", dict[str, Any]()
        if text := self._line.given.get(flag):
            parts = _parts(text)
            if parts is None:
                value = flags.evaluate(flag, text, self._everything(text))
                if is_function(value):
                    return
                with flags.blamed(flag, text, self._namespace):
                    home = dict(value or ())
                keys = home if self._meanings(text) else ()
                parts = {key: f"dict({text})[{key!r}]" for key in keys}
            self._entries |= {key: (flag, part) for key, part in parts.items()}
            home |= dict.fromkeys(parts)
        for short, pairs in self._line.pairs.items():
            if _PAIRS.get(short) == option:
                self._entries |= {key: (short, part) for key, part in pairs.items()}
                home |= dict.fromkeys(pairs)
        if home:
            self._homes[option] = home

    def _entry(self, name: str) -> tuple[Any, Any]:
        if name not in self._found:
            self._pending.append(name)
            try:
                self._found[name] = self._read(*self._entries[name])
            finally:
                self._pending.pop()
        return self._found[name]

    def _meanings(self, text: str) -> dict[str, str]:
        """For each name in the text that a rule could take, the rule's name for it."""
        known = {name: name for home in self._homes.values() for name in home}
        known |= {name: name for name in (*self._entries, *self._inputs)}
        for name in self._pending:
            known.pop(name, None)
        known |= {e: name for name, e in [*self._inputs.items()][::-1] if e.isidentifier()}
        known |= {name: name for name in self._tuned}
        return {name: known[name] for name in _free_names(text) if name in known}

    def _now(self, name: str) -> Any:
        """What a rule's parameter is in this cell's own launch."""
        if name in self._tuned:
            return self._tuned[name]
        if name in self._entries:
            return self._entry(name)[1]
        if name not in self._inputs:
            return next(home[name] for home in self._homes.values() if name in home)
        try:
            return self._value_of(name)
        except LaunchError as error:
            if not error.unknown:
                raise
            return _FAILED  # With --no-run, an input need not exist yet.

    def _everything(self, text: str) -> dict[str, Any]:
        """The notebook's variables, and the cell's own names where it has none."""
        now = {name: self._now(meaning) for name, meaning in self._meanings(text).items()}
        if not now:
            return self._namespace
        now = {name: value for name, value in now.items() if value is not _FAILED}
        return {**now, **self._namespace, **self._tuned}

    def _read(self, flag: str, text: str) -> tuple[Any, Any]:
        """The option, and its value in this cell's own launch."""
        meanings = self._meanings(text)
        label = f"{flag} {self._pending[-1]}={text}" if flag in _PAIRS else f"{flag} {text}"
        self.remarks += [
            f"{label} reads {name}, not the input {own}, so other inputs do not change it."
            for own, made in self._inputs.items()
            for name in _free_names(text)
            if name in flags.names_in(made) - meanings.keys()
            and isinstance(getattr(self._namespace.get(name), "shape", None), tuple)
        ]
        if not meanings:
            return (flags.evaluate(flag, text, self._namespace),) * 2
        now = {name: self._now(meaning) for name, meaning in meanings.items()}
        if any(value is _FAILED for value in now.values()):
            return self._rule(text, meanings), _FAILED
        inputs = [name for name in meanings if meanings[name] in self._inputs]
        views = now | {name: rules.seen(name, now[name], self._whole) for name in inputs}
        as_written = _attempt(text, {**self._namespace, **self._tuned})
        as_rule = _attempt(text, {**self._namespace, **views})
        if any(map(inspect.isbuiltin, rules.functions(as_written))):  # A tensor's size is a method.
            as_written = _FAILED
        if as_rule is not _FAILED and (as_written is _FAILED or _same(as_rule, as_written)):
            return self._rule(text, meanings), as_rule

        # A notebook variable keeps its meaning where the cell gives its name to something else.
        hidden = [
            name
            for name in meanings
            if name not in self._tuned and self._namespace.get(name, now[name]) is not now[name]
        ]
        if as_rule is not _FAILED and hidden:
            self.warnings += [
                f"{label} reads the notebook's {name}, which is not the input {name}."
                " For a rule that follows the input, rename one of them."
                for name in hidden
                if name in inputs
            ]
            meanings = {name: meanings[name] for name in meanings if name not in hidden}
            as_rule = _attempt(text, {**self._namespace, **{n: views[n] for n in meanings}})
            if meanings and as_rule is not _FAILED and _same(as_rule, as_written):
                return self._rule(text, meanings), as_rule
        elif inputs:
            self.remarks.append(
                f"{label} reads more of {inputs[0]} than its shape and type, so it is no"
                " rule: other inputs do not change it."
            )
        everything = self._everything(text)
        value = flags.evaluate(flag, text, everything)
        tuned = {name: name for name in meanings if name in self._tuned}
        return (self._rule(text, tuned, everything) if tuned else value), value

    def _rule(self, text: str, meanings: dict[str, str], names: Any = None) -> Rule:
        """It keeps the values that the notebook's variables have now."""
        names = names or self._namespace
        used = {n: names[n] for n in _free_names(text) if n in names and n not in meanings}
        try:
            return rule_text.from_expression(ast.parse(text, mode="eval").body, meanings, used)
        except rule_text.Unwritable as error:

            def function(**given: Any) -> Any:
                return eval(text, used | {name: given[own] for name, own in meanings.items()})

            return Rule(tuple(dict.fromkeys(meanings.values())), text, function, str(error))


def fitted(
    options: Mapping[str, Any], scope: rules.Scope, launch: Launch, given: Mapping[str, str]
) -> dict[str, Any]:
    """The callable's options. A fixed size holds for this launch's shapes, if it is no default."""
    result, shapes, values = dict(options), rules.shapes_of(scope.inputs), scope.resolved()
    outputs = tuple(output.shape for output in launch.outputs)
    for name in SIZES:
        if (value := options.get(name)) is None or scope.depends_on_inputs(value):
            continue
        if name == "shape":
            is_default = set(outputs) == set([*shapes.values()][:1])
        else:
            is_default = bool(outputs) and launch.grid == (math.prod(outputs[0]), 1, 1)
        if is_default:
            del result[name]
            continue
        advice = f"Give {name}=."
        if scope.inputs:
            rule = _suggestion(values[name], scope.inputs)
            advice = f"Give {name}=, or write the flag as a rule, such as --{name} {rule}"
        value = values[name] if isinstance(value, Tuned) else value
        flag = f"--{name}" if f"--{name}" in given else "--into"
        flag += f" {given[flag]}"
        result[name] = CellSize(value, shapes, () if name == "shape" else outputs, flag, advice)
    return result


def _suggestion(value: Any, inputs: Mapping[str, Any]) -> str:
    """A rule that gives this size for these inputs, as a flag would have it."""
    arrays = {name: x for name, x in inputs.items() if type(x) is rules.Shaped and x.shape}
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{k!r}: ({_suggestion(v, inputs)})" for k, v in value.items()) + "}"
    first = next(iter(arrays or inputs))
    sizes: tuple[int, ...] = ()
    with suppress(LaunchError):
        sizes = to_ints(value, "it")
    if sizes == (1,):
        return f"(lambda {first}: 1)"
    known: dict[tuple[int, ...], str] = {}
    for name, x in arrays.items():
        forms = {"size": (x.size,), "shape": x.shape, "shape[::-1]": x.shape[::-1]}
        forms |= {f"shape[{axis}]": (n,) for axis, n in enumerate(x.shape)}
        forms |= {"shape[:-1]": x.shape[:-1]} if x.ndim > 1 else {}
        if len(sizes) == 1 and 0 < sizes[0] < x.size and not x.size % sizes[0]:
            forms[f"size // {x.size // sizes[0]}"] = sizes
        for form, size in forms.items():
            known.setdefault(size, f"{name}.{form}")
    if sizes not in known and any((n,) in known for n in sizes):
        return ", ".join(known.get((n,), str(n)) for n in sizes)
    return known.get(sizes, f"{first}.size")


def _free_names(text: str) -> list[str]:
    """None for a lambda, which is a rule as it stands, or for text that is not Python."""
    try:
        tree = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError):
        return []

    def free(node: ast.AST, bound: set[str]) -> Iterator[str]:
        if isinstance(node, ast.Name) and node.id not in bound:
            yield node.id
        if isinstance(node, ast.Lambda):
            bound = bound | {argument.arg for argument in node.args.args}
        if isinstance(node, ast.GeneratorExp | ast.ListComp | ast.SetComp | ast.DictComp):
            yield from free(node.generators[0].iter, bound)
            targets = (n for loop in node.generators for n in ast.walk(loop.target))
            bound = bound | {n.id for n in targets if isinstance(n, ast.Name)}
        for child in ast.iter_child_nodes(node):
            yield from free(child, bound)

    return [] if isinstance(tree, ast.Lambda) else list(dict.fromkeys(free(tree, set())))


def _parts(text: str) -> dict[Any, str] | None:
    """The text of each value, if this is a dict that is written out."""
    with suppress(SyntaxError, ValueError):
        match ast.parse(text, mode="eval").body:
            case ast.Dict(keys, values) if None not in keys:
                pairs = zip(keys, values, strict=True)
                return {ast.literal_eval(key): ast.unparse(value) for key, value in pairs if key}
            case ast.Call(ast.Name("dict"), [], keywords) if all(k.arg for k in keywords):
                return {keyword.arg: ast.unparse(keyword.value) for keyword in keywords}
    return None


def _attempt(text: str, names: dict[str, Any]) -> Any:
    try:
        value = eval(text, names)
    except Exception:
        return _FAILED
    return _FAILED if rules.holds_array(value) else value


def _same(one: Any, other: Any) -> bool:
    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic | mx.array):
            value = value.tolist()
        if isinstance(value, np.dtype) or type(value).__name__ == "dtype":  # Or torch's.
            return mx.float32 if str(value).endswith("float64") else to_dtype(value, "a dtype")
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items()}
        return [*map(plain, value)] if isinstance(value, list | tuple) else value

    return repr(plain(one)) == repr(plain(other))

"""Writes a body's rules as the lines of Python that open its exported function."""

from collections.abc import Mapping
from typing import Any

from workbench.calls import launch_rules as rules
from workbench.calls import rule_text
from workbench.calls.fitted import CellSize, Tuned
from workbench.calls.options import Options, is_function
from workbench.errors import LaunchError, did_you_mean

_ORDER = ("threadgroup", "shape", "dtype", "init", "grid", "groups")


class RuleLines:
    """Each rule comes after those that it names, and runs only if the caller gives no value."""

    def __init__(self, kernel: str, options: Options, inputs: Mapping[str, str], default_t: bool):
        """``inputs`` has each input's name in Python."""
        self._kernel, self._inputs = kernel, inputs
        self._given: dict[str, Any] = {"T": None} if default_t and inputs else {}
        self._texts = {name: f'template["{name}"]' for name in self._given} | dict(inputs)
        for option in ("defines", "template"):
            entries = rules.entries(options, option)
            self._given |= entries
            self._texts |= {name: f'{option}["{name}"]' for name in entries}
        self._homes = dict.fromkeys(rules.entries(options, "defines"), "defines")
        if options.get("threadgroup") is not None:
            self._given["threadgroup"] = options["threadgroup"]
            self._texts["threadgroup"] = "threadgroup"
        self.named: set[str] = set()  # By any rule.
        self._lines: list[str] = []
        self._done: set[str] = set()
        self._pending: list[str] = []
        for name in self._given:
            self._entry(name)
        for name in _ORDER[1:]:
            self._option(name, options.get(name))

    def text(self) -> str:
        if not self._lines:
            return ""
        arrays = [
            f'{own} = arrays[{place}] if hasattr({own}, "__len__") else {own}'
            for place, (name, own) in enumerate(self._inputs.items())
            if name in self.named
        ]
        head = "# The launch follows the inputs. An input that is a number stays one."
        return (
            "".join(f"\n    {line}" for line in [head] * bool(arrays) + arrays + self._lines) + "\n"
        )

    def _entry(self, name: str) -> None:
        if name in self._pending:
            raise LaunchError(
                f"the rules go round in a circle: {' needs '.join([*self._pending, name])}."
            )
        if name in self._done or not rules.follows_inputs(value := self._given[name]):
            return
        self._pending.append(name)
        if name == "threadgroup":
            self._option(name, value)
        else:
            home, text = self._homes.get(name, "template"), self._expression(value, name)
            self._lines += [f'if "{name}" not in {home}:', f"    {self._texts[name]} = {text}"]
        self._done.add(self._pending.pop())

    def _option(self, name: str, value: Any) -> None:
        if not rules.follows_inputs(value):
            return
        text, check = self._expression(value, name), []
        unset = (
            "grid is None and groups is None" if name in ("grid", "groups") else f"{name} is None"
        )
        if isinstance(value, Mapping):
            unset += f" or isinstance({name}, dict)"
            text = f"{text} | ({name} or {{}})"
        if isinstance(value, Tuned | CellSize) and value.shapes:
            how = "was tuned" if isinstance(value, Tuned) else "is fixed"
            shapes = rule_text.literal([*value.shapes.values()])
            message = f"the {name} of {self._kernel} {how} for inputs of shapes {shapes}."
            check = [
                f"    if [x.shape for x in arrays] != {shapes}:",
                "        raise ValueError(",
                f'            "{message}"',
                f'            f" For {{[x.shape for x in arrays]}}, give {name}=."',
                "        )",
            ]
        self._lines += [f"if {unset}:", *check, f"    {name} = {text}"]
        if name == "init":
            self._lines += [
                "if isinstance(init, int) and mx.array(float(init)).item() != init:",
                '    raise ValueError(f"MLX holds init= as a float32, which would round {init}.")',
            ]

    def _expression(self, value: Any, what: str) -> str:
        if isinstance(value, CellSize):
            value = value.value
        if isinstance(value, Mapping):
            pairs = (f'"{key}": {self._expression(item, what)}' for key, item in value.items())
            return "{" + ", ".join(pairs) + "}"
        if isinstance(value, list | tuple) and any(rules.functions(value)):
            return "[" + ", ".join(self._expression(item, what) for item in value) + "]"
        try:
            if not is_function(value):
                return rule_text.literal(value)
            for name in rules.parameters(value):
                self._need(name, what)
            return rule_text.substituted(rule_text.written(value), self._texts)
        except rule_text.Unwritable as error:
            raise LaunchError(
                f"export cannot write the rule for {what}, because {error}. A rule for export is"
                " arithmetic on its parameters, with Python's builtins, math, and functions that"
                " are the same."
            ) from None

    def _need(self, name: str, what: str) -> None:
        if name not in self._texts:
            raise LaunchError(
                f"the rule for {what} takes {name!r}, which is no input, define, template argument"
                f" or given threadgroup.{did_you_mean(name, self._texts)}"
            )
        self.named.add(name)
        if name not in self._inputs:
            self._entry(name)

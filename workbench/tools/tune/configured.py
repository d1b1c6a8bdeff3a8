"""The launch options of each configuration, with the rules among them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from workbench.calls import launch_rules as rules
from workbench.calls.call import Bindable
from workbench.calls.fitted import CellSize, Shapes, tuned
from workbench.calls.options import NAMES, is_function
from workbench.errors import WorkbenchError
from workbench.tools.tune.space import Config, Space, with_config


class Configured:
    """Tells the rules among a search's options from its functions of the configuration."""

    def __init__(self, kernel: Bindable, args: tuple, given: Mapping[str, Any], space: Space):
        self._kernel, self._args, self._given, self._space = kernel, args, given, space
        self._inputs: dict[str, Any] | None = None
        self._first = space.config(space.points[0])
        # A function in place of a whole dict of defines is never a rule.
        self._entries = {
            name: value
            for name, value in given.items()
            if name in rules.RULED and not (name in rules.BY_KEY and is_function(value))
        }
        self._rules = list(filter(self._is_rule, rules.functions(self._entries)))

    def values(self, config: Config) -> dict[str, Any]:
        """Rules run here, on the user's thread, and not where the trials compile."""
        options = self._space.options(config, self._given, self._rules)
        return self._scope(options).resolved() if rules.follows_inputs(options) else options

    def lasting(self, config: Config) -> tuple[dict[str, Any], Shapes]:
        """The options for any inputs, and the shapes of these. A fixed grid remembers them."""
        options = self._space.options(config, self._given, self._rules)
        scope, values = self._scope(options), self.values(config)
        shapes = rules.shapes_of(scope.inputs)
        for name in ("grid", "groups"):
            if values.get(name) is not None and not scope.depends_on_inputs(options[name]):
                options[name] = tuned(values[name], shapes)
        kept = {k: v for k, v in options.items() if k in NAMES and not isinstance(v, CellSize)}
        return kept, shapes

    def _scope(self, options: Mapping[str, Any]) -> rules.Scope:
        # To name a whole file's arguments takes a compile, so that is done once.
        if self._inputs is None or any(is_function(self._given.get(n)) for n in self._inputs):
            self._inputs = self._kernel._inputs(self._args, options)
        return self._kernel._scope(self._inputs, options)

    def _is_rule(self, function: Callable[..., Any]) -> bool:
        names = rules.parameters(function)
        if isinstance(function, rules.Rule):
            return True
        if self._first.keys() >= set(names):
            return False
        if len(names) > 1:
            return True
        # Its one parameter is the configuration, unless it names something that suits it better.
        others = {n: v for n, v in self._given.items() if n not in NAMES or not is_function(v)}
        with suppress(WorkbenchError):
            scope = self._scope(with_config(others | self._entries, self._first))
            if names[0] not in scope.inputs:
                return scope.given.get(names[0], function) is not function
            if rules.accepts(function, scope.inputs[names[0]]):
                return True
        return not rules.accepts(function, dict(self._first))

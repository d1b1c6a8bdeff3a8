"""Rules: launch options that are functions of the inputs' shapes and types."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import mlx.core as mx
import numpy as np

from workbench.calls.fitted import CellSize, Shapes, Tuned, misfit
from workbench.calls.options import Options, is_function
from workbench.calls.values import is_record, is_struct, pixels_of, shown, to_array, to_ints
from workbench.core.dtypes import BY_NAME, name_of
from workbench.core.spelling import spelt
from workbench.errors import LaunchError, did_you_mean

BY_KEY = ("defines", "template", "constants")  # A rule may name their entries.
RULED = frozenset(
    ("shape", "dtype", "init", "grid", "groups", "threadgroup", "threadgroup_memory", *BY_KEY)
)
NUMBERS = (int, float, complex, np.number, np.bool_)

_NUMBER_TYPES = frozenset((int, float, bool))
_PLAIN = frozenset((int, float, bool, str, tuple, type(None), mx.Dtype))


@dataclass(frozen=True, repr=False)
class Rule:
    """A rule that came from text: a cell's flag, or a saved tuning."""

    names: tuple[str, ...]
    text: str  # A Python expression of those names.
    function: Callable[..., Any] = field(compare=False)
    obstacle: str = ""  # Why the text needs more than builtins, `math` and `mx`, if it does.

    def __call__(self, *args: Any, **named: Any) -> Any:
        return self.function(*args, **named)

    def __repr__(self) -> str:
        return f"lambda {', '.join(self.names)}: {self.text}"


class _Hidden(TypeError, AttributeError):
    """A rule asked for more of an array than it may see."""


class Shaped:
    """What a rule sees of an array. It holds no data, so a call stays lazy."""

    def __init__(self, name: str, shape: tuple[int, ...], dtype: Any) -> None:
        self._name, self.shape, self.dtype = name, shape, dtype
        self.size, self.ndim = math.prod(shape), len(shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<array {self._name}: {name_of(self.dtype)} {self.shape}>"

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise _Hidden(
            f"of the array {vars(self).get('_name')!r} a rule sees only shape, size, ndim, dtype"
            " and len(). To use a value, pass it as a Python number"
        )

    __getattr__ = __getitem__ = __iter__ = __bool__ = __index__ = __float__ = _refuse
    __add__ = __sub__ = __mul__ = __floordiv__ = __truediv__ = __neg__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __hash__ = object.__hash__


def seen(name: str, value: Any, vectors: bool = False) -> Any:
    """An argument as a rule sees it. With ``vectors``, a tuple is a whole file's ``uint2``."""
    if isinstance(value, NUMBERS) or (vectors and isinstance(value, tuple)):
        return value
    if not hasattr(value := pixels_of(value), "shape"):
        listed = isinstance(value, list | tuple | range) or hasattr(value, "__array__")
        if is_struct(value) or not listed:
            return Shaped(name, (), None)  # A struct or a sampler.
        value = to_array(value, f"input {name!r}")
    dtype = value.dtype if is_record(value) else name_of(value.dtype)
    if isinstance(dtype, str):
        dtype = BY_NAME.get({"float64": "float32"}.get(dtype, dtype), value.dtype)
    return Shaped(name, tuple(value.shape), dtype)


def kind(value: Any) -> object:
    """Equal for arguments that a rule cannot tell apart, unless it names a number."""
    if (its := type(value)) is not mx.array:
        if its in _NUMBER_TYPES:
            return its
        if not hasattr(value, "dtype"):
            value = seen("", value)
            if type(value) is not Shaped:
                return its
    return its, value.dtype, value.shape


def parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    """The names that it asks for. A parameter with a default keeps it."""
    if isinstance(function, Rule):
        return function.names
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ("configuration",)
    return tuple(p.name for p in found if p.default is p.empty and p.kind != p.VAR_KEYWORD)


def follows_inputs(value: Any) -> bool:
    """Whether an option, or a dict of them, needs a `Scope` to give its value."""
    if isinstance(value, dict):
        for item in value.values():  # noqa: SIM110  (quicker)
            if type(item) not in _PLAIN and follows_inputs(item):
                return True
        return False
    if isinstance(value, Tuned | CellSize) or is_function(value):
        return True
    if isinstance(value, list | tuple):
        return any(map(follows_inputs, value))
    return isinstance(value, Mapping) and follows_inputs(dict(value))


def functions(value: Any) -> Iterator[Callable[..., Any]]:
    """Every rule in an option."""
    if isinstance(value, CellSize):
        value = value.value
    if is_function(value):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from functions(item)


def entries(options: Options, option: str) -> dict[str, Any]:
    """The defines, template arguments or constants, by name."""
    value = options.get(option)
    if is_function(value):
        raise LaunchError(
            f"{option}= is a dict, whose values may be rules, as in"
            f" {option}={{'N': lambda x: x.size}}."
        )
    try:
        return dict(() if value is None else value)
    except (TypeError, ValueError):
        raise LaunchError(f"{option} must be a dict by name, not {shown(value)}.") from None


def shapes_of(inputs: Mapping[str, Any]) -> Shapes:
    return {name: getattr(value, "shape", ()) for name, value in inputs.items()}


class Scope:
    """The names that rules may use in one call. Each rule runs at most once."""

    def __init__(self, inputs: Mapping[str, Any], options: Options, implied: Options) -> None:
        """``inputs`` are as `seen` gives them, and ``implied`` hold where no option does."""
        self.inputs, self.warnings = inputs, list[str]()
        self.used: set[str] = set()  # The inputs that a rule named.
        self._options, self.given = options, dict(implied)
        for option in BY_KEY:
            self.given |= entries(options, option)
        if options.get("threadgroup") is not None:
            self.given["threadgroup"] = options["threadgroup"]
        self._values: dict[str, Any] = {}
        self._pending: list[str] = []

    def __contains__(self, name: str) -> bool:
        return name in self.inputs or name in self.given

    def resolved(self) -> dict[str, Any]:
        """The options, with values in place of rules."""
        options = dict(self._options)
        for name, value in self._options.items():
            if name not in RULED or not follows_inputs(value):
                continue
            if name in BY_KEY:
                given = entries(options, name).items()
                options[name] = {k: self._entry(k) if is_function(v) else v for k, v in given}
            else:
                options[name] = (
                    self._entry(name) if name == "threadgroup" else self._value(value, name)
                )
        return options

    def depends_on_inputs(self, value: Any) -> bool:
        """Whether an option does, itself or through the rules that it names."""
        names = [name for function in functions(value) for name in parameters(function)]
        for name in names:  # It grows as it goes.
            more = (n for f in functions(self.given.get(name)) for n in parameters(f))
            names += set(more) - set(names)
        return any(name in self.inputs for name in names)

    def _entry(self, name: str) -> Any:
        if name not in self._values:
            if name in self._pending:
                circle = " needs ".join([*self._pending[self._pending.index(name) :], name])
                raise LaunchError(f"the rules go round in a circle: {circle}.")
            self._pending.append(name)
            self._values[name] = self._value(self.given[name], name)
            self._pending.pop()
        return self._values[name]

    def _value(self, value: Any, what: str) -> Any:
        if isinstance(value, Tuned | CellSize):
            return self._fitted(value, what)
        if is_function(value):
            return self._call(value, what)
        if isinstance(value, Mapping):
            return {key: self._value(item, f"{what}[{key!r}]") for key, item in value.items()}
        if isinstance(value, list | tuple) and follows_inputs(value):
            return [self._value(item, what) for item in value]
        return value

    def _fitted(self, size: Tuned | CellSize, what: str) -> Any:
        differs = misfit(size.shapes, shapes_of(self.inputs))
        if isinstance(size, CellSize):
            shape = self._options.get("shape")
            if (
                size.outputs
                and isinstance(shape, int | tuple)
                and not (differs or follows_inputs(shape))
            ):
                other = to_ints(shape, "shape") not in size.outputs
                differs = f"an output of shape {size.outputs[0]}, not {shape}" * other
            if not differs:
                return self._value(size.value, what)
            self.warnings.append(
                f"the cell's {size.flag} is for {differs}, so it is dropped. {size.advice}"
            )
            return None
        if differs:
            name = max(self.inputs, key=lambda name: getattr(self.inputs[name], "size", 0))
            self.warnings.append(
                f"{what}={size} was tuned for {differs}. To follow the inputs, tune with a rule,"
                f" such as grid=lambda {name}: {name}.size."
            )
        return tuple(size) if isinstance(size, tuple | list) else int(size)  # type: ignore[call-overload]

    def _call(self, rule: Callable[..., Any], what: str) -> Any:
        named = {name: self._argument(name, what) for name in parameters(rule)}
        try:
            value = rule(**named)
        except Exception as error:
            given = ", ".join(f"{name}={value!r}" for name, value in named.items())
            how = f"raised {type(error).__name__} for {given}" if given else "raised an error"
            how = "failed" if isinstance(error, _Hidden) else how
            raise LaunchError(f"the rule for {what} {how}: {error}.") from error
        if value is None and what in ("grid", "groups"):
            raise LaunchError(f"the rule for {what} returns None.")
        if holds_array(value):
            raise LaunchError(
                f"the rule for {what} returns an array. Return its size or its shape, or pass the"
                " input as a Python number."
            )
        return value

    def _argument(self, name: str, what: str) -> Any:
        if name in self.inputs:
            self.used.add(name)
            return self.inputs[name]
        if name in self.given:
            return self._entry(name)
        if name == "threadgroup":
            option = spelt("threadgroup=")
            raise LaunchError(f"the rule for {what} takes threadgroup, so give {option} too.")
        known = [*self.inputs, *self.given]
        raise LaunchError(
            f"the rule for {what} takes {name!r}, which is no input, define or template argument."
            + (did_you_mean(name, known) or f" It may take: {', '.join(known) or 'nothing'}.")
        )


def holds_array(value: Any) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    return any(map(holds_array, value)) if type(value) in (list, tuple) else type(value) is Shaped


def accepts(function: Callable[[Any], Any], argument: Any) -> bool:
    """Whether a function of one parameter makes an option of this argument."""
    try:
        return not holds_array(function(argument))
    except Exception:
        return False

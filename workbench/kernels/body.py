"""`wb.kernel`: a kernel from a body, as `mx.fast.metal_kernel` takes one."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from workbench.calls import destinations
from workbench.calls import launch_rules as rules
from workbench.calls import options as checked
from workbench.calls.buffer import Buffer, engine_of
from workbench.calls.call import Call
from workbench.calls.fitted import CellSize, misfit
from workbench.calls.options import Options
from workbench.calls.values import check_fits, shown, to_array, to_dtype, to_number, to_shape
from workbench.core.arguments import Argument, InPlace, Input, Output
from workbench.core.dtypes import BY_NAME, NUMPY
from workbench.core.launch import NO_CONSTANTS, Body, Launch, Size
from workbench.core.spelling import spelt
from workbench.engines.base import Engine
from workbench.errors import LaunchError, did_you_mean
from workbench.kernels.base import BaseKernel, remember, repeat_key
from workbench.kernels.specialisation import Specialised, specialise
from workbench.msl import tokens, versions
from workbench.msl.includes import clean
from workbench.msl.signature import ATTRIBUTES

_RESERVED = frozenset(
    {"kernel", "device", "constant", "thread", "threadgroup", "vertex", "fragment", *ATTRIBUTES}
    | {"bool", "char", "short", "int", "uint", "long", "half", "bfloat", "float", "double", "void"}
    | {"auto", "case", "class", "const", "default", "new", "signed", "template", "this", "union"}
)


class _Prepared(NamedTuple):
    """All of a launch that follows from its options and its inputs' types and shapes."""

    specialised: Specialised
    outputs: tuple[Output, ...]
    grid: Size
    threadgroup: Size
    timeout: float | None
    warnings: tuple[str, ...]


class Kernel(BaseKernel):
    """Call it with its inputs and any launch options, and it returns its outputs."""

    def __init__(self, bare: Body) -> None:
        super().__init__(bare.name)
        self._bare = bare
        self._default_t = _needs_t(bare)

    @property
    def source(self) -> str:
        """The body, as it was given."""
        return self._bare.source

    @property
    def header(self) -> str:
        """The text that comes before it."""
        return self._bare.header

    @property
    def inputs(self) -> tuple[str, ...]:
        """The inputs' names."""
        return self._bare.inputs

    @property
    def outputs(self) -> tuple[str, ...]:
        """The outputs' names."""
        return self._bare.outputs

    def __repr__(self) -> str:
        return f"<kernel {self.name}({', '.join(self.inputs)}) -> {', '.join(self.outputs)}>"

    def export(self, **options: Any) -> str:
        """Python source that defines this function with plain MLX, and with its rules as code."""
        from workbench.kernels.export import export

        options = checked.merged(self._defaults, options)
        for name in ("shape", "dtype"):
            if rules.follows_inputs(value := options.get(name)) and not isinstance(value, Mapping):
                continue
            given = self._by_output(name, value)
            options[name] = {output: v for output, v in given.items() if v is not None} or None
        return export(self._bare, self._default_t, options)

    def _interface(self) -> str:
        inputs, outputs = ", ".join(self.inputs), ", ".join(self.outputs)
        return (
            f"{self.name}({inputs}) -> {outputs}\n\nInputs: {inputs or 'none'}\nOutputs: {outputs}"
        )

    def _inputs(self, args: tuple, options: Options) -> dict[str, Any]:
        names = self._bare.inputs
        args = checked.in_order(self.name, "input", names, args, checked.split(options, names))
        return {name: rules.seen(name, value) for name, value in zip(names, args, strict=True)}

    def _parameters(self, args: tuple, options: Options) -> tuple[str, ...]:
        return self.inputs

    def _texts(self) -> list[str]:
        return [self.source, self.header]

    def _scope(self, inputs: Options, options: Options) -> rules.Scope:
        implied = {}
        if self._default_t and inputs:
            first = next(iter(inputs.values()))
            implied["T"] = (first if type(first) is rules.Shaped else to_array(first, "T")).dtype
        return rules.Scope(inputs, options, implied)

    def _bind_into(self, args: tuple, options: dict[str, Any]) -> Call | None:
        if "into" in self._bare.inputs or (given := options.pop("into")) is None:
            return None
        arrays = destinations.by_output(given, self._bare.outputs)
        is_plain = len(arrays) == len(self.outputs) and checked.NAMES.issuperset(options)
        key = is_plain and repeat_key((*args, *arrays.values()), options, *arrays)
        if not (route := self._remembered.get(key)):
            call = self._bind(*args, **options | self._implied(args, options, arrays))
            route = destinations.Route(call, arrays, repeated=bool(key))
            if key:
                remember(self._remembered, key, route)
        return route.to(arrays)

    def _implied(self, args: tuple, options: Options, arrays: Options) -> dict[str, Any]:
        """The options that the arrays of ``into=`` set."""
        every, found = checked.merged(self._defaults, options), {}
        if isinstance(size := every.get("shape"), CellSize) and len(arrays) == len(self.outputs):
            is_dropped = misfit(size.shapes, rules.shapes_of(self._inputs(args, every)))
            every["shape"] = None if is_dropped else size
        for name, value in destinations.implied(arrays).items():
            if (chosen := every.get(name)) is None:
                found[name] = value
            elif isinstance(chosen, dict):
                found[name] = checked.merged(value, chosen)
        return found

    def _call(self, args: tuple, options: dict[str, Any]) -> Call:
        names = self._bare.inputs
        if len(args) != len(names) or not checked.NAMES.issuperset(options):
            named = checked.split(options, names)
            args = checked.in_order(self.name, "input", names, args, named)
            options = {name: value for name, value in options.items() if name not in named}
        engine = engine_of(options.pop("device", None), args)
        contiguous, borrow = self._bare.contiguous, not engine.lazy
        values = [_input(*pair, contiguous, borrow) for pair in zip(names, args, strict=True)]
        stream = options.pop("stream", None)
        key = engine, checked.frozen(options), *[(v.dtype, v.shape) for v in values]
        prepared = self._remembered.get(key) or remember(
            self._remembered, key, self._prepare(engine, values, options)
        )
        special, outputs, grid, threadgroup, timeout, warnings = prepared
        arguments = (*special.arguments(values), *outputs)
        where = self.name, special.source, special.entry, arguments, grid, threadgroup
        launch = Launch(*where, NO_CONSTANTS, (), timeout, stream, special.body, warnings)
        return Call(engine, launch)

    def _prepare(self, engine: Engine, values: Sequence[Argument], options: Options) -> _Prepared:
        checked.refuse(
            options, checked.FILE_ONLY, "is for whole files. A body takes template= and defines=."
        )
        outputs = self._outputs(values, options)
        for output in outputs:
            check_fits(f"output {output.name!r}", output.shape, output.dtype, engine.device)
        template = checked.template(options.get("template"))
        defines = checked.defines(options.get("defines"))
        taken = dict.fromkeys(self.inputs, "an input") | dict.fromkeys(self.outputs, "an output")
        taken |= dict.fromkeys(("kernel", "buffer", "host_name"), "a word of the signature")
        for kind, names in (("a template argument", template), ("a define", dict(defines))):
            for name in names:
                if taken.setdefault(name, kind) != kind:
                    raise LaunchError(f"{name!r} is both {taken[name]} and {kind}. Rename it.")
        if self._default_t and "T" not in taken:
            template = {"T": (values[0] if values else outputs[0]).dtype, **template}

        sizes = [math.prod(output.shape) for output in outputs]
        every = sizes + [math.prod(value.shape) for value in values]
        grid, threadgroup, warnings = checked.geometry(options, sizes[0], max(every), 0 in every)
        timeout = checked.timeout(options.get("timeout"))
        grid = grid if any(sizes) else (0, 0, 0)
        bare = dataclasses.replace(self._bare, template=tuple(template.items()))
        special = specialise(bare, defines, values, [output.dtype for output in outputs])
        return _Prepared(special, outputs, grid, threadgroup, timeout, warnings)

    def _outputs(self, values: Sequence[Argument], options: Options) -> tuple[Output, ...]:
        def each(option: str, convert: Callable[[Any, str], Any]) -> Iterable[Any]:
            for name, value in self._by_output(option, options.get(option)).items():
                if value is not None:
                    yield convert(value, f"the {option} of {name!r}")
                elif values:
                    yield getattr(values[0], option)
                else:
                    raise LaunchError(
                        f"{self.name} has no input to take the {option} of {name!r} from."
                        f" Give {spelt(option + '=')}."
                    )

        inits = self._by_output("init", options.get("init")).items()
        columns = zip(inits, each("shape", to_shape), each("dtype", to_dtype), strict=True)
        return tuple(
            Output(name, shape, dtype, init)
            if init is None
            else Output(name, shape, dtype, to_number(init, dtype, f"init= for output {name!r}"))
            for (name, init), shape, dtype in columns
        )

    def _by_output(self, option: str, value: Any) -> dict[str, Any]:
        listed = isinstance(value, list | tuple) and len(value) == len(self.outputs)
        if listed and (option != "shape" or all(isinstance(v, list | tuple) for v in value)):
            return dict(zip(self.outputs, value, strict=True))  # As MLX takes them.
        if not isinstance(value, Mapping):
            return dict.fromkeys(self.outputs, value)
        for name in value.keys() - self.outputs:
            raise LaunchError(
                f"{option}= names {shown(name)}, but the outputs are {', '.join(self.outputs)}."
                + did_you_mean(str(name), self.outputs)
            )
        return {name: value.get(name) for name in self.outputs}


def kernel(
    source: str,
    inputs: Sequence[str] | str = (),
    outputs: Sequence[str] | str = (),
    *,
    name: str = "kernel",
    header: str = "",
    atomic: bool = False,
    contiguous: bool = True,
    math: str = "safe",
    metal: str | None = None,
) -> Kernel:
    """Make a kernel from the body of a Metal function. It compiles when it is first called.

    ``inputs`` and ``outputs`` name the arrays that the body uses. ``header`` comes before the
    function. With ``atomic`` the outputs are atomics. Without ``contiguous`` the inputs keep their
    own strides. ``math`` is ``"safe"``, ``"relaxed"`` or ``"fast"``. ``metal`` is the version of
    the language, from "3.0" to "4.1"; for a launch on a Mac, MLX chooses it.
    """
    source, header = clean(source, "source"), clean(header or "", "header")
    if "kernel" in source and tokens.is_whole_file(source):
        raise LaunchError(
            "this source is a whole Metal file, and wb.kernel takes only a function's body."
            " Use wb.compile(source)."
        )
    inputs, outputs = _names(inputs, "input"), _names(outputs, "output")
    if not outputs:
        raise LaunchError("a kernel needs at least one output, such as outputs=['out'].")
    seen = set()
    for array in inputs + outputs:
        if array in seen:
            raise LaunchError(
                f"{array!r} is named twice among the inputs and outputs. Inputs are read-only:"
                " to update an array in place, use wb.compile and a wb.Buffer."
            )
        seen.add(array)
    name, mode = checked.identifier(name, "the kernel's name"), checked.math_mode(math)
    settings = bool(atomic), bool(contiguous), mode, versions.chosen(metal)
    return Kernel(Body(name, source, header, inputs, outputs, (), *settings))


def _input(name: str, given: Any, contiguous: bool, borrow: bool) -> Argument:
    """``borrow`` is for an engine that copies a NumPy array anyway: MLX would copy it again."""
    if type(given) is mx.array and given.dtype != mx.float64:
        return Input(name, given, contiguous)
    if isinstance(given, Buffer):
        return given._resident(name, writable=False)
    large = type(given) is np.ndarray and given.size > 4096 and given.dtype in NUMPY.values()
    if large and borrow and contiguous:
        return InPlace(name, given, BY_NAME[given.dtype.name], writable=False)
    return Input(name, to_array(given, f"input {name!r}"), contiguous)


def _needs_t(bare: Body) -> bool:
    """Whether the body uses `T`, itself or through a macro, and sees no declaration of it."""
    if "T" in bare.inputs + bare.outputs or not re.search(r"\bT\b", f"{bare.source} {bare.header}"):
        return False
    macros, outermost, depth = [], [], 0
    for token in tokens.tokenize(bare.header):
        depth += (token.text in ("{", "(")) - (token.text in ("}", ")"))
        if token.kind == "directive":
            macros.append(token.text)
        elif not depth:
            outermost.append(token.text)
    seen = "\n".join([*macros, bare.source])
    return "T" in tokens.identifiers(seen) and not any(
        tokens.declares(text, "T") for text in (seen, " ".join(outermost))
    )


def _names(given: Any, noun: str) -> tuple[str, ...]:
    if isinstance(given, str):
        given = given.replace(",", " ").split()
    if not isinstance(given, Iterable):
        raise LaunchError(f"{noun}s must be a list of names, not {shown(given)}.")
    names = tuple(checked.identifier(name, f"the {noun}") for name in given)
    for name in _RESERVED.intersection(names):
        raise LaunchError(f"the {noun} {name!r} has a name that Metal reserves. Rename it.")
    return names

"""`wb.compile`: the kernels of a whole Metal file."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice, product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from workbench.calls import launch_rules as rules
from workbench.calls import options as checked
from workbench.calls.buffer import engine_of
from workbench.calls.call import Call
from workbench.calls.options import Folder, Options
from workbench.calls.values import is_struct
from workbench.core.deadline import Deadline
from workbench.core.launch import TEXTURE_SIZES, Constants, Launch, Parameter, Size, Source
from workbench.engines import engine_for
from workbench.engines.base import Device, Engine
from workbench.errors import CompileError, LaunchError, WorkbenchError, did_you_mean
from workbench.kernels import binding, dicts, textures
from workbench.kernels.base import BaseKernel, remember, repeat_key
from workbench.msl import includes, versions

Defines = tuple[tuple[str, str], ...]

_STAND_INS = {"defines": (32, "float"), "constants": (1, (1, 1), (1, 1, 1), (1, 1, 1, 1))}
_MOST_GUESSES = 16


class UnknownKernel(LaunchError, AttributeError, KeyError):
    """What both ``lib.name`` and ``lib["name"]`` are expected to raise."""

    __str__ = Exception.__str__


class _Prepared(NamedTuple):
    """All of a launch that follows from its options."""

    source: Source
    parameters: tuple[Parameter, ...]
    names: tuple[str, ...]
    vectors: bool  # Whether any parameter points to vectors.
    textured: bool  # Whether any is a texture or a sampler.
    geometry: tuple[Size, Size, tuple[str, ...]]
    rest: tuple[Constants, tuple[tuple[int, int], ...], float | None]


class FileKernel(BaseKernel):
    """Call it with ``grid=`` or ``groups=``, after its buffers, textures and samplers, each in
    index order. It writes in place.
    """

    def __init__(
        self,
        name: str,
        source_with: Callable[[Defines], Source],
        defines: Options,
        device: Device | str | None,
    ) -> None:
        super().__init__(name)
        self._source_with, self._defines, self._device = source_with, defines, device

    def __repr__(self) -> str:
        return f"<kernel {self.name}>"

    def _usage(self, options: Options) -> str:
        """How to call it."""
        constants = checked.constants(options.get("constants"))
        engine = engine_for(options.get("device"))
        try:
            parameters = engine.parameters(self._source_with(()), self.name, constants)
        except LaunchError:
            if constants:
                raise
            return f"{self.name}(..., grid=..., constants=...)"  # They decide its parameters.
        return f"{self.name}({''.join(f'{name}, ' for name in _names_of(parameters))}grid=...)"

    def _interface(self) -> str:
        try:
            names = self._names(engine_for(self._device), self._defaults)
        except WorkbenchError:  # They may depend on options that a call has yet to give.
            names = ("...",)
        return f"{self.name}({', '.join(names)})"

    def _inputs(self, args: tuple, options: Options) -> dict[str, Any]:
        named = {name: value for name, value in options.items() if name not in checked.NAMES}
        names = self._parameters((*args, *named.values()), options)
        args = checked.in_order(self.name, "argument", names, args, checked.split(named, names))
        return {name: rules.seen(name, v, True) for name, v in zip(names, args, strict=True)}

    def _parameters(self, args: tuple, options: Options) -> tuple[str, ...]:
        return self._names(self._engine(options.get("device"), args), options)

    def _engine(self, device: Device | str | None, values: Sequence[Any]) -> Engine:
        return engine_of(device, values, self._device)

    def _texts(self) -> list[str]:
        return [text for _, text in self._source_with(()).texts]

    def _scope(self, inputs: Options, options: Options) -> rules.Scope:
        return rules.Scope(inputs, options, self._defines)

    def _names(self, engine: Engine, options: Options) -> tuple[str, ...]:
        """The parameters' names, which only a compiler can tell.

        A define's rule needs them before it can run, and the file may need that define to compile.
        So it is tried without the define, and then with stand-ins.
        """
        given = {option: rules.entries(options, option) for option in _STAND_INS}
        waiting = [(o, k) for o in given for k, v in given[o].items() if checked.is_function(v)]
        for option, name in waiting:
            del given[option][name]
        key = "names", engine, checked.frozen(given), *waiting
        if key in self._remembered:
            return self._remembered[key]
        guesses = islice(product(*(_STAND_INS[option] for option, _ in waiting)), _MOST_GUESSES)
        errors: list[Exception] = []
        for guess in dict.fromkeys([(), *guesses]):
            for (option, name), value in zip(waiting, guess, strict=False):
                given[option][name] = value
            try:
                source = self._source_with(checked.defines(given["defines"]))
                constants = checked.constants(given["constants"])
                with Deadline(self.name, checked.timeout(options.get("timeout"))).enforced():
                    found = engine.parameters(source, self.name, constants)
                return remember(self._remembered, key, _names_of(found))
            except (CompileError, LaunchError) as error:
                errors.append(error)
        failure = errors[bool(waiting)]
        if waiting and isinstance(failure, CompileError):
            failure.hint = (
                f"{failure.hint} Rules for {', '.join(name for _, name in waiting)} run only once"
                " the file has compiled. If it needs them for that, give wb.compile some values."
            ).strip()
        raise failure

    def _call(self, args: tuple, options: dict[str, Any]) -> Call:
        if not (key := repeat_key(args, options)):
            return self._new_call(args, options)
        return self._remembered.get(key) or remember(
            self._remembered, key, self._new_call(args, options)
        )

    def _new_call(self, args: tuple, options: dict[str, Any]) -> Call:
        named = {name: options.pop(name) for name in options.keys() - checked.NAMES}
        given = (*args, *named.values())
        device, stream = options.pop("device", None), options.pop("stream", None)
        engine = self._engine(device, given)
        key = engine, checked.frozen(options)
        prepared = self._remembered.get(key) or remember(
            self._remembered, key, self._prepare(engine, options, named)
        )
        source, parameters, names, vectors, textured, (grid, threadgroup, warnings), rest = prepared
        if named or len(args) != len(names):
            checked.split(named, names)
            args = checked.in_order(self.name, "argument", names, args, named)
        constants, memory, timeout = rest
        if textured:
            args, constants = textures.bind(parameters, args, constants)
        if any(map(is_struct, args)):
            layout = partial(engine.layout, source, self.name, rest[0])
            binding.check_apart(bound := dicts.bind(parameters, args, layout))
        else:
            bound = tuple(map(binding.bind, parameters, args))
            if any([isinstance(value, np.ndarray) for value in args]):  # noqa: C419  (quicker)
                binding.check_apart(bound)
        if warnings or 0 in grid:  # Only the arrays can tell whether these are meant.
            sizes = [getattr(value, "size", 1) for value in args]
            sizes += [prod(argument.shape) for argument in bound[len(args) :]]
            largest = max(sizes, default=sys.maxsize)
            grid, threadgroup, warnings = checked.geometry(options, None, largest, 0 in sizes)
        if vectors:
            warnings += tuple(binding.warnings(parameters, args))
        where = self.name, source, self.name, bound, grid, threadgroup
        return Call(engine, Launch(*where, constants, memory, timeout, stream, None, warnings))

    def _prepare(self, engine: Engine, options: Options, named: Options) -> _Prepared:
        checked.refuse(
            options,
            checked.BODY_ONLY,
            "is for a body. A whole-file kernel writes into the arrays that it is given, and its"
            " templates are instantiated in the file.",
        )
        source = self._source_with(checked.defines(options.get("defines")))
        constants = checked.constants(options.get("constants"))
        timeout = checked.timeout(options.get("timeout"))
        with Deadline(self.name, timeout).enforced():
            parameters = engine.parameters(source, self.name, constants)
        names = _names_of(parameters)
        checked.split(named, names)  # A misspelt grid= should not be reported as a missing one.
        return _Prepared(
            source,
            parameters,
            names,
            any(p.pointer and p.dtype and p.itemsize > p.dtype.size for p in parameters),
            any(parameter.kind != "buffer" for parameter in parameters),
            checked.geometry(options, None, sys.maxsize, empty=True),
            (
                constants,
                checked.threadgroup_memory(options.get("threadgroup_memory")),
                timeout,
            ),
        )


def _names_of(parameters: Iterable[Parameter]) -> tuple[str, ...]:
    """Of those that a caller gives."""
    return tuple(parameter.name for parameter in parameters if parameter != TEXTURE_SIZES)


class Library:
    """A file's kernels, as ``lib.name`` or ``lib["name"]``. Iterating gives their names."""

    def __init__(self, kernels: dict[str, FileKernel]) -> None:
        self._kernels = kernels

    def __getitem__(self, name: str) -> FileKernel:
        if name not in self._kernels:
            raise UnknownKernel(
                f"there is no kernel {name!r}.{did_you_mean(str(name), self._kernels)}"
                f" This file has: {self._listed()}."
            )
        return self._kernels[name]

    def __getattr__(self, name: str) -> FileKernel:
        if name == "_kernels":  # While it is being copied.
            raise AttributeError(name)
        vars(self)[name] = kernel = self[name]
        return kernel

    def __iter__(self) -> Iterator[str]:
        return iter(self._kernels)

    def __len__(self) -> int:
        return len(self._kernels)

    def __dir__(self) -> list[str]:
        return [name for name in self._kernels if name.isidentifier()]

    def __repr__(self) -> str:
        return f"<library of {self._listed()}>"

    def _listed(self) -> str:
        names = list(self._kernels)
        return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if names[12:] else "")


def compile(
    source: str | os.PathLike[str],
    defines: Options | None = None,
    include: Iterable[Folder] | Folder = (),
    *,
    math: str = "safe",
    metal: str | None = None,
    device: Device | str | None = None,
) -> Library:
    """Read a whole Metal file, from its text or its path. Each kernel compiles when first used.

    Includes are looked for beside the file (for a text, in the working folder), then in
    ``include``, then among MLX's own headers. ``device`` is the default for its launches.
    ``metal`` is the version of the language, from "3.0" to "4.1".
    """
    if isinstance(source, str) and source.lower().endswith(".metal") and "\n" not in source:
        source = Path(source)
    if isinstance(source, os.PathLike):
        path = Path(source).expanduser().absolute()
        text, name, home = includes.read(path), str(path), path.parent
    else:
        text, name, home = includes.clean(source, "source"), "source", Path.cwd()
    folders = [str(home), *checked.folders(include)]
    fixed, mode = dict(checked.defines(defines)), checked.math_mode(math)
    version = versions.chosen(metal)

    texts: dict[str, str] = {}  # So that an edit of a header cannot change this library.

    def read_with(extra: Defines) -> Source:
        defines = (*(fixed | dict(extra)).items(),)
        source = includes.source_of(text, name, defines, folders, mode, texts, version)
        texts.update(source.texts)
        return source

    source_with = lru_cache(maxsize=512)(read_with)
    names = engine_for(device).kernels(source_with(()))
    if not names:
        raise CompileError(
            f"{'this source' if name == 'source' else name} has no kernel. Mark a function"
            " `kernel void`, or instantiate a template with [[host_name]]. For a function's body"
            " alone, use wb.kernel."
        )
    values = rules.entries({"defines": defines}, "defines")
    return Library({name: FileKernel(name, source_with, values, device) for name in names})

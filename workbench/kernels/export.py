"""Writes a body out as Python that needs only MLX."""

import builtins
import dataclasses
import json
import keyword
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from string import Template
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.calls import launch_rules as rules
from workbench.calls import options as checked
from workbench.calls import rule_text
from workbench.calls.options import Options
from workbench.calls.values import to_dtype, to_ints, to_number
from workbench.core.launch import MAX_BUFFERS, Body
from workbench.errors import LaunchError
from workbench.kernels.export_rules import RuleLines
from workbench.msl.signature import ATTRIBUTES, InputType, layout_parts

_OPTIONS = ("shape", "dtype", "grid", "groups", "threadgroup", "template", "defines", "init")
_IMPORTS = {"mx": "import mlx.core as mx", "math": "import math", "zlib": "import zlib"}


def export(bare: Body, default_t: bool, options: Options) -> str:
    checked.split(options, ())
    checked.refuse(options, checked.FILE_ONLY, "is for whole files, which MLX cannot run.")
    _check_slots(bare)
    if not any(attribute in bare.source for attribute in ATTRIBUTES):
        comment = "\n// Unless a source names one, such as thread_position_in_grid, MLX may fail.\n"
        bare = dataclasses.replace(bare, source=bare.source + comment)

    template = Template(Path(__file__).with_suffix(".template").read_text(encoding="utf-8"))
    name = _free(bare.name, {"functools"})
    used = set(re.findall(r"\b(\w+)[(.,)]", template.template)) & {*dir(builtins), *_IMPORTS}
    if rules.follows_inputs(options):
        used |= {*rule_text.BUILTINS, "hasattr", "ValueError"}
    reserved = {*used, *_OPTIONS, "stream", *["arrays"] * rules.follows_inputs(options)}
    inputs: list[str] = []
    for given in bare.inputs:
        inputs.append(_free(given, {*reserved, *inputs}))
    lines = RuleLines(bare.name, options, dict(zip(bare.inputs, inputs, strict=True)), default_t)
    given_defines = rules.entries(options, "defines")
    given_template = rules.entries(options, "template")
    options = _without_rules(options)
    defaults = _defaults(options)
    keywords = [f"{option}={_python(defaults.get(option))}" for option in (*_OPTIONS, "stream")]
    defines, arguments = dict(checked.defines(options.get("defines"))), []
    for define in lines.named & defines.keys():  # A rule needs its value, and not its text.
        defines[define] = _plain(given_defines[define])
    default_t = default_t and "T" not in given_defines
    if default_t and inputs and "T" not in given_template:
        arguments.append('"T": arrays[0].dtype')
    arguments += _entries(checked.template(options.get("template")))
    settings = ["ensure_row_contiguous=False"] * (not bare.contiguous)
    settings += ["atomic_outputs=True"] * bare.atomic
    settings += [f'compile_options={{"math_mode": "{bare.math}"}}'] * (bare.math != "safe")
    unshadow = _IMPORTS.get(name, f"from builtins import {name}")
    return template.substitute(
        name=name,
        prefix=f"_{name}",
        header=_block(bare.header),
        source=_block(bare.source),
        parameters="".join(f"\n    {item}," for item in (*inputs, "*", *keywords)) + "\n",
        unshadow=f"    {unshadow}\n\n" * (name in used),
        inputs=", ".join(inputs),
        # What the caller gives wins over a default.
        by_groups="grid is None" if "groups" in defaults else "groups is not None",
        input_names=_python(list(bare.inputs)),
        outputs=_python(list(bare.outputs)),
        template=", ".join([*arguments, "**dict(template or {})"]),
        defines=", ".join([*_entries(defines), "**dict(defines or {})"]),
        rules=lines.text(),
        late_t='\n        template.setdefault("T", dtypes[0])' * (default_t and not inputs),
        settings="".join(f"\n        {setting}," for setting in settings),
        result="results[0]" if len(bare.outputs) == 1 else "tuple(results)",
    )


def _without_rules(options: Options) -> dict[str, Any]:
    plain = {name: value for name, value in options.items() if not rules.follows_inputs(value)}
    if isinstance(options.get("init"), Mapping):
        _init(options["init"])
    for name in ("defines", "template"):
        entries = rules.entries(options, name).items()
        plain[name] = {key: value for key, value in entries if not checked.is_function(value)}
    return plain


def _plain(value: Any) -> Any:
    if isinstance(value, np.dtype | type):
        return to_dtype(value, "a define")
    return value.item() if isinstance(value, np.generic | np.ndarray | mx.array) else value


def _check_slots(bare: Body) -> None:
    array = InputType(mx.float32, small=False, scalar=False)
    slots = len(bare.outputs) + sum(1 + len(layout_parts(bare, x, array)) for x in bare.inputs)
    if slots > MAX_BUFFERS:
        raise LaunchError(
            f"{bare.name} takes {slots} buffer slots, and plain MLX has {MAX_BUFFERS}."
            " Join some arrays into one before you export it."
        )


def _defaults(options: Options) -> dict[str, Any]:
    """The options that go in the signature, as plain values."""

    def each(value: Any, convert: Callable[[Any, str], Any], what: str) -> Any:
        if isinstance(value, Mapping):
            return {name: convert(item, what) for name, item in value.items()}
        return convert(value, what)

    def sizes(value: Any, what: str) -> Any:
        ints = to_ints(value, what)  # A rule sees a threadgroup as it was given.
        return ints if len(ints) != 1 or isinstance(value, list | tuple) else ints[0]

    converters = dict.fromkeys(("shape", "grid", "groups", "threadgroup"), sizes)
    return {
        name: each(options[name], convert, name)
        for name, convert in (*converters.items(), ("dtype", to_dtype))
        if options.get(name) is not None
    } | {"init": _init(options.get("init"))}


def _init(value: Any) -> Any:
    if value is None:
        return None
    if isinstance(value, Mapping):
        raise LaunchError("plain MLX fills every output with one value. Give init= one number.")
    if isinstance(value, int) and mx.array(float(value)).item() != value:
        raise LaunchError(f"plain MLX holds init= as a float32, which would round {value}.")
    return to_number(value, mx.float32, "init=")


def _free(name: str, taken: set[str]) -> str:
    return _free(name + "_", taken) if name in taken or keyword.iskeyword(name) else name


def _python(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(_entries(value)) + "}"
    if isinstance(value, mx.Dtype | float):
        return rule_text.literal(value)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | list) else repr(value)


def _entries(values: Options) -> list[str]:
    return [f"{_python(name)}: {_python(value)}" for name, value in values.items()]


def _block(text: str) -> str:
    """A string literal that shows the text line by line, whatever it holds."""
    if not text:
        return '""'
    return '"""' + re.sub(r'\\|"(?="|\Z)', r"\\\g<0>", text) + '"""'

"""Turns a body into a whole file, with the signature that MLX would write for it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import mlx.core as mx

from workbench.core.arguments import Part
from workbench.core.cache import digest
from workbench.core.dtypes import METAL_NAMES
from workbench.core.launch import Body

SMALL = 8  # MLX passes an input with fewer elements as `constant`.
GENERATED = '#line 1 "<generated>"\n'

ATTRIBUTES = {
    "dispatch_quadgroups_per_threadgroup": "uint",
    "dispatch_simdgroups_per_threadgroup": "uint",
    "dispatch_threads_per_threadgroup": "uint3",
    "grid_origin": "uint3",
    "grid_size": "uint3",
    "quadgroup_index_in_threadgroup": "uint",
    "quadgroups_per_threadgroup": "uint",
    "simdgroup_index_in_threadgroup": "uint",
    "simdgroups_per_threadgroup": "uint",
    "thread_execution_width": "uint",
    "thread_index_in_quadgroup": "uint",
    "thread_index_in_simdgroup": "uint",
    "thread_index_in_threadgroup": "uint",
    "thread_position_in_grid": "uint3",
    "thread_position_in_threadgroup": "uint3",
    "threadgroup_position_in_grid": "uint3",
    "threadgroups_per_grid": "uint3",
    "threads_per_grid": "uint3",
    "threads_per_simdgroup": "uint",
    "threads_per_threadgroup": "uint3",
}
_PARTS: dict[Part, str] = {"shape": "int*", "strides": "int64_t*", "ndim": "int&"}


class InputType(NamedTuple):
    """All that the signature shows of an input."""

    dtype: mx.Dtype
    small: bool
    scalar: bool

    @classmethod
    def of(cls, dtype: mx.Dtype, shape: tuple[int, ...]) -> "InputType":
        return cls(dtype, math.prod(shape) < SMALL, not shape)


def literal(value: bool | int | float | str | mx.Dtype) -> str:
    """A Python value as Metal text that is safe anywhere in an expression. Text stays as it is."""
    if isinstance(value, str):
        return value
    if isinstance(value, mx.Dtype):
        return METAL_NAMES[value]
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        if value in (-(2**31), -(2**63)):  # Without its sign it would have a wider type.
            return f"({value + 1} - 1)"
        text = f"{value}ul" if value >= 2**63 else str(value)
    elif math.isnan(value):
        return "NAN"
    else:
        # Through float32 first: a compiler that rounds the double's digits may differ by one bit.
        single = float(mx.array(value, mx.float32).item())  # type: ignore[arg-type]
        text = f"{single!r}f".replace("inff", "INFINITY")
    return f"({text})" if text.startswith("-") else text


def marked(body: Body, defines: Sequence[tuple[str, str]] = ()) -> Body:
    """The user's bare ``body`` with its defines, its `#line` marks and a name of its own."""
    header = "".join(f"#define {name} {text}\n" for name, text in defines)
    header += f'#line 1 "header"\n{body.header}\n\n{GENERATED}'
    # Older MLX puts template values in the function's name as they are, minus signs too.
    negative = {name: v for name, v in body.template if isinstance(v, int) and v < 0}
    source = "".join(f"constexpr int {name} = {literal(v)};\n" for name, v in negative.items())
    source += f'#line 1 "source"\n{body.source}\n\n{GENERATED}'
    if not any(attribute in source for attribute in ATTRIBUTES):
        source += "// thread_position_in_grid\n"  # With no attribute MLX may misplace a comma.
    template = tuple(pair for pair in body.template if pair[0] not in negative)
    rest = body.inputs, body.outputs, template, body.atomic, body.contiguous, body.math
    return Body(f"{body.name}_{digest(source, header, rest)[:12]}", source, header, *rest)


def layout_parts(body: Body, name: str, kind: InputType) -> tuple[Part, ...]:
    """Which of `_shape`, `_strides` and `_ndim` follow an input. MLX looks for mere substrings."""
    return () if kind.scalar else tuple(p for p in _PARTS if f"{name}_{p}" in body.source)


def whole_file(
    body: Body, inputs: Sequence[InputType], outputs: Sequence[mx.Dtype]
) -> tuple[str, str]:
    """The kernel's host name, and the text that follows MLX's preamble."""
    values = [_template_value(value) for _, value in body.template]
    words = ["custom_kernel", body.name]
    for (_, value), text in zip(body.template, values, strict=True):
        words.append("ft"[value] if isinstance(value, bool) else text.replace("-", "_"))
    words += [METAL_NAMES[x.dtype] + ("s" if x.scalar else "c" * x.small) for x in inputs]
    entry = "_".join(words + [METAL_NAMES[dtype] for dtype in outputs])

    buffers = []
    for name, kind in zip(body.inputs, inputs, strict=True):
        space, mark = "constant" if kind.small else "device", "&" if kind.scalar else "*"
        buffers.append(f"const {space} {METAL_NAMES[kind.dtype]}{mark} {name}")
        buffers += [
            f"const constant {_PARTS[part]} {name}_{part}"
            for part in layout_parts(body, name, kind)
        ]
    for name, dtype in zip(body.outputs, outputs, strict=True):
        element = f"atomic<{METAL_NAMES[dtype]}>" if body.atomic else METAL_NAMES[dtype]
        buffers.append(f"device {element}* {name}")
    parameters = [f"  {buffer} [[buffer({slot})]]" for slot, buffer in enumerate(buffers)]
    parameters += [f"  {t} {a} [[{a}]]" for a, t in ATTRIBUTES.items() if a in body.source]

    text = f"[[kernel]] void {entry}(\n" + ",\n".join(parameters) + f") {{\n{body.source}\n}}\n"
    if values:
        declared = ", ".join(f"{_template_kind(value)} {name}" for name, value in body.template)
        instance = f"{entry}<{', '.join(values)}>"
        text = (
            f"template <{declared}>\n{text}\n"
            f'template [[host_name("{entry}")]] [[kernel]] decltype({instance}) {instance};\n'
        )
    return entry, body.header + text


def _template_kind(value: Any) -> str:
    return "typename" if isinstance(value, mx.Dtype) else type(value).__name__


def _template_value(value: Any) -> str:
    return METAL_NAMES[value] if isinstance(value, mx.Dtype) else str(int(value))

"""Puts a failure's arguments into words, and into a line of Python."""

from typing import Any

import mlx.core as mx
import numpy as np

from workbench.calls.buffer import Buffer
from workbench.calls.texture import Texture
from workbench.core.dtypes import name_of
from workbench.core.textures import Sampler
from workbench.tools.reference import as_numpy
from workbench.tools.verify import values
from workbench.tools.verify.example import Example, Trial

_LONGEST_LIST = 80
PERIODS = 3, 7, 37


def described(example: Example, trial: Trial) -> str:
    pairs = zip(example.arrays, example.shapes(trial), strict=True)
    parts = [f"{array.name} {shape}" for array, shape in pairs] or ["the example"]
    which = f" in {trial.only}" * bool(trial.only)
    if trial.values not in (values.EXAMPLE, values.LIKE, values.COUNTING):
        parts.append(f"with {trial.values}{which}" + f" made {trial.adapted}" * bool(trial.adapted))
    if trial.layout:
        parts.append(f"{trial.only} {trial.layout}".strip())
    if trial.dtype:
        parts.append(f"in {name_of(trial.dtype)}")
    return ", ".join(parts)


def listed(example: Example, trial: Trial) -> str | None:
    """The arguments as Python, if they fit on a line."""
    texts = []
    for name, value in zip(example.names, example.arguments(trial), strict=True):
        if (text := literal(value)) is None:
            return None
        if trial.layout and trial.only in ("", name) and type(value) is mx.array and value.ndim:
            text = values.LAYOUTS[trial.layout][1].format(text, rows=value.ndim - 1)
        texts.append(text)
    return ", ".join(texts)


def literal(value: Any) -> str | None:
    """Python that makes the value, if that fits on a line."""
    if type(value) in (list, tuple, dict):
        items = [literal(item) for item in (value.values() if type(value) is dict else value)]
        if None in items:
            return None
        if type(value) is dict:
            return "{" + ", ".join(f"{k!r}: {v}" for k, v in zip(value, items, strict=True)) + "}"
        inner = ", ".join(map(str, items))
        return f"[{inner}]" if type(value) is list else f"({inner}{',' * (len(items) == 1)})"
    if isinstance(value, mx.Dtype):
        return f"mx.{name_of(value)}"
    if isinstance(value, Buffer):
        inner_text = literal(value.array())
        kind = f", kind={value.kind!r}" if isinstance(value, Texture) else ""
        return inner_text and f"wb.{type(value).__name__}({inner_text}{kind})"
    if isinstance(value, Sampler):
        return f"wb.{value!r}"
    if value is None or isinstance(value, int | float | complex | str | np.number):
        return repr(value).replace("inf", "mx.inf") if isinstance(value, float) else repr(value)
    if not isinstance(value, mx.array | np.ndarray) or getattr(value.dtype, "names", None):
        return None
    data, dtype = as_numpy(value)
    module, shape = "mx" if isinstance(value, mx.array) else "np", data.shape
    typed = f"dtype={module}.{dtype.replace('bool', 'bool_')}"
    if data.size > 1 and (data == data.flat[0]).all() and np.isfinite(data.flat[0]):
        return f"{module}.full({shape}, {data.flat[0]}, {typed})"
    if data.size > 2 and np.array_equal(data.reshape(-1), np.arange(1, data.size + 1)):
        reshaped = f".reshape{shape}" * (data.ndim > 1)
        return f"{module}.arange(1, {data.size + 1}, {typed}){reshaped}"
    if data.size <= _LONGEST_LIST:
        return f"{module}.array({_listed(data, module)}, {typed})"
    for start in (data.flat[:period] for period in PERIODS):
        if np.array_equal(data, np.resize(start, shape), equal_nan=True):
            return f"{module}.array(np.resize({_listed(start, 'np')}, {shape}), {typed})"
    return None


def _listed(data: Any, module: str) -> str:
    if data.ndim:
        return f"[{', '.join(_listed(item, module) for item in data)}]"
    return str(data).replace("nan", f"{module}.nan").replace("inf", f"{module}.inf")

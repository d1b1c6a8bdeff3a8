"""Gives function constants their values, as Metal does when it makes a pipeline."""

import math
import re
from collections.abc import Collection
from typing import Any

from workbench.core.launch import Constants
from workbench.core.spelling import spelt
from workbench.errors import LaunchError, did_you_mean
from workbench.msl.lowering.syntax import QUALIFIERS, Declaration, Syntax

_TYPE = re.compile(r"(u?)(bool|char|short|int|long|half|float)(?:([234])|(\d+)_t)?")
_BITS = {"bool": 1, "char": 8, "short": 16, "int": 32, "long": 64}


def specialize(syntax: Syntax, out: list[str], given: Constants, reached: Collection[int]) -> None:
    """Edit ``out``. A constant is required if a token in ``reached`` reads it without asking."""
    words, values = syntax.words, dict(given)
    declared = {
        words[found.name]: found
        for found in syntax.declarations
        if found.parameters < 0 and found.end - 1 in syntax.attributes
        if any(item.name == "function_constant" for item in syntax.attributes[found.end - 1])
    }
    for name in values:
        if name not in declared:
            raise LaunchError(
                f"the file has no function constant {name!r}.{did_you_mean(name, declared)}"
                f" It has: {', '.join(declared) or 'none'}."
            )
    if not declared:
        return
    optional = set()
    for index, word in enumerate(words):
        if word == "is_function_constant_defined" and words[index + 2] in declared:
            optional.add(words[index + 2])
            out[index : index + 4] = [str(words[index + 2] in values).lower(), "", "", ""]
    read = {words[index] for index in reached if words[index - 1] not in (".", "->")}
    for index in syntax.attributes.keys() & reached:
        read |= {token.text for item in syntax.attributes[index] for token in item.arguments}
    if unset := [name for name in declared if name in read - optional and name not in values]:
        example = ", ".join(f"{name!r}: ..." for name in unset)
        raise LaunchError(
            f"the kernel needs a value for the function constant{'s' * (len(unset) > 1)}"
            f" {', '.join(unset)}. Pass {spelt(f'constants={{{example}}}')}."
        )
    for name, found in declared.items():
        # One that is not set is never read, and 1 is safe to divide by.
        value = _value(syntax, found, values[name]) if name in values else "1"
        if "constexpr" not in words[found.head : found.name]:
            out[found.head] = "constexpr " + out[found.head]
        out[found.end - 1] = f" = decltype({name})({value});"


def _value(syntax: Syntax, found: Declaration, value: Any) -> str:
    name = syntax.words[found.name]
    spelled = [word for word in syntax.words[found.head : found.name] if word not in QUALIFIERS]
    numbers = list(value) if isinstance(value, tuple | list) else [value]
    fits = all(isinstance(number, int | float) for number in numbers)
    if fits and spelled and (match := _TYPE.fullmatch(spelled[-1])):
        fits = len(numbers) == int(match[3] or 1)
        if bits := int(match[4] or _BITS.get(match[2], 0)):
            low = 0 if match[1] or bits == 1 or "unsigned" in spelled else -(1 << bits - 1)
            fits = fits and all(low <= n < low + (1 << bits) and n == int(n) for n in numbers)
    if not fits:
        raise LaunchError(
            f"the function constant {name!r} is a {' '.join(spelled)}, which cannot hold {value!r}"
        )
    return ", ".join(map(_literal, numbers))


def _literal(number: float) -> str:
    if isinstance(number, int) and abs(number) < 1 << 64:
        return f"{int(number)}ul" if number >= 0 else f"({number + 1}l - 1)"
    if math.isfinite(number):
        return f"float({float(number).hex()})"
    special = "quiet_NaN" if math.isnan(number) else "infinity"
    return f"{'-' * (number < 0)}metal::numeric_limits<float>::{special}()"

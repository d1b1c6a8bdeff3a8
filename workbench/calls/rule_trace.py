"""Finds the expression of a rule that has no source, as at Python's prompt, by running it.

It runs on terms that record what is done to them, and may reach no code but its own.
"""

import builtins
import dis
import math
from collections.abc import Callable, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any, NoReturn

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "truediv": "/", "mod": "%"}
_OPERATORS |= {"pow": "**", "lshift": "<<", "rshift": ">>", "and": "&", "or": "|"}


def traced(function: Callable, parameters: Sequence[str], spell: Callable[[Any], str]) -> str:
    """``spell`` writes a value or names a function.

    Whatever would depend on a term's value, such as a branch, raises an error.
    """

    def text(value: Any) -> str:
        if isinstance(value, Term):
            return f"({value._text})"
        if isinstance(value, slice):
            return ":".join(
                "" if v is None else text(v) for v in (value.start, value.stop, value.step)
            )
        if isinstance(value, dict):
            return "{" + ", ".join(f"{text(k)}: {text(v)}" for k, v in value.items()) + "}"
        if isinstance(value, tuple | list):
            items = "".join(f"{text(item)}, " for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        return spell(value)

    class Term:
        def __init__(self, text: str) -> None:
            self._text = text

        def __getattr__(self, name: str) -> "Term":
            return Term(f"({self._text}).{name}")

        def __getitem__(self, index: Any) -> "Term":
            return Term(f"({self._text})[{text(index)}]")

        def __call__(self, *args: Any) -> "Term":
            return Term(f"({self._text})({', '.join(map(text, args))})")

        def __neg__(self) -> "Term":
            return Term(f"-({self._text})")

        def _refuse(self, *_: Any) -> NoReturn:
            raise TypeError("it depends on a value")

        __bool__ = __iter__ = __eq__ = __ne__ = __format__ = __repr__ = _refuse

    for name, sign in _OPERATORS.items():
        setattr(Term, f"__{name}__", lambda a, b, s=sign: Term(f"{text(a)} {s} {text(b)}"))
        setattr(Term, f"__r{name}__", lambda a, b, s=sign: Term(f"{text(b)} {s} {text(a)}"))

    def confined(value: Any) -> Any:
        if value is math:
            return Term("math")
        if not isinstance(value, FunctionType):
            return Term(spell(value))
        code = value.__code__
        asks_identity = any(
            "IS_OP" in s.opname or "NONE" in s.opname for s in dis.get_instructions(code)
        )
        if asks_identity or code.co_exceptiontable or CodeType in map(type, code.co_consts):
            raise TypeError("a term could mislead it")
        outer = vars(builtins) | value.__globals__
        loaded = (s.argval for s in dis.get_instructions(code) if s.opname == "LOAD_GLOBAL")
        names = {name: confined(outer[name]) for name in loaded}
        cells = tuple(CellType(confined(cell.cell_contents)) for cell in value.__closure__ or ())
        return FunctionType(code, names, None, value.__defaults__, cells)

    return text(confined(function)(**{name: Term(name) for name in parameters}))

"""Writes a rule as one Python expression that needs only builtins, `math` and MLX's dtypes.

The variables that it reads become literals, and the small functions that it calls are inlined.
Only arithmetic comes out, so the same pass makes the text of a saved file safe to evaluate.
"""

import ast
import builtins
import dis
import linecache
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.calls.launch_rules import Rule, parameters
from workbench.calls.rule_trace import traced
from workbench.calls.values import to_dtype
from workbench.core.dtypes import name_of
from workbench.errors import LaunchError

BUILTINS = """abs all any bool dict divmod enumerate float int len list max min pow range reversed
    round sorted str sum tuple zip""".split()  # noqa: SIM905
_NAMESPACE = {"math": math, "mx": mx} | {name: getattr(builtins, name) for name in BUILTINS}
_FUNCTIONS: dict[Any, str] = (
    {_NAMESPACE[name]: name for name in BUILTINS}
    | {f: f"math.{name}" for name, f in vars(math).items() if callable(f) and name[0] != "_"}
    | {np.prod: "math.prod", np.ceil: "math.ceil", np.floor: "math.floor"}
)
_ATTRIBUTES = ("shape", "size", "ndim", "dtype", "bit_length", "get")
_STRUCTURE = (
    *(ast.Constant, ast.Tuple, ast.List, ast.Set, ast.Dict, ast.Starred, ast.keyword),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Subscript, ast.Slice),
    *(ast.JoinedStr, ast.FormattedValue, ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
    ast.expr_context,
)
_MOST_ITEMS = 256  # In a table that becomes a literal.

Bound = Mapping[str, ast.expr]


class Unwritable(Exception):
    """Why a rule cannot be written as text."""


class _NoSource(Unwritable):
    pass


def written(function: Callable[..., Any]) -> Rule:
    """The same rule, with a closed text."""
    if isinstance(function, Rule):
        if function.obstacle:
            raise Unwritable(function.obstacle)
        return function
    names = parameters(function)
    given = [ast.keyword(name, ast.Name(name)) for name in names]
    try:
        return _rule(names, _Writer({}, {}, names).inlined(function, [], given))
    except _NoSource:
        with suppress(Exception):
            text = traced(function, names, lambda v: "mx" if v is mx else _name(v) or literal(v))
            return parsed(f"lambda {', '.join(names)}: {text}")
        raise


def from_expression(tree: ast.expr, names: Mapping[str, str], variables: Mapping[str, Any]) -> Rule:
    """``names`` gives, for each of the rule's names in the expression, the parameter that it is."""
    taken = tuple(dict.fromkeys(names.values()))
    bound = {name: ast.Name(parameter) for name, parameter in names.items()}
    return _rule(taken, _Writer(bound, ChainMap(dict(variables), vars(builtins)), taken).of(tree))


def substituted(rule: Rule, texts: Mapping[str, str]) -> str:
    """A closed rule's expression, with these expressions in place of its parameters."""
    bound = {name: ast.parse(texts[name], mode="eval").body for name in rule.names}
    taken = [n.id for tree in bound.values() for n in ast.walk(tree) if isinstance(n, ast.Name)]
    tree = ast.parse(rule.text, mode="eval").body
    return ast.unparse(_Writer(bound, _NAMESPACE, taken).of(tree))


def parsed(text: str) -> Rule:
    """From what ``repr`` gives of a rule. It raises a ValueError for any other text."""
    try:
        tree = ast.parse(text, mode="eval").body
        if not isinstance(tree, ast.Lambda):
            raise Unwritable("it is no lambda")
        return from_expression(tree.body, {a.arg: a.arg for a in tree.args.args}, _NAMESPACE)
    except (SyntaxError, Unwritable) as error:
        raise ValueError(f"the rule {text[:60]!r} is not plain arithmetic ({error})") from None


def literal(value: Any) -> str:
    """Python for a number, a text or a dtype, or for tuples and dicts of them."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, mx.Dtype | np.dtype) or (isinstance(value, type) and value is not str):
        with suppress(LaunchError):
            dtype = to_dtype(value, "it")
            return "mx.bool_" if dtype == mx.bool_ else f"mx.{name_of(dtype)}"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    for plain in (bool, int, float, str):
        if isinstance(value, plain):
            return repr(plain(value))
    if value is None:
        return "None"
    if isinstance(value, dict) and len(value) <= _MOST_ITEMS:
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, tuple | list) and len(value) <= _MOST_ITEMS:
        items = ", ".join(map(literal, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    raise Unwritable(f"it uses a value of type {type(value).__name__}")


def _rule(names: Sequence[str], tree: ast.expr) -> Rule:
    text = ast.unparse(tree)
    try:
        function = eval(f"lambda {', '.join(names)}: {text}", {"__builtins__": {}, **_NAMESPACE})
    except SyntaxError as error:
        raise Unwritable(error.msg) from None
    return Rule(tuple(names), text, function)


class _Writer:
    """``bound`` has the expression for each local name, and ``variables`` the others' values."""

    def __init__(
        self,
        bound: Bound,
        variables: Mapping[str, Any],
        taken: Sequence[str],
        callers: tuple[Any, ...] = (),
    ) -> None:
        self._bound, self._variables = dict(bound), variables
        self._taken, self._callers = tuple(taken), callers

    def of(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.of(item) for item in node]
        if not isinstance(node, ast.AST):
            return node
        if isinstance(node, ast.Name) and node.id in self._bound:
            return self._bound[node.id]
        if self._is_outside(node):
            return self._expression(self._value(node))
        if isinstance(node, ast.Attribute) and node.attr in _ATTRIBUTES:
            return ast.Attribute(self.of(node.value), node.attr)
        if isinstance(node, ast.Call):
            return self._call(node)
        if isinstance(node, ast.GeneratorExp | ast.ListComp):
            return self._comprehension(node)
        if not isinstance(node, _STRUCTURE):
            raise Unwritable(f"it uses `{ast.unparse(node)}`")
        return type(node)(**{name: self.of(value) for name, value in ast.iter_fields(node)})

    def inlined(self, function: Any, args: list[ast.expr], keywords: list[ast.keyword]) -> ast.expr:
        if not isinstance(function, FunctionType) or function in self._callers:
            name = getattr(function, "__name__", type(function).__name__)
            raise Unwritable(f"it calls {name}, which is not plain arithmetic")
        node = _definition(function)
        given = node.args
        places = [argument.arg for argument in given.posonlyargs + given.args]
        defaults = dict(zip(places[::-1], (function.__defaults__ or ())[::-1], strict=False))
        bound = dict(zip(places, args, strict=False)) | {k.arg or "": k.value for k in keywords}
        if given.vararg or "" in bound or any(isinstance(a, ast.Starred) for a in args):
            raise Unwritable(f"it passes * or ** to {function.__name__}")
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        local = {name: cell.cell_contents for name, cell in cells}
        local |= defaults | (function.__kwdefaults__ or {})
        variables = ChainMap(local, function.__globals__, vars(builtins))
        inner = _Writer(bound, variables, self._taken, (*self._callers, function))
        return inner.of(node.body) if isinstance(node, ast.Lambda) else inner._block(node.body)

    def _block(self, statements: list[ast.stmt]) -> ast.expr:
        for place, statement in enumerate(statements):
            match statement:
                case ast.Expr(ast.Constant()):
                    pass
                case ast.Return(value) if value:
                    return self.of(value)
                case ast.Assign([target], value):
                    self._assign(target, self.of(value))
                case ast.AugAssign(ast.Name() as target, operator, value):
                    self._assign(target, self.of(ast.BinOp(target, operator, value)))
                case ast.If(test, body, otherwise):
                    rest = statements[place + 1 :]
                    sides = [self._inner()._block(side + rest) for side in (body, otherwise)]
                    return ast.IfExp(self.of(test), *sides)
                case _:
                    raise Unwritable(f"it has the line `{ast.unparse(statement).splitlines()[0]}`")
        raise Unwritable("it may return nothing")

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Name):
            self._bound[target.id] = value
        elif isinstance(target, ast.Tuple):
            if not isinstance(value, ast.Tuple | ast.Attribute | ast.Subscript):
                value = ast.List([ast.Starred(value)])  # It may be an iterator.
            for index, item in enumerate(target.elts):
                self._assign(item, ast.Subscript(value, ast.Constant(index)))
        else:
            raise Unwritable(f"it assigns to `{ast.unparse(target)}`")

    def _inner(self) -> "_Writer":
        return _Writer(self._bound, self._variables, self._taken, self._callers)

    def _comprehension(self, node: ast.GeneratorExp | ast.ListComp) -> ast.expr:
        inner, loops = self._inner(), []
        for loop in node.generators:
            over = inner.of(loop.iter)
            for name in (n.id for n in ast.walk(loop.target) if isinstance(n, ast.Name)):
                free = name
                while free in inner._taken or free in _NAMESPACE:
                    free += "_"
                inner._bound[name], inner._taken = ast.Name(free), (*inner._taken, free)
            loops.append(ast.comprehension(inner.of(loop.target), over, inner.of(loop.ifs), 0))
        return type(node)(inner.of(node.elt), loops)

    def _call(self, node: ast.Call) -> ast.expr:
        args, keywords = self.of(node.args), self.of(node.keywords)
        if not self._is_outside(node.func):
            return ast.Call(self.of(node.func), args, keywords)
        function = self._value(node.func)
        if isinstance(node.func, ast.Attribute) and node.func.attr in _ATTRIBUTES:
            return ast.Call(ast.Attribute(self.of(node.func.value), node.func.attr), args, keywords)
        if _name(function):
            return ast.Call(self._expression(function), args, keywords)
        return self.inlined(function, args, keywords)

    def _is_outside(self, node: ast.AST) -> bool:
        """Whether it is a variable that is not the rule's own, or an attribute of one."""
        if isinstance(node, ast.Attribute):
            return self._is_outside(node.value)
        return isinstance(node, ast.Name) and node.id not in self._bound

    def _value(self, node: Any) -> Any:
        try:
            if isinstance(node, ast.Name):
                return self._variables[node.id]
            if not node.attr.startswith("__"):
                return getattr(self._value(node.value), node.attr)
        except (KeyError, AttributeError):
            pass
        raise Unwritable(f"`{ast.unparse(node)}` has no value")

    def _expression(self, value: Any) -> ast.expr:
        tree = ast.parse(_name(value) or literal(value), mode="eval").body
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and node.id in self._taken:
                raise Unwritable(f"it needs Python's {node.id}, which a parameter hides")
        return tree


def _name(value: Any) -> str:
    return next((name for function, name in _FUNCTIONS.items() if function is value), "")


def _definition(function: FunctionType) -> ast.Lambda | ast.FunctionDef:
    """Its place in its file or cell. A line may hold several, and a file may have been edited."""
    code = function.__code__
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename, function.__globals__)))
    except SyntaxError:
        tree = ast.Module([], [])
    spots = [
        (line, column)
        for line, _, column, end in code.co_positions()
        if line is not None and column is not None and end
    ]
    found = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Lambda | ast.FunctionDef)
        and node.lineno == code.co_firstlineno
        and _encloses(node, spots)
        and _parts(_compiled(node, code)) == _parts(code)
    ]
    if not found:
        raise _NoSource("Python does not have its source. Define it in a file or a notebook cell")
    return found[-1]


def _encloses(node: ast.Lambda | ast.FunctionDef, spots: list[tuple[int, int]]) -> bool:
    end = node.end_lineno or 0, node.end_col_offset or 0
    return all((node.lineno, node.col_offset) <= spot <= end for spot in spots)


def _compiled(node: ast.Lambda | ast.FunctionDef, like: CodeType) -> CodeType:
    module = compile(ast.unparse(node), like.co_filename, "exec")
    return [c for c in module.co_consts if isinstance(c, CodeType)][-1]


def _parts(code: CodeType) -> set[str]:
    """Its operators, numbers and names, which do not depend on what was compiled around it."""

    def parts(code: CodeType) -> Iterator[str]:
        for step in dis.get_instructions(code):
            if isinstance(step.argval, CodeType):
                yield from parts(step.argval)
            elif step.opname in ("BINARY_OP", "COMPARE_OP") or step.opcode in dis.hasconst:
                yield step.argrepr * isinstance(step.argval, int | float | str)
        yield from {*code.co_names, *code.co_freevars, *code.co_varnames, *code.co_cellvars}

    return set(parts(code))

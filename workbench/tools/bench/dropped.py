"""Finds the lines of a timed cell whose arrays nothing uses, and which MLX so never computes."""

import ast
import io
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten

HOOK = "_workbench_made"  # The name under which the rewritten cell calls `Dropped.note`.


class Dropped(ast.NodeTransformer):
    """Rewrites a cell so that it keeps the first value of each statement.

    Once the cell's results are evaluated, a kept array that is still lazy fed none of them.
    """

    def __init__(self) -> None:
        self._kept: dict[int, Any] = {}

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return node  # It outlives the hook.
        if isinstance(node, ast.Assign | ast.Expr):
            call = ast.Call(ast.Name(HOOK, ast.Load()), [ast.Constant(node.lineno), node.value], [])
            node.value = ast.fix_missing_locations(ast.copy_location(call, node.value))
            return node
        return self.generic_visit(node)

    def note(self, line: int, value: Any) -> Any:
        self._kept.setdefault(line, value)
        return value

    def warnings(self) -> tuple[str, ...]:
        lines = [str(line) for line, value in sorted(self._kept.items()) if _has_lazy(value)]
        if not lines:
            return ()
        makes = f"Line {lines[0]} makes" if len(lines) == 1 else f"Lines {', '.join(lines)} make"
        return (
            f"{makes} an array that is dropped unused. MLX is lazy, so that work is not done and"
            " not timed: in a loop, only the last pass counts. Pass the array to mx.eval.",
        )


def _has_lazy(value: Any) -> bool:
    for leaf in dict(tree_flatten(value)).values():
        if isinstance(leaf, mx.array):
            mx.export_to_dot(graph := io.StringIO(), leaf)
            if "->" in graph.getvalue():  # Only an array that waits has inputs.
                return True
    return False

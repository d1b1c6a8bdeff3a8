"""Shift-Tab in ``%%metal`` cells."""

import re
from contextlib import ExitStack
from typing import Any

from workbench.ui.magics import flags
from workbench.ui.magics.built_ins import built_ins
from workbench.ui.magics.completion import MAGIC


def register(shell: Any, undo: ExitStack) -> None:
    """IPython's own hooks see only a name, and not the cell that it is in."""
    if not (kernel := getattr(shell, "kernel", None)):
        return
    original = kernel.do_inspect

    def do_inspect(code: str, cursor_pos: int, *rest: Any, **named: Any) -> Any:
        text = explain(code, cursor_pos)
        if text is None:
            return original(code, cursor_pos, *rest, **named)
        data = {"text/plain": text} if text else {}
        return {"status": "ok", "found": bool(text), "data": data, "metadata": {}}

    kernel.do_inspect = do_inspect
    undo.callback(setattr, kernel, "do_inspect", original)


def explain(cell: str, cursor: int) -> str | None:
    """The built-in or flag at the cursor, or else the call that it is in. None leaves it to Python.

    Python has nothing true to say of Metal's ``max`` or ``x``, so there the answer is empty.
    """
    if not (magic := MAGIC.match(cell)):
        return None
    if cursor < magic.end() + (magic[1] is not None):
        word = _word_at(r"[\w-]+", cell, cursor)
        flag = flags.FLAGS.get(word)
        return f"{word} {flag.takes}".strip() + f"\n\n{flag.purpose}" if flag else None
    table = built_ins()
    names = [_word_at(r"\w+", cell, cursor), *_open_calls(cell[magic.end() : cursor])]
    found = next((table[name] for name in names if name in table), None)
    return f"{found.declaration}\n\n{found.purpose}" if found else ""


def _word_at(pattern: str, text: str, cursor: int) -> str:
    return next((m[0] for m in re.finditer(pattern, text) if m.start() <= cursor <= m.end()), "")


def _open_calls(before: str) -> list[str]:
    """The functions whose brackets are still open in this statement, innermost first."""
    calls: list[str] = []
    statement = re.split(r"[;{}]", before[-1000:])[-1]
    for match in re.finditer(r"(\w*)(?:<[\w\s,]*>)?\s*\(|\)", statement):
        calls = calls[1:] if match[0] == ")" else [match[1], *calls]
    return calls

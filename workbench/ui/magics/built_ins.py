"""What the editor knows of Metal's built-ins. ``built_ins.txt`` has the table."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple


class BuiltIn(NamedTuple):
    kind: str  # The heading that it stands under.
    declaration: str
    purpose: str


@cache
def built_ins() -> dict[str, BuiltIn]:
    found, kind = {}, ""
    for line in Path(__file__).with_suffix(".txt").read_text("utf-8").splitlines():
        if line.startswith("["):
            kind = line.strip("[]")
        elif line and not line.startswith("#"):
            declaration, purpose = line.split(" | ", 1)
            name = re.sub(r"<.*?>", "", declaration).split("(")[0].split()[-1]
            found[name] = BuiltIn(kind, declaration, purpose)
    return found

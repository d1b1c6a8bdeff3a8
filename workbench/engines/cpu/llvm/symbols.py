"""The names in the user's text of LLVM's symbols and values."""

import re


def global_name(symbol: str, words: set[str]) -> str:
    """Of a mangled variable: the last of the text's ``words`` that it spells out."""
    symbol = unescape(symbol.strip('"'))
    raw, known = symbol.encode(), []
    for length in re.finditer(rb"\d\d?(?=\D)", raw) if symbol.startswith("_Z") else ():
        end = length.end() + int(length[0])
        if (name := raw[length.end() : end].decode(errors="replace")) in words:
            known.append((end, len(name), name))
    return max(known)[2] if known else symbol


def function_name(symbol: str) -> str:
    """The first name in a mangled one, since the last may be a parameter's type."""
    mangled = re.match(r"_Z[A-Z]*(\d+)(.*)", symbol)
    return mangled[2][: int(mangled[1])] if mangled else symbol


def local_name(value: str, words: set[str]) -> str:
    """Without what clang added to tell it from others."""
    name = unescape(value[1:].strip('"')).partition(".")[0]
    while name[-1:].isdigit() and name not in words:
        name = name[:-1]
    return name if name in words else "a temporary"


def unescape(text: str) -> str:
    def byte(match: re.Match[bytes]) -> bytes:
        return b"\\" if match[1] == b"\\" else bytes([int(match[1], 16)])

    return re.sub(rb"\\(\\|[0-9A-F]{2})", byte, text.encode()).decode(errors="replace")

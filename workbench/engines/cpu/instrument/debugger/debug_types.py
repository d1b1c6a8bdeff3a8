"""Reads the types of variables from clang's debug information."""

import re
from collections.abc import Iterator

from workbench.engines.cpu.instrument.debug_lines import Places
from workbench.engines.listeners import Field, Type, TypeKind

_NAMES = {
    **{f"unsigned {name}": f"u{name}" for name in ("char", "short", "int", "long")},
    **{"signed char": "char", "_Float16": "half", "__bf16": "bfloat"},
}
_KINDS: dict[str, TypeKind] = {
    "DW_ATE_boolean": "bool",
    "DW_ATE_float": "float",
    "DW_ATE_signed": "int",
    "DW_ATE_signed_char": "int",
}
_REFERENCES = "DW_TAG_reference_type", "DW_TAG_rvalue_reference_type"
_INTERNAL = re.compile(r"metal::(?:__\w+::)?")


class Types:
    """``table`` holds each type that was asked for, and its parts. The first is `void`."""

    def __init__(self, places: Places) -> None:
        self.table = [Type("void", "opaque", 1)]
        self._places, self._numbers = places, {"": 0, "null": 0}

    def number(self, node: str) -> int:
        if (node := self._plain(node)) not in self._numbers:
            # A struct may point to itself, so it has its number and name before its members do.
            self._numbers[node] = number = len(self.table)
            self.table.append(Type(self._places.fields(node).get("name", ""), "opaque", 0))
            self.table[number] = self._read(node)
        return self._numbers[node]

    def referent(self, node: str) -> str:
        """What a reference refers to. For any other type, ""."""
        fields = self._places.fields(self._plain(node))
        return fields["baseType"] if fields.get("tag") in _REFERENCES else ""

    def _plain(self, node: str) -> str:
        """Without typedefs and qualifiers."""
        tag = (fields := self._places.fields(node)).get("tag", "")
        is_alias = tag.endswith(("typedef", "const_type", "volatile_type", "restrict_type"))
        return self._plain(fields.get("baseType", "")) if is_alias else node

    def _read(self, node: str) -> Type:
        fields = self._places.fields(node)
        tag, name, size = fields.get("tag"), fields.get("name", ""), int(fields.get("size", 0)) // 8
        if "encoding" in fields:
            kind = "bfloat" if name == "__bf16" else _KINDS.get(fields["encoding"], "uint")
            return Type(_NAMES.get(name, name), kind, size)
        base = self.number(fields.get("baseType", ""))
        if tag == "DW_TAG_pointer_type" or tag in _REFERENCES:
            return Type(self.table[base].name + "*&"[tag in _REFERENCES], "pointer", 8, base)
        if tag == "DW_TAG_enumeration_type":
            return Type(name or "enum", self.table[base].kind if base else "int", size)
        parts = [self._places.fields(part) for part in self._places.items(fields.get("elements"))]
        if tag == "DW_TAG_array_type":
            for part in reversed(parts):
                self.table.append(self._array(base, max(0, int(part.get("count", 0)))))
                base = len(self.table) - 1
            return self.table.pop()
        members = tuple(self._members(parts))
        if fields.get("identifier", "").startswith("_ZTSN5metal"):
            return self._from_library(name, size, members)
        return Type(tidy(name) or "struct", "struct", size, fields=members)

    def _array(self, element: int, count: int) -> Type:
        name, bracket, inner = self.table[element].name.partition("[")
        size = count * self.table[element].size
        return Type(f"{name}[{count}]{bracket}{inner}", "array", size, element, count)

    def _members(self, parts: list[dict[str, str]]) -> Iterator[Field]:
        """Those of base classes and of nameless unions count as its own."""
        for part in parts:
            is_data = part.get("tag") in ("DW_TAG_member", "DW_TAG_inheritance")
            if not is_data or "StaticMember" in (flags := part.get("flags", "")):
                continue
            type, (offset, shift) = (
                self.number(part["baseType"]),
                divmod(int(part.get("offset", 0)), 8),
            )
            if "name" in part:
                bits = int(part["size"]) if "BitField" in flags else 0
                yield Field(part["name"], type, offset, shift, bits)
            elif self.table[type].kind == "struct":
                yield from (f._replace(offset=f.offset + offset) for f in self.table[type].fields)
            else:
                yield Field(self.table[type].name, type, offset)

    def _from_library(self, name: str, size: int, members: tuple[Field, ...]) -> Type:
        """Metal's own types, without the way in which they are made here."""
        template = name.partition("<")[0]
        first = self.table[members[0].type if members else 0]
        if lanes := re.fullmatch(r"vec<.*\[(\d+)], (\w+)>", name):
            element = first.element if first.kind == "array" else members[0].type
            name = "packed_" * (lanes[2] == "true") + self.table[element].name + lanes[1]
            return Type(name, "vector", size, element, int(lanes[1]))
        if template == "matrix":
            column = self.table[first.element]
            return first._replace(name=f"{column.name[:-1]}{first.length}x{column.length}")
        if template == "simdgroup_matrix":
            name = f"simdgroup_{self.table[first.element].name}8x8"
            return first._replace(name=name, kind="simd_matrix")
        if template == "_atomic":
            return first._replace(name=f"atomic_{first.name}")
        if template == "array":
            return first._replace(name=f"array<{self.table[first.element].name}, {first.length}>")
        return Type(tidy(name), "struct", size, fields=members)


def tidy(name: str) -> str:
    """A template's arguments, as Metal spells them."""
    for theirs, ours in _NAMES.items():
        name = name.replace(theirs, ours)
    name = re.sub(r"vec<(\w+)\[(\d+)], false>", r"\1\2", _INTERNAL.sub("", name))
    return re.sub(r"vec<(\w+)\[(\d+)], true>", r"packed_\1\2", name).replace(" >", ">")

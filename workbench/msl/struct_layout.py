"""Reads the layout of a kernel's structs from clang's debug information."""

import math
import re
from functools import lru_cache, partial

import mlx.core as mx

from workbench.core import cache
from workbench.core.launch import Constants, Source
from workbench.core.members import Array, DataType, Numbers, Pointer, struct_of
from workbench.msl import toolchain
from workbench.msl.lowering.lower import Lowered, lower

_PROBE = """
template <class F, F kernel, class... Rest> F __wb_type(__wb::entry::Call<F, kernel, Rest...>*);
decltype(__wb_type(static_cast<__wb_entry*>(nullptr))) __wb_signature;
"""
_NODE = re.compile(r"^(!\d+) = (?:distinct )?!\w*[({](.*)[)}]$", re.MULTILINE)
_FIELD = re.compile(r'(\w+): (?:"([^"]*)"|([^,]+))')
_VECTOR = re.compile(r"vec<([\w ]+)\[(\d+)], (true|false)>")
_SCALARS = {
    **{"bool": mx.bool_, "char": mx.int8, "signed char": mx.int8, "unsigned char": mx.uint8},
    **{"short": mx.int16, "unsigned short": mx.uint16, "int": mx.int32, "unsigned int": mx.uint32},
    **{"long": mx.int64, "unsigned long": mx.uint64},
    **{"_Float16": mx.float16, "__bf16": mx.bfloat16, "float": mx.float32},
}
_ALIASES = ("typedef", "const_type", "volatile_type", "restrict_type", "enumeration_type")


@lru_cache(maxsize=64)
def layout(source: Source, entry: str, constants: Constants, name: str) -> DataType:
    """Of what the parameter of this name points or refers to."""
    lowered = lower(source, entry, constants)
    position = next(declared.position for declared in lowered.buffers if declared.name == name)
    found = _Types(_debug_information(lowered)).parameter(position)
    return found.target() if isinstance(found, Pointer) else None


def _debug_information(lowered: Lowered) -> str:
    text = f'#include "target.h"\n#include "metal.h"\n{lowered.preamble}\n{lowered.text}{_PROBE}'
    flags = *toolchain.LANGUAGE, "-g", "-fstandalone-debug", "-S", "-emit-llvm"
    build = partial(toolchain.zig, "clang", *flags, "-xc++", "-", "-o", "-", stdin=text)
    return cache.text(cache.digest("layout", toolchain.identity(), text), build)


class _Types:
    def __init__(self, text: str) -> None:
        self._nodes: dict[str, str] = dict(_NODE.findall(text))

    def parameter(self, position: int) -> DataType:
        probe = next(node for node, text in self._nodes.items() if '"__wb_signature"' in text)
        function = self._fields(self._bare(self._fields(probe)["type"])[0]["baseType"])
        return self._type(self._list(function["types"])[1 + position])

    def _fields(self, node: str) -> dict[str, str]:
        fields = {
            key: text or word for key, text, word in _FIELD.findall(self._nodes.get(node, ""))
        }
        return fields | {"tag": fields.get("tag", "").removeprefix("DW_TAG_")}

    def _list(self, node: str) -> list[str]:
        return [item for item in self._nodes.get(node, "").split(", ") if item]

    def _bare(self, node: str) -> tuple[dict[str, str], bool]:
        """A type without its typedefs and qualifiers, and whether it is const."""
        fields, is_const = self._fields(node), False
        while fields["tag"] in _ALIASES:
            is_const |= fields["tag"] == "const_type"
            fields = self._fields(fields.get("baseType", ""))
        return fields, is_const

    def _size(self, node: str) -> int:
        """1 for void, and for a template that the kernel never looks into."""
        fields = self._bare(node)[0]
        if vector := _VECTOR.fullmatch(fields.get("name", "")):
            padded = vector[2] == "3" and vector[3] == "false"
            return _SCALARS[vector[1]].size * (int(vector[2]) + padded)
        return int(fields.get("size", 8)) // 8

    def _type(self, node: str) -> DataType:
        fields = self._bare(node)[0]
        tag, name, base = fields["tag"], fields.get("name", ""), fields.get("baseType", "")
        if name in _SCALARS:
            return Numbers(_SCALARS[name])
        if vector := _VECTOR.fullmatch(name):
            return Numbers(_SCALARS[vector[1]], int(vector[2]))
        if tag in ("pointer_type", "reference_type"):
            return Pointer(partial(self._type, base), self._size(base), not self._bare(base)[1])
        parts = [self._fields(part) for part in self._list(fields.get("elements", ""))]
        if tag == "array_type":
            kind, lengths = self._type(base), [max(int(part.get("count", 0)), 0) for part in parts]
            for axis in reversed(range(len(lengths))):
                kind = Array(kind, lengths[axis], self._size(base) * math.prod(lengths[axis + 1 :]))
            return kind
        if tag not in ("structure_type", "class_type") or "FwdDecl" in fields.get("flags", ""):
            return None
        members = self._members(fields)
        is_matrix = name.startswith("matrix<") and list(members) == ["columns"]
        return members["columns"][1] if is_matrix else struct_of(members)

    def _members(self, struct: dict[str, str], start: int = 0) -> dict[str, tuple[int, DataType]]:
        """With those of its bases and of its anonymous structs."""
        members: dict[str, tuple[int, DataType]] = {}
        for part in map(self._fields, self._list(struct.get("elements", ""))):
            flags, offset = part.get("flags", ""), start + int(part.get("offset", 0)) // 8
            if part["tag"] not in ("member", "inheritance") or "StaticMember" in flags:
                continue
            inner = self._bare(part["baseType"])[0]
            if "name" not in part and inner["tag"] != "union_type":
                members |= self._members(inner, offset)
            else:
                kind = None if "BitField" in flags else self._type(part["baseType"])
                members[part.get("name", "(union)")] = offset, kind
        return members

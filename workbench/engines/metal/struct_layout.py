"""Reads the types of a kernel's buffers from Metal's reflection."""

from functools import partial
from typing import Any

from workbench.core.dtypes import SPELLINGS
from workbench.core.members import Array, DataType, Numbers, Pointer, struct_of
from workbench.engines.metal.api import Metal

_INTEGERS = "Char", "UChar", "Short", "UShort", "Int", "UInt", "Long", "ULong"
_SCALARS = {n: SPELLINGS[n.lower()] for n in ("Bool", *_INTEGERS, "Half", "BFloat", "Float")}
# By `MTLDataType`.
NUMBERS = {
    getattr(Metal, f"MTLDataType{name}{lanes if lanes > 1 else ''}"): Numbers(dtype, lanes)
    for name, dtype in _SCALARS.items()
    for lanes in (1, 2, 3, 4)
}
_MATRICES = {
    getattr(Metal, f"MTLDataType{name}{columns}x{rows}"): Array(
        Numbers(_SCALARS[name], rows), columns, _SCALARS[name].size * (rows + rows % 2)
    )
    for name in ("Half", "Float")
    for columns in (2, 3, 4)
    for rows in (2, 3, 4)
}


def layout(binding: Any) -> DataType:
    """Of what an `MTLBufferBinding` points or refers to."""
    pointer = binding.bufferPointerType()
    array = pointer.elementArrayType() if pointer else None
    return _type(binding.bufferDataType(), binding.bufferStructType(), array, None)


def _type(kind: int, struct: Any, array: Any, pointer: Any) -> DataType:
    """Metal describes a type by a number, and by whichever of three objects goes with that."""
    if kind == Metal.MTLDataTypeStruct and struct:
        return struct_of({str(each.name()): _member(each) for each in struct.members()})
    if kind == Metal.MTLDataTypeArray and array:
        parts = array.elementStructType(), array.elementArrayType(), array.elementPointerType()
        element = _type(array.elementType(), *parts)
        return Array(element, int(array.arrayLength()), int(array.stride()))
    if kind == Metal.MTLDataTypePointer and pointer:
        writable = pointer.access() != Metal.MTLBindingAccessReadOnly
        return Pointer(partial(_target, pointer), max(int(pointer.dataSize()), 1), writable)
    return NUMBERS.get(kind) or _MATRICES.get(kind)


def _member(member: Any) -> tuple[int, DataType]:
    parts = member.structType(), member.arrayType(), member.pointerType()
    return int(member.offset()), _type(member.dataType(), *parts)


def _target(pointer: Any) -> DataType:
    parts = pointer.elementStructType(), pointer.elementArrayType(), None
    return _type(pointer.elementType(), *parts)

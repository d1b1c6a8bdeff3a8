"""The layout of a kernel's struct, as the device's compiler tells it."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import mlx.core as mx


class Numbers(NamedTuple):
    """A scalar or a vector."""

    dtype: mx.Dtype
    lanes: int = 1


class Array(NamedTuple):
    """Also a matrix, by columns."""

    element: "DataType"
    length: int
    stride: int


class Struct(NamedTuple):
    members: dict[str, tuple[int, "DataType"]]  # By name, each with its byte offset.


class Pointer(NamedTuple):
    """Also a reference."""

    target: Callable[[], "DataType"]  # Not followed until asked, since it may lead back here.
    itemsize: int
    writable: bool


DataType: TypeAlias = Numbers | Array | Struct | Pointer | None  # None for void, a union and so on.


def struct_of(members: dict[str, tuple[int, DataType]]) -> DataType:
    """An atomic or a `metal::array` stands for its one hidden member."""
    names = list(members)
    return members[names[0]][1] if len(names) == 1 and names[0][:2] == "__" else Struct(members)


def dtype_of(kind: DataType) -> mx.Dtype | None:
    """Of the numbers that it is made of, unless it is a struct."""
    while isinstance(kind, Array):
        kind = kind.element
    return kind.dtype if isinstance(kind, Numbers) else None

"""Recorded bytes as Python values and as text. The widget's values.js writes the same text."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from workbench.engines.listeners import Field, Recording, Type

UNSET = "?"
SHOWN_ELEMENTS = 8

_MIDDLE = 1 << 47  # As in instrument/objects.h.


class Pointer(NamedTuple):
    """``index`` counts the elements of ``buffer``, and has a fraction inside one."""

    buffer: str  # Or the name of a variable. It is "" for a null pointer, or one that is wild.
    index: float  # type: ignore[assignment]


@dataclass(eq=False)
class Region:
    """Bytes from ``start``, of which some are known."""

    data: np.ndarray
    known: np.ndarray
    start: int = 0

    @classmethod
    def unset(cls, size: int, start: int = 0) -> "Region":
        return cls(np.zeros(size, np.uint8), np.zeros(size, bool), start)

    def put(self, offset: int, data: np.ndarray, known: bool = True) -> None:
        where = slice(offset - self.start, offset - self.start + len(data))
        self.data[where], self.known[where] = data, known

    def part(self, offset: int, size: int) -> "Region":
        """A copy, counted from 0. What lies outside this one is not known."""
        found = Region.unset(size)
        low, high = max(offset, self.start), min(offset + size, self.start + len(self.data))
        if low < high:
            here, there = (slice(low - start, high - start) for start in (self.start, offset))
            found.data[there], found.known[there] = self.data[here], self.known[here]
        return found


Lanes = Callable[[], list[Region]]  # The same variable, in each lane of a SIMD group.


class Decoder:
    def __init__(self, recording: Recording) -> None:
        self.types, self._recording = list(recording.outline.types), recording

    def value(self, type: Type, region: Region, at: int = 0, lanes: Lanes | None = None) -> Any:
        """A number, a `Pointer`, or lists and dicts of them. What is not set is None."""
        if type.kind == "simd_matrix" and lanes:
            rows: list[list[Any]] = [[None] * 8 for _ in range(8)]
            for lane, held in enumerate(lanes()):
                row, column = (lane // 4 & 4) + lane // 2 % 4, (lane // 4 & 2) * 2 + lane % 2 * 2
                rows[row][column : column + 2] = self.value(type, held, at)
            return rows
        if type.kind == "struct":
            return {f.name: self._member(f, region, at, lanes) for f in type.fields}
        if type.kind in ("array", "vector", "simd_matrix"):
            element = self.types[type.element]
            if element.kind in ("bool", "int", "uint", "float", "bfloat"):
                return _numbers(element, region.part(at, type.size), type.length)
            places = (at + i * element.size for i in range(type.length))
            return [self.value(element, region, place, lanes) for place in places]
        number = None if type.kind == "opaque" else _numbers(type, region.part(at, type.size), 1)[0]
        return self._pointer(number) if type.kind == "pointer" and number is not None else number

    def text(self, type: Type, value: Any) -> str:
        if value is None:
            return UNSET
        if type.kind == "pointer":
            nowhere = "elsewhere" if value.index else "nullptr"
            return f"&{value.buffer}[{value.index}]" if value.buffer else nowhere
        if type.kind == "struct":
            texts = (
                f"{f.name}: {self.text(self.types[f.type], value[f.name])}" for f in type.fields
            )
            return f"{{{_listed(texts)}}}"
        if isinstance(value, list):
            inside = _listed(self.text(self.types[type.element], each) for each in value)
            return {"array": "[{}]", "vector": "({})"}.get(type.kind, "8×8, this lane ({})").format(
                inside
            )
        if type.kind in ("float", "bfloat"):
            return str(float(str(np.float32(value)) if type.size == 4 else f"{value:.5g}"))
        return str(value).lower()

    def parts(self, name: str, type: Type, region: Region, at: int = 0) -> Iterator[str]:
        """As ``name = value``, the largest parts that the region has whole."""
        if type.size <= len(region.data) + 16 and _is_whole(value := self.value(type, region, at)):
            start = Pointer(name, 0)
            if value not in (start, {"texels": start}):  # As a kernel's parameter is.
                yield f"{name} = {self.text(type, value)}"
        elif type.kind == "struct":
            for field in type.fields:
                if not field.bits:
                    inner = self.types[field.type]
                    yield from self.parts(f"{name}.{field.name}", inner, region, at + field.offset)
                elif (number := self._member(field, region, at, None)) is not None:
                    yield f"{name}.{field.name} = {number}"
        elif type.length:
            element = self.types[type.element]
            offsets = np.flatnonzero(region.known) + region.start - at
            for i in np.unique(offsets[(offsets >= 0) & (offsets < type.size)] // element.size):
                label = f".{'xyzw'[i]}" if type.kind == "vector" and type.length < 5 else f"[{i}]"
                label = f".thread_elements()[{i}]" if type.kind == "simd_matrix" else label
                if i < type.length:
                    yield from self.parts(name + label, element, region, at + int(i) * element.size)
        elif (part := region.part(at, type.size)).known.any():
            yield f"part of {name} = 0x{part.data[part.known][::-1].tobytes().hex()}"

    def _member(self, field: Field, region: Region, at: int, lanes: Lanes | None) -> Any:
        type = self.types[field.type]
        if not field.bits:
            return self.value(type, region, at + field.offset, lanes)
        part = region.part(at + field.offset, (field.shift + field.bits + 7) // 8)
        number = int.from_bytes(part.data.tobytes(), "little") >> field.shift & ~(-1 << field.bits)
        number -= (type.kind == "int" and number >> field.bits - 1) << field.bits
        return None if not part.known.all() else bool(number) if type.kind == "bool" else number

    def _pointer(self, address: int) -> Pointer:
        number, objects = address >> 48, self._recording.objects
        if not 0 < number < len(objects):
            return Pointer("", address)
        offset = address - (number << 48) - _MIDDLE - self._recording.origins[number]
        index, rest = divmod(offset, itemsize := objects[number].itemsize or 1)
        return Pointer(objects[number].name, offset / itemsize if rest else index)


def _numbers(type: Type, region: Region, count: int) -> list[Any]:
    data = region.data[: count * type.size]
    if type.kind == "bfloat":
        numbers = (data.view("u2").astype("u4") << 16).view("f4")
    else:
        numbers = data.view(
            f"{'u' if type.kind in ('bool', 'pointer') else type.kind[0]}{type.size}"
        )
    found = (numbers != 0 if type.kind == "bool" else numbers).tolist()
    for index in np.flatnonzero(~region.known[: len(data)].reshape(count, type.size).all(axis=1)):
        found[index] = None
    return found


def _is_whole(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    return (
        bool(value) and all(map(_is_whole, value)) if isinstance(value, list) else value is not None
    )


def _listed(texts: Iterator[str]) -> str:
    shown = list(islice(texts, SHOWN_ELEMENTS + 1))
    return ", ".join(shown[:SHOWN_ELEMENTS] + ["…"] * (len(shown) > SHOWN_ELEMENTS))

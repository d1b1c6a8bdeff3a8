"""Copies a launch's arrays into Metal buffers, and its results out again."""

import math

import mlx.core as mx
import numpy as np

from workbench.core.launch import Argument, Bytes, InPlace, Input, Launch, Layout, Output, Resident
from workbench.engines.metal.layouts import layout_bytes, number_bytes
from workbench.engines.metal.memory import Span, alone, together
from workbench.engines.metal.pipelines import Signature
from workbench.engines.metal.storage import MetalStorage

Place = Span | bytes

_WORDS = {1: mx.uint8, 2: mx.uint16, 4: mx.uint32, 8: mx.uint64}  # NumPy has no bfloat16.


class Copies:
    """Where each argument is. Buffers stay where they are, unless the copies are ``private``."""

    def __init__(self, launch: Launch, signature: Signature, private: bool = False) -> None:
        self._arguments = launch.arguments
        self._places: list[Place | MetalStorage] = []
        self.resident: list[MetalStorage] = []
        self.awaited = False  # Whether there are results to copy out.
        # An array that is given twice is copied once, so that both parameters see its changes.
        copied: dict[int, list[int]] = {}
        for index, (a, parameter) in enumerate(
            zip(launch.arguments, signature.parameters, strict=True)
        ):
            if isinstance(a, Resident) and type(a.storage) is MetalStorage and not private:
                self._places.append(a.storage)
                self.resident.append(a.storage)
            elif isinstance(a, Layout):
                self._places.append(layout_bytes(a))
            elif isinstance(a, Bytes) and not parameter.writable:
                self._places.append(a.data)
            else:
                self._places.append(b"")
                copied.setdefault(_identity(a), []).append(index)
                self.awaited |= isinstance(a, Output) or (isinstance(a, InPlace) and a.writable)
        firsts = [launch.arguments[indices[0]] for indices in copied.values()]
        sizes = [_nbytes(argument) for argument in firsts]
        spans = together(sizes) if signature.packed and sizes else map(alone, sizes)
        for argument, span, indices in zip(firsts, spans, copied.values(), strict=True):
            _fill(span, argument)
            for index in indices:
                self._places[index] = span

    def places(self) -> list[Place]:
        return [p if isinstance(p, (Span, bytes)) else p.span for p in self._places]

    def fill_outputs(self) -> None:
        for argument, span in self._spans():
            if isinstance(argument, Output):
                _fill(span, argument)

    def write_back(self) -> None:
        for argument, span in self._spans():
            if isinstance(argument, InPlace) and argument.writable:
                np.copyto(argument.array, _like(argument.array, span))

    def arrays(self, in_place: bool) -> dict[str, mx.array]:
        """Copies of the outputs, and if asked, of all else that the kernel may have written."""
        arrays = {}
        for a, span in self._spans():
            if isinstance(a, Output) or (in_place and isinstance(a, Resident) and a.writable):
                arrays[a.name] = _typed(span, a.dtype, a.shape)
            elif in_place and isinstance(a, InPlace) and a.writable:
                arrays[a.name] = mx.array(_like(a.array, span))
        mx.eval(arrays)  # So that other threads can use them.
        return arrays

    def _spans(self) -> list[tuple[Argument, Span]]:
        pairs = zip(self._arguments, self._places, strict=True)
        return [(argument, place) for argument, place in pairs if isinstance(place, Span)]


def _identity(argument: Argument) -> int:
    if isinstance(argument, Resident):
        return id(argument.storage)
    return id(argument.array if isinstance(argument, InPlace) else argument)


def _nbytes(argument: Argument) -> int:
    if isinstance(argument, Input | InPlace):
        return argument.array.nbytes
    if isinstance(argument, Output | Resident):
        return math.prod(argument.shape) * argument.dtype.size
    return len(argument.data if isinstance(argument, Bytes) else layout_bytes(argument))


def _fill(span: Span, argument: Argument) -> None:
    if not span.nbytes:
        return
    if isinstance(argument, Input):
        words = np.asarray(argument.array.view(_WORDS[argument.array.itemsize]))
        np.copyto(_like(words, span), words)
    elif isinstance(argument, InPlace):
        np.copyto(_like(argument.array, span), argument.array)
    elif isinstance(argument, Resident):
        argument.storage.read(span.memory)
    elif isinstance(argument, Bytes):
        span.memory[:] = argument.data
    elif isinstance(argument, Output) and argument.init is not None:
        one, word = number_bytes([argument.init], argument.dtype), f"u{argument.dtype.size}"
        np.frombuffer(span.memory, word)[:] = np.frombuffer(one, word)


def _like(array: np.ndarray, span: Span) -> np.ndarray:
    return np.frombuffer(span.memory, array.dtype).reshape(array.shape)


def _typed(span: Span, dtype: mx.Dtype, shape: tuple[int, ...]) -> mx.array:
    words = np.frombuffer(span.memory, f"u{dtype.size}").reshape(shape)
    return mx.array(words).view(dtype)  # Not `mx.asarray`, which on a Mac would share the memory.

"""Copies a launch's arrays into Metal buffers, and its results out again."""

from collections.abc import Hashable
from itertools import zip_longest

import mlx.core as mx

from workbench.core.arguments import Argument, Bytes, HostCopies, Table
from workbench.core.launch import Launch, Parameter
from workbench.engines.metal.memory import Block, Span, alone, together
from workbench.engines.metal.pipelines import Signature
from workbench.engines.metal.storage import MetalStorage
from workbench.engines.metal.textures import Textures

Place = Span | bytes

_NOT_A_BUFFER = Bytes("", b"")


class Copies(HostCopies):
    """Where each argument is. Buffers stay where they are, unless the copies are ``private``."""

    def __init__(self, launch: Launch, signature: Signature, private: bool = False) -> None:
        self._arguments, self.private = launch.arguments, private
        self.textures: Textures | None = None
        if signature.textured:
            self.textures = Textures(launch, signature.parameters, private)
            self._arguments = tuple(
                argument if not parameter or parameter.kind == "buffer" else _NOT_A_BUFFER
                for argument, parameter in zip_longest(launch.arguments, signature.parameters)
            )
        self.resident: list[MetalStorage] = []
        self._places: dict[Hashable, Place | MetalStorage] = {}  # By identity.
        copied: dict[Hashable, Argument] = {}
        self._count = len(signature.parameters)
        for argument, parameter in zip_longest(self._arguments, signature.parameters):
            if type(argument.storage) is MetalStorage and not private:
                self._places[argument.identity] = argument.storage
                self.resident.append(argument.storage)
            elif argument is _NOT_A_BUFFER or (parameter and _is_inline(argument, parameter)):
                self._places[argument.identity] = argument.data
            else:
                copied.setdefault(argument.identity, argument)
        sizes = [argument.span[0] for argument in copied.values()]
        spans = together(sizes) if signature.packed and sizes else map(alone, sizes)
        for (identity, argument), span in zip(copied.items(), spans, strict=True):
            argument.copy_to(span.memory)
            origin = argument.span[1]
            self._places[identity] = Span(span.block, span.offset + origin, span.nbytes - origin)
        pairs = zip(self._arguments, self._all_places(), strict=True)
        self.written = [
            (argument, place.memory)
            for argument, place in pairs
            if argument.writable and argument.identity in copied and isinstance(place, Span)
        ]

    @property
    def are_written(self) -> bool:
        return bool(self.written or (self.textures and self.textures.writes_copies))

    def deliver(self) -> list[mx.array]:
        for argument, memory in self.textures.fetched() if self.textures else ():
            argument.write_back(memory)
        return super().deliver()

    def results(self) -> dict[str, mx.array]:
        fetched = self.textures.fetched() if self.textures else ()
        return super().results() | {each.name: each.result(memory) for each, memory in fetched}

    def places(self) -> list[Place]:
        """Of the parameters."""
        return self._all_places()[: self._count]

    def link(self) -> list[tuple[Block, bool]]:
        """Fill in the structs' pointers. Returns what they reach, and whether it may be written."""
        if len(self._arguments) == self._count:
            return []
        places = enumerate(self._all_places())
        spans = {index: place for index, place in places if isinstance(place, Span)}
        addresses = {index: s.block.handle.gpuAddress() + s.offset for index, s in spans.items()}
        reached = []
        for index, argument in enumerate(self._arguments):
            writable = argument.writable
            if type(argument) is Table:
                spans[index].memory[:], writable = argument.filled(addresses), argument.may_change
            if index >= self._count:
                reached.append((spans[index].block, writable))
        return reached

    def _all_places(self) -> list[Place]:
        places = (self._places[argument.identity] for argument in self._arguments)
        return [place.span if isinstance(place, MetalStorage) else place for place in places]

    def fill_outputs(self) -> None:
        for argument, memory in self.written:
            if argument.is_output:
                argument.copy_to(memory)


def _is_inline(argument: Argument, parameter: Parameter) -> bool:
    return argument.is_constant and not (parameter.writable or type(argument) is Table)

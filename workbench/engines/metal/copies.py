"""Copies a launch's arrays into Metal buffers, and its results out again."""

from collections.abc import Hashable
from itertools import zip_longest

import numpy as np

from workbench.core.arguments import Argument, Bytes, HostCopies, Table
from workbench.core.launch import Launch, Parameter
from workbench.engines.metal.memory import Block, Span, alone, together
from workbench.engines.metal.pipelines import Signature
from workbench.engines.metal.queue import Resources
from workbench.engines.metal.storage import MetalStorage
from workbench.engines.metal.textures import Image, bind_textures

Place = Span | bytes

_NOT_A_BUFFER = Bytes("", b"")


class Copies(HostCopies):
    """Where each argument is. Buffers stay where they are, unless the copies are ``private``."""

    def __init__(self, launch: Launch, signature: Signature, private: bool = False) -> None:
        self._arguments, self.private = launch.arguments, private
        self.resources, images = Resources([], [], []), list[tuple[Argument, Image]]()
        if signature.textured:
            self.resources, images = bind_textures(launch, signature.parameters, private)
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
        self._images = [(a, image, np.empty(image.nbytes, np.uint8)) for a, image in images]
        self.written += [(argument, memory) for argument, _, memory in self._images]

    def fetched(self) -> HostCopies:
        """After a launch. The host shares a buffer's memory, but has to ask for a texture's."""
        for _, image, memory in self._images:
            image.read(memory)
        return self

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
        return [place.place if isinstance(place, MetalStorage) else place for place in places]

    def fill_outputs(self) -> None:
        for argument, memory in self.written:
            if argument.is_output:
                argument.copy_to(memory)


def _is_inline(argument: Argument, parameter: Parameter) -> bool:
    return argument.is_constant and not (parameter.writable or type(argument) is Table)

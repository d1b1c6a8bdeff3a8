"""A launch's arguments as bytes in the host's memory, and its results as arrays again."""

import time
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import mlx.core as mx

from workbench.core.arguments import Argument, HostCopies, Table
from workbench.core.copying import start_array
from workbench.core.launch import Launch
from workbench.engines.worker import arena

_MAX_INLINE = 4096


class Placed(NamedTuple):
    """An argument in shared memory."""

    block: arena.Block
    nbytes: int
    writable: bool
    origin: int = 0  # Where the kernel's pointer points. Negative strides reach below it.


class Transfer(HostCopies):
    """Copies of a launch's arguments, in memory that a worker can map.

    For each argument, ``places`` has a `Placed`; or bytes, for a scalar or the like; or None for
    one that is on a device, unless ``private`` asks for copies of those too. An array that is
    given twice is copied once, and has the same block in both places.
    """

    def __init__(self, launch: Launch, private: bool = False, stagger: bool = False) -> None:
        self._stagger = stagger  # See `Arena.allocate`.
        self._arena = arena.shared()
        self._copied: dict[Hashable, Placed] = {}
        self.written = []
        self.places: list[Placed | bytes | None] = []
        arrays: dict[int, Argument] = {}
        for index, argument in enumerate(launch.arguments):
            if argument.storage and not private:
                self.places.append(None)
                continue
            is_inline = argument.is_constant and (
                len(data := argument.data) <= _MAX_INLINE or type(argument) is Table
            )
            self.places.append(data if is_inline else None)
            if not is_inline:
                arrays[index] = argument
        if arrays:
            self._require_room(arrays.values())
            mx.eval(launch.inputs)
        self.started = time.perf_counter()  # When the inputs were ready, and copying began.
        if arrays and not private:
            self.blanks = {o: start_array(o.shape, o.dtype) for o in launch.outputs}
        for index, argument in arrays.items():
            place = self.places[index] = self._place(argument)
            if argument.writable:
                self.written.append((argument, place.block.bytes))
        if started := [blank for blank in self.blanks.values() if blank is not None]:
            mx.eval(started)  # Or it would take a core from the kernel.

    def close(self) -> None:
        """Let other launches have the memory. Not before the worker has finished with it."""
        copied, self._copied, self.places, self.written = self._copied, {}, [], []
        self.blanks = {}
        if copied:
            self._arena.give_back([place.block for place in copied.values()])

    def _require_room(self, copied: Iterable[Argument]) -> None:
        # An output is held twice while it is copied out. A strided view may span next to nothing.
        sizes = [(a.nbytes * (a.contiguous + a.is_output), a.name) for a in copied]
        if (total := sum([size for size, _ in sizes])) >= arena.SMALL:
            self._arena.require(total, f"'{max(sizes)[1]}' and the launch's other arrays")

    def _place(self, argument: Argument) -> Placed:
        identity, (nbytes, origin) = argument.identity, argument.span
        if (place := self._copied.get(identity)) is not None:
            if argument.writable:
                place.block.used = place.block.size
            return place._replace(writable=argument.writable)
        # A read just past the end must not see another launch's data.
        block = self._arena.borrow(nbytes, 0 if argument.is_unset else nbytes, self._stagger)
        if not argument.writable:
            block.used = nbytes
        place = self._copied[identity] = Placed(block, nbytes, argument.writable, origin)
        argument.copy_to(block.bytes)
        return place

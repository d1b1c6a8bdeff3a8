"""Builds a kernel with a listener, and runs it on private copies of a launch's arguments."""

import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from workbench.core import cache as store
from workbench.core.arguments import Argument, Table
from workbench.core.deadline import Deadline
from workbench.core.launch import Launch, Size
from workbench.engines.cpu.dispatch import Dispatch, Runner
from workbench.engines.cpu.instrument.objects import start_of
from workbench.engines.cpu.instrument.rewriter import Instrumented, Rewriter
from workbench.engines.cpu.llvm import build, lockstep
from workbench.engines.cpu.llvm.ir import Module
from workbench.engines.cpu.program import Program, program
from workbench.engines.listeners import Object, Site
from workbench.engines.worker.transfer import Placed, Transfer

_SPACES = "device", "threadgroup", "constant", "local"  # As in objects.h.


class Built:
    def __init__(
        self,
        code: Program,
        rewriter: type[Rewriter],
        groups: lockstep.Shapes = (),
        pointees: int = 0,
    ):
        self._code, self._rewriter, self._variant = code, rewriter, (groups, pointees)
        self._key = store.digest(code.key, rewriter.__name__, self._variant)
        tables = self._stored()
        self.objects = [Object(*row)._replace(shape=tuple(row[4])) for row in tables["objects"]]
        self.sites = [Site(*row)._replace(frames=(*map(tuple, row[1]),)) for row in tables["sites"]]
        self._code_key = store.digest(tables["code"])
        self._path: Path | None = None

    def library(self, verify: bool) -> Path:
        if verify or self._path is None:
            target = self._code.target
            listener = build.native(self._rewriter.source, target)
            # Groups of most sizes need the same meetings, and so the same code.
            self._path = build.library(
                self._code_key, lambda: Module(self._stored()["code"]), [listener], "-O1", target
            )
        return self._path

    def _stored(self) -> Any:
        def instrument() -> str:
            made = Instrumented(self._code, self._rewriter, *self._variant)
            return json.dumps(
                {"objects": made.objects, "sites": made.sites, "code": str(made.module)}
            )

        return json.loads(store.text(self._key, instrument))


_built = lru_cache(maxsize=32)(Built)


class Run:
    """A launch under a listener, on private copies. In `watching`, it can be asked what it saw."""

    def __init__(
        self, runner: Runner, launch: Launch, rewriter: type[Rewriter], grace: float = 0
    ) -> None:
        """The worker is stopped ``grace`` seconds after the launch's timeout."""
        self.seconds = 0.0  # That it ran for.
        self.launch, self._runner, self.transfer = launch, runner, Transfer(launch, private=True)
        self._places = [place for place in self.transfer.places if place is not None]
        pointees = [address for argument in launch.arguments for address in argument.addresses]
        with Deadline(launch.name, launch.timeout).enforced():
            self.code = code = program(launch.source, launch.entry, launch.constants)
            built = _built(code, rewriter, code.groups(launch), len(pointees))
            late = launch._replace(timeout=launch.timeout and launch.timeout + grace)
            given = built.library, code.shape(launch), self._places, code.prints
            self._dispatch = Dispatch(runner, late, *given)
        self.sites, self.objects = built.sites, list(built.objects)
        self._merges_aliases = rewriter.merges_aliases
        self._dispatch.pointers = []  # Structs get watched pointers instead.
        for _, target, itemsize in pointees:
            name, found = launch.arguments[target].name, self.objects[target + 1]
            self.objects[target + 1] = found._replace(name=name, itemsize=itemsize)
        pairs = zip(launch.arguments, self._places, strict=True)
        for number, (argument, place) in enumerate(pairs, 1):
            size = place.nbytes if isinstance(place, Placed) else len(place)
            found = self.objects[number]
            may_change = type(argument) is Table and argument.may_change
            self.objects[number] = found._replace(
                size=size,
                shape=found.shape and (size // found.itemsize,),
                writable=found.writable
                and (place.writable if type(place) is Placed else may_change),
                unset=argument.is_unset or argument.replaces_output,
            )
        sizes = dict(launch.threadgroup_memory)
        for number, declared in enumerate(self.code.lowered.threadgroups, len(self._places) + 1):
            found, size = self.objects[number], sizes.get(declared.slot, 0)
            self.objects[number] = found._replace(size=size, shape=(size // found.itemsize,))

    @contextmanager
    def watching(self, options: bytes, silent: bool = True) -> Iterator[None]:
        """Runs it. ``options`` are for the listener's hooks. ``silent`` drops what it prints."""
        counts = len(self.objects), len(self._places), len(self.code.lowered.threadgroups)
        parts, masks = [struct.pack("4I", *counts, len(options))], ""
        for number, item in enumerate(self.objects):
            facts = _SPACES.index(item.space), item.writable, item.unset, self.same_as(number)
            where = len(masks), len(item.mask)
            parts.append(struct.pack("2Q6I", item.size, self.origin(number), *facts, *where))
            masks += item.mask
        self._fill_tables()
        with self._runner.worker.lock:
            self.ask("configure", b"".join(parts) + options + bytes(map(int, masks)))
            self.seconds = self._dispatch.run(silent=silent)
            yield
            self.ask("release")
        self.transfer.close()

    def ask(self, question: str, data: bytes = b"") -> bytes:
        return self._dispatch.invoke(f"wb_{question}", data)

    def records(self, dtype: np.dtype) -> np.ndarray:
        return np.frombuffer(self.ask("records"), dtype)

    def origin(self, number: int) -> int:
        """How far into an object the kernel's pointer points."""
        place = self._places[number - 1] if 0 < number <= len(self._places) else None
        return place.origin if isinstance(place, Placed) else 0

    def results(self) -> Iterator[tuple[Object, Argument, np.ndarray]]:
        """All that the kernel may write, and its bytes."""
        for item, argument, place in zip(
            self.objects[1:], self.launch.arguments, self._places, strict=False
        ):
            if type(place) is Placed and place.writable:
                yield item, argument, place.block.bytes[: place.nbytes]

    def position(self, group: int, thread: int) -> Size:
        """In the grid, of a thread that is numbered within a numbered group."""
        place = []
        axes = self.launch.grid, self.launch.threadgroup, self.launch.groups
        for extent, width, groups in zip(*axes, strict=True):
            group, along = divmod(int(group), groups)
            thread, within = divmod(int(thread), min(width, extent - along * width))
            place.append(along * width + within)
        return place[0], place[1], place[2]

    def _fill_tables(self) -> None:
        numbers = map(self.same_as, range(1, len(self._places) + 1))
        pointers = [start_of(number) + self.origin(number) for number in numbers]
        for index, argument in enumerate(self.launch.arguments):
            if type(argument) is Table:
                self._places[index] = argument.filled(pointers)

    def same_as(self, number: int) -> int:
        """The object that stands for this one, if its memory is given twice."""
        blocks = [None, *(place.block if type(place) is Placed else None for place in self._places)]
        if not self._merges_aliases or number >= len(blocks) or blocks[number] is None:
            return number
        same = (n for n, b in enumerate(blocks) if b is blocks[number] and self.objects[n].writable)
        return next(same, number)

"""Writes the function that runs a whole group: a loop over its threads for each region."""

from itertools import count

from workbench.core.launch import round_up
from workbench.engines.cpu.llvm.ir import Module
from workbench.engines.cpu.llvm.loops import products
from workbench.engines.cpu.llvm.loops.graph import EXIT, Declined
from workbench.engines.cpu.llvm.loops.reader import INDEX, POSITIONS, ROW_LENGTH, X, Y, Z
from workbench.engines.cpu.llvm.loops.regions import EXITED, Regions

SCRATCH_BYTES = 32 << 20  # As in runtime.cpp.

# How `position <predicate> bound` is for low positions, and what to add to get the first high one.
_BOUNDS = {"lt": (True, 0), "le": (True, 1), "gt": (False, 1), "ge": (False, 0)}
_MIRRORED = str.maketrans("lg", "gl")

Names = dict[str, str]


class Writer:
    """The code expects ``%wb.width``, ``.height``, ``.depth`` and ``.scratch``, besides the names
    that the reader gave. Variables are allocas, which the optimiser puts in registers.
    """

    def __init__(self, module: Module, regions: Regions, locals: list[int], threads: int) -> None:
        self.module, self.regions, self.graph = module, regions, regions.graph
        self.lines = ["start:"]
        self._numbers = count()
        self._threads, self._used = threads, 0
        self._types = {value: made.type for value, made in regions.kept.items()}
        if not all(self._types.values()):
            raise Declined("a value of unknown type outlives a barrier")
        self._emit("%wb.rows = mul nuw nsw i32 %wb.height, %wb.depth")
        self._emit("%wb.threads = mul nuw nsw i32 %wb.rows, %wb.width")
        for variable in ("row", "column", "state"):
            self._emit(f"%wb.{variable}.slot = alloca i32")
        self._emit("%wb.all.slot = alloca i1")
        self._reserve("%wb.states", 4)
        for number, size in enumerate(locals):
            self._reserve(f"%wb.local{number}", size)
        sums = products.running_sums(self.graph, regions.in_place)
        for value, type in self._types.items():
            if regions.is_uniform(value):
                self._emit(f"{value}.slot = alloca {type}")
            elif value not in sums:
                self._reserve(f"{value}.slot", module.layout(_in_memory(type))[0])
        for value, phi in sums.items():
            self._emit(f"{value}.slot = getelementptr inbounds i8, ptr {phi}.slot, i64 0")
        self._emit(f"br label {self.graph.entry}.stop")
        self._write_dispatch()
        for stop in regions.blocks:
            self._write_stop(stop)

    def _emit(self, *instructions: str) -> None:
        self.lines += (f"  {instruction}" for instruction in instructions)

    def _label(self, label: str) -> None:
        self.lines.append(f"{label[1:]}:")

    def _new(self, text: str) -> str:
        name = f"%t{next(self._numbers)}"
        self._emit(f"{name} = {text}")
        return name

    def _reserve(self, name: str, size: int) -> None:
        """An array with an element for each thread."""
        self._emit(f"{name} = getelementptr inbounds i8, ptr %wb.scratch, i64 {self._used}")
        self._used += round_up(size * self._threads, 64) + 64
        if self._used > SCRATCH_BYTES:
            raise Declined("its threads keep too much")

    def _slot(self, value: str, names: Names) -> str:
        if self.regions.is_uniform(value):
            return f"{value}.slot"
        type = _in_memory(self._types[value])
        return self._new(f"getelementptr inbounds {type}, ptr {value}.slot, i32 {names[INDEX]}")

    def _keep(self, value: str, content: str, names: Names) -> None:
        type = self._types[value]
        if type == "i1" and not self.regions.is_uniform(value):
            type, content = "i32", self._new(f"zext i1 {content} to i32")
        self._emit(f"store {type} {content}, ptr {self._slot(value, names)}")

    def _fetch(self, value: str, names: Names) -> str:
        """Make a value from before available under ``names``."""
        if value not in names and (made := self.graph.definitions.get(value)):
            if self.regions.is_recomputed(value):
                for operand in made.uses:
                    self._fetch(operand, names)
                names[value] = self._new(made.renamed(names).text)
            elif self._types[value] == "i1" and not self.regions.is_uniform(value):
                word = self._new(f"load i32, ptr {self._slot(value, names)}")
                names[value] = self._new(f"trunc i32 {word} to i1")
            else:
                names[value] = self._new(
                    f"load {self._types[value]}, ptr {self._slot(value, names)}"
                )
        return names.get(value, value)

    def _fetch_uniform(self, value: str, names: Names) -> None:
        """Fetch what a value needs of the shared slots, before any thread changes them."""
        if self.regions.is_uniform(value):
            self._fetch(value, names)
        elif self.regions.is_recomputed(value) and value not in POSITIONS:
            for operand in self.graph.definitions[value].uses:
                self._fetch_uniform(operand, names)

    def _write_dispatch(self) -> None:
        """Find the earliest state, settle the uniform phis of its edge, and go to its stop."""
        regions = self.regions
        edges = {regions.state(*edge): edge for s in regions.blocks for edge in regions.exits(s)}
        edges.pop(EXITED, None)
        self._label("%wb.dispatch")
        state = self._new(
            "call i32 @__wb_earliest(ptr %wb.states, i32 %wb.threads, ptr %wb.all.slot)"
        )
        self._emit(f"store i32 {state}, ptr %wb.state.slot")
        self._switch(state, list(edges))
        for number, (source, target) in edges.items():
            self._label(f"%wb.state{number}")
            names: Names = {}
            phis = [phi for phi in self.graph.phis(target) if regions.is_uniform(phi.result)]
            contents = [self._fetch(phi.incoming[source], names) for phi in phis]
            for phi, content in zip(phis, contents, strict=True):
                self._keep(phi.result, content, names)
            self._emit(f"br label {target}.stop")
        self._label(f"%wb.state{EXITED}")
        self._emit("ret void")

    def _switch(self, state: str, numbers: list[int]) -> None:
        cases = " ".join(f"i32 {number}, label %wb.state{number}" for number in numbers)
        self._emit(f"switch i32 {state}, label %wb.state{EXITED} [ {cases} ]")

    def _write_stop(self, stop: str) -> None:
        divergence = self.regions.divergence
        whole, exits = divergence.is_whole(stop), self.regions.exits(stop)
        together = whole and all(end == EXIT or divergence.is_whole(end) for _, end in exits)
        self._label(f"{stop}.stop")
        if not whole:
            everyone = self._new("load i1, ptr %wb.all.slot")
            self._emit(f"br i1 {everyone}, label {stop}.all, label {stop}.some")
            self._label(f"{stop}.some")
            self._write_region(stop, self._new("load i32, ptr %wb.state.slot"), together=False)
            self._emit("br label %wb.dispatch")
            self._label(f"{stop}.all")
        self._write_region(stop, None, together)
        if together:
            states = dict.fromkeys(self.regions.state(*edge) for edge in exits)
            self._switch(self._new("load i32, ptr %wb.state.slot"), list(states))
        else:
            self._emit("br label %wb.dispatch")

    def _write_region(self, stop: str, state: str | None, together: bool) -> None:
        """For the threads in ``state``, or for all. ``together``, they go on to the same stop."""
        self._write_simd_call(stop, state)
        names: Names = {}
        for value in self.regions.needs(stop):
            self._fetch_uniform(value, names)
        bound = None if state else self._bound(stop, dict(names))
        rows = f"%rows{next(self._numbers)}"
        self._emit("store i32 0, ptr %wb.row.slot", f"br label {rows}")
        self._label(rows)
        row = self._new("load i32, ptr %wb.row.slot")
        first = self._new(f"mul nuw nsw i32 {row}, %wb.width")
        names[Y] = self._new(f"urem i32 {row}, %wb.height")
        names[Z] = self._new(f"udiv i32 {row}, %wb.height")
        parts: list[tuple[str, str, Names]] = [("0", "%wb.width", {})]
        if bound:
            test, position, limit, low = bound
            if position == INDEX:
                limit = self._new(f"sub i64 {limit}, {self._new(f'zext i32 {first} to i64')}")
            width = self._new("zext i32 %wb.width to i64")
            limit = self._new(f"call i64 @llvm.smin.i64(i64 {limit}, i64 {width})")
            limit = self._new(f"call i64 @llvm.smax.i64(i64 {limit}, i64 0)")
            limit = self._new(f"trunc nuw nsw i64 {limit} to i32")
            below, above = ("true", "false") if low else ("false", "true")
            parts = [("0", limit, {test: below}), (limit, "%wb.width", {test: above})]
        for start, end, known in parts:
            loop = f"%threads{next(self._numbers)}"
            self._emit(f"store i32 {start}, ptr %wb.column.slot", f"br label {loop}")
            self._label(loop)
            x = self._new("load i32, ptr %wb.column.slot")
            more = self._new(f"icmp slt i32 {x}, {end}")
            self._emit(f"br i1 {more}, label {loop}.thread, label {loop}.done")
            self._label(f"{loop}.thread")
            own = names | {X: x, INDEX: self._new(f"add nuw nsw i32 {first}, {x}")}
            self._write_thread(stop, state, together, loop, own, known)
            self._label(f"{loop}.next")
            self._emit(f"store i32 {self._new(f'add nuw nsw i32 {x}, 1')}, ptr %wb.column.slot")
            self._emit(f"br label {loop}, !llvm.loop {self._loop_hints(vectorise=not state)}")
            self._label(f"{loop}.done")
        following = self._new(f"add nuw nsw i32 {row}, 1")
        more = self._new(f"icmp slt i32 {following}, %wb.rows")
        self._emit(f"store i32 {following}, ptr %wb.row.slot")
        hints = self._loop_hints(vectorise=False)
        self._emit(f"br i1 {more}, label {rows}, label {rows}.done, !llvm.loop {hints}")
        self._label(f"{rows}.done")

    def _write_simd_call(self, stop: str, state: str | None) -> None:
        lanes = "i32 %wb.threads, " + (
            f"ptr %wb.states, i32 {state}" if state else "ptr null, i32 0"
        )
        wait = self.graph.waits.get(stop)
        if stop in self.regions.products:
            rows = ", ".join(f"ptr {self._row(stop, row)}" for row in range(products.ROWS))
            self._emit(f"call void @__wb_multiply({rows}, i32 -1, {lanes})")
        elif wait and (combine := wait.operands[0]).startswith("@"):
            self._emit(f"call void @__wb_combine(ptr {combine}, ptr %wb.words, {lanes})")

    def _row(self, stop: str, row: int) -> str:
        """Where the product before a stop has this row."""
        if (access := self.regions.products[stop].get(row)) in self.regions.in_place:
            return f"{products.word(access)}.slot"
        return self._new(f"getelementptr inbounds [{ROW_LENGTH} x i32], ptr %wb.words, i32 {row}")

    def _write_thread(
        self, stop: str, state: str | None, together: bool, loop: str, names: Names, known: Names
    ) -> None:
        regions, suffix = self.regions, "." + loop[1:]
        own_state = self._new(f"getelementptr inbounds i32, ptr %wb.states, i32 {names[INDEX]}")
        if state:
            waits_here = self._new(
                f"icmp eq i32 {self._new(f'load i32, ptr {own_state}')}, {state}"
            )
            self._emit(f"br i1 {waits_here}, label {loop}.here, label {loop}.next")
            self._label(f"{loop}.here")
        for value in regions.needs(stop):
            self._fetch(value, names)
        self._emit(f"br label {stop}{suffix}")
        for label in regions.blocks[stop]:
            names[label] = label + suffix
            names.update((e.result, e.result + suffix) for e in regions.body(label) if e.result)
        exits = regions.exits(stop)
        for label in regions.blocks[stop]:
            *body, last = regions.body(label)
            self._label(names[label])
            for each in body:
                if each not in regions.in_place:
                    text = each.renamed(names).text
                    self._emit(f"{names[each.result]} = {text}" if each.result else text)
                elif each.result:
                    slot = self._slot(each.result, names)
                    self._emit(f"{names[each.result]} = load i32, ptr {slot}")
            for each in body:
                if each.result in regions.kept and each not in regions.in_place:
                    self._keep(each.result, names[each.result], names)
            edges = {b: f"{label}.to.{b[1:]}{suffix}" for a, b in exits if a == label}
            early = [target for target in edges if self._may_settle_early(label, target)]
            for target in early:
                self._settle(label, target, names)
            self._emit(last.renamed(names | edges | (known if label == stop else {})).text)
            for target, edge in edges.items():
                self._label(edge)
                if target not in early:
                    self._settle(label, target, names)
                self._emit(f"br label {loop}.left")
        self._label(f"{loop}.left")
        ways = (f"[ {regions.state(a, b)}, {a}.to.{b[1:]}{suffix} ]" for a, b in exits)
        next_state = self._new(f"phi i32 {', '.join(ways)}") if exits else EXITED
        self._emit(f"store i32 {next_state}, ptr {'%wb.state.slot' if together else own_state}")
        self._emit(f"br label {loop}.next")

    def _settle(self, source: str, target: str, names: Names) -> None:
        for phi in self.graph.phis(target):
            if not self.regions.is_uniform(phi.result):
                self._keep(phi.result, names.get(value := phi.incoming[source], value), names)

    def _may_settle_early(self, source: str, target: str) -> bool:
        """Whether threads that go another way can spare the phis, so the stores need no mask."""
        graph, body = self.graph, self.graph.loops.get(target, set())
        return source not in body or (
            body.intersection(graph.successors[source]) == {target}
            and not any(graph.escapes(phi.result, target) for phi in graph.phis(target))
        )

    def _bound(self, stop: str, names: Names) -> tuple[str, str, str, bool] | None:
        """If the region starts with ``if (t < n)`` or the like, its threads form two runs.

        Returns the test, the position, where the second run starts, and the first run's answer.
        """
        last = self.graph.blocks[stop][-1]
        test = self.graph.definitions.get(last.uses[0]) if last.op == "br" else None
        if not (test and test.op == "icmp" and test.bits == 32):
            return None
        predicate, (position, limit) = test.flags[-1], test.operands
        if limit in (X, INDEX):
            predicate, position, limit = predicate.translate(_MIRRORED), limit, position
        if limit == "0":
            predicate = {"eq": "ule", "ne": "ugt"}.get(predicate, predicate)
        if position not in (X, INDEX) or predicate[1:] not in _BOUNDS:
            return None
        if test.result in self.regions.divergence.escaping or not self._is_known(limit, stop):
            return None
        low, extra = _BOUNDS[predicate[1:]]
        widen = "sext" if predicate[0] == "s" else "zext"
        wide = self._new(f"{widen} i32 {self._fetch(limit, names)} to i64")
        return test.result, position, self._new(f"add i64 {wide}, {extra}"), low

    def _is_known(self, value: str, stop: str) -> bool:
        """Whether it can be fetched before the first thread runs."""
        regions, made = self.regions, self.graph.definitions.get(value)
        if not regions.is_uniform(value) or made is None:
            return regions.is_uniform(value)
        if regions.is_recomputed(value):
            return all(self._is_known(operand, stop) for operand in made.uses)
        return value in regions.kept and regions.is_given(value, stop)

    def _loop_hints(self, vectorise: bool) -> str:
        """Unrolled, a short loop over threads would be gone before the vectoriser came to it."""
        name = f"!{10**6 + next(self._numbers)}"
        hints = [name, '!{!"llvm.loop.unroll.disable"}']
        if not vectorise:
            hints.append('!{!"llvm.loop.vectorize.width", i32 1}')
        self.module.rest.append(f"{name} = distinct !{{{', '.join(hints)}}}")
        return name


def _in_memory(type: str) -> str:
    return "i32" if type == "i1" else type

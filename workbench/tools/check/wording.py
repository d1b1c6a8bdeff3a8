"""What each fault is called in a message, and what usually mends it."""

import math
from collections.abc import Sequence

from workbench.core.launch import Launch, thread_name
from workbench.core.spelling import spelt
from workbench.core.textures import TextureLayout
from workbench.core.units import counted
from workbench.engines.listeners import Fault, Object, Site

_VERBS = {
    "read": "reads",
    "write": "writes",
    "atomic_read": "atomically reads",
    "atomic_write": "atomically writes",
    "atomic_update": "atomically updates",
}
_LARGEST = {"half": "65,504", "bfloat": "about 3.4e38", "float": "about 3.4e38"}
_INTEGERS = {"8": "char", "16": "short", "32": "int"}
_DOMAINS = {
    "/": "Test the divisor first, or add a small number to it.",
    "rsqrt": "Add a small number to the argument, as in rsqrt(x + 1e-6f).",
    "sqrt": "Rounding can make a difference negative. Clamp it: sqrt(max(x, 0.0f)).",
    **dict.fromkeys(("exp", "exp2", "exp10"), "Subtract the largest argument first, or clamp it."),
    **dict.fromkeys(("log", "log2", "log10"), "Keep the argument above 0: max(x, FLT_MIN)."),
    **dict.fromkeys(("asin", "acos"), "Clamp the argument to between -1 and 1."),
}


class Words:
    """A method for each kind gives the message and the cure."""

    def __init__(self, fault: Fault, launch: Launch) -> None:
        self.fault, self.launch, self.object = fault, launch, fault.object
        self.name, self.verb = fault.object.name, _VERBS.get(fault.site.action, "")
        if fault.examples:
            own, other, self.offset = fault.examples[0]
            self.thread, self.other = (thread_name(t, launch.grid) for t in (own, other))
        else:
            assert fault.flags is not None
            self.offset = int(fault.flags.argmax()) * self.object.itemsize
        self.index = self.offset // (self.object.itemsize if self.object.shape else fault.size or 1)
        self.element = _element(self.object, self.offset)
        self.texture = launch.textures.get(self.name) if self.object.given else None
        self.texel = self._texel(self.texture.size) if self.texture else None
        if self.texture and self.texel:
            self.element = f"{self.name} at {_coordinates(self.texel, self.texture.kind)}"
        self.operation, self.operands = (
            fault.site.action,
            fault.numbers[1 : 1 + fault.site.operands],
        )
        if fault.name == "overflow":
            self.operands = tuple(map(int, self.operands))
            reading, _, bits = self.operation.partition(" ")
            self.operation = "u" * (reading == "unsigned") + _INTEGERS.get(bits, self.operation)

    def of(self, kind: str) -> tuple[str, str]:
        return {
            "out-of-bounds": self.out_of_bounds,
            "misaligned": self.misaligned,
            "race": self.race,
            "divergence": self.divergence,
            "uninitialized": self.uninitialized,
            "unwritten": self.unwritten,
            "assert": self.assertion,
            "nan": self.nan,
            "overflow": self.overflow,
        }[kind]()

    def out_of_bounds(self) -> tuple[str, str]:
        item, does = self.object, f"Thread {self.thread} {self.verb}"
        if self.texture and self.texel:
            return self._outside_texture(self.texture, self.texel)
        if self.fault.name == "missing_lane":
            return (
                f"Thread {self.thread} indexes lane 3 of a vector that has 3 lanes.",
                "Its lanes are 0 to 2. Stop the loop at 3, or use a vector of 4.",
            )
        if self.fault.name == "dead_local":
            return (
                f"{does} {self.element} through a pointer, after the scope of {self.name} ended.",
                f"Declare {self.name} where the pointer is used, or pass on its value instead.",
            )
        if not item.name:
            return (
                f"{does} through a pointer that points at nothing.",
                "Look for a pointer that is null, was never set, or was made from an integer.",
            )
        if self.fault.name == "read_only":
            return (
                f"{does} {self.element}, but {self.name} is read-only.",
                "Write to an output or a Buffer, and do not cast const away.",
            )
        if self.fault.name == "out_of_row":
            return (
                f"{does} outside a row or a member of {self.name}, and lands on {self.element}.",
                f"That stays inside {self.name}. If it is meant, index a pointer to the start.",
            )
        extent = counted(item.size, "byte")
        what = f"{self.fault.size} bytes at byte {self.offset:,} of {self.name}"
        if item.shape and self.fault.size <= item.itemsize <= item.size:
            what, extent = self.element, counted(item.size // item.itemsize, "element")
            if len(item.shape) > 1 and not item.given:
                extent = " × ".join(map(str, item.shape)) + " elements"
        if 0 <= self.offset <= item.size - self.fault.size:  # Its memory starts below its pointer.
            return (
                f"{does} {what}, but {self.name} is a reversed view, and ends before that.",
                f"Apply {self.name}_strides in signed arithmetic, since some are negative.",
            )
        message = f"{does} {what}, but {self.name} has {extent}."
        if 2**32 - 2**20 <= self.index < 2**32:
            return message, (
                f"That is {self.index - 2**32} as a uint. Test the index before you subtract."
            )
        if self.offset < 0:
            return message, "Test the index against 0 first, or clamp it."
        if item.given and item.space != "threadgroup":
            return message, (
                "Check the index, and guard it if the grid is larger than the data:"
                " if (i < n) { ... }."
            )
        return message, f"Make {self.name} larger, or keep the index below its length."

    def misaligned(self) -> tuple[str, str]:
        return (
            f"Thread {self.thread} {self.verb} {self.name} at byte {self.offset:,}, through a type"
            f" that must lie at a multiple of {self.fault.size} bytes.",
            "Round the offset to a multiple of the vector's size, or use a packed type such as"
            " packed_float4.",
        )

    def race(self) -> tuple[str, str]:
        fault, other = self.fault, self.fault.other_site
        assert other
        memory = "texture" if self.texture else self.object.space
        flag = f"mem_flags::mem_{memory}"
        message = (
            f"Thread {self.thread} {self.verb} {self.element}, and thread {self.other}"
            f" {_VERBS[other.action]} it {self._at(other)}"
        )
        if fault.name == "race_of_same_value":
            return f"{message}, with the same value.", (
                "That is harmless while the values are equal. One thread could write it alone."
            )
        if fault.name in ("race_at_once", "lost_update"):
            what = "add to" if fault.name == "lost_update" else "write different values to"
            return (
                f"Threads {self.other} and {self.thread} {what} {self.element} at once. They are"
                " lanes of one SIMD group, and a GPU keeps only one lane's write."
            ), (
                "Give each thread its own element, use an atomic, or combine the values with"
                " simd_sum or simd_or and let one lane write."
            )
        if fault.name == "race_of_atomics":
            return f"{message}. Nothing orders them, so the store may wipe out updates.", (
                f"Put threadgroup_barrier({flag}) between the two."
                if memory == "threadgroup"
                else f"Give it its first value before the launch, as {spelt('init=')} does."
            )
        if fault.name == "race_past_bare_barrier":
            assert fault.barrier
            return f"{message}. The barrier {self._at(fault.barrier)} names no memory.", (
                f"Published kernels rely on that, but Metal does not promise it. Give it {flag}."
            )
        if fault.name == "race_between_groups":
            return f"{message}. They are in different threadgroups, which nothing orders.", (
                "Give each thread its own texel, and read one texture while writing another."
                if self.texture
                else "Give each thread its own element, make both accesses atomic, or split the"
                " work into two launches."
            )
        if fault.name == "race_past_atomic":
            return f"{message}. An atomic orders them, but without a fence on each side.", (
                "Metal does not promise that this is enough. Put an atomic_thread_fence on each"
                " side of the atomic, or split the work into two launches."
            )
        if fault.name == "race_in_simd_group":
            return f"{message}, with no barrier between them. They are in one SIMD group.", (
                "That works while its lanes move in step, which Metal does not promise. Put"
                f" simdgroup_barrier({flag}) between the two."
            )
        if fault.barrier:
            return (
                f"{message}. The barrier {self._at(fault.barrier)} does not order {memory} memory.",
                f"Give that barrier {flag}.",
            )
        cure = f"Put threadgroup_barrier({flag}) between the two"
        if other.action == "write" and other.frames == fault.site.frames:
            cure = "Give each thread its own element, let one thread write it, or use an atomic"
        elif other.frames == fault.site.frames:
            cure = f"Read into a variable, wait at threadgroup_barrier({flag}), and then write"
        return f"{message}, with no barrier between them.", f"{cure}."

    def divergence(self) -> tuple[str, str]:
        fault = self.fault
        if fault.name == "partial_product":
            return (
                f"Thread {self.thread} multiplies SIMD matrices without lane {self.offset}, which"
                " holds a part of them and is not active here.",
                "Launch whole SIMD groups of 32 threads, and let all their lanes reach the call.",
            )
        if fault.site.action == "shuffle":
            does = (
                f"Thread {self.thread} shuffles from lane {self.offset}, which is not active here"
            )
            if fault.name == "dropped_lane":
                return f"{does}. The value did not change this launch's results.", (
                    "That is harmless if the value is always dropped."
                )
            return f"{does}, and the results depend on the undefined value that it gets.", (
                "Shuffle in whole SIMD groups, outside any branch, and give spare lanes a neutral"
                " value. Or use simd_sum, simd_max and the like, which leave out inactive lanes."
            )
        assert fault.flags is not None
        arrived = f"{fault.flags.sum()} of {fault.size} threads arrived at this barrier."
        if fault.name == "exited_before_barrier":
            return f"{arrived} Thread {self.other} had already exited.", (
                "Many working kernels do this, but Metal does not promise that it works. Keep"
                " every thread to the last barrier, and guard only the accesses."
            )
        if fault.other_site:
            elsewhere = self._at(fault.other_site).replace("the same line", "another call of it")
            return f"{arrived} Thread {self.other} is waiting {elsewhere}.", (
                "Every thread of a group must reach the same barrier. Move it out of the branch, or"
                " give the loop the same count in every thread."
            )
        return f"{arrived} Thread {self.other} went round it, and carried on.", (
            "Every thread of a group must reach a barrier. Move it out of the branch, or give the"
            " loop the same count in every thread."
        )

    def uninitialized(self) -> tuple[str, str]:
        if self.fault.name == "no_return":
            return (
                f"Thread {self.thread} comes to the end of this function, and returns no value.",
                "Put a return on every way through it.",
            )
        message = f"Thread {self.thread} {self.verb} {self.element}, which nothing has written"
        if self.fault.name == "dropped_read":
            return f"{message}. The value did not change this launch's results.", (
                "That is harmless if the value is always dropped. Otherwise write it first."
            )
        cures = {
            "local": f"Give {self.name} a value where it is declared.",
            "threadgroup": "Threadgroup memory starts with garbage. Write each element that is"
            " read, also at the edges, and then wait at a barrier.",
            "device": "Outputs start with garbage. Pass"
            f" {spelt('init=0 (init_value=0 to MLX)', '--init 0')}, or write"
            " before reading.",
        }
        return f"{message}, and the results depend on it.", cures[self.object.space]

    def unwritten(self) -> tuple[str, str]:
        total, count = self.object.size // self.object.itemsize, self.fault.count
        message = (
            f"{count} of the {counted(total, 'element')} of {self.name}"
            f" {'is' if count == 1 else 'are'} never written. The first is {self.element}."
        )
        return message, " ".join(text[0].upper() + text[1:] for text in self.launch.warnings) or (
            "They hold garbage on a GPU. Check that the grid, which counts threads, covers the"
            f" output, or pass {spelt('init= (init_value= to MLX)', '--init')}."
        )

    def assertion(self) -> tuple[str, str]:
        return (
            f"The assertion is false in thread {self.thread}.",
            "An ordinary launch does not test it, and carries on.",
        )

    def nan(self) -> tuple[str, str]:
        does, result = (
            f"Thread {self.thread} computes {expression(self.operation, self.operands)}",
            self.fault.numbers[0],
        )
        if self.fault.name == "fast_tanh":
            return (
                f"{does}. A Mac's fast tanh is reported to give NaN above about 45, and the results"
                " would depend on it.",
                "Write precise::tanh, or clamp the argument.",
            )
        message = f"{does}, which is {number(result)}, and that reaches {self.element}."
        if self.operation in _LARGEST:
            return message.replace("which is", "which overflows to"), (
                f"The largest {self.operation} is {_LARGEST[self.operation]}. Use a wider type, or"
                " scale or clamp the value first."
            )
        if not all(map(math.isfinite, self.operands)):
            return message, (
                "Start from a large finite number, such as -FLT_MAX, or test for infinity first."
            )
        if self.operation in ("+", "-", "*", "fma") or (self.operation == "/" and self.operands[1]):
            return message, "That is too large for its type. Use a wider one, or scale the values."
        return message, _DOMAINS.get(self.operation, "Keep its arguments where it is finite.")

    def overflow(self) -> tuple[str, str]:
        does = f"Thread {self.thread} computes {expression(self.operation, self.operands)}"
        return (
            f"{does}, which wraps to {int(self.fault.numbers[0])}, on the way to an index.",
            "Use a wider type, such as long for a product. If it is meant to wrap, mask it with &.",
        )

    def _texel(self, size: tuple[int, ...]) -> tuple[int, ...]:
        if self.fault.name == "outside_texture":
            texel = tuple(map(int, self.fault.numbers[: len(size)]))
            self.index = sum(at * math.prod(size[:axis]) for axis, at in enumerate(texel))
            return texel
        return tuple(self.index // math.prod(size[:axis]) % n for axis, n in enumerate(size))

    def _outside_texture(self, texture: TextureLayout, texel: tuple[int, ...]) -> tuple[str, str]:
        does = f"Thread {self.thread} {self.verb} {self.element}"
        effect = "Metal drops the write." if self.verb == "writes" else "Metal gives zeros there."
        if all(0 <= at < size for at, size in zip(texel, texture.size, strict=True)):
            return f"{does}, in a mipmap that it does not have. {effect}", "Use level 0."
        sides, layers = texture.size, ""
        if texture.kind.endswith("array"):
            sides, layers = sides[:-1], f" in {counted(sides[-1], 'layer')}"
        extent = f"{' × '.join(map(str, sides))} texels{layers}"
        cure = "Return early if the grid is larger than the texture, or clamp the coordinates."
        if min(texel) < 0:
            cure = "Clamp the coordinates as ints before they become uints, or use a sampler."
        return f"{does}, but {self.name} has {extent}. {effect}", cure

    def _at(self, site: Site) -> str:
        if not site.frames or site.frames[:1] == self.fault.site.frames[:1]:
            return "at the same line"
        file, line = site.frames[0]
        same_file = self.fault.site.frames and file == self.fault.site.frames[0][0]
        return f"at line {line}" if same_file else f"at line {line} of {file}"


def expression(operation: str, operands: Sequence[float]) -> str:
    """The arithmetic, with its operands' values."""
    texts = [number(operand) for operand in operands]
    if operation[0].isalpha() and operation != "fma":
        return f"{operation}({', '.join(texts)})"
    first, *rest = texts
    signs = ("*", "+") if operation == "fma" else (operation,)
    terms = (f"({text})" if text[0] == "-" else text for text in rest)
    return first + "".join(f" {sign} {term}" for sign, term in zip(signs, terms, strict=True))


def number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:g}".replace("nan", "NaN")


def _coordinates(texel: tuple[int, ...], kind: str) -> str:
    if kind.endswith("array"):
        return f"{_coordinates(texel[:-1], '')} in layer {texel[-1]}"
    return str(texel if len(texel) > 1 else texel[0])


def _element(item: Object, offset: int) -> str:
    """As the kernel would index it: a buffer is flat, and a variable has its own dimensions."""
    if not item.shape:
        return item.name if not offset else f"byte {offset} of {item.name}"
    index, inner = offset // item.itemsize, list[int]()
    for extent in () if item.given else reversed(item.shape[1:]):
        index, place = divmod(index, extent)
        inner.insert(0, place)
    return item.name + "".join(f"[{place}]" for place in (index, *inner))

"""Advice on slips of the pen, and on habits from CUDA, C, GLSL and Python."""

import difflib
import re
from collections.abc import Iterator

from workbench.core.launch import Source
from workbench.msl.tokens import tokenize

_FROM_CUDA = {
    "threadIdx": "thread_position_in_threadgroup",
    "blockIdx": "threadgroup_position_in_grid",
    "blockDim": "threads_per_threadgroup",
    "gridDim": "threadgroups_per_grid",
    "warpSize": "threads_per_simdgroup",
    "__syncthreads": "threadgroup_barrier(mem_flags::mem_threadgroup)",
    "__syncwarp": "simdgroup_barrier(mem_flags::mem_none)",
    "__shared__": "threadgroup",
    "__global__": "kernel",
    "__device__": "inline",
    "__shfl_sync": "simd_shuffle",
    "__shfl_down_sync": "simd_shuffle_down",
    "__shfl_xor_sync": "simd_shuffle_xor",
    "atomicAdd": "atomic_fetch_add_explicit(&x, value, memory_order_relaxed)",
}
_FROM_ELSEWHERE = {  # Functions of C, GLSL and HLSL.
    "cbrt": "sign(x) * pow(abs(x), 1.0f / 3)",
    "degrees": "x * (180 / M_PI_F)",
    "expm1": "exp(x) - 1",
    "frac": "fract",
    "hypot": "length(float2(x, y))",
    "inversesqrt": "rsqrt",
    "lerp": "mix",
    "log1p": "log(1 + x)",
    "mad": "fma",
    "memcpy": "a loop",
    "mod": "x - y * floor(x / y), or fmod",
    "radians": "x * (M_PI_F / 180)",
}
_C_MATHS = re.compile(r"(exp2?|log(?:2|10)?|r?sqrt|pow|a?(?:sin|cos|tan)h?|fabs|fm(?:ax|in|a))f")
_TYPES = (
    *("bool", "char", "uchar", "short", "ushort", "int", "uint", "long", "ulong"),
    *("half", "bfloat", "float"),
)
_WORDS = (
    *_TYPES,
    *(f"{name}{size}" for name in _TYPES for size in "234"),
    *("kernel", "void", "device", "constant", "threadgroup", "thread", "const", "constexpr"),
    *("auto", "return", "while", "struct", "template", "typename", "unsigned"),
)
_FUNCTION = re.compile(r"\b(?=(\w+) (\w+) \w+ \( [^;{]*\) \{)")  # Over tokens.
_ERF = '#include "mlx/backend/metal/kernels/erf.h"'


def for_kernel_head(text: str) -> str:
    """Advice if the text begins a function that was meant to be a kernel, and is not one."""
    for first, second in _FUNCTION.findall(" ".join(token.text for token in tokenize(text))):
        if first in ("__global__", "__kernel"):
            whose = "CUDA's" if first == "__global__" else "OpenCL's"
            return (
                f"`{first}` is {whose}. In Metal, write `kernel void f(device float* a, uint i"
                " [[thread_position_in_grid]])`."
            )
        if first == "kernel" and second != "void":
            return "A kernel begins with `kernel void`. It writes its result to a `device` buffer."
        if first != "kernel" and _nearest(first) == "kernel":
            return f"For `{first}`, write `kernel`."
    return ""


def comma_indices(text: str) -> Iterator[str]:
    """A warning for each `a[y, x]`, which compiles, and is not what it is in Python."""
    tokens, opened = tokenize(text), list[int]()
    for index, token in enumerate(tokens):
        if token.text in ("(", "[", "{"):
            opened.append(index)
        elif token.text in (")", "]", "}") and opened:
            opened.pop()
        elif token.text == "," and opened and tokens[opened[-1]].text == "[" and opened[-1]:
            array, inside = tokens[opened[-1] - 1], {t.text for t in tokens[opened[-1] : index]}
            if array.kind == "name" and array.text not in ("auto", "return") and "<" not in inside:
                yield (
                    f"line {token.line}: Metal reads {array.text}[y, x] as {array.text}[x]."
                    f" A buffer is flat, so write {array.text}[y * width + x]."
                )


def for_operator(message: str, line: str, marked: str) -> str:
    """``marked`` is the part of the line that the compiler points at."""
    if message.startswith("indirection requires pointer") and re.search(r"[\w)\]]\s*\*\*", line):
        return "Metal has no **. Write pow(x, y), or x * x."
    if message.startswith(("subscripted value is not", "expression must have pointer-to-object")):
        if marked.count("[") > 1 or (not marked.count("[") and re.search(r"\]\s*\[", line)):
            return "A buffer is flat, whatever its shape. Write a[y * width + x]."
        return "That is one value, not an array, so drop the index. A scalar input is a value too."
    if re.match(r"invalid operands to binary.*'(const )?(float|half|bfloat)\d?'", message):
        return {
            "%": "% takes integers. For floats, write fmod(x, y).",
            "^": "^ is exclusive or. For a power, write pow(x, y).",
        }.get(marked.strip(), "")
    if re.search(r"subscript is not an integer|overloaded operator\[\] for type '[^']*\*", message):
        return "An index is one integer. Convert a float with uint(...), or take a vector's .x."
    return ""


def for_unknown(name: str, message: str, source: Source, line: str) -> str:
    if advice := _for_foreign(name, source):
        return advice
    if "did you mean 'metal::" in message:
        return "Add `using namespace metal;` after `#include <metal_stdlib>`."
    if source.preamble and name.endswith(("_shape", "_strides", "_ndim")):
        return "Only an input with at least one dimension has a _shape, _strides and _ndim."
    if name.isupper() and (len(name) < 4 or "did you mean" not in message):
        return f"If it is a macro, give it as -D {name}=... (defines=)."
    if "did you mean" in message:
        return ""
    word = re.escape(name)
    is_type = "type name" in message or re.search(rf"\b{word}\s+[A-Za-z_]", line)
    is_called = re.search(rf"\b{word}\s*\(", line)
    if is_type or is_called:
        if near := _nearest(name):
            return f"Did you mean `{near}`?"
        what = "type" if is_type else "function"
        where = "in --header (header=)" if source.preamble else "above this line"
        return f"Metal has no such {what}. If it is yours, declare it {where}."
    if re.search(rf"(^|[;{{(])\s*{word}\s*=(?!=)", line):
        return f"Declare it with its type, as in `float {name} = ...` or `auto {name} = ...`."
    if not source.preamble:
        return ""
    return (
        f"If {name} is an array or a number of yours, list it with -i (inputs=) or -o (outputs=)."
        f" A constant can be given as -D {name}=... (defines=)."
    )


def _for_foreign(name: str, source: Source) -> str:
    if name in _FROM_CUDA:
        return f"That is CUDA's. In Metal, write {_FROM_CUDA[name]}."
    if re.fullmatch(r"M_\w+(?<!_F)", name):
        return f"Metal's constants name their type. Write {name}_F."
    if name in _FROM_ELSEWHERE:
        return f"Metal has no {name}. Write {_FROM_ELSEWHERE[name]}."
    if match := re.fullmatch(r"([iub]?)vec([234])", name):
        element = {"": "float", "i": "int", "u": "uint", "b": "bool"}[match[1]]
        return f"That is GLSL's. In Metal, write {element}{match[2]}."
    if name in ("np", "mx", "math", "torch"):
        return "That is Python's. Metal's functions have no prefix, as in exp(x)."
    if name in ("True", "False"):
        return f"Write {name.lower()}."
    if name in ("erf", "erff"):
        how = f"--header '{_ERF}' (header=)" if source.preamble else _ERF
        return f"Metal has no erf. MLX has one: add {how}."
    if name.startswith("mem_"):
        return f"Write mem_flags::{name}."
    if re.fullmatch(r"atomic_(load|store|exchange|fetch_[a-z]+)", name):
        return f"Write {name}_explicit, with memory_order_relaxed as its last argument."
    if name == "printf":
        return "Only the CPU engine has printf. On a Mac, write os_log_default.log(...)."
    if name == "std":
        return "Metal has no std. Its functions are in metal::, as in metal::max."
    if match := _C_MATHS.fullmatch(name.lstrip("_")):
        return f"Metal's maths functions are overloaded. Write {match[1]}."
    return ""


def _nearest(name: str) -> str:
    return "".join(difflib.get_close_matches(name.lower(), _WORDS, n=1, cutoff=0.75))

"""What to do about a compiler's complaint. The same advice serves clang, NVRTC and Apple."""

import re
from collections.abc import Sequence

from workbench.core.launch import Source
from workbench.msl import habits

ONLY_ON_A_MAC = "Only a Mac has them. The file's other kernels still run here."
LESS_THREADGROUP_MEMORY = "Use a smaller tile, or half in place of float."

_SMALL_INPUTS = (
    "MLX passes an input of fewer than 8 elements as `constant`, and a larger one as `device`."
    " Make the pointer's type a template parameter or `auto`, so that it takes both."
)
_UNKNOWN = re.compile(
    r"""(?:undeclared identifier|unknown type name) '(\w+)'|identifier "(\w+)" is"""
)
_TO_BFLOAT = re.compile(
    r"(?:assigning to|cannot initialize .*? of type) '[^']*bfloat[^']*'(?: \(aka '[^']*'\))?"
    r" (?:from incompatible|with an? [lr]value of) type '(?:const |device )*(float|half)'"
    r"|implicit conversion loses floating-point precision: '(?:const )?(\w+)'.* to .*bfloat"
)
_VECTOR = r"'(?:const )?(?:bool|u?char|u?short|u?int|u?long|half|bfloat|float)[234]'"
_ADVICE = [
    ("'(new|delete)' is not", "There is no heap. Use a local variable, an array or a buffer."),
    ("'(noexcept|register)' is not", "Leave it out."),
    ("'restrict' is not", "Write __restrict."),
    ("'(virtual|dynamic_cast|typeid)' is not", "Choose with a template or a switch."),
    ("'(try|throw)' is not", "There are no exceptions. Return a flag, or write one to a buffer."),
    ("'thread_local' is not", "Each thread has its own local variables."),
    ("lambda expressions", "Write a function."),
    ("cannot be called 'main'", "Choose another name."),
    ("only in a kernel", "Declare it in the kernel, and pass a `threadgroup` pointer."),
    ("cannot be called from Metal", "Move what the kernels share into a plain function."),
    ("must return void", "Write the result to a `device` buffer."),
    (r"\]\] cannot follow", "Put it before `kernel`."),
    ("a local variable cannot be a", "Make it a parameter of the kernel."),
    ("threadgroup array needs a size", "Give it one, or take a pointer with [[threadgroup(0)]]."),
    (r"\[\[threadgroup\]\] takes", "A pointer to device or constant memory has [[buffer(n)]]."),
    ("labels are not", "Remove it."),
    (
        r"atomic cannot be assigned|(conversion from|of type|operands).* '[^']*\batomic[_<]",
        "Use atomic_load_explicit, atomic_store_explicit or atomic_fetch_add_explicit.",
    ),
    (r"'bool[234]'.* to 'bool'", "Reduce it with any() or all(), or choose by lane with select()."),
    ("between a type and its name", "Put it after the name."),
    (r"cannot have (both )?\[\[", "Remove one, or the parameter."),
    (
        r"needs a thread attribute|\[\[buffer\]\] takes",
        "Pass a number as `constant uint& n`, and a position as"
        " `uint i [[thread_position_in_grid]]`.",
    ),
    (r"\]\] takes (a )?uint", "Declare it unsigned, and convert it in the body."),
    ("same number of components", "Make them all uint, all uint2 or all uint3."),
    ("buffer's index must", "Put several buffers into one, or into a struct of pointers."),
    ("has this index|already a \\[\\[", "Give each an index of its own."),
    (
        "cannot have an initialiser",
        "Give the default with is_function_constant_defined(x) ? x : 1.",
    ),
    ("cannot refer to (one component|a swizzle)", "Copy it to a variable, and assign it back."),
    ("as_type takes only", "Cast a member, or build the struct from one."),
    ("as_type needs two", "Convert to a type of the same size first."),
    ("integers cannot be combined", "Convert one side, as in float2(v) * x or v * int(x)."),
    ("combined with a bfloat|bfloat to a half", "Convert by way of float, as in half(float(x))."),
    (
        "atomic operation takes only (int|ulong)",
        "Loop around atomic_compare_exchange_weak_explicit on a uint that holds the value's bits.",
    ),
    (
        "takes only memory_order_relaxed|'memory_order_(acq|release)",
        "Use memory_order_relaxed, and atomic_thread_fence with memory_order_seq_cst for order.",
    ),
    ("atomic_float must be", "Sum with simd_sum, or use an atomic_uint that holds the bits."),
    (
        "no matching function for call to 'atomic_",
        "It takes a pointer to an atomic type, and a memory order. An expected value must be a"
        " local variable.",
    ),
    (
        "no matching function for call to '(simd|quad)_",
        "These take no bool, bfloat or 64-bit type, and the bitwise ones no float. Convert to"
        " float or uint first, or shuffle as_type<uint2>(x).",
    ),
    (
        "no matching function for call to 'select'",
        "Its values have one type, and its mask is a bool or a vector of them: write mask != 0.",
    ),
    (
        "call to '.*' is ambiguous",
        "Give its arguments one type, as in max(h, 0.0h), min(u, 1u) or sqrt(float(n)). If they"
        " have one, remove the `using` or rename the function of yours that has this name.",
    ),
    (
        rf"no matching (constructor|conversion).*{_VECTOR}",
        "Give one scalar or every component. A part that is a vector must have the same element"
        " type, as in half4(half3(rgb), 1).",
    ),
    ("cannot be narrowed", "Braces do not convert. Write a cast, or use parentheses."),
    (r"texture with access::", "Change the texture's access, or pass it twice."),
    ("'double' is not", "Apple's GPUs have no 64-bit floats. Use float."),
    ("'long long' is not", "Use long, which has 64 bits."),
    ("is a keyword in Metal", "Choose another name."),
    (
        "function definition is not allowed here",
        "Functions do not nest. A body's helpers go in --header (header=), or write a lambda.",
    ),
    ("'goto' is not", "Use break, return or a flag."),
    (
        "program scope variable must|cannot be static",
        "Declare a fixed value outside functions as `constant`. What changes belongs in a local"
        " variable, in `threadgroup` memory or in a buffer.",
    ),
    (
        "variable length array",
        "An array's size must be known when it is compiled. Give it as -D N=... (defines=).",
    ),
    (
        "must have explicit address space",
        "Say where it points: `device` for an array, `threadgroup` for shared memory, `thread`"
        " for a local variable or `constant`. `auto` takes the space of its initialiser."
        " From Metal 4.1 it may be left out.",
    ),
    (
        r"member reference base type '[^']*\*[^']*' is not a structure|must have class type",
        "An array is a plain pointer here. Its sizes are in NAME_shape[0], NAME_shape[1], ...,"
        " for an input; threads_per_grid.x is the size of the grid.",
    ),
    ("indirection requires pointer", "A scalar input is a value, not a pointer: drop the *."),
    (
        r"'(cmath|cstd\w+|math\.h|std\w+\.h|algorithm|vector|iostream)' file not found",
        "Metal has no C or C++ library. Use <metal_stdlib>.",
    ),
    (r"file not found|No such file", "Name its folder in --include (include=)."),
    (r"#include nested", "The files include each other. Give each a `#pragma once`."),
    (
        rf"(?:conversion|convert|initialize|assign|invalid operands).*{_VECTOR}.*{_VECTOR}",
        "Metal does not convert between vector types by itself. Write it out, as in float4(v).",
    ),
    (
        r"no viable conversion from '(const )?uint3'",
        "A position has three components. Take one, as in thread_position_in_grid.x.",
    ),
    (r"instantiation (?:depth )?exceeded|recursive template", "A template recurses without end."),
]


def reword(message: str) -> str:
    """One wording for what each compiler says in its own way."""
    if match := _TO_BFLOAT.search(message):
        source = "half" if "half" in match.groups() else "float"
        return f"cannot assign a {source} to a bfloat"
    if message.startswith("variable length arrays in C++"):
        return "variable length arrays are not supported in Metal"
    if match := re.fullmatch(
        r"(?:use of undeclared|no member named) '__(?:get|ref)'(?: in (.*))?", message
    ):
        return f"{match[1] or 'this'} is not a vector, so it has no swizzles"
    return message


def hint(
    message: str, source: Source, line: str = "", notes: Sequence[str] = (), marked: str = ""
) -> str:
    """Advice on ``message``, which is about ``marked`` in the user's ``line``; or "" for none."""
    if advice := habits.for_kernel_head(line + "{") or habits.for_operator(message, line, marked):
        return advice
    said = " ".join([message, *notes])
    if message.endswith("to a bfloat"):
        values = re.findall(r"(?<![=!<>])=(?!=)\s*([^;]+);", line)
        # In a body, T is the first input's type unless it is given.
        is_t = source.preamble and re.search(r"bfloat16_t[*&] \w+ \[\[buffer\(0", source.text)
        cast = f"{'T' if is_t else 'bfloat'}({values[0] if len(values) == 1 else '...'})"
        return f"Metal does not narrow to bfloat by itself. Write {cast}."
    if (match := _UNKNOWN.search(message)) and "memory_order_" not in message:
        return habits.for_unknown(match[1] or match[2], message, source, line)
    if match := re.search(r"on an object in (\w+) memory", message):
        return f"Write `{match[1]}` after the method's parameters, or call it on a local copy."
    if "may not be qualified" in message or "cannot be device or constant" in message:
        return "Only what a pointer or reference refers to has a space. Remove it, or add `&`."
    if re.search(r"read-only variable|const-qualified type|modifiable lvalue", message) or (
        re.search("no viable overloaded", message) and "'this' argument has type 'const" in said
    ):
        if source.preamble:
            return (
                "Inputs are read-only. Write to an output or, to update an array in place, pass a"
                " wb.Buffer to a kernel of a whole file."
            )
        return "It is const or `constant`. A buffer that is written must be `device`."
    if (
        not message.startswith(
            ("program scope", "call to", "no matching function for call to 'atomic_")
        )
        and re.search(r"address space|'[^']*\b(?:device|constant|threadgroup) [^']*[*&]", said)
        and ("explicit address space" not in message and not message.startswith("member reference"))
    ):
        if source.preamble and "constant" in said and "device" in said:
            return _SMALL_INPUTS
        return (
            "A pointer or reference keeps its address space. Declare both in the same one, or"
            " make the type a template parameter."
        )
    is_function = re.search(rf"\b{re.escape(marked)}\s*\(.*\b(device|constant|thread\w*) ", line)
    if re.search("cannot be redeclared|deleted (member )?function", message) or (
        message.startswith("redefinition of") and is_function
    ):
        return (
            "Off a Mac, a call cannot always choose among overloads that differ only in address"
            " space. If that is the cause, give them different names."
        )
    return next((advice for pattern, advice in _ADVICE if re.search(pattern, message)), "")

"""The names that a kernel's text may use. Only those that it does use are declared, since what a
kernel asks for decides how an engine runs it.
"""

import re

BARRIER = "threadgroup_barrier(mem_flags::mem_threadgroup);"

ATTRIBUTES = {
    "thread_position_in_grid": "uint3",
    "threads_per_grid": "uint3",
    "thread_position_in_threadgroup": "uint3",
    "threads_per_threadgroup": "uint3",
    "threadgroup_position_in_grid": "uint3",
    "threadgroups_per_grid": "uint3",
    "thread_index_in_threadgroup": "uint",
    "thread_index_in_simdgroup": "uint",
    "simdgroup_index_in_threadgroup": "uint",
}
BUFFERS = {"x": "const device uint*", "out": "device uint*", "y": "device uint*"}
# ``s`` is shared between barriers, ``near`` within a SIMD group, and ``one`` within the first.
THREADGROUP = {
    "s": "uint s[{}]",
    "near": "uint near[{}]",
    "pairs": "uint2 pairs[{}]",
    "one": "uint one",
}
_OTHER_TYPES = {
    **BUFFERS,
    "s": "threadgroup uint*",
    "near": "threadgroup uint*",
    "pairs": "threadgroup uint2*",
    "one": "threadgroup uint&",
    "own": "thread uint*",
    **dict.fromkeys("abc", "thread uint&"),
}


def used(names, text):
    words = set(re.findall(r"(?<![.\w])\w+", text))
    return [name for name in names if name in words]


def as_parameters(text):
    """The declarations and the names of what a function with this body must be given."""
    types = dict.fromkeys([*positions(3), "o", "u", "w"], "uint") | _OTHER_TYPES
    names = used(types, text)
    return ", ".join(f"{types[name]} {name}" for name in names), ", ".join(names)


def positions(axes):
    """How each is declared. It may use those before it."""

    def flat(place, size):
        terms = f"{place}.x", f"{place}.y * {size}.x", f"{place}.z * {size}.y * {size}.x"
        return " + ".join(terms[:axes])

    values = {
        "i": flat("thread_position_in_grid", "threads_per_grid"),
        "px": "thread_position_in_grid.x",
        "py": "thread_position_in_grid.y",
        "t": "thread_index_in_threadgroup",
        "tx": "thread_position_in_threadgroup.x",
        "ty": "thread_position_in_threadgroup.y",
        "g": flat("threadgroup_position_in_grid", "threadgroups_per_grid"),
        "n": " * ".join(f"threads_per_threadgroup.{axis}" for axis in "xyz"[:axes]),
        "lane": "thread_index_in_simdgroup",
        "simd": "simdgroup_index_in_threadgroup",
        "lanes": "min(32u, n - simd * 32)",
    }
    return {name: f"uint {name} = {value};" for name, value in values.items()}

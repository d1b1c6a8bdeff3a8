"""Expands the user's macros and includes with a real preprocessor."""

import re
import shutil
import tempfile
from functools import lru_cache
from pathlib import Path

from workbench.core import cache
from workbench.core.launch import Source
from workbench.errors import CompileError, WorkbenchError
from workbench.msl import diagnostics, toolchain, versions
from workbench.msl.includes import MLX_INCLUDE, SYSTEM_INCLUDE
from workbench.msl.lowering.syntax import Syntax

MAX_EXPANDED = 8 << 20

_SECONDS = 5
_BOUNDARY = "__wb_end_of_preamble"
# The library is compiled whole, so each of its headers stands for nothing here.
_HEADERS = """
    array assert atomic command_buffer common compute config extended_vector functional geometric
    graphics initializer_list integer interpolate limits logging math matrix mesh numeric pack
    packed_vector pixel quadgroup raytracing relational simdgroup simdgroup_matrix stdlib
    tessellation texture type_traits types uniform utility visible_function_table
    cooperative_tensor curves imageblocks tensor
""".split()  # noqa: SIM905
_FRAMEWORK_HEADERS = (
    *(f"simd/{name}.h" for name in ("simd", "vector_types", "matrix_types", "packed")),
    "MetalPerformancePrimitives/MetalPerformancePrimitives.h",
    *(f"MetalPerformancePrimitives/MPPTensorOps{name}.h" for name in ("MatMul2d", "Convolution2d")),
    *("SwiftUI/SwiftUI.h", "SwiftUI/SwiftUI_Metal.h", "CoreImage/CoreImage.h"),
    *("RealityKit/RealityKit.h", "SceneKit/scn_metal"),
)


@lru_cache(maxsize=8)
def parsed(source: Source, text: str) -> Syntax:
    """Of its preprocessed text. Lowering and lint share it, so neither may change it."""
    return Syntax(text, source)


@lru_cache(maxsize=8)
def preprocess(source: Source) -> tuple[str, str]:
    """MLX's preamble, if the source has it, and the source's own text. Both keep line marks."""
    lines = ['#line 1 "<generated>"']
    if source.math == "fast":
        lines.append("#define __FAST_MATH__ 1")
    if source.preamble:
        lines.append('#include "mlx/backend/metal/kernels/utils.h"')
    lines += [_BOUNDARY, '#line 1 "defines"']
    lines += [f"#define {name} {value}" for name, value in source.defines]
    lines += ['#line 1 "source"', source.text, ""]
    folders = [*source.include, MLX_INCLUDE, SYSTEM_INCLUDE, _empty_headers()]
    # In a folder of its own, so that nothing is included from the working folder by accident.
    with tempfile.TemporaryDirectory(prefix="workbench-") as scratch:
        main = Path(scratch, "main")
        main.write_bytes("\n".join(lines).encode(errors="replace"))
        flags = ["-E", "-x", "c++", "-std=c++17", "-undef", "-nostdinc", "-w"]
        flags.append(f"-D__METAL_VERSION__={versions.number(source)}")
        flags += ["-imacros", str(toolchain.LIBRARY / "macros.h")]
        flags += [f"-I{folder}" for folder in folders]
        try:
            text = toolchain.run([*_preprocessor(), *flags, main], seconds=_SECONDS)
        except toolchain.ToolError as error:
            raise diagnostics.compile_error(error.log, source) from None
    if len(text) > MAX_EXPANDED:
        raise CompileError(
            f"the source is over {MAX_EXPANDED >> 20} MB once macros and includes are expanded",
            hint="Look for a macro that grows without bound.",
        )
    preamble, _, rest = text.partition(_BOUNDARY)
    start = preamble.find(f'"{MLX_INCLUDE}')
    start = preamble.rfind("\n", 0, start) + 1
    return preamble[start : preamble.rfind("\n#")] if source.preamble else "", rest


def includes_library(text: str) -> bool:
    """Whether preprocessed text came by way of one of Metal's own headers."""
    return re.search(r'^# 1 ".*/headers-\w+/', text, re.MULTILINE) is not None


def _preprocessor() -> list[str | Path]:
    if zig := toolchain.zig_path():
        return [zig, "clang", "-fno-color-diagnostics", "-fno-diagnostics-show-line-numbers"]
    if gcc := shutil.which("g++"):
        return [gcc, "-fno-diagnostics-show-line-numbers", "-ftabstop=1"]
    raise WorkbenchError("Metal needs a preprocessor here. Install one with: pip install ziglang")


def _empty_headers() -> Path:
    folder = cache.folder() / f"headers-{cache.digest(_HEADERS, _FRAMEWORK_HEADERS)}"
    for name in (*_FRAMEWORK_HEADERS, *(f"metal_{name}" for name in _HEADERS)):
        if not (path := folder / name).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    return folder

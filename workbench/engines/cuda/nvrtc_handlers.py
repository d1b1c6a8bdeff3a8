"""What a worker of `nvrtc.py` does. `server.py` runs this file, with no package around it."""

import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc


def start() -> None:
    """Importing is all that it takes."""


def translate(
    text: str, architecture: str, options: list[str], scratch: str
) -> tuple[bytes, str, str]:
    """The cubin, the PTX and the log."""
    options.append(f"--gpu-architecture={architecture}")
    if nvrtc.nvrtcVersion()[1:] >= (12, 8):
        # Precompiled headers halve the time. They belong to one process and one architecture.
        folder = Path(scratch, f"{os.getpid()}-{architecture}")
        folder.mkdir(parents=True, exist_ok=True)
        options += ["--pch", f"--pch-dir={folder}"]
    program = nvrtc.nvrtcCreateProgram(text.encode(), b"default_program", 0, [], [])[1]

    def read(size: Callable[..., Any], get: Callable[..., Any]) -> bytes:
        get(program, data := bytearray(size(program)[1] or 0))
        return bytes(data)

    (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), list(map(os.fsencode, options)))
    log = read(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).rstrip(b"\0")
    cubin = b"" if failed else read(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    ptx = b"" if failed else read(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).rstrip(b"\0")
    nvrtc.nvrtcDestroyProgram(program)
    return cubin, ptx.decode(), log.decode(errors="replace")


def assemble(ptx: str, architecture: str) -> tuple[bytes, str]:
    """The cubin and the log."""
    from cuda.core import Linker, LinkerOptions, ObjectCode  # Slow to import.

    options = LinkerOptions(arch=architecture, verbose=True, ptxas_options=["-v"], no_cache=True)
    with closing(Linker(ObjectCode.from_ptx(ptx.encode()), options=options)) as linker:
        return bytes(linker.link("cubin").code), linker.get_info_log()

"""Runs clang and its linker, from the ziglang wheel, within limits of time and memory."""

import contextlib
import importlib.util
import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import psutil

from workbench.core import cache as store
from workbench.core import deadline
from workbench.errors import CompileError, WorkbenchError

LIBRARY = Path(__file__).parent / "include"

LANGUAGE = (
    "-std=c++17",
    "-nostdinc",
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-threadsafe-statics",
    "-fsigned-char",
    "-Xclang",
    "-ffloat16-excess-precision=none",
    "-Xclang",
    "-fbfloat16-excess-precision=none",
    "-ftemplate-depth=512",
    "-ftemplate-backtrace-limit=0",
    "-ferror-limit=5",
    "-fno-color-diagnostics",
    "-fno-diagnostics-show-line-numbers",
    "-fno-elide-type",
    "-fno-crash-diagnostics",
    "-Wno-everything",
    f"-I{LIBRARY}",
)

_WARNINGS = ("-Wimplicit-float-conversion", "-Wvla-cxx-extension", "-Wuser-defined-warnings")

MAX_MEMORY = 1 << 30
MAX_OUTPUT = 64 << 20
# Of the processor, so that a busy machine refuses nothing more.
MAX_SECONDS = 120
MAX_FRONT_END_SECONDS = 8
_POLL_SECONDS = 0.2


class ToolError(CompileError):
    """A tool failed. Its log is still to be parsed."""


@cache
def zig_path() -> Path | None:
    spec = importlib.util.find_spec("ziglang")
    return Path(spec.origin).with_name("zig") if spec and spec.origin else None


@cache
def identity() -> str:
    """Changes when the compiler or the library does."""
    path = zig_path()
    return store.digest(path, path and path.stat().st_size, LANGUAGE, store.fingerprint(LIBRARY))


def zig(*args: str | Path, stdin: str | None = None) -> str:
    """What ``zig clang ...`` or another of its tools prints."""
    only_parses = "-disable-llvm-passes" in args
    return run(
        [_require_zig(), *args], stdin, MAX_FRONT_END_SECONDS if only_parses else MAX_SECONDS
    )


def log(*args: str | Path, stdin: str) -> str:
    """The log of a tool that must succeed."""
    return _execute([_require_zig(), *args], stdin, MAX_SECONDS)[1]


def complaints(*args: str | Path, stdin: str, seconds: int = MAX_FRONT_END_SECONDS) -> str:
    """The log of clang's front end, whether it fails or not."""
    return _execute([_require_zig(), *args], stdin, seconds, may_fail=True)[1]


def opinion(preamble: str, text: str) -> str:
    """What clang's front end says of text that follows the library and a preamble."""
    flags = (*LANGUAGE, "-ferror-limit=0", "-Xclang", "-fallow-pch-with-compiler-errors")

    def build() -> str:
        header = precompiled(f'#include "target.h"\n#include "metal.h"\n{preamble}', flags)
        checking = (*_WARNINGS, "-include-pch", header, "-fsyntax-only")
        return complaints("clang", *flags, *checking, "-xc++", "-", stdin=text)

    return store.text(store.digest(_WARNINGS, identity(), preamble, text), build)


def _require_zig() -> Path:
    if (path := zig_path()) is None:
        raise WorkbenchError("the CPU engine needs clang. Install it with: pip install ziglang")
    return path


def precompiled(text: str, flags: Sequence[str], language: str = "c++-header") -> Path:
    """A precompiled header of ``text``, for ``-include-pch`` under the same flags."""
    # It names its header by the whole path, so it is no use once the cache has moved.
    key = store.digest("pch", identity(), store.folder(), text, tuple(flags))

    def build(path: Path) -> None:
        # With no times in it, touching a header or reinstalling does not spoil it.
        options = ("-Xclang", "-fno-pch-timestamp", "-fpch-instantiate-templates")
        with deadline.paused():
            zig("clang", *flags, *options, "-x", language, header, "-o", path)

    header = store.entry(key, ".h", lambda path: path.write_bytes(text.encode()))
    return store.entry(key, ".pch", build)


def run(command: Sequence[str | Path], stdin: str | None = None, seconds: int = MAX_SECONDS) -> str:
    """What the command prints. A runaway macro or template costs seconds, not the machine."""
    return _execute(command, stdin, seconds)[0]


def _execute(
    command: Sequence[str | Path], stdin: str | None, seconds: int, may_fail: bool = False
) -> tuple[str, str]:
    """Its output and its log."""
    deadline.check()
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output:
        given.write((stdin or "").encode(errors="replace"))
        given.seek(0)
        with subprocess.Popen(command, stdin=given, stdout=output, stderr=subprocess.PIPE) as tool:
            try:
                said = _wait(tool, seconds, output.fileno())
            except BaseException:
                for member in _family(tool.pid):
                    with contextlib.suppress(psutil.Error):
                        member.kill()
                tool.wait()
                raise
        # Ctrl-C reaches the whole process group. What the tool had said by then must not be kept.
        if -tool.returncode in (signal.SIGINT, signal.SIGTERM):
            raise deadline.interruption()
        if -tool.returncode == signal.SIGKILL:
            raise CompileError("the compiler was killed, perhaps for want of memory")
        if tool.returncode and not may_fail:
            said = said or f"error: the compiler stopped with status {tool.returncode}"
            raise ToolError(said.strip()[:2000], log=said)
        output.seek(0)
        return output.read().decode(errors="replace"), said


def _wait(tool: subprocess.Popen[bytes], seconds: int, output: int) -> str:
    """The tool's log, which ends when the tool does."""
    spent = 0.0
    while True:
        try:
            return tool.communicate(timeout=_POLL_SECONDS)[1].decode(errors="replace")
        except subprocess.TimeoutExpired as running:
            written = len(running.stderr or b"") + os.fstat(output).st_size
        before, spent = spent, _check_limits(tool.pid, seconds, written)
        deadline.check(max(spent - before, 0))


def _family(pid: int) -> list[psutil.Process]:
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def _check_limits(pid: int, seconds: int, written: int) -> float:
    """Returns the tool's seconds on the processor."""
    memory, spent = 0, 0.0
    for member in _family(pid):
        with contextlib.suppress(psutil.Error):
            memory += member.memory_info().rss
            spent += sum(member.cpu_times()[:2])
    if memory > MAX_MEMORY:
        limit = f"{MAX_MEMORY >> 30} GB of memory"
    elif spent > seconds:
        limit = f"{seconds} seconds"
    elif written > MAX_OUTPUT:
        limit = f"{MAX_OUTPUT >> 20} MB of text"
    else:
        return spent
    raise CompileError(
        f"compiling this needs more than {limit}",
        hint="Look for a macro, a template or an unrolled loop that grows without bound.",
    )

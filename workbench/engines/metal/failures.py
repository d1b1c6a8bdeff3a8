"""Turns what Apple's compiler and MLX say into the errors that users catch."""

import re

from workbench.core.launch import Launch, Source
from workbench.core.spelling import spelt
from workbench.errors import CompileError, KernelFault, LaunchError, WorkbenchError
from workbench.msl.diagnostics import compile_error
from workbench.msl.hints import LESS_THREADGROUP_MEMORY

THREAD_LIMIT = re.compile(r"maximum allowed threads per threadgroup \((\d+)\)")
_MEMORY_LIMIT = re.compile(r"Threadgroup memory size \((\d+)\) exceeds [^(]*\((\d+)\)")
_NO_LIBRARY = "Unable to build metal library from source"
_NO_KERNEL = re.compile(r"Unable to load (?:kernel|function) custom_kernel_\S*")
_FAULT = "Command buffer execution failed: "


def from_mlx(error: Exception, launch: Launch) -> WorkbenchError | None:
    """None for an error that is not about this kernel."""
    text = str(error)
    if _NO_LIBRARY in text:
        return not_compiled(text.partition(_NO_LIBRARY)[2].strip(), launch.source)
    if match := _NO_KERNEL.search(text):
        return not_loaded(launch.name, text[match.end() :].strip())
    if match := THREAD_LIMIT.search(text):
        return too_many_threads(launch, int(match[1]))
    if _FAULT in text:
        return fault(launch.name, text.partition(_FAULT)[2])
    if "[metal::malloc]" in text or "[malloc]" in text:
        return LaunchError(f"there is not enough GPU memory for {launch.name}. {text}")
    if "math mode `relaxed`" in text:
        return no_relaxed_math()
    if "Only supports the GPU" in text:
        return LaunchError(f"{spelt('stream=')} must be a stream of the GPU, not {launch.stream}.")
    return None


def not_compiled(log: str, source: Source) -> CompileError:
    error = compile_error(log, source)
    if "'printf'" in error.message:
        error.hint = 'Metal has no printf. To print from a kernel, use --device cpu (device="cpu").'
    return error


def not_loaded(name: str, log: str) -> CompileError:
    """The text compiled, but Metal made no pipeline of it."""
    if match := _MEMORY_LIMIT.search(log):
        message = _threadgroup_memory(name, int(match[1]), int(match[2]))
        return CompileError(message, hint=LESS_THREADGROUP_MEMORY, log=log)
    return CompileError(f"Metal cannot load {name}: {log or 'it gives no reason'}", log=log)


def too_much_threadgroup_memory(name: str, used: int, limit: int) -> LaunchError:
    return LaunchError(f"{_threadgroup_memory(name, used, limit)}. {LESS_THREADGROUP_MEMORY}")


def _threadgroup_memory(name: str, used: int, limit: int) -> str:
    return f"{name} uses {used} bytes of threadgroup memory, and Metal allows {limit}"


def too_many_threads(launch: Launch, limit: int) -> LaunchError:
    x, y, z = launch.threadgroup
    return LaunchError(
        f"a threadgroup of {x * y * z} threads is too large for {launch.name}: this GPU allows it"
        f" {limit}. The limit falls when a kernel needs many registers. Use a smaller threadgroup."
    )


def no_relaxed_math() -> LaunchError:
    return LaunchError('math="relaxed" needs macOS 15 or later. Use "safe" or "fast".')


def fault(name: str, reason: str) -> WorkbenchError:
    """By the words of a command buffer's error, which are all that MLX passes on."""
    reason = reason.rstrip(". ")
    if "OutOfMemory" in reason:
        return LaunchError(
            f"there is not enough GPU memory for {name}: {reason}."
            " Close some Buffers, or call mx.clear_cache()."
        )
    if "SubmissionsIgnored" in reason or "InnocentVictim" in reason:
        return KernelFault(
            f"{name} did not run, because other work had failed on the GPU: {reason}."
            " Launch it again. If this goes on, restart Python."
        )
    if any(word in reason for word in ("Timeout", "Hang", "ImpactingInteractivity")):
        return KernelFault(
            f"{name} was stopped by macOS for holding the GPU too long: {reason}. Split the work"
            " into shorter launches, or look for an endless loop with --device cpu and --timeout."
        )
    return KernelFault(
        f"{name} failed on the GPU: {reason}."
        " Run it with --check (or .check) to look for a bad access."
    )

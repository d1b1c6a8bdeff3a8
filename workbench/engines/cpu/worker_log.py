"""What the worker leaves in shared memory, where it outlasts a crash: faults and printed text."""

import struct

from workbench.core.launch import Launch
from workbench.engines.worker import arena

_HEAD = struct.Struct("iiqII")  # `Report` in memory.h.
_TEXT_BYTES = 64 << 10
_BUFFER, _THREADGROUP, _STACK, _ELSEWHERE = range(1, 5)
_ADVICE = " To find the line, use --check (k.check)."


class WorkerLog:
    def __init__(self) -> None:
        self.block = arena.shared().allocate(_HEAD.size + _TEXT_BYTES)

    def fault(self, launch: Launch, sizes: list[int]) -> str | None:
        """What the kernel did, given the size of each argument; None if it did not fault."""
        kind, number, offset, _, _ = _HEAD.unpack_from(self.block.bytes.data)
        if kind == _BUFFER and number < len(sizes):
            name, size = launch.arguments[number].name, sizes[number]
            if 0 <= offset < size:
                return f"wrote to '{name}', which is read-only. Write to an output or a Buffer."
            side = f"{-offset:,} bytes before" if offset < 0 else f"at byte {offset:,} of"
            return f"went out of bounds, {side} '{name}', which has {size:,} bytes.{_ADVICE}"
        if kind == _THREADGROUP:
            return f"went out of bounds in threadgroup memory, at byte {offset:,}.{_ADVICE}"
        if kind == _STACK:
            return (
                "had a stack overflow. A thread has about 440 KB: look for a huge local array,"
                " endless recursion, or an index far outside a local array."
            )
        if kind == _ELSEWHERE:
            # x86 reports zero for any address that no program could have.
            where = f"address {offset % 2**64:#x}" if offset else "a null or wild address"
            return f"went out of bounds, to {where}, in no buffer.{_ADVICE}"
        return "ran an illegal instruction, as a failed assertion does." if kind else None

    def take_printed(self, launch: Launch) -> str:
        """What the kernel printed, with its thread before each line."""
        memory = self.block.bytes
        *_, printed, dropped = _HEAD.unpack_from(memory.data)
        records = memory[_HEAD.size : _HEAD.size + min(printed, _TEXT_BYTES)].tobytes()
        memory[_HEAD.size - 8 : _HEAD.size] = 0
        axes = 3 if launch.grid[2] > 1 else 2 if launch.grid[1] > 1 else 1
        lines: list[list[str]] = []
        unfinished: dict[str, list[str]] = {}  # A thread may print a line in pieces.
        for record in records.decode(errors="replace").split("\0")[:-1]:
            thread, _, text = record.partition(":")
            for piece in text.splitlines(keepends=True):
                if thread not in unfinished:
                    lines.append([f"[thread {', '.join(thread.split()[:axes])}] "])
                    unfinished[thread] = lines[-1]
                unfinished[thread].append(piece.removesuffix("\n"))
                if piece.endswith("\n"):
                    del unfinished[thread]
        if dropped:
            lines.append([f"[{dropped:,} more calls of printf are not shown: the limit is 64 KB]"])
        return "".join("".join(line) + "\n" for line in lines)

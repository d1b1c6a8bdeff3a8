"""How long an emulation is in force, where its kernels run, and what its checks find."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self

import mlx.core as mx

from workbench.calls.call import Call, intercepted
from workbench.core.dtypes import bits_of
from workbench.core.launch import Launch
from workbench.core.units import counted
from workbench.engines import engine_for
from workbench.engines.base import Device, Engine

if TYPE_CHECKING:
    from workbench.tools.check.findings import Finding
    from workbench.tools.check.report import Report

Install = Callable[[ExitStack], None]  # Puts a stand-in in place, until the stack is closed.

_active: list["Emulation"] = []
_installed = ExitStack()
_told: set[object] = set()  # Programs often make their kernel anew for each call.
_lock = threading.RLock()


class Emulation:
    """In force until it is closed, or its ``with`` block ends.

    With ``check``, ``findings`` has each different finding once, and printing it shows them.
    """

    def __init__(self, check: bool, device: Device | str | None, hosts: Sequence[Install]) -> None:
        self.findings: list[Finding] = []
        self.launches = 0  # How many calls of the stand-ins' kernels it has run.
        self._checked = 0  # With the workbench's own kernels.
        self._check, self._device, self._hosts = check, device, hosts
        self._needed = check or not engine_for(device).lazy
        self._seen: set[tuple[Any, ...]] = set()
        self._reports: list[str] = []
        self._checking = ExitStack()
        self.__enter__()

    @property
    def ok(self) -> bool:
        """Whether no finding is an error."""
        return all(finding.severity != "error" for finding in self.findings)

    def close(self) -> None:
        """Put the hosts back as they were, unless another emulation is still in force."""
        with _lock:
            if self in _active:
                _active.remove(self)
            self._checking.close()
            if not is_needed():
                _installed.close()

    def __enter__(self) -> Self:
        with _lock:
            if self in _active:
                return self
            if self._needed and not is_needed():
                for install in self._hosts:
                    install(_installed)
            if self._check:
                self._checking.enter_context(intercepted(_run_checked))
            _active.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        calls = counted(self._checked if self._check else self.launches, "kernel call")
        if not self._check:
            return f"<emulation, {'in force' if self in _active else 'closed'}, {calls}>"
        errors = sum(finding.severity == "error" for finding in self.findings)
        found = f"{counted(errors, 'error')}, {counted(len(self.findings) - errors, 'warning')}"
        return "\n\n".join([*self._reports, f"Checked {calls}: {found}."])

    def _gather(self, launch: Launch, report: "Report") -> None:
        self._checked += 1
        before = len(self.findings)
        for finding in report.findings:
            place = finding.kind, finding.severity, finding.file, finding.line, finding.buffer
            if (key := (launch.name, launch.source.texts, *place)) not in self._seen:
                self._seen.add(key)
                self.findings.append(finding)
        if len(self.findings) > before:
            self._reports.append(str(report))


def is_needed() -> bool:
    """Whether an emulation in force has to change anything. On a Mac it often does not."""
    return any(emulation._needed for emulation in _active)


def engine() -> Engine:
    """Where emulated kernels run."""
    return engine_for(next((e._device for e in reversed(_active) if e._device), None))


def run(call: Call, is_repeat: bool = False) -> list[mx.array]:
    """Run a stand-in's call, and count it. A repeat has had its warnings."""
    for emulation in tuple(_active):
        emulation.launches += not call.launch.is_empty
    outputs = call.run()
    if not is_repeat:
        call.warn_if_invalid(_told, stacklevel=4)
    return outputs


def _run_checked(call: Call) -> list[mx.array]:
    from workbench.tools.check.report import check

    launch, report = call.launch, check(call)
    for emulation in tuple(_active):
        if emulation._check:
            emulation._gather(launch, report)
    if launch.body is None and report._is_safe:
        return call.engine.run(launch)
    # A faulty kernel runs only in the checker: on a device it could overwrite other arrays.
    for argument in launch.arguments:
        if argument.name in report.results and not argument.is_output:
            argument.write_back(bits_of(report.results[argument.name]).reshape(-1).view("u1"))
    return [report.results[output.name] for output in launch.outputs]

"""`wb.lint`: what Apple's compiler would say of Metal files, with no Mac and no launch."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from workbench.calls import options as checked
from workbench.calls.options import Folder, Options
from workbench.core.units import counted
from workbench.errors import CompileError, LaunchError
from workbench.msl import includes, versions
from workbench.msl.lint import verdict
from workbench.tools.check.findings import Finding, invalid


@dataclass(frozen=True, eq=False, repr=False)
class Lint:
    """The findings, all of kind ``invalid``, in the order of the text."""

    findings: Sequence[Finding]
    metal: str  # The version that the text was held to.
    files: int
    kernels: int  # How many were judged, counting each instantiation.
    passed_over: Sequence[str]  # Functions that were not judged, each with the reason.

    @property
    def ok(self) -> bool:
        """Whether there is no finding."""
        return not self.findings

    def __repr__(self) -> str:
        return "\n".join([*map(described, self.findings), *self._notes(), self._summary()])

    def _notes(self) -> list[str]:
        shown, rest = self.passed_over[:8], len(self.passed_over[8:])
        more = f" and {rest} more" * bool(rest)
        return [f"note: passed over {', '.join(shown)}{more}."] * bool(shown)

    def _summary(self) -> str:
        found = counted(len(self.findings), "error") if self.findings else "no errors"
        where = f"{counted(self.kernels, 'kernel')} of {counted(self.files, 'file')}"
        return f"Metal {self.metal}: {found} in {where}."


def lint(
    text_or_path: str | os.PathLike[str],
    metal: str | None = None,
    defines: Options | None = None,
    include: Iterable[Folder] | Folder = (),
) -> Lint:
    """Judge a whole Metal file, from its text or its path, or each ``.metal`` file in a folder.

    ``metal`` is the version of the language, from "3.0" to "4.1". By default it is a Mac's own,
    and elsewhere ``WORKBENCH_METAL`` or "3.2". ``defines`` and ``include`` are as for `wb.compile`.
    """
    version, macros, folders = (
        versions.chosen(metal),
        checked.defines(defines),
        checked.folders(include),
    )
    if isinstance(text_or_path, os.PathLike) or _is_path(text_or_path):
        paths = files_in(Path(text_or_path).expanduser().absolute())
        texts = ((includes.read(path), str(path), path.parent) for path in paths)
        return joined([_of_text(*each, version, macros, folders) for each in texts])
    text = includes.clean(text_or_path, "source")
    return _of_text(text, "source", Path.cwd(), version, macros, folders)


def files_in(path: Path) -> list[Path]:
    """The file itself, or a folder's Metal files, but for those under hidden folders."""
    if not path.is_dir():
        return [path]
    found = [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() == ".metal" and not file.is_dir()
        if not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    if not found:
        raise LaunchError(f"there is no .metal file in {path}. Name any other file by itself.")
    return found


def joined(parts: Sequence[Lint]) -> Lint:
    """A finding in a header counts once, however many files include it."""
    findings = dict.fromkeys(finding for part in parts for finding in part.findings)
    files, kernels = sum(part.files for part in parts), sum(part.kernels for part in parts)
    passed_over = tuple(name for part in parts for name in part.passed_over)
    return Lint(tuple(findings), parts[0].metal, files, kernels, passed_over)


def described(finding: Finding) -> str:
    """As a compiler prints it, so that editors and CI can find the place."""
    file = Path(finding.file or "")
    shown = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
    head = f"{shown}:{finding.line}:{finding.column or 1}: error: {finding.message}"
    return "\n".join(filter(None, (head, finding._excerpt, finding.cure)))


def _is_path(given: object) -> bool:
    if not isinstance(given, str) or not given.strip() or "\n" in given:
        return False
    # `Path.exists` would raise for a long text.
    return given.lower().endswith(".metal") or os.path.exists(os.path.expanduser(given))  # noqa: PTH110, PTH111


def _of_text(
    text: str,
    name: str,
    home: Path,
    metal: str,
    defines: tuple[tuple[str, str], ...],
    folders: Sequence[str],
) -> Lint:
    try:
        source = includes.source_of(text, name, defines, (str(home), *folders), "safe", {}, metal)
        errors, kernels, others = verdict.of_file(source)
    except CompileError as error:
        if error.line is None:
            raise CompileError(f"cannot judge {name}: {error.message}", hint=error.hint) from None
        errors, kernels, others = (error,), 0, ()
    passed_over = tuple(f"{function} ({feature})" for function, feature in others)
    version = metal or versions.of_system()
    return Lint(tuple(map(invalid, errors)), version, 1, kernels, passed_over)

"""Compares a launch's results with the checker's, which are compiled and run another way."""

from collections.abc import Iterator, Mapping
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.tools.check.report import Report
from workbench.tools.reference import matches


def disagreement(report: Report, results: Mapping[str, Any], **tolerances: float) -> str:
    """How ``results`` differ from the report's beyond rounding, and what that means. Or ""."""
    launched, checked = {}, {}
    for name, result in results.items():
        for label, got, want in _members(name, result, report.results[name]):
            launched[label], checked[label] = got, want
    if not launched or (found := matches(launched, checked, **tolerances)):
        return ""
    cause = (
        "See the checker's warnings first."
        if report.findings
        else "The result may depend on the order of atomics, or on the last bits of a float."
        " If it should not, trust neither: one of the two was compiled wrongly."
    )
    return f"The launch and the checker disagree. {found.describe('the checked run')}. {cause}"


def _members(name: str, got: Any, want: mx.array | np.ndarray) -> Iterator[tuple[str, Any, Any]]:
    """The checker has a struct as bytes, in which rounding would look like any other difference."""
    records = None if isinstance(got, mx.array) else np.asarray(got)
    if records is None or not records.dtype.names:
        yield name, got, want
        return
    if not (want := np.asarray(want)).dtype.names:
        want = want.view(records.dtype)[..., 0]
    for member in records.dtype.names:
        if records.dtype[member].base.kind != "V" or records.dtype[member].base.names:
            yield from _members(f"{name}.{member}", records[member], want[member])

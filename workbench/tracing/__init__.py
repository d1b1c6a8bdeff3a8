"""Captures: a timeline everywhere, and Xcode's GPU trace on a Mac."""

from workbench.tracing.recording import capture
from workbench.tracing.store import captures

__all__ = ["capture", "captures"]

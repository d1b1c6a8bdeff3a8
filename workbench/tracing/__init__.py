"""Captures: a timeline everywhere, and Xcode's GPU trace on a Mac."""

"""Counts a launch's memory traffic."""

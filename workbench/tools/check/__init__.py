"""Finds what a launch does wrong."""

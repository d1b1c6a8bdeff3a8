"""Stands in for other ways to launch a Metal kernel, so that their programs run unchanged."""

"""Searches for a kernel's fastest configuration."""

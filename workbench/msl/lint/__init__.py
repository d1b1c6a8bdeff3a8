"""Holds Metal text to Apple's rules."""

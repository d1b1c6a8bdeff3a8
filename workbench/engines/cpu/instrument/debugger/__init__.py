"""The listener that records one threadgroup, step by step."""

"""The listener that finds faults."""

"""Times launches, functions and cells."""

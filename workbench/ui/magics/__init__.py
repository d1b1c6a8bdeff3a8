"""The magics: each reads its line, and calls the Python interface."""

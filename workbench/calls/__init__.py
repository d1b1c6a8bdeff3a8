"""One call of a kernel: its values, options and Buffers, and the one way to run it."""

"""The kernels that users hold: bodies and whole files."""

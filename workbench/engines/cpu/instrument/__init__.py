"""Runs a kernel with a listener at every access, barrier and SIMD call, for check and profile."""

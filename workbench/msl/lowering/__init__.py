"""Rewrites Metal as the C++ that clang and NVRTC compile."""

"""Plain types that every layer shares, and the cache of compiled code."""

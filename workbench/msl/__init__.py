"""Metal text: signatures, lowering to C++, Apple's rules, diagnostics and the library."""

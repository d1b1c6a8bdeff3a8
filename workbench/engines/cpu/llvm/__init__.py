"""From lowered text to a library: clang's steps, and the passes over LLVM's text between them."""

"""From the `llvm` dialect to linked machine code."""

"""From loops and vectors to the `llvm` dialect."""

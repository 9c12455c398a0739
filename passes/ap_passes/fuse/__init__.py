"""Which primitives share a kernel."""

"""Runs NumPy-like code on tensors that record primitives."""

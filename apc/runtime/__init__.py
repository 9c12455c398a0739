"""Loads and runs a compiled model. It imports only NumPy and the standard library."""

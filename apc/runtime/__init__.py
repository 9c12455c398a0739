"""Loads and runs a compiled model. Nothing here imports xDSL."""

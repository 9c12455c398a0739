"""Folding and other rewrites that make a graph of primitives cheaper."""

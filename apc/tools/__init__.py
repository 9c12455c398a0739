"""Measuring a compiled model, and showing what the compiler made of it."""

"""Writes `main` as the host program: the buffers, checks and launches around the kernels."""

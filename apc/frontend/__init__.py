"""Paddle's files to `pd_op`."""

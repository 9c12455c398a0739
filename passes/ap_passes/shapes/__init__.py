"""Symbolic shapes for Paddle's ops."""

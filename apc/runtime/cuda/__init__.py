"""Runs a model on an NVIDIA GPU, through the driver API."""

"""Finds the files that make up a model, and the weights in them."""

"""Compiling: the API, the caches, and the plugin for `xdsl-opt`."""

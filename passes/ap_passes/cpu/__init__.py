"""Loop nests for CPUs."""

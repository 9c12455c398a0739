"""From views to index programs."""

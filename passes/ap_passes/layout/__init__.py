"""The order of axes in memory."""

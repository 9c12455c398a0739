"""The IR: the `pd_op`, `shape`, `index` and `ap` dialects, and their NumPy interpreter."""

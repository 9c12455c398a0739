"""What the dialects share: syntax, checks, locations and files."""

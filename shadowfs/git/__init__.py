"""Special handling of a git repository inside the workspace."""

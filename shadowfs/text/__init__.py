"""Text: editing, diffing and merging, without changing a byte that nobody edited."""

"""Revising work: diffs, merges, savepoints, reopening and undoing."""

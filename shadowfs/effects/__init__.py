"""Calls to outside systems, and the frontiers that put them in order."""

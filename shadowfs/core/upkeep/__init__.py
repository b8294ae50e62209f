"""Checking, repairing and pruning `.shadowfs`."""

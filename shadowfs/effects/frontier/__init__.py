"""Putting the transactions that claim a scope in order, on one host or many."""

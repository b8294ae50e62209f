"""Watching for changes that are made outside shadowfs."""

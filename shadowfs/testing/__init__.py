"""Tools for testing code that uses shadowfs."""

from shadowfs.testing.faults import Crash, Faults

__all__ = ["Crash", "Faults"]

"""System calls, locks, paths and fingerprints: all that depends on the platform."""

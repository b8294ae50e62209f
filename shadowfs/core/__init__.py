"""The engine: staging, conflicts, the journal and recovery. It imports nothing above it."""

"""Running a function as a transaction: with retries, or as speculative branches."""

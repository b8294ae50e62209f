"""The end of a transaction, where the core and the features come together."""

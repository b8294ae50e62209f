"""The commit protocol, and how other features take part in it."""

"""The engine by id and dict, and the servers that translate to it."""

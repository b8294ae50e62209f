"""The HTTP server. Its routes translate to `Caller` and `Viewer`, and hold no rules."""

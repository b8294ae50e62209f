"""The Model Context Protocol server: tools that translate to `Caller` and `Viewer`."""

"""What the command line, the servers, the adapters and the pytest plugin may use.

It adds to `Workspace` and `Transaction`, and unlike them it may change in any release.
"""

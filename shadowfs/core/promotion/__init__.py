"""A commit's plan, and carrying it out on the real tree, for commit and recovery."""

"""What `.shadowfs` holds: its layout, the journal, and recovery of the last commit."""

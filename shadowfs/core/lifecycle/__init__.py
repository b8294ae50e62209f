"""Beginning a transaction, working in it, and recording that it was rolled back."""

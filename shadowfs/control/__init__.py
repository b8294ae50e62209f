"""Running a function as a transaction: again and again, or several side by side."""

"""Running a program on a transaction's view, and staging what it writes."""

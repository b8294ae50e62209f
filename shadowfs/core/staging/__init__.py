"""One transaction's staged work: its log, its view, and reading and writing that view."""

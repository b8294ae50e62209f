"""shadowfs for other frameworks. Each public module needs the extra of its name."""

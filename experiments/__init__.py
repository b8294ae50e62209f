"""The experiments of docs/experiments.md. Each module's `run` gives a `Result`."""

"""The directories that tools write, and people do not."""

# A tool that finds one of these missing or out of date makes it again.
CACHES = frozenset({"__pycache__", ".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache"})
# Tools rewrite these all the time, and they often hold most of a project's directories.
GENERATED = CACHES | {".git", ".hg", ".jj", ".svn", "node_modules", ".venv", "venv", ".tox", ".nox"}


def cache_of(path: str) -> str | None:
    """The outermost cache directory at or above a path."""
    names = path.split("/")
    depth = next((at for at, name in enumerate(names, 1) if name in CACHES), None)
    return None if depth is None else "/".join(names[:depth])

"""Keys and JSON values, kept as one small file each, so that they commit with other files."""

from shadowfs_memstore.memory import Memory, MemoryView, Space

__all__ = ["Memory", "MemoryView", "Space"]

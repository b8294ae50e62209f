"""The names of what a transaction can change or claim, such as `fs:src/app.py`.

The memory and mailbox packages import nothing from here, and name their own resources.
"""

FILE, MEMORY, SHARED, MESSAGE, CALL = "fs:", "mem:", "shared:", "msg:", "call:"


def of_path(path: str, label: str | None = None) -> str:
    """A file's resource. A file that stores a key or a message has that one as its `label`."""
    return label or f"{FILE}{path or '.'}"


def path_of(resource: str) -> str | None:
    return resource.removeprefix(FILE) if resource.startswith(FILE) else None


def without_file_prefix(resource: str) -> str:
    return resource.removeprefix(FILE)


def is_message(resource: str | None) -> bool:
    return resource is not None and resource.startswith(MESSAGE)


def is_local(resource: str) -> bool:
    """Whether it names something in this workspace, which no other host can touch."""
    return resource.startswith((FILE, MEMORY, SHARED, MESSAGE))


def is_resource(text: str) -> bool:
    return is_local(text) or text.startswith(CALL)

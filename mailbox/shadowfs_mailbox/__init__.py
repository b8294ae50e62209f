"""Messages between agents, kept as one small file each, so that they commit with other files."""

from shadowfs_mailbox.mail import Mailbox, Message, inbox_folder, peek, route

__all__ = ["Mailbox", "Message", "inbox_folder", "peek", "route"]

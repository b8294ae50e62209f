"""The tools for memory and messages."""

from typing import Annotated, Any

from pydantic import Field, WithJsonSchema

from shadowfs.service.coordinator import Reply
from shadowfs.service.mcp import paging
from shadowfs.service.mcp.client import Client
from shadowfs.service.mcp.tool import Limit, Offset, Operation, Tool, Within
from shadowfs.service.viewer import message_reply

Shared = Annotated[bool, Field(description="Use the memory that all agents share, not your own.")]
# Some model APIs refuse a parameter that names no type.
_KINDS = [{"type": kind} for kind in ("string", "number", "boolean", "object", "null")]
Json = Annotated[
    Any,
    WithJsonSchema({"anyOf": [*_KINDS, {"type": "array", "items": {}}]}),
    Field(description="Text, or any other JSON value."),
]


class Get(Tool, tool="memory_get", read_only=True):
    """Get a value from memory, which lasts across sessions. Without a key, list the keys."""

    key: str | None = None
    shared: Shared = False
    txn_id: Within = None
    offset: Offset = 0
    limit: Limit = 200

    def run(self, client: Client) -> Reply:
        memory = client.viewer.memory(self.txn_id, shared=self.shared)
        if self.key is None:
            return paging.of_list("keys", sorted(memory), self.offset, self.limit)
        return {"key": self.key, "content": memory[self.key]}


class Set(Operation, tool="memory_set", destructive=True, idempotent=True):
    """Store a value in memory, replacing what the key held. In a transaction, it is stored only if
    the files are."""

    key: str
    content: Json
    shared: Shared = False


class Delete(Operation, tool="memory_delete", destructive=True):
    """Remove a key from memory."""

    key: str
    shared: Shared = False


class Send(Operation, tool="message_send"):
    """Send a message to another agent. In a transaction, it arrives only if that commits."""

    to_id: str = Field(description='An agent\'s id, or "broadcast" for all the others.')
    content: Json
    msg_type: str = Field("data", description="A label of your choice.")
    reply_to: str | None = Field(None, description="The msg_id that this answers.")
    ttl_seconds: float | None = Field(None, ge=0, description="Drop it after this long.")


class Inbox(Tool, tool="message_inbox"):
    """Get your messages, oldest first. Without txn_id they are marked as read and stay, so calling
    again gives the next ones. With txn_id they are taken, and leave the inbox when that transaction
    commits, so each is handled exactly once."""

    txn_id: str | None = Field(None, description="Take the messages in this transaction.")
    unread_only: bool = Field(True, description="Leave out those read before. Not with txn_id.")
    limit: Limit = 20

    def run(self, client: Client) -> Reply:
        if self.txn_id is None:
            reply = client.viewer.messages(unread_only=self.unread_only, limit=self.limit)
        else:
            reply = {"messages": list(map(message_reply, client.receive(self.txn_id, self.limit)))}
        for message in reply["messages"]:
            del message["to_id"], message["read"], message["ttl"]
        return reply

"""The routes about agents: their tokens, memory and messages."""

from typing import Any

from shadowfs import resources
from shadowfs.service.access import Principal
from shadowfs.service.coordinator import Reply
from shadowfs.service.http import replies, requests
from shadowfs.service.http.routing import AgentRequest, Limit, Routes, Within
from shadowfs.service.http.transactions import perform
from shadowfs.service.operations import BROADCAST, UnknownKey
from shadowfs_mailbox import Message

route = Routes("agents")


def _agent(principal: Principal, revoked: bool) -> Reply:
    shown = ("agent_id", "name", "role", "read_only", "prefixes")
    return {**{name: getattr(principal, name) for name in shown}, "revoked": revoked}


@route("POST /agents/register", replies.Registered)
def register(call: AgentRequest, body: requests.Register) -> Reply:
    """For the admin. The token is shown this once."""
    principal, token = call.caller.registry().register(**dict(body))
    return {**_agent(principal, False), "token": token}


@route("GET /agents", replies.Agents)
def agents(call: AgentRequest) -> Reply:
    """For the admin: every agent that was given a token."""
    return {"agents": [_agent(*each) for each in call.caller.registry().agents()]}


@route("DELETE /agents/{agent_id:path}", replies.Done)
def revoke(call: AgentRequest, agent_id: str) -> Reply:
    """For the admin: revoke an agent's token, at once and for good."""
    call.caller.revoke(agent_id)
    return {"ok": True}


@route("POST /memory/alloc", replies.Remembered, stages="memory_set", commits=True)
def set_key(call: AgentRequest, body: requests.Remember) -> Reply:
    """Set a key to any JSON value."""
    return {**perform(call, "memory_set", vars(body), body.txn_id), "key": body.key}


@route("GET /memory/read/{key:path}", replies.Value)
def read_key(call: AgentRequest, key: str, txn_id: Within = None, shared: bool = False) -> Reply:
    """One key's value."""
    try:
        return {"key": key, "content": call.viewer.memory(txn_id, shared=shared)[key]}
    except KeyError:
        raise UnknownKey(key) from None


@route("DELETE /memory/{key:path}", replies.Remembered, stages="memory_delete", commits=True)
def delete_key(call: AgentRequest, key: str, txn_id: Within = None, shared: bool = False) -> Reply:
    """Remove a key."""
    return {**perform(call, "memory_delete", {"key": key, "shared": shared}, txn_id), "key": key}


@route("GET /memory", replies.Memory)
def memory(call: AgentRequest, txn_id: Within = None, shared: bool = False) -> Reply:
    """Every key and its value."""
    found = call.viewer.memory(txn_id, shared=shared).items()
    return {"objects": [{"key": key, "content": each} for key, each in found], "count": len(found)}


def _message(message: Message, read: bool) -> dict[str, Any]:
    return {
        "msg_id": message.id,
        "from_id": message.sender,
        "to_id": BROADCAST if message.broadcast else message.to,
        "msg_type": message.type,
        "content": message.content,
        "timestamp": message.sent_at,
        "read": read,
        "reply_to": message.reply_to,
        "ttl": message.ttl,
    }


@route("POST /messages", replies.Sent, stages="message_send", commits=True)
def send(call: AgentRequest, body: requests.Send) -> Reply:
    """Send a message to one agent, or to all the others."""
    reply = perform(call, "message_send", vars(body), body.txn_id)
    return {**reply, "msg_id": reply["resource"].removeprefix(resources.MESSAGE)}


@route("GET /messages", replies.Inbox)
def inbox(call: AgentRequest, unread_only: bool = True, limit: Limit = None) -> Reply:
    """The caller's messages, oldest first. They are marked as read, and stay in the inbox."""
    found, stats = call.viewer.messages(unread_only=unread_only, limit=limit)
    return {"messages": [_message(*each) for each in found], "stats": stats}


@route("POST /txn/{txn_id}/receive", replies.Messages)
def receive(call: AgentRequest, txn_id: str, body: requests.Receive | None = None) -> Reply:
    """Take the oldest messages. They leave the inbox only if the transaction commits."""
    taken = call.caller.receive(txn_id, body.limit if body else None)
    return {"messages": [_message(message, True) for message in taken]}

"""The routes about what has happened: commits, events, and the stream of events."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from functools import partial
from typing import Annotated

from fastapi import Header, Query, Response
from fastapi.responses import StreamingResponse

from shadowfs.results import Event
from shadowfs.service import listening
from shadowfs.service.coordinator import Reply
from shadowfs.service.http import auth, errors, replies
from shadowfs.service.http.routing import AgentRequest, Limit, Routes

route = Routes("events")
After = Annotated[int | None, Query(ge=-1, description="Start after the event with this id.")]
Types = Annotated[str, Query(description="Only these types, with commas between them.")]
_TICK_SECONDS = 0.25
_HEARTBEAT_SECONDS = 15


def _chosen(events: Iterable[Event], types: str) -> list[Reply]:
    wanted = set(types.replace(",", " ").split())
    return [
        {
            "event_id": event.id,
            "event_type": event.type,
            "source_id": event.agent,
            "payload": event.payload,
            "timestamp": event.timestamp,
        }
        for event in events
        if not wanted or event.type in wanted
    ]


@route("GET /history", replies.History)
def history(request: AgentRequest, path: str | None = None, limit: Limit = 100) -> Reply:
    """The commits, newest first: all, or those at or below a path."""
    shown = ("message", "committed_at", "ops_count", "changes", "warnings")
    return {
        "commits": [
            {"txn_id": each.id, "agent_id": each.agent} | {k: getattr(each, k) for k in shown}
            for each in request.viewer.history(path, limit)
        ]
    }


@route("GET /events/history", replies.Events)
def event_history(
    request: AgentRequest,
    since: Annotated[float | None, Query(allow_inf_nan=False, description="A Unix time.")] = None,
    event_types: Types = "",
    limit: Limit = 1000,
    after: After = None,
) -> Reply:
    """Events, oldest first. `limit` keeps the newest, or with `after` the next ones."""
    events = (e for e in request.viewer.events(after) if since is None or e.timestamp > since)
    found = _chosen(events, event_types)
    found = found[::-1][:limit][::-1] if after is None else found[:limit]
    return {"events": found, "count": len(found), "since": since}


@route("GET /events/stream", None)
async def event_stream(
    request: AgentRequest,
    event_types: Types = "",
    after: After = None,
    last_event_id: Annotated[int | None, Header(ge=-1, description="Overrides `after`.")] = None,
) -> Response:
    """Server-sent events from now on, or from after an id."""
    given = after if last_event_id is None else last_event_id
    start = await request.in_thread(partial(request.viewer.start_id, given))
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    stream = _stream(request, start, event_types)
    return StreamingResponse(stream, 200, headers, "text/event-stream")


async def _stream(request: AgentRequest, last_id: int, types: str) -> AsyncIterator[str]:
    """It reads from the journal, so a slow client loses nothing and costs no memory."""
    loop, news = asyncio.get_running_loop(), asyncio.Event()
    gateway, token = request.caller.gateway, auth.token_of(request.scope)

    def wake(_: Event) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(news.set)

    unsubscribe = await request.in_thread(partial(gateway.workspace.subscribe, wake))
    try:
        yield f"id: {last_id}\n\n"  # A client that loses the stream before any event resumes here.
        news.set()
        sent_at = time.monotonic()
        while not listening.stopping.is_set() and gateway.authenticate(token):
            text = ""
            if news.is_set():
                news.clear()
                events, last_id = await request.in_thread(partial(request.viewer.follow, last_id))
                text = "".join(map(_frame, _chosen(events, types)))
            if text or time.monotonic() > sent_at + _HEARTBEAT_SECONDS:
                yield text or ":\n\n"
                sent_at = time.monotonic()
            with suppress(TimeoutError):
                await asyncio.wait_for(news.wait(), _TICK_SECONDS)
    finally:
        unsubscribe()


def _frame(event: Reply) -> str:
    data = errors.encode(event)
    return f"id: {event['event_id']}\nevent: {event['event_type']}\ndata: {data}\n\n"

"""A stand-in for outside systems: a file that tools append to, which every process can read."""

import json
import os
import signal
import threading
from concurrent.futures import Future
from pathlib import Path


class World:
    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()
        self.hook = lambda *entry: None  # Called with "before" or "after", the verb and the name.

    def act(self, verb, name, key=None, **more):
        self.hook("before", verb, name)
        with open(self.path, "a") as file:
            file.write(json.dumps({"verb": verb, "name": name, "key": key, **more}) + "\n")
        self.hook("after", verb, name)

    @property
    def entries(self):
        return [json.loads(line) for line in self.path.read_text().splitlines()]

    @property
    def log(self):
        return [f"{each['verb']} {each['name']}" for each in self.entries]

    @property
    def booked(self):
        """The names that stand booked. A cancellation that finds nothing does nothing."""
        standing = {}
        for each in self.entries:
            if each["verb"] == "book":
                standing[each["key"] or each["name"]] = each["name"]
            elif each["verb"] == "cancel":
                standing.pop(each["key"] or each["name"], None)
        return sorted(standing.values())

    @property
    def sent(self):
        """What arrived. A repeat with the same key arrives once."""
        sends = (each for each in self.entries if each["verb"] == "send")
        return [*{each["key"] or at: each["name"] for at, each in enumerate(sends)}.values()]

    def on(self, moment, action, times=float("inf")):
        """Run `action` at a moment such as "after book a", or at each that starts so."""
        earlier, left = self.hook, [times]

        def hook(*entry):
            earlier(*entry)
            if " ".join(entry).startswith(moment) and left[0] > 0:
                left[0] -= 1
                action()

        self.hook = hook

    def fail(self, moment, times=float("inf"), error=ConnectionResetError):
        def refuse():
            raise error(moment)

        self.on(moment, refuse, times)

    def pause(self, moment):
        """Gives two events: one is set on arrival, and the other lets it go on."""
        arrived, go = threading.Event(), threading.Event()
        self.on(moment, lambda: (arrived.set(), go.wait(20)), 1)
        return arrived, go

    def heal(self):
        self.hook = lambda *entry: None

    def equip(self, ws, **settings):
        """Register `book` and `send`, and `book_plain` and `send_plain`, which take no key."""
        settings = {"backoff": 0, "scopes": ["item:{name}"], **settings}

        def cancel(result, name, idempotency_key):
            self.act("cancel", name, idempotency_key, result=result)

        def cancel_plain(result, name):
            self.act("cancel", name, result=result)

        @ws.tool(effect="compensated", compensate=cancel, **settings)
        def book(name, idempotency_key):
            self.act("book", name, idempotency_key)
            return {"ref": name}

        @ws.tool(effect="compensated", compensate=cancel_plain, **settings)
        def book_plain(name):
            self.act("book", name)
            return {"ref": name}

        @ws.tool(effect="buffered", **settings)
        def send(name, idempotency_key):
            self.act("send", name, idempotency_key)

        @ws.tool(effect="buffered", **settings)
        def send_plain(name):
            self.act("send", name)

        return ws


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def killed(work):
    """Run `work` in a forked process, which must end by SIGKILL."""
    if (pid := os.fork()) == 0:
        try:
            work()
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL


def background(work):
    future = Future()

    def run():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def owed(ws):
    return [(each.action, each.tool, each.state) for each in ws.effects()]


def waiters(ws):
    return {each.agent: each.waiting_for for each in ws.transactions() if each.waiting_for}

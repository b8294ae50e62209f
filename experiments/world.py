"""Starting the servers, calling them, and reading their records."""

import json
import smtplib
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any

from experiments import servers

Refused = smtplib.SMTPDataError  # The sink said no, so nothing was sent.
LostReply = smtplib.SMTPServerDisconnected


@dataclass(frozen=True)
class Records:
    made: Counter[str]  # Bookings by item, cancelled ones included.
    live: Counter[str]
    mail: Counter[str]  # By subject.
    quotes: int
    most_at_once: int  # Quotes in progress.


@dataclass(frozen=True)
class World:
    http_port: int
    smtp_port: int

    def _post(self, action: str, **given: object) -> Any:
        with closing(HTTPConnection(servers.HOST, self.http_port, timeout=30)) as connection:
            connection.request("POST", f"/{action}", json.dumps(given).encode())
            return json.load(connection.getresponse())

    def quote(self, seconds: float) -> None:
        self._post("quote", seconds=seconds)

    def book(self, item: str, idempotency_key: str | None = None) -> None:
        self._post("book", item=item, key=idempotency_key)

    def cancel(self, result: None, item: str, idempotency_key: str | None = None) -> None:
        self._post("cancel", item=item, key=idempotency_key)

    def mail(self, subject: str) -> None:
        """SMTP has no idempotency key: the sink keeps every copy."""
        with closing(smtplib.SMTP(servers.HOST, self.smtp_port, "localhost", 30)) as smtp:
            text = f"Subject: {subject}\r\n\r\nBooked.\r\n"
            smtp.sendmail("agent@example.com", "traveller@example.com", text)

    def reset(self, seed: int = 0, fault_rate: float = 0.0) -> None:
        self._post("reset", seed=seed, fault_rate=fault_rate)

    def records(self) -> Records:
        found = self._post("records")
        made, live, mail = (+Counter(found[name]) for name in ("made", "live", "mail"))
        return Records(made, live, mail, found["quotes"], found["most_at_once"])


@contextmanager
def started() -> Iterator[World]:
    command = [sys.executable, "-P", servers.__file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        try:
            if not (ports := process.stdout.readline().split()):
                raise RuntimeError("the servers did not start; their error is above")
            yield World(*map(int, ports))
        finally:
            process.kill()

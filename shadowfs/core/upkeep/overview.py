"""`transactions.json`: the current and the latest transactions, for people and other tools.

It is made from the journal and the shadow directories, and shadowfs never relies on it.
"""

import json
from contextlib import suppress
from itertools import islice
from typing import Any

from shadowfs.core.lifecycle import status
from shadowfs.core.store.store import Store
from shadowfs.fs import osfs

CLOSED = 200


def update(store: Store) -> None:
    path, end = f"{store.layout.state}/transactions.json", store.position()
    start, closed = 0, dict[str, Any]()
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        old = json.loads(osfs.read(path))
        if 0 <= old["position"] <= end:
            known = old["transactions"].items()
            closed = {key: row for key, row in known if row["closed_at"] and not row["kept"]}
            start = int(old["position"])
    records = store.journal.search(b'"began":', start, end)
    for record in reversed(list(islice(records, CLOSED))):
        closed[record["id"]] = vars(status.of_ending(store, record))
    rows = dict(list(closed.items())[-CLOSED:])
    rows.update((row.id, vars(row)) for row in status.current(store))
    text = json.dumps({"position": end, "transactions": rows})
    osfs.write_atomically(path, text.encode() + b"\n", durable=False)

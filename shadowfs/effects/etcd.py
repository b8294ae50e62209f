"""The frontier of many hosts, kept in etcd.

    PREFIX/claims/SCOPE/TRANSACTION   on the transaction's lease
    PREFIX/marks/SCOPE                for ever

Every read is linearizable, and every write is conditional on what was read.
"""

from __future__ import annotations

import json
import os
import socket
import threading
from base64 import b64decode, b64encode
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from urllib.parse import quote

from shadowfs.core.errors import LimitError, ShadowError
from shadowfs.effects.address import Address
from shadowfs.effects.cluster import Cluster, Json, NoLease
from shadowfs.effects.frontier import Blocked, Holder, Overtaken, Unavailable

MAX_SCOPES = 40  # etcd allows 128 operations in one of its transactions.
_WATCH_SECONDS = 1.0


class _Scope(NamedTuple):
    """One scope as it was read."""

    claims: dict[str, Holder]  # By encoded key.
    mark: Holder | None


def _encoded(text: str) -> str:
    return b64encode(text.encode()).decode()


def _holder(pair: Json, scope: str) -> Holder:
    who = Holder(*json.loads(b64decode(pair["value"])))
    return who._replace(scope=scope, epoch=who.epoch or int(pair["create_revision"]))


class SharedFrontier:
    def __init__(self, address: Address, is_settled: Callable[[str], bool]) -> None:
        self._address = address
        self._cluster = Cluster(address)
        self._is_settled = is_settled
        self._host = socket.gethostname()
        self._alive: dict[int, str] = {}  # The leases to keep, with their transactions.
        self._mutex = threading.Lock()
        self._closed = threading.Event()
        self._keeper_pid: int | None = None

    def _key(self, kind: str, scope: str, rest: str = "") -> str:
        name = quote(scope, safe=":", errors="surrogatepass")
        return _encoded(f"{self._address.prefix}{kind}/{name}{rest}")

    def _claims_on(self, scope: str) -> Json:
        return {
            "key": self._key("claims", scope, "/"),
            "range_end": self._key("claims", scope, "0"),
        }

    def _put(self, key: str, who: Holder, lease: int = 0) -> Json:
        value = _encoded(json.dumps(who._replace(scope="", host=self._host)))
        return {"request_put": {"key": key, "value": value, "lease": str(lease)}}

    def _read(self, scopes: Collection[str]) -> tuple[int, dict[str, _Scope]]:
        ranges = [
            each for s in scopes for each in (self._claims_on(s), {"key": self._key("marks", s)})
        ]
        reply = self._cluster.ask("kv/txn", {"success": [{"request_range": r} for r in ranges]})
        pairs = iter(each["response_range"].get("kvs", []) for each in reply["responses"])
        found = {
            scope: _Scope(
                {pair["key"]: _holder(pair, scope) for pair in next(pairs)},
                next((_holder(pair, scope) for pair in next(pairs)), None),
            )
            for scope in scopes
        }
        return int(reply["header"]["revision"]), found

    def _unchanged(self, keys: Json, revision: int) -> Json:
        return {**keys, "target": "MOD", "result": "LESS", "mod_revision": str(revision + 1)}

    def lease(self, txn_id: str, seconds: float | None = None) -> int:
        """With `seconds` it runs out by itself, as it must for a transaction with no process."""
        lease = int.from_bytes(os.urandom(8)) >> 1 or 1
        ttl = max(self._address.ttl, int(seconds or 0))
        with suppress(FileExistsError):  # Ours, after a lost reply.
            self._cluster.ask("lease/grant", {"ID": str(lease), "TTL": ttl})
        with self._mutex:
            if self._keeper_pid != os.getpid():
                self._alive, self._keeper_pid = {}, os.getpid()
                threading.Thread(target=self._keep, name="shadowfs-leases", daemon=True).start()
            self._alive[lease] = txn_id
        return lease

    def _keep(self) -> None:
        while not self._closed.wait(self._address.ttl / 4):
            for lease, txn_id in list(self._alive.items()):
                with suppress(ShadowError, OSError):  # The gate finds out if that was one too many.
                    if self._is_settled(txn_id):  # By another process.
                        self.release(lease)
                    elif not self._renew(lease):
                        self._alive.pop(lease, None)

    def _renew(self, lease: int) -> bool:
        reply = self._cluster.ask("lease/keepalive", {"ID": str(lease)}, 0)
        return int(reply["result"].get("TTL", 0)) > 0

    def release(self, lease: int) -> None:
        self._alive.pop(lease, None)
        with suppress(Unavailable):  # Then it runs out.
            self._cluster.ask("lease/revoke", {"ID": str(lease)}, 0)

    def new_epoch(self) -> int:
        put = {"key": _encoded(f"{self._address.prefix}epoch")}
        return int(self._cluster.ask("kv/put", put)["header"]["revision"])

    def claim(self, who: Holder, lease: int, scopes: Collection[str]) -> int:
        """With an epoch of 0 it gets the revision of this very write, so nobody is ahead."""
        if len(scopes) > MAX_SCOPES:
            raise LimitError(f"a transaction may claim {MAX_SCOPES} shared scopes; use wider ones")
        puts = [self._put(self._key("claims", s, f"/{who.txn_id}"), who, lease) for s in scopes]
        try:
            if not who.epoch:
                # Sent again, it keeps the keys' first revision, and that is what the others read.
                puts.append({"request_range": {"key": puts[0]["request_put"]["key"]}})
                reply = self._cluster.ask("kv/txn", {"success": puts})
                return int(reply["responses"][-1]["response_range"]["kvs"][0]["create_revision"])
            while True:
                revision, found = self._read(scopes)
                for each in found.values():
                    if each.mark is not None and each.mark.epoch > who.epoch:
                        raise Overtaken(each.mark)
                same = [self._unchanged({"key": self._key("marks", s)}, revision) for s in scopes]
                if self._cluster.ask("kv/txn", {"compare": same, "success": puts}).get("succeeded"):
                    return who.epoch
        except NoLease:
            raise self._lost() from None

    def advance(self, who: Holder, scopes: Collection[str]) -> None:
        """Let a transaction through, or raise `Blocked`."""
        ours = {scope: self._key("claims", scope, f"/{who.txn_id}") for scope in scopes}
        while True:
            revision, found = self._read(scopes)
            if any(ours[scope] not in found[scope].claims for scope in scopes):
                raise self._lost()
            claims = [pair for each in found.values() for pair in each.claims.items()]
            if earlier := [
                (held.epoch, key, held) for key, held in claims if held.epoch < who.epoch
            ]:
                # Each waits for the one just before it, so a release wakes one and not all.
                pause = partial(self._pause, max(earlier)[1], revision)
                raise Blocked(min(earlier)[2], pause)
            behind = [
                s for s, each in found.items() if not each.mark or each.mark.epoch < who.epoch
            ]
            if not behind:
                return
            still = [self._unchanged(self._claims_on(scope), revision) for scope in behind]
            exists = {
                "key": ours[behind[0]],
                "target": "VERSION",
                "result": "GREATER",
                "version": "0",
            }
            marks = [self._put(self._key("marks", scope), who) for scope in behind]
            change = {"compare": [*still, exists], "success": marks}
            if self._cluster.ask("kv/txn", change).get("succeeded"):
                return

    def _pause(self, key: str, revision: int, seconds: float) -> None:
        self._cluster.watch(key, revision, min(seconds, _WATCH_SECONDS))

    def _lost(self) -> NoLease:
        return NoLease(
            f"its lease on etcd at {self._address} has ended, since this host was cut off or "
            f"paused for over {self._address.ttl} s; other hosts may have gone on"
        )

    def close(self) -> None:
        self._closed.set()
        self._cluster.close()

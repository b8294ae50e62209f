"""The public `Workspace`. It composes the engine's parts, and holds no rules of its own."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any, Self, TypeVar

import shadowfs_mailbox as mail
from shadowfs.control import retrying
from shadowfs.core import (
    check,
    checkpoint,
    documents,
    events,
    lifecycle,
    osfs,
    retention,
    status,
    values,
    versions,
)
from shadowfs.core.commit import Receipt
from shadowfs.core.conflicts import Check, Recent
from shadowfs.core.errors import (
    Conflict,
    InvalidValue,
    ShadowError,
    TransactionClosed,
)
from shadowfs.core.events import Event
from shadowfs.core.keeper import Keeper
from shadowfs.core.layout import NAME, Layout
from shadowfs.core.paths import PathArg
from shadowfs.core.reading import Reader
from shadowfs.core.session import Session
from shadowfs.core.shadow import Shadow
from shadowfs.core.staged import Options
from shadowfs.core.status import Effect, Status
from shadowfs.core.store import Store
from shadowfs.core.view import View
from shadowfs.transaction import Transaction
from shadowfs_memstore import MemoryView, Space

if TYPE_CHECKING:
    from pathlib import Path

    from shadowfs.effects.address import Address
    from shadowfs.effects.engine import Effects
    from shadowfs.revise.diffing import Diff

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Errors = type[BaseException] | tuple[type[BaseException], ...]


class _OnDemand:
    """The effects engine, which most programs never import."""

    def __init__(self, store: Store, keeper: Keeper, address: Address | None) -> None:
        self._parts = store, keeper, address
        self._mutex = threading.Lock()
        self.made: Effects | None = None

    def __call__(self) -> Effects:
        if self.made is None:
            from shadowfs.effects.engine import Effects

            with self._mutex:
                self.made = self.made or Effects(*self._parts)
        return self.made


class Workspace:
    """A directory whose files change by transactions. Threads and processes may share one root.

    Opening it finishes or takes back whatever a crash interrupted. With `durable=False` a commit
    survives a killed process, but not a power cut. `frontier` is the address of an etcd cluster,
    which orders the scopes that agents on several hosts share.
    """

    def __init__(
        self,
        root: PathArg,
        *,
        watch: bool | str = True,
        durable: bool = True,
        frontier: str | None = None,
    ) -> None:
        if not isinstance(watch, bool) and watch != "poll":
            raise InvalidValue(f'watch must be True, False or "poll", not {watch!r}')
        self._address = None
        if frontier is not None:
            from shadowfs.effects import address

            self._address = address.parse(frontier)
        layout = Layout(root)
        layout.ensure()
        self._store = Store(layout, durable=durable)
        self._keeper = Keeper(self._store)
        self._closed = False
        self._opened_at = self._store.position()
        self._began = False
        self._engine = _OnDemand(self._store, self._keeper, self._address)
        if frontier is not None:
            self._engine()  # A missing extra is reported now. Nothing connects until it must.
        lifecycle.reap(self._store)
        if watch and not osfs.simulated():
            from shadowfs.watch import start

            self._store.lookout = start(self._store, polling=watch == "poll")

    @property
    def root(self) -> Path:
        from pathlib import Path

        return Path(self._store.layout.root)

    def __repr__(self) -> str:
        return f"Workspace({self._store.layout.root!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Roll back this object's open transactions, detached ones aside. Their work is kept."""
        if self._closed:
            return
        self._closed, store = True, self._store
        try:
            for shadow in self._keeper.shadows():
                if lifecycle.is_ours(shadow):
                    with suppress(TransactionClosed):
                        self._session(shadow).rollback("explicit", keep=True)
        finally:
            for shadow in self._keeper.shadows():
                lifecycle.disown(shadow)
            # Housekeeping must not hide an outcome, nor bring back a .shadowfs that was removed.
            with suppress(OSError, ShadowError):
                if store.lookout is not None:
                    store.lookout.stop()
                self._keeper.stop()
                if self._engine.made is not None:
                    self._engine.made.claims.close()
                if store.layout.has_format() and (
                    self._began or store.position() != self._opened_at
                ):
                    checkpoint.update(store)
                    if store.sweep_due:
                        retention.sweep(store)

    def _live(self) -> Store:
        if self._closed:
            raise ShadowError("this Workspace is closed; open another")
        return self._store

    # Transactions

    def begin(
        self,
        agent: str = "default",
        *,
        timeout: float | None = 60.0,
        isolation: str = "read_committed",
        on_conflict: str = "fail",
        strict_mtime: bool = False,
        detached: bool = False,
        scopes: Iterable[str] = (),
        wait: float = 60.0,
    ) -> Transaction:
        """Start a transaction.

        It is rolled back after `timeout` seconds, and when its process dies unless it is
        `detached`. `isolation="serializable"` checks what it read as well as what it staged.
        With `scopes` it first waits, for up to `wait` seconds, until no earlier transaction claims
        them; in a coroutine, `async with` does that waiting.
        """
        values.choice(isolation, "isolation", ("read_committed", "serializable"))
        options = Options(
            agent=values.name(agent, "the agent's name"),
            timeout=None if timeout is None else values.seconds(timeout, "timeout"),
            serializable=isolation == "serializable",
            merge=values.choice(on_conflict, "on_conflict", ("fail", "merge")) == "merge",
            strict_mtime=bool(strict_mtime),
            detached=bool(detached),
            wait=values.seconds(wait, "wait", zero=True),
        )
        return self._begin(options, scopes)

    def _begin(
        self, options: Options, scopes: Iterable[str] = (), beside: Shadow | None = None
    ) -> Transaction:
        store, wanted = self._live(), []
        if scopes not in ((), []):
            from shadowfs.effects.scopes import listed, spelled

            view = self._reader().view
            wanted = list(dict.fromkeys(spelled(view, scope) for scope in listed(scopes)))
        epoch = beside.info["epoch"] if beside else None
        shadow = lifecycle.begin(store, options, queued=bool(wanted), epoch=epoch)
        self._began = True
        self._keeper.look_after(shadow)
        documents.make_folder(store, mail.inbox_folder(options.agent))
        if beside is not None:
            beside.branches = beside.branches or {"epoch": beside.info.get("shared_epoch")}
            shadow.branches = beside.branches
        session = self._session(shadow)
        if wanted:
            self._engine().queue(session, wanted)
        return Transaction(session, self._keeper, self._engine)

    def _session(self, shadow: Shadow) -> Session:
        layout = self._store.layout

        def route(address: str, position: int, number: int) -> list[str]:
            found = mail.route(address, position, number, lambda: layout.ids("mail"))
            return [f"{NAME}/{path}" for path in found]

        return Session(self._store, shadow, route)

    def atomically(
        self,
        fn: Callable[[Transaction], T],
        agent: str = "default",
        *,
        attempts: int = 10,
        retry_on: Errors = (),
        **begin_args: Any,
    ) -> T:
        """Run `fn(txn)` and commit, starting again on a conflict or on an error in `retry_on`.

        From the third attempt on, other commits to what it needs stand back for a moment. Await
        it if `fn` is async.
        """
        if not callable(fn):
            raise InvalidValue(f"atomically takes a function of a transaction, not {fn!r}")
        run: Any = retrying.atomically_async if iscoroutinefunction(fn) else retrying.atomically
        result: T = run(
            self._store,
            lambda: self.begin(agent, **begin_args),
            fn,
            values.count(attempts, "attempts", least=1),
            values.errors(retry_on, "retry_on"),
        )
        return result

    def speculate(
        self,
        branches: Sequence[Callable[[Transaction], T]],
        agent: str = "default",
        *,
        choose: str | Callable[[Any], Any] = "first",
        **begin_args: Any,
    ) -> T:
        """Run each `fn(txn)` side by side, commit one, and give its result.

        The winner is the first to succeed, or the one whose result `choose` scores highest. The
        others are rolled back. Await it if any is async.
        """
        from shadowfs.control.speculation import speculate

        def begin(sibling: Transaction | None) -> Transaction:
            if sibling is None:
                return self.begin(agent, **begin_args)
            first = sibling._session.shadow
            return self._begin(first.options, status.scopes(first.info), first)

        result: T = speculate(begin, branches, choose)
        return result

    def transaction(self, id: str) -> Transaction:
        """Attach to an open transaction by its id, or a unique prefix of it."""
        store = self._live()
        session = self._session(store.shadow(status.complete_id(store, id)))
        session.require_open()
        return Transaction(session, self._keeper, self._engine)

    def transactions(self) -> list[Status]:
        """Every transaction that is open, kept or still in history, oldest first."""
        lifecycle.reap(self._live())
        return status.everything(self._store)

    def status(self, id: str) -> Status:
        txn_id = status.complete_id(self._live(), id)
        lifecycle.reap(self._store, txn_id)
        return status.lookup(self._store, txn_id)

    def reopen(
        self,
        id: str,
        *,
        timeout: float | None = 60.0,
        detached: bool = False,
        drop_calls: bool = False,
    ) -> Transaction:
        """A new transaction that holds a closed one's kept work. It works once.

        The bases are the original ones, so a conflict stays one until it is merged or resolved.
        Work that made tool calls comes back only with `drop_calls`, without its calls and messages.
        """
        from shadowfs.revise import reopening

        kept = reopening.load(self._store, self.status(id))
        if drop_calls:
            reopening.drop_calls(kept)
        reopening.require_no_calls(kept)
        timeout = None if timeout is None else values.seconds(timeout, "timeout")
        txn = self._begin(replace(kept.options, timeout=timeout, detached=bool(detached)))
        try:
            reopening.move_work(kept, txn._session)
        except BaseException:
            txn.rollback("error")
            raise
        return txn

    def diff(self, id: str) -> str:
        """The patch of a transaction, whether it is open, kept or committed."""
        return self._diff(id).patch()

    def _diff(self, id: str) -> Diff:
        from shadowfs.revise import diffing, history

        if (found := self.status(id)).state == "committed":
            return diffing.of_commit(self._store, history.find(self._store, found)[1])
        return self._inspect(found, diffing.of_view)

    def _version_of(self, id: str, path: PathArg, side: str) -> bytes:
        def read(view: View) -> bytes | None:
            return (versions.base if side == "base" else versions.ours)(view, view.resolve(path))

        if (data := self._inspect(self.status(id), read)) is None:
            raise ShadowError(f"{path} has no {side} version: it is absent, too large or not kept")
        return data

    def _kept_conflicts(self, id: str) -> list[Conflict]:
        def find(view: View) -> list[Conflict]:
            check = Check(view, Recent(self._store)).everything(view.staged())
            return versions.explain(view, check.found.values())

        return self._store.consistent(lambda: self._inspect(self.status(id), find))

    def _inspect(self, found: Status, look: Callable[[View], T]) -> T:
        """Look at the work of a transaction that is open or kept."""
        from shadowfs.revise import reopening

        if found.state not in ("open", "proposed"):
            return look(View(self._store, reopening.load(self._store, found)))
        session = self.transaction(found.id)._session
        return session.look(lambda: look(session.view))

    # Calls to outside systems

    def tool(
        self,
        *,
        effect: str,
        compensate: Callable[..., Any] | None = None,
        scopes: Iterable[str] = (),
        retries: int = 0,
        backoff: float = 0.1,
        harmless: Errors = (),
        name: str | None = None,
    ) -> Callable[[F], F]:
        """A decorator that registers a function for `Transaction.call`.

        `effect` is "read", "compensated" or "buffered". A scope may name parameters in braces. A
        failed call is tried `retries` more times, first after about `backoff` seconds, if that is
        safe: it is a read, it takes an `idempotency_key`, or it raised one of the `harmless`
        errors, which mean that nothing happened.
        """
        self._live()
        tools = self._engine().tools
        register = tools.registrar(effect, name, compensate, scopes, retries, backoff, harmless)

        def decorate(function: F) -> F:
            register(function)
            return function

        return decorate

    def effects(self) -> list[Effect]:
        """The deliveries and compensations that are owed, from every process."""
        self._live()
        return self._engine().listing()

    def resume_effects(self) -> list[Effect]:
        """Make those that are pending or failed, with the tools registered here. Gives the rest."""
        self._live()
        return self._engine().resume()

    def resolve_effect(self, id: str, outcome: str = "done") -> None:
        """Settle a call on your word: it is "done", or you "drop" it, or "retry" it."""
        self._live()
        self._engine().resolve(id, outcome)

    # History

    def history(self, path: PathArg | None = None, *, limit: int | None = None) -> list[Receipt]:
        """The commits that changed something, or something at or below a path; newest first."""
        from shadowfs.revise import history

        limit = None if limit is None else values.count(limit, "limit")
        return history.receipts(self._live(), path, limit)

    def undo(self, id: str, *, agent: str = "default", merge: bool = False) -> Receipt:
        """Restore what a commit changed, as a new transaction. Later changes are a conflict."""
        from shadowfs.revise import history, undoing

        position, record = history.find(self._store, self.status(id))
        with self.begin(agent, timeout=None) as txn:
            undoing.stage(txn._session, position, record)
            return txn.commit(message=f"Undo {record['id']}", merge=merge)

    def prune(
        self,
        id: str | None = None,
        *,
        older_than: float | None = None,
        keep: int | None = None,
        max_bytes: int | None = None,
        kept: bool = False,
    ) -> list[str]:
        """Remove before-images for good, and give the ids of the transactions that lost theirs.

        It removes those of one id, or of every commit that is `older_than` so many seconds, beyond
        the newest `keep`, or beyond the newest `max_bytes`. `kept` removes kept work and displaced
        saves too. With no argument, it applies the retention policy now.
        """
        from shadowfs.revise import pruning

        lifecycle.reap(self._live())
        if id is not None:
            if (older_than, keep, max_bytes) != (None, None, None):
                raise InvalidValue("prune takes an id or limits, not both")
            return pruning.one(self._store, status.complete_id(self._store, id))
        limits = pruning.Limits(
            None if older_than is None else values.seconds(older_than, "older_than", zero=True),
            None if keep is None else values.count(keep, "keep"),
            None if max_bytes is None else values.count(max_bytes, "max_bytes"),
        )
        return pruning.beyond(self._store, limits, kept=kept)

    # Committed state

    def _reader(self) -> Reader:
        return documents.committed_reader(self._live())

    def read_bytes(self, path: PathArg) -> bytes:
        return self._reader().read_bytes(path)

    def read_text(self, path: PathArg, encoding: str = "utf-8", errors: str = "strict") -> str:
        return self.read_bytes(path).decode(encoding, errors)

    def version(self, path: PathArg) -> str:
        """A token for a file's present content, or for its absence. See `Transaction.expect`."""
        return self._reader().version(path)

    def memory(self, agent: str = "default") -> Mapping[str, Any]:
        space = Space(values.name(agent, "the agent's name"))
        return MemoryView(documents.Committed(self._reader()), space)

    @property
    def shared_memory(self) -> Mapping[str, Any]:
        return MemoryView(documents.Committed(self._reader()), Space(None))

    def inbox(self, agent: str = "default") -> list[mail.Message]:
        """The messages that wait for an agent, oldest first. They stay in the inbox."""
        source = documents.Committed(self._reader())
        return mail.peek(source, values.name(agent, "the agent's name"))

    # Events and upkeep

    def events(self, since: Event | int | float | None = None) -> list[Event]:
        """The events from every process after an event, its id (int) or a Unix time (float)."""
        lifecycle.reap(self._live())
        if self._store.lookout is not None:
            self._store.lookout.publish()
        return events.after(self._store, since)

    def subscribe(self, callback: Callable[[Event], object]) -> Callable[[], None]:
        """Pass every later event to `callback`, in order. Returns a function that stops it."""
        self._live()
        if not callable(callback):
            raise InvalidValue(f"subscribe takes a function, not {callback!r}")
        return self._keeper.subscribe(callback)

    def check(self) -> list[str]:
        """The problems in `.shadowfs`. Empty when it is sound."""
        return check.problems(self._live())

"""The public `Workspace`. It composes the engine's parts, and holds no rules of its own."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack, cast, get_args, overload

import shadowfs_mailbox as mail
from shadowfs import values
from shadowfs.core import documents
from shadowfs.core.lifecycle import reaping, status
from shadowfs.core.staging.read import Reader, committed_reader
from shadowfs.core.staging.state import Options
from shadowfs.core.store import events
from shadowfs.errors import InvalidValue, ShadowError
from shadowfs.fs.paths import PathArg, text_of
from shadowfs.options import (
    BeginArgs,
    BufferedDecorator,
    EffectKind,
    Isolation,
    OnConflict,
    Outcome,
)
from shadowfs.reporter import Reporter
from shadowfs.results import DirEntry, Effect, Event, Receipt, Status
from shadowfs.transaction import Transaction, ending_of
from shadowfs.txn.engine import Engine
from shadowfs_memstore import MemoryView, Space

if TYPE_CHECKING:
    from pathlib import Path

    from shadowfs.draft import Draft

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Errors = type[BaseException] | tuple[type[BaseException], ...]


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
        watch: bool | Literal["poll"] = True,
        durable: bool = True,
        frontier: str | None = None,
    ) -> None:
        if not isinstance(watch, bool) and watch != "poll":
            raise InvalidValue(f'watch must be True, False or "poll", not {watch!r}')
        address = None
        if frontier is not None:
            from shadowfs.effects.frontier.address import parse

            address = parse(frontier)
        self._engine = Engine(root, watch, durable, address, _tell_drafts)
        self._store = self._engine.store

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
        self._engine.close("explicit")

    def _live(self) -> Engine:
        if self._engine.closed:
            raise ShadowError("this Workspace is closed; open another")
        return self._engine

    # Transactions

    def begin(
        self,
        agent: str = "default",
        *,
        timeout: float | None = 60.0,
        isolation: Isolation = "read_committed",
        on_conflict: OnConflict = "fail",
        strict_mtime: bool = False,
        detached: bool = False,
        scopes: Iterable[str] = (),
        wait: float = 60.0,
        message: str | None = None,
    ) -> Transaction:
        """Start a transaction.

        It is rolled back after `timeout` seconds, and when its process dies unless it is
        `detached`. `isolation="serializable"` checks what it read as well as what it staged.
        With `scopes` it first waits, for up to `wait` seconds, until no earlier transaction claims
        them; in a coroutine, `async with` does that waiting. `message` is for its commit.
        """
        values.choice(isolation, "isolation", get_args(Isolation))
        options = Options(
            agent=values.name(agent, "the agent's name"),
            timeout=None if timeout is None else values.seconds(timeout, "timeout"),
            serializable=isolation == "serializable",
            merge=values.choice(on_conflict, "on_conflict", get_args(OnConflict)) == "merge",
            strict_mtime=bool(strict_mtime),
            detached=bool(detached),
            wait=values.seconds(wait, "wait", zero=True),
        )
        message = None if message is None else values.name(message, "the message")
        return Transaction(self._live().begin(options, scopes, message=message))

    def atomically(
        self,
        fn: Callable[[Transaction], T],
        agent: str = "default",
        *,
        attempts: int = 10,
        retry_on: Errors = (),
        **begin_args: Unpack[BeginArgs],
    ) -> T:
        """Run `fn(txn)` and commit, starting again on a conflict or on an error in `retry_on`.

        From the third attempt on, other commits to what it needs wait for a moment. Await
        it if `fn` is async.
        """
        from shadowfs.control import retry

        if not callable(fn):
            raise InvalidValue(f"atomically takes a function of a transaction, not {fn!r}")
        if isinstance(scopes := begin_args.get("scopes"), Iterator):  # Each attempt needs them.
            begin_args["scopes"] = list(scopes)
        attempts = values.count(attempts, "attempts", least=1)
        retried = values.errors(retry_on, "retry_on")
        begin = partial(self.begin, agent, **begin_args)
        run = partial(retry.atomically, self._store, begin, attempts=attempts, retry_on=retried)
        return cast(T, retry.awaiting(run, fn) if values.is_async(fn) else run(fn))

    def speculate(
        self,
        branches: Sequence[Callable[[Transaction], T]],
        agent: str = "default",
        *,
        choose: Literal["first"] | Callable[[Any], Any] = "first",
        **begin_args: Unpack[BeginArgs],
    ) -> T:
        """Run each `fn(txn)` side by side, commit one, and give its result.

        The winner is the first to succeed, or the one whose result `choose` scores highest. The
        others are rolled back. Await it if any is async.
        """
        from shadowfs.control.speculation import speculate

        def begin(sibling: Transaction | None) -> Transaction:
            if sibling is None:
                return self.begin(agent, **begin_args)
            first = ending_of(sibling).shadow
            return Transaction(self._live().begin(first.options, list(first.state.scopes), first))

        return cast(T, speculate(begin, branches, choose))

    def transaction(self, id: str) -> Transaction:
        """Attach to an open transaction by its id, or a unique prefix of it."""
        return Transaction(self._live().attach(id))

    def transactions(self) -> list[Status]:
        """Every transaction that is open, kept or still in history, oldest first."""
        reaping.reap(self._live().store)
        return status.everything(self._store)

    def status(self, id: str) -> Status:
        return self._live().status(id)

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
        timeout = None if timeout is None else values.seconds(timeout, "timeout")
        return Transaction(self._live().reopen(id, timeout, bool(detached), drop_calls))

    def diff(self, id: str) -> str:
        """The patch of a transaction, whether it is open, kept or committed."""
        return self._live().diff(id).patch()

    # Drafts

    def draft(
        self, name: str, *, without: Iterable[PathArg] = (), generated: Iterable[PathArg] = ()
    ) -> Draft:
        """The draft of this name, which is made now if there is none.

        A new one leaves out the paths in `without`, and treats those in `generated` like
        `node_modules`: they are copied, but are in no checkpoint and do not land.
        """
        from shadowfs.draft import Draft
        from shadowfs.drafts import making

        return Draft(making.open_or_make(self._live(), name, Reporter(), without, generated))

    def drafts(self) -> list[Draft]:
        """The workspace's drafts, by name."""
        from shadowfs.draft import Draft
        from shadowfs.drafts.folder import all_of

        return [Draft(folder) for folder in all_of(self._live(), Reporter())]

    # Calls to outside systems

    @overload
    def tool(  # type: ignore[overload-overlap]
        self,
        *,
        effect: Literal["buffered"],
        compensate: Callable[..., Any] | None = None,
        scopes: Iterable[str] = (),
        retries: int = 0,
        backoff: float = 0.1,
        harmless: Errors = (),
        name: str | None = None,
    ) -> BufferedDecorator: ...

    @overload
    def tool(
        self,
        *,
        effect: EffectKind,
        compensate: Callable[..., Any] | None = None,
        scopes: Iterable[str] = (),
        retries: int = 0,
        backoff: float = 0.1,
        harmless: Errors = (),
        name: str | None = None,
    ) -> Callable[[F], F]: ...

    def tool(
        self,
        *,
        effect: EffectKind,
        compensate: Callable[..., Any] | None = None,
        scopes: Iterable[str] = (),
        retries: int = 0,
        backoff: float = 0.1,
        harmless: Errors = (),
        name: str | None = None,
    ) -> Callable[[Any], Any]:
        """A decorator that registers a function for `Transaction.call`.

        `effect` is "read", "compensated" or "buffered". A scope may name parameters in braces. A
        failed call is tried `retries` more times, first after about `backoff` seconds, if that is
        safe: it is a read, it takes an `idempotency_key`, or it raised one of the `harmless`
        errors, which mean that nothing happened.
        """
        effects = self._live().effects()
        self._engine.background.keep_settling(effects.abandoned)
        return effects.tools.registrar(effect, name, compensate, scopes, retries, backoff, harmless)

    def effects(self) -> list[Effect]:
        """The deliveries and compensations that are owed, from every process."""
        return self._live().effects().listing()

    def resume_effects(self) -> list[Effect]:
        """Make those that are pending or failed, with the tools registered here. Gives the rest."""
        return self._live().effects().resume()

    def resolve_effect(self, id: str, outcome: Outcome = "done") -> None:
        """Say what became of an unsettled call: it is "done", or you "drop" it, or "retry" it."""
        self._live().effects().resolve(id, outcome)

    # History

    def history(
        self, path: PathArg | None = None, *, limit: int | None = None, agent: str | None = None
    ) -> list[Receipt]:
        """The commits that changed something, or something at or below a path; newest first."""
        from shadowfs.revise import history

        limit = None if limit is None else values.count(limit, "limit")
        agent = None if agent is None else values.name(agent, "the agent's name")
        return history.receipts(self._live().store, path, limit, agent)

    def undo(
        self,
        id: str | None = None,
        *,
        to: str | None = None,
        agent: str = "default",
        merge: bool = False,
    ) -> Receipt:
        """Restore what a commit changed, as a new transaction. Later changes are a conflict.

        The id "last" means the newest commit that changed files, memory or a git branch. With
        `to` in place of an id, that one transaction takes back every commit after the one named.
        """
        from shadowfs.revise import history

        engine, named = self._live(), id if to is None else to
        if named is None or (id is not None and to is not None):
            raise InvalidValue('give a commit\'s id, or "last", or else to= the one to go back to')
        named = history.last(engine.store) if named == "last" else named
        if to is None:
            ending = engine.begin_undo(named, agent)
        else:
            ending = engine.begin_undo_to(named, agent, merge)
        with Transaction(ending) as txn:
            return txn.commit(merge=merge)

    def prune(
        self,
        id: str | None = None,
        *,
        older_than: float | None = None,
        keep: int | None = None,
        max_bytes: int | None = None,
        kept: bool = False,
    ) -> list[str]:
        """Delete old history, so that those commits can no longer be undone. Gives their ids.

        It deletes that of one id, or of every commit that is `older_than` so many seconds, beyond
        the newest `keep`, or beyond the newest `max_bytes`. `kept` removes kept work and displaced
        saves too. With no argument, it applies the retention policy now.
        """
        from shadowfs.core.upkeep import prune

        reaping.reap(self._live().store)
        if id is not None:
            if (older_than, keep, max_bytes) != (None, None, None):
                raise InvalidValue("prune takes an id or limits, not both")
            return prune.one(self._store, status.complete_id(self._store, id))
        limits = prune.Limits(
            None if older_than is None else values.seconds(older_than, "older_than", zero=True),
            None if keep is None else values.count(keep, "keep"),
            None if max_bytes is None else values.count(max_bytes, "max_bytes"),
        )
        if os.path.exists(self._store.layout.drafts):
            from shadowfs.drafts import retention

            retention.free_space(self._store.layout.root)
        return prune.beyond(self._store, limits, kept=kept)

    # Committed state

    def _reader(self) -> Reader:
        return committed_reader(self._live().store)

    def read_bytes(self, path: PathArg) -> bytes:
        return self._reader().read_bytes(path)

    def read_text(self, path: PathArg, encoding: str = "utf-8", errors: str = "strict") -> str:
        return self.read_bytes(path).decode(encoding, errors)

    def stat(self, path: PathArg, *, follow_symlinks: bool = True) -> os.stat_result:
        return self._reader().stat(path, follow=follow_symlinks)

    def scandir(self, path: PathArg = ".") -> list[DirEntry]:
        return self._reader().scandir(text_of(path))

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

    @overload
    def consume(  # type: ignore[overload-overlap]
        self,
        agent: str,
        handler: Callable[[Transaction, mail.Message], Awaitable[object]],
        *,
        attempts: int = 5,
        until_idle: float | None = None,
        **begin_args: Unpack[BeginArgs],
    ) -> Coroutine[Any, Any, int]: ...

    @overload
    def consume(
        self,
        agent: str,
        handler: Callable[[Transaction, mail.Message], object],
        *,
        attempts: int = 5,
        until_idle: float | None = None,
        **begin_args: Unpack[BeginArgs],
    ) -> int: ...

    def consume(
        self,
        agent: str,
        handler: Callable[[Transaction, mail.Message], object],
        *,
        attempts: int = 5,
        until_idle: float | None = None,
        **begin_args: Unpack[BeginArgs],
    ) -> int | Coroutine[Any, Any, int]:
        """Call `handler(txn, message)` in a transaction for each message. Await an async one.

        A message whose handler raises or dies comes back after a pause, and after `attempts` goes
        to the dead letters. It returns how many it has handled, once nothing has been due for
        `until_idle` seconds or the workspace is closed.
        """
        from shadowfs.control import consuming, retry

        consuming.require_handler(handler)
        consuming.require_options(begin_args)
        values.require_body(handler)
        if isinstance(scopes := begin_args.get("scopes"), Iterator):
            begin_args["scopes"] = list(scopes)
        consumer = consuming.Consumer(
            self._live(),
            partial(self.begin, agent, **begin_args),
            values.name(agent, "the agent's name"),
            values.count(attempts, "attempts", least=1),
            None if until_idle is None else values.seconds(until_idle, "until_idle", zero=True),
        )
        return (
            retry.awaiting(consumer.run, handler)
            if values.is_async(handler)
            else consumer.run(handler)
        )

    def dead_letters(self, agent: str = "default") -> list[mail.Message]:
        """The messages that `consume` gave up on, each with its `cause`."""
        from shadowfs_mailbox import queue

        source = documents.Committed(self._reader())
        return queue.dead_letters(source, values.name(agent, "the agent's name"))

    # Events and upkeep

    def events(self, since: Event | int | float | None = None) -> list[Event]:
        """The events from every process after an event, its id (int) or a Unix time (float)."""
        reaping.reap(self._live().store)
        if self._store.watcher is not None:
            self._store.watcher.publish()
        return events.after(self._store, since)

    def subscribe(self, callback: Callable[[Event], object]) -> Callable[[], None]:
        """Pass every later event to `callback`, in order. Returns a function that stops it."""
        if not callable(callback):
            raise InvalidValue(f"subscribe takes a function, not {callback!r}")
        return self._live().background.subscribe(callback)

    def check(self) -> list[str]:
        """The problems in `.shadowfs`. Empty when it is sound."""
        from shadowfs.core.upkeep import fsck

        return fsck.problems(self._live().store)


def engine_of(workspace: Workspace) -> Engine:
    """For the rest of shadowfs only: what stands behind a workspace that is not closed."""
    return workspace._live()  # noqa: SLF001


def _tell_drafts(engine: Engine, name: str | None) -> None:
    if os.path.exists(engine.store.layout.drafts):
        from shadowfs.drafts.folder import bring_up_to_date

        bring_up_to_date(engine, name)

"""One run of a command: build its layer, start it there, and stage what it wrote."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, TypeVar

from shadowfs import values
from shadowfs.confine.choices import Choices
from shadowfs.confine.launching import Launch as Launch
from shadowfs.confine.launching import Refused, confined, launch_after
from shadowfs.core.lifecycle.session import Session
from shadowfs.core.promotion.blobs import Role
from shadowfs.core.staging import stale_bytecode
from shadowfs.core.staging.shadow import Shadow
from shadowfs.errors import InvalidValue, ShadowError, TransactionClosed, WayOut
from shadowfs.fs import bytecode, lock, osfs, paths
from shadowfs.fs.fingerprint import DIR, lstat
from shadowfs.fs.generated import GENERATED
from shadowfs.git import running
from shadowfs.run import live, overlay
from shadowfs.run.layer import COPY, OVERLAY, Layer, signatures
from shadowfs.run.originals import Originals
from shadowfs.run.output import OutputStager
from shadowfs.run.taking import Taker
from shadowfs.run.unmounting import UnmountWatch

T = TypeVar("T")
Command = paths.PathArg | Sequence[paths.PathArg]
_MARKER = "SHADOWFS_RUN"  # Tells the command's descendants from other processes.


class CompletedRun(subprocess.CompletedProcess[T]):
    backend: str
    notes: list[str]


class _NoOverlay(Exception):
    """The command has not started, so another back end may still run it."""


def run(
    session: Session,
    argv: Command,
    backend: str,
    arguments: dict[str, Any],
    choices: Choices,
    launch: Launch = subprocess.run,
    announce: Callable[[str], None] = lambda note: None,
    *,
    stage: bool = True,
) -> CompletedRun[Any]:
    """`launch` stands in for `subprocess.run`. Without `stage`, the writes are thrown away."""
    values.choice(backend, "backend", ("auto", OVERLAY, COPY))
    if osfs.simulated():
        raise ShadowError("a real program cannot see the files of pyfakefs; use a real directory")
    if not isinstance(argv, str | bytes | os.PathLike | Sequence) or not argv:
        raise InvalidValue(f"give the command as a list such as ['make', 'all'], not {argv!r}")
    if forbidden := {"user", "group", "extra_groups"}.intersection(arguments):
        raise InvalidValue(f"run takes no {min(forbidden)}: the view is private to this user")
    root, notes, done = session.store.layout.root, list[str](), None

    def note(text: str | None) -> None:
        if text is not None and text not in notes:
            notes.append(text)
            announce(text)

    note(running.outside_repository(root, arguments.get("env") or os.environ))
    if backend != COPY:
        try:
            done = _Run(session, OVERLAY, choices, stage, note).run(argv, arguments, launch)
        except _NoOverlay as why:
            if backend == OVERLAY:
                raise ShadowError(f"no overlay, since {why}. The copy back end works.") from None
            from shadowfs.run import copying

            note(f"no overlay, since {why}: {copying.differs(choices.confine)}")
    done = done or _Run(session, COPY, choices, stage, note).run(argv, arguments, launch)
    done.notes = notes
    if done.returncode:  # Its errors are not seen here, so these are the likely causes.
        note(running.surrounding_repository(root))
        if done.backend == OVERLAY and re.search(r"\b(git\b.*\bmv|rename\w*|replace)\b", str(argv)):
            note(overlay.CANNOT_RENAME)
    return done


class _Run:
    """The run's folder is locked for as long as it lasts, which tells others that it is alive."""

    def __init__(
        self,
        session: Session,
        backend: str,
        choices: Choices,
        stage: bool,
        note: Callable[[str], None],
    ) -> None:
        self._session = session
        self._shadow = session.shadow
        self._root = session.store.layout.root
        self._reporter = session.store.reporter
        self._backend = backend
        self._choices = choices
        self._stage = stage
        self._note = note
        self._name = Role.RUN.new_name()
        self._folder = self._shadow.locate(self._name)
        self._fd: int | None = None
        self._is_unreachable = False  # No process is left that could write to the layer.
        self._since = time.monotonic()

    def run(self, argv: Command, arguments: dict[str, Any], launch: Launch) -> CompletedRun[Any]:
        layer = originals = None
        try:
            cwd = self._session.run_locked(lambda: self._open(arguments.get("cwd")))
            self._reporter.progress("making the command's view")
            built = self._session.run_locked(self._build)
            everything = self._stage and self._shadow.options.merge
            originals = Originals(self._session.store.tree, built, everything=everything)
            with self._confining(built, launch) as launch:
                if self._stage:
                    originals.copy_first()
                    layer = built
                self._reporter.progress("")  # The terminal is the command's now.
                with originals.copying_more() if self._stage else nullcontext():
                    done = self._launch(built, argv, {**arguments, "cwd": cwd}, launch)
                if not self._is_unreachable:
                    self._report_survivors()
        except _NoOverlay:
            layer = None
            raise
        finally:
            try:
                self._close(layer, originals)
            finally:
                self._reporter.progress("")
        ran = CompletedRun(argv, done.returncode, done.stdout, done.stderr)
        ran.backend = self._backend
        return ran

    def _confining(self, layer: Layer, launch: Launch) -> AbstractContextManager[Launch]:
        if not self._choices.are_strict:
            return nullcontext(launch)
        writable = {self._root: True}
        if self._backend == COPY:
            writable = {self._root: False, layer.locate(): True}
        return confined(
            launch, self._choices, writable if self._choices.confine else {}, self._note
        )

    def _report_survivors(self) -> None:
        from shadowfs.fs import processes

        if left := processes.started_with(f"{_MARKER}={self._name}", self._folder):
            named = ", ".join(f"{each.command[:60]} (process {each.pid})" for each in left[:5])
            self._note(
                f"still running: {named}. Whatever that writes in the workspace from now on is "
                "dropped. Run servers and other long work in a draft: shadowfs draft run NAME"
            )

    def _open(self, cwd: paths.PathArg | None) -> str:
        """Create and lock the run's folder. Return the working directory, relative to the root."""
        session = self._session
        if self._stage:
            session.require_unfrozen()
        path = session.view.resolve("." if cwd is None else cwd)
        if (node := session.view.get(path)) is None or node.kind != DIR:
            session.reader.names(path)  # Raises the usual error.
        osfs.mkdir(self._folder)
        self._fd = os.open(self._folder, os.O_RDONLY)
        lock.acquire(self._fd, lock.WAIT)
        if self._backend == OVERLAY:
            if why := overlay.obstacle(session.store.layout, self._folder):
                raise _NoOverlay(why)
        state = self._shadow.state
        self._shadow.update(state._replace(runs=[*state.runs, self._name]))
        return path

    def _build(self) -> Layer:
        view = self._session.view
        self._shadow.flush_handles()
        if self._shadow.options.serializable:
            self._session.reader.between_commits(self._read_everything)
        staged = view.staged()
        stale = stale_bytecode.to_expire(view, staged)
        sizes = live.files_in_use(view)
        if self._backend == OVERLAY:
            layer = overlay.build(view, self._folder, {**staged, **stale}, sizes)
        else:
            from shadowfs.run import copying

            layer = copying.build(view, self._folder, staged)
        for path in stale.keys() & layer.placed.keys():
            bytecode.expire(layer.locate(path))
        layer.keeps_settings = self._choices.are_strict
        layer.staged, layer.sizes = signatures(view, staged), sizes
        if self._stage:
            seen = layer.locate() if self._backend == COPY else view.tree.root
            running.remember_index(seen, self._folder)
            layer.save(view)
        return layer

    def _read_everything(self) -> None:
        """A command's reads cannot be observed, so record a read of all but generated paths."""
        view, pending = self._session.view, [""]
        while pending:
            with suppress(PermissionError):  # The command cannot read that either.
                node = view.get(path := pending.pop())
                self._session.reader.note(path, listing=node is not None and node.kind == DIR)
                if node is not None and node.kind == DIR:
                    names = set(view.names(path)) - GENERATED
                    pending += [paths.join(path, name) for name in names]

    def _launch(
        self, layer: Layer, argv: Command, arguments: dict[str, Any], launch: Launch
    ) -> subprocess.CompletedProcess[Any]:
        given = arguments.get("env")
        pairs = (os.environ if given is None else given).items()
        env = {os.fsdecode(name): os.fsdecode(value) for name, value in pairs}
        env.update(running.environment(env))
        env[_MARKER] = self._name
        env.pop("SHADOWFS_TXN", None)  # That transaction cannot be seen from inside.
        cwd = self._session.store.tree.full(arguments["cwd"])
        if self._backend == OVERLAY:
            arguments = {**arguments, "cwd": None, "env": {**env, "PWD": cwd}}
            watch = UnmountWatch()
            try:
                enter = overlay.child_setup(layer, self._root, cwd, watch)
                return launch_after(enter, launch, argv, arguments)
            except Refused as why:
                raise _NoOverlay(why) from None
            finally:
                self._is_unreachable = watch.finish()
        from shadowfs.run import copying

        cwd = layer.locate(arguments["cwd"])
        # A repository that contains the workspace is not in the copy, and must not be found.
        env.update(PWD=cwd, GIT_CEILING_DIRECTORIES=os.path.dirname(layer.locate()))
        if isinstance(argv, str | bytes | os.PathLike):
            argv = [argv]
        argv = [copying.translate(layer, self._root, os.fsdecode(each)) for each in argv]
        return launch(argv, **{**arguments, "cwd": cwd, "env": env})

    def _close(self, layer: Layer | None, originals: Originals | None) -> None:
        """If the staging fails, the folder stays, and the transaction ends with its work kept."""
        if self._fd is None:
            return
        session, shadow = self._session, self._shadow

        def leave() -> None:
            if layer is not None:
                taker = Taker(session.view, layer, is_unreachable=self._is_unreachable)
                OutputStager(session.view, layer, taker, originals).stage()
                shadow.save(1)
            else:
                with suppress(OSError):  # First, since it may be what has filled the disk.
                    osfs.remove_tree(self._folder)
            state = shadow.state
            runs = [name for name in state.runs if name != self._name]
            deadline = state.deadline and state.deadline + time.monotonic() - self._since
            shadow.update(state._replace(runs=runs, deadline=deadline))

        try:
            session.run_locked(leave)
        except OSError as error:
            if layer is None:
                raise
            text = f"what the command wrote could not be staged, and is kept: {error}"
            raise ShadowError(text, way_out=WayOut.REOPEN, txn_id=shadow.id) from error
        except TransactionClosed:
            if layer is not None:
                raise
        finally:
            lock.release(self._fd)
        with suppress(OSError):  # A child that is still running may be adding to it.
            osfs.remove_tree(self._folder)


def stage_leftovers(kept: Shadow, session: Session) -> None:
    """Stage, in a reopened transaction, the writes of the commands that were cut off."""
    for name in kept.state.runs:
        if lock.is_locked(folder := kept.locate(name)):
            raise ShadowError(f"a command of transaction {kept.id} is still running; let it end")
        if lstat(folder) and (layer := Layer.load(folder)) is not None:
            session.view.refresh()
            taker = Taker(session.view, layer, is_unreachable=False)
            OutputStager(session.view, layer, taker).stage()
            session.shadow.save(1)

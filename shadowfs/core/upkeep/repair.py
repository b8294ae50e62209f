"""The way out of a damaged `.shadowfs`. What it cannot read is saved in `damaged`."""

import os
import time
from collections.abc import Iterator

from shadowfs.core.lifecycle import reaping
from shadowfs.core.store import folders, lower_layer, records, recovery
from shadowfs.core.store.journal import LastCommit
from shadowfs.core.store.layout import FOLDERS, segment_header
from shadowfs.core.store.store import Store
from shadowfs.core.store.unfinished import is_unfinished
from shadowfs.core.upkeep import fsck, retention
from shadowfs.errors import RecoveryError
from shadowfs.fs import osfs
from shadowfs.fs.paths import STATE_DIR

_MAX_GAP = 64 << 20


def repair(store: Store) -> list[str]:
    """Returns what was done, in words."""
    layout, done = store.layout, []
    try:
        sound = layout.has_format()
    except RecoveryError:
        if not os.path.isfile(layout.format):
            raise
        sound = False
    if not sound and os.path.isdir(layout.state):
        for folder in FOLDERS:
            osfs.make_dirs(f"{layout.state}/{folder}")
        layout.write_format()
        done.append(f"wrote {STATE_DIR}/format again")
    layout.ensure()
    lower_layer.lift(layout)
    return done + store.locked(lambda: list(_Repair(store).run()), recover=False)


class _Repair:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._layout = store.layout
        self._aside = f"{store.layout.state}/damaged/{time.time_ns()}"

    def run(self) -> Iterator[str]:
        yield from self._mend_segments()
        yield from self._restore_last_commit()
        yield from self._recover()
        yield from self._hold_strays()
        for path in list(fsck.damaged_documents(self._layout)):
            saved = self._save(full := f"{self._layout.root}/{path}")
            osfs.unlink(full)
            yield f"moved {path}, which is unreadable, to {saved}"

    def _save(self, path: str) -> str:
        osfs.make_dirs(self._aside)
        name = os.path.relpath(path, self._layout.state).replace("/", "-")
        osfs.write_atomically(saved := f"{self._aside}/{name}", osfs.read(path))
        osfs.flush([os.path.dirname(self._aside), self._layout.state])
        return os.path.relpath(saved, self._layout.root)

    def _mend_segments(self) -> Iterator[str]:
        """Blank the unreadable lines in place, so that every other record keeps its position."""
        found = fsck.segments(self._store)
        if self._layout.journal not in found:
            osfs.write_atomically(self._layout.journal, b"")
            found.append(self._layout.journal)
        bases: list[int] = []
        end = 0
        for path in found:
            data = osfs.read(path)
            header = records.decode(data.partition(b"\n")[0] + b"\n") or {}
            name = os.path.basename(path)
            bases.append(int(name) if name.isdigit() else header.get("position", end))
            end = bases[-1] + len(data)
        for path, base, following in zip(found, bases, [*bases[1:], None], strict=True):
            data = osfs.read(path)
            mended = _mended(data, base, None if following is None else following - base)
            if mended != data:
                yield f"mended {os.path.basename(path)}; the damaged copy is {self._save(path)}"
                osfs.write_atomically(path, mended)

    def _restore_last_commit(self) -> Iterator[str]:
        journal = self._store.journal
        if (last := journal.last_commit()) is None:
            return
        tail = journal.tail()
        present = any(record.get("steps") for record in journal.about(last.txn_id, 0, tail.end))
        if last.end <= tail.end and (present or last.end <= tail.base):
            return
        line = b"".join(records.lines(osfs.read(self._layout.last_commit))[1:2])
        record = records.decode(line)
        unfinished = is_unfinished(self._layout, last.txn_id)
        if record is not None and record["id"] == last.txn_id:
            if not present:
                journal.append(record, flush=lambda: None)
                yield f"restored the record of commit {last.txn_id} from its second copy"
            self._realign(last, line)
            return
        self._save(self._layout.last_commit)
        journal.write_last_commit(LastCommit(last.txn_id, 0, 0, 0), b"")
        if unfinished:
            warning = (
                f"commit {last.txn_id} was interrupted and both copies of its record are lost, so "
                f"it may be applied in part. Its old and new files are in "
                f"{STATE_DIR}/kept/{last.txn_id}"
            )
            folders.hold(folder := self._layout.folder("open", last.txn_id), [warning])
            osfs.replace(folder, self._layout.folder("kept", last.txn_id))
            yield warning

    def _realign(self, last: LastCommit, line: bytes) -> None:
        """Put blanks for the bytes lost before the last commit: messages sort by position."""
        journal = self._store.journal
        tail, data = journal.tail(), osfs.read(self._layout.journal)
        if (at := data.rfind(line)) < 0:
            return
        if 0 < (gap := last.start - tail.base - at) <= _MAX_GAP:
            osfs.write_atomically(self._layout.journal, data[:at] + _blank(gap) + data[at:])
            at += gap
        start = tail.base + at
        journal.write_last_commit(last._replace(start=start, end=start + len(line)), line)

    def _recover(self) -> Iterator[str]:
        store = self._store
        try:
            yield from recovery.recover(self._layout, store.journal, store.tree)
        except RecoveryError as error:
            txn_id = store.journal.tail().txn_id
            if not isinstance(error.__cause__, OSError) or txn_id is None:
                raise
            if is_unfinished(self._layout, txn_id):
                folder = self._layout.folder("open", txn_id)
                osfs.replace(folder, self._layout.folder("aborting", txn_id))
            yield from recovery.recover(self._layout, store.journal, store.tree)
        reaping.reap(store)

    def _hold_strays(self) -> Iterator[str]:
        """Whatever `check` would still report is held, and stays until it is pruned."""
        store, layout = self._store, self._layout
        found = store.journal.read(0, store.position())
        commits = {record["id"]: record for _, record in found if record.get("steps")}
        for txn_id in layout.ids("history"):
            folder = layout.folder("history", txn_id)
            if txn_id in commits:
                notes = retention.displaced(store, commits[txn_id])
            else:
                notes = [f"the record of commit {txn_id} is lost; its before-images are kept"]
            notes = [note for note in notes if note not in folders.held_for(folder)]
            folders.hold(folder, notes)
            yield from notes
        for place in ("open", "kept"):
            for txn_id in layout.ids(place):
                folder = layout.folder(place, txn_id)
                if not folders.held_for(folder) and (note := fsck.shadow_problem(txn_id, folder)):
                    folders.hold(folder, [note])
                    if place == "open":
                        reaping.set_aside(store, txn_id)
                    yield f"{note}; the rest is in {STATE_DIR}/kept/{txn_id}"


def _mended(data: bytes, base: int, length: int | None) -> bytes:
    lines = [line if records.decode(line) else _blank(len(line)) for line in records.lines(data)]
    if not lines or records.decode(lines[0]) is None:
        # A header that is too long for the hole costs the next lines too.
        header, hole = segment_header(base), 0
        while lines and hole < len(header):
            hole += len(lines.pop(0))
        lines[:0] = [header, _blank(hole - len(header))]
    mended = b"".join(lines)
    if length is None:
        return mended.rstrip(b" \n") + b"\n"
    return mended + _blank(length - len(mended))


def _blank(length: int) -> bytes:
    return b" " * (length - 1) + b"\n" if length > 0 else b""

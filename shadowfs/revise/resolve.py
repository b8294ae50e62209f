"""Resolving one conflict for one side, and unstaging one path."""

from collections.abc import Iterator
from contextlib import contextmanager

from shadowfs import resources
from shadowfs.core.lifecycle.session import Session
from shadowfs.core.promotion.blobs import Role
from shadowfs.core.staging import conflicts, versions
from shadowfs.core.staging.entries import GONE, Node
from shadowfs.core.staging.read import committed_reader
from shadowfs.core.staging.shadow import Shadow
from shadowfs.core.staging.view import REMOVED
from shadowfs.core.staging.write import new_directory
from shadowfs.errors import InvalidValue, ShadowError, WayOut
from shadowfs.fs import fingerprint, osfs, paths
from shadowfs.fs.fingerprint import DIR, FILE, SPECIAL
from shadowfs.fs.tree import TreeScan


@contextmanager
def revert_on_error(shadow: Shadow) -> Iterator[None]:
    """Revert new bases too: one that stayed under unmerged work would hide the conflict."""
    start = shadow.unsaved_count()
    try:
        yield
    except BaseException:
        shadow.revert(start)
        raise


def note_conflicts(shadow: Shadow, check: conflicts.ConflictCheck) -> None:
    """Remember which versions of the other side the caller is being shown."""
    shown = {p: fingerprint.version(check.seen[p].state) for p in check.found if p in check.seen}
    shadow.update(shadow.state._replace(shown_conflicts=shown))


def _path_for(session: Session, given: object) -> str:
    """The workspace path for a path or resource name that the caller gave."""
    text, shadow, staged = paths.text_of(given), session.shadow, session.view.staged()
    if text not in shadow.bases:
        # The longest is the key's own file; its directories may carry the same label.
        named = [p for p, base in shadow.bases.items() if resources.of_path(p, base.label) == text]
        if named:
            return max(named, key=len)
        if named_path := resources.path_of(text):  # A conflict can name an untouched parent.
            given = text = named_path
    try:
        path = session.view.resolve(given, follow=False)
        return path if path in staged or path in shadow.bases else session.view.resolve(given)
    except NotADirectoryError:
        # It may be below a directory that has become a file.
        if any(paths.within(path, text) for path in shadow.bases):
            return text
        raise


def resolve(session: Session, given: object, *, ours: bool) -> None:
    def take_side() -> None:
        path, found = _path_for(session, given), conflicts.check_now(session.view).found
        above = [each for each in paths.ancestors(path) if each in found]
        if path not in found and not (above and path in session.view.staged()):
            names = ", ".join(conflict.resource for conflict in found.values()) or "none"
            raise InvalidValue(f"{paths.text_of(given)} is not in conflict; the conflicts: {names}")
        session.shadow.set("expected", path, None)
        if ours:
            _keep_ours(session, path)
            base, shown = session.shadow.bases[path], session.shadow.state.shown_conflicts
            if shown.get(path) not in (None, fingerprint.version(base.state)):
                raise ShadowError(
                    f"{resources.of_path(path, base.label)} has changed again since its conflict "
                    "was found, and ours would replace that change too. Rebase, look at theirs, "
                    "and resolve again."
                )
        else:
            dropped = _unstage(session, path, alone=_only_mode(session, path))
            for each in sorted(dropped | {path}, reverse=True):
                session.view.take_again(each)
            _reset_copies(session, dropped)

    with revert_on_error(session.shadow):
        session.reader.between_commits(take_side)


def _only_mode(session: Session, path: str) -> bool:
    """Whether a directory stays one, so that its mode can go without the work inside it."""
    node = session.view.staged().get(path)
    return node is not None and node.kind == DIR and TreeScan(session.store.tree).is_dir(path)


def _backed_by(staged: dict[str, Node], origins: set[str]) -> list[str]:
    """The staged files that take their content from `origins`, as after a rename or chmod."""
    return [p for p, n in staged.items() if n.kind != DIR and not n.blob and n.origin in origins]


def _copy_content(session: Session, path: str) -> bool:
    """Give a renamed or chmodded file its own copy of its content. False if that is lost."""
    view, shadow = session.view, session.shadow
    if (node := shadow.nodes.get(path)) is None or node.kind != FILE or node.origin is None:
        return node is None or node.kind != SPECIAL
    state, full = shadow.bases[node.origin].state, shadow.locate(blob := Role.STAGED.new_name())
    if (data := versions.ours(view, path)) is not None:
        osfs.write_new(full, data)
    elif state and state.same_content(TreeScan(view.tree).fingerprint(node.origin).state):
        osfs.duplicate(view.content(node), full)
    if state is None or not state.same_content(fingerprint.of(full).state):
        return False
    shadow.set("nodes", path, node._replace(blob=blob))
    return True


def _keep_ours(session: Session, path: str) -> None:
    view, shadow, scan = session.view, session.shadow, TreeScan(session.store.tree)
    staged = view.staged()
    node = staged.get(path)
    now = scan.lstat(path)
    # A rename or a chmod carries their edits along, unless they left no file to carry.
    for each in _backed_by(staged, {path}):
        if now is None or fingerprint.kind_of(now) != staged[each].kind:
            if not _copy_content(session, each):
                cause = f"only the name or mode of {each} is staged, and its content is gone"
                raise InvalidValue(f"{cause}; take theirs")
    view.take_again(path)
    if node is not None and node.kind != DIR and scan.is_dir(path):
        for below, _ in list(committed_reader(session.store).view.walk(path)):
            view.take_again(below)
            view.pin_listing(below)
            if below != path:
                shadow.set("nodes", below, REMOVED)
    holds_work = any(n.kind != GONE and paths.within(p, path) for p, n in staged.items())
    for directory in [path] * (node is None) + list(paths.ancestors(path)) if holds_work else ():
        if directory not in staged and not scan.is_dir(directory):
            view.take_again(directory)
            shadow.set("nodes", directory, new_directory())


def discard(session: Session, *given: object) -> None:
    shadow = session.shadow

    def unstage() -> None:
        calls, found = {resources.CALL + key: key for key in shadow.calls}, {}
        for text in dict.fromkeys(map(paths.text_of, given)):
            if text in shadow.posts:
                shadow.set("posts", text, None)
            elif text in calls:
                shadow.set("calls", calls[text], None)
            else:
                found[text] = path = _path_for(session, text)
                if not any(paths.within(each, path) for each in session.view.staged()):
                    cause = f"nothing is staged at {text}"
                    raise InvalidValue(cause, way_out=WayOut.LIST_STAGED, txn_id=shadow.id)
        # Only once every name is known to be good, since a real path cannot be reverted.
        for text, path in found.items():
            _discard(session, path, text == resources.of_path(path) and _only_mode(session, path))

    with revert_on_error(shadow):
        session.reader.between_commits(unstage)


def _discard(session: Session, path: str, alone: bool) -> None:
    view, shadow = session.view, session.shadow
    dropped = _unstage(session, path, alone=alone)
    # The bases stay, since what is staged there later may still come from an earlier read.
    for each in filter(view.real_paths.covers, dropped):
        if TreeScan(view.tree).fingerprint(each).state != shadow.bases[each].state:
            view.take_again(each)
            shadow.set("bases", each, shadow.bases[each]._replace(stale=True, read=False))
    _reset_copies(session, dropped)


def _unstage(session: Session, top: str, *, alone: bool) -> set[str]:
    """Unstage `top`, and unless `alone` all below it. Return the paths that were unstaged."""
    view, shadow = session.view, session.shadow
    staged = view.staged()
    internal = paths.is_internal(top)
    below = {p for p in staged if paths.within(p, top) and paths.is_internal(p) == internal}
    dropped = {top} if alone else below
    # Dropping the new name of a renamed file must not leave its old name deleted.
    origins = {staged[path].origin for path in dropped}
    dropped |= {path for path in origins if path and staged.get(path, ()) == REMOVED}
    for path in list(dropped):
        if TreeScan(view.tree).lstat(path) is not None:
            above = paths.ancestors(path)
            dropped |= {each for each in above if each in staged and staged[each].kind != DIR}
    for directory in paths.ancestors(top):
        node = staged.get(directory)
        inside = {p for p, n in staged.items() if paths.parent(p) == directory and n.kind != GONE}
        if node and node.inherits and shadow.bases[directory].state is None and inside <= dropped:
            dropped.add(directory)  # It was made only to hold what is dropped.
    # Nothing checks an unstaged path at commit, so nothing may go on relying on its content.
    for path in _backed_by(staged, dropped):
        if path not in dropped and not _copy_content(session, path):
            dropped.add(path)
    for path in dropped:
        shadow.set("nodes", path, None)
    return dropped


def _reset_copies(session: Session, dropped: set[str]) -> None:
    """Make what `txn.path()` handed out show the real files again."""
    view, shadow = session.view, session.shadow
    for path in sorted(dropped):
        if not shadow.exposed or paths.is_internal(path):
            continue
        committed = committed_reader(session.store).view
        real = committed.get(path) if view.real_paths.covers(path) else None
        if real is not None and real.kind != SPECIAL:
            content = committed.content(real) if real.kind == FILE else None
            view.real_paths.place(path, real, content, share=False)
        elif view.real_paths.get(path) is not None:
            view.real_paths.place(path, REMOVED, None, share=False)
        copied = real is not None and real.kind != SPECIAL
        shadow.set("bases", path, shadow.bases[path]._replace(copied_out=copied))

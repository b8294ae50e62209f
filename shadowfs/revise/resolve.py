"""Resolving one conflict for one side, and unstaging one path."""

from __future__ import annotations

from shadowfs import resources
from shadowfs.core.lifecycle.session import Session
from shadowfs.core.promotion.blobs import Role
from shadowfs.core.staging import conflicts, versions
from shadowfs.core.staging.entries import GONE, Node
from shadowfs.core.staging.read import committed_reader
from shadowfs.core.staging.view import REMOVED
from shadowfs.core.staging.write import new_directory
from shadowfs.errors import InvalidValue, WayOut
from shadowfs.fs import fingerprint, osfs, paths
from shadowfs.fs.fingerprint import DIR, FILE, SPECIAL
from shadowfs.fs.tree import TreeScan
from shadowfs.revise import bases


def _named(session: Session, given: object) -> str:
    """The path behind a caller's path or resource."""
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
        path, found = _named(session, given), conflicts.check_now(session.view).found
        above = [each for each in paths.ancestors(path) if each in found]
        if path not in found and not (above and path in session.view.staged()):
            names = ", ".join(conflict.resource for conflict in found.values()) or "none"
            raise InvalidValue(f"{paths.text_of(given)} is not in conflict; the conflicts: {names}")
        session.shadow.set("expected", path, None)
        if ours:
            _keep_ours(session, path)
            bases.require_as_shown(session.shadow, path)
        else:
            dropped = _unstage(session, path, alone=_only_mode(session, path))
            for each in sorted(dropped | {path}, reverse=True):
                session.view.take_again(each)
            _reset_copies(session, dropped)

    with bases.only_with_the_work(session.shadow):
        session.reader.between_commits(take_side)


def _only_mode(session: Session, path: str) -> bool:
    """Whether a directory stays one, so that its mode can go without the work inside it."""
    node = session.view.staged().get(path)
    return node is not None and node.kind == DIR and TreeScan(session.store.tree).is_dir(path)


def _borrowers(staged: dict[str, Node], origins: set[str]) -> list[str]:
    """The files whose content is still that of a real file, as after a rename or a chmod."""
    return [p for p, n in staged.items() if n.kind != DIR and not n.blob and n.origin in origins]


def _take_content(session: Session, path: str) -> bool:
    """Give such a file its own copy of the content that it was staged with, if that is known."""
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
    for each in _borrowers(staged, {path}):
        if now is None or fingerprint.kind_of(now) != staged[each].kind:
            if not _take_content(session, each):
                raise InvalidValue(
                    f"only the name or mode of {each} is staged, and its content is gone; "
                    "take theirs"
                )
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
    with bases.only_with_the_work(session.shadow):
        for each in given:
            _discard(session, each)


def _discard(session: Session, given: object) -> None:
    if (text := paths.text_of(given)) in session.shadow.posts:
        session.shadow.set("posts", text, None)
        return
    if key := next((key for key in session.shadow.calls if resources.CALL + key == text), None):
        session.shadow.set("calls", key, None)
        return

    def unstage() -> None:
        path = _named(session, given)
        if not any(paths.within(each, path) for each in session.view.staged()):
            advice = WayOut.LIST_STAGED
            raise InvalidValue(
                f"nothing is staged at {text}", way_out=advice, txn_id=session.shadow.id
            )
        alone = text == resources.of_path(path) and _only_mode(session, path)
        dropped = _unstage(session, path, alone=alone)
        # The bases stay, since what is staged there later may still come from an earlier read.
        for each in filter(session.view.real_paths.covers, dropped):
            first = session.shadow.bases[each]
            if TreeScan(session.store.tree).fingerprint(each).state != first.state:
                session.view.take_again(each)
                now = session.shadow.bases[each]
                session.shadow.set("bases", each, now._replace(stale=True, read=False))
        _reset_copies(session, dropped)

    session.reader.between_commits(unstage)


def _unstage(session: Session, top: str, *, alone: bool) -> set[str]:
    """Gives the paths that it unstaged."""
    view, shadow = session.view, session.shadow
    staged = view.staged()
    dropped = {
        path
        for path in staged
        if paths.within(path, top) and paths.is_internal(path) == paths.is_internal(top)
    }
    if alone:
        dropped = {top}
    # Dropping the new name of a renamed file must not leave its old name deleted.
    origins = {staged[path].origin for path in dropped}
    dropped |= {path for path in origins if path and staged.get(path, ()) == REMOVED}
    for path in list(dropped):
        if TreeScan(view.tree).lstat(path) is not None:
            above = paths.ancestors(path)
            dropped |= {each for each in above if each in staged and staged[each].kind != DIR}
    for directory in paths.ancestors(top):
        node = staged.get(directory)
        inside = {
            path
            for path, each in staged.items()
            if paths.parent(path) == directory and each.kind != GONE
        }
        if node and node.inherits and shadow.bases[directory].state is None and inside <= dropped:
            dropped.add(directory)  # It was made only to hold what is dropped.
    # Nothing checks an unstaged path at commit, so nothing may go on relying on its content.
    for path in _borrowers(staged, dropped):
        if path not in dropped and not _take_content(session, path):
            dropped.add(path)
    for path in dropped:
        shadow.set("nodes", path, None)
    return dropped


def _reset_copies(session: Session, dropped: set[str]) -> None:
    for path in sorted(dropped):
        _reset_copy(session, path)


def _reset_copy(session: Session, path: str) -> None:
    """Make what `txn.path()` handed out show the real file again."""
    view, shadow = session.view, session.shadow
    if not shadow.exposed or paths.is_internal(path):
        return
    committed = committed_reader(session.store).view
    real = committed.get(path) if view.real_paths.covers(path) else None
    if real is None or real.kind == SPECIAL:
        if view.real_paths.get(path) is not None:
            view.real_paths.place(path, REMOVED, None, share=False)
    else:
        content = committed.content(real) if real.kind == FILE else None
        view.real_paths.place(path, real, content, share=False)
    copied = real is not None and real.kind != SPECIAL
    shadow.set("bases", path, shadow.bases[path]._replace(copied_out=copied))

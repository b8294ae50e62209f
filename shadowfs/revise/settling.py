"""Settling one conflict for one side, and unstaging one path."""

from __future__ import annotations

from shadowfs.core import documents, paths, plan
from shadowfs.core.errors import InvalidValue
from shadowfs.core.fingerprint import DIR, FILE, SPECIAL
from shadowfs.core.session import Session
from shadowfs.core.staged import GONE
from shadowfs.core.staging import new_directory
from shadowfs.core.tree import Survey
from shadowfs.core.view import REMOVED


def _named(session: Session, given: object) -> str:
    """The path behind a caller's path or resource."""
    text, shadow, staged = paths.text_of(given), session.shadow, session.view.staged()
    if text not in shadow.bases:
        # The longest is the key's own file; its directories may carry the same label.
        named = [p for p, base in shadow.bases.items() if plan.resource_of(p, base.label) == text]
        if named:
            return max(named, key=len)
    try:
        path = session.view.resolve(given, follow=False)
        return path if path in staged or path in shadow.bases else session.view.resolve(given)
    except NotADirectoryError:
        if text in shadow.bases:  # It is below a directory that has become a file.
            return text
        raise


def resolve(session: Session, given: object, *, ours: bool) -> None:
    def settle() -> None:
        path, found = _named(session, given), session.check().found
        above = [each for each in paths.ancestors(path) if each in found]
        if path not in found and not (above and path in session.view.staged()):
            names = ", ".join(conflict.resource for conflict in found.values()) or "none"
            raise InvalidValue(f"{paths.text_of(given)} is not in conflict; the conflicts: {names}")
        session.shadow.set("expected", path, None)
        if ours:
            _keep_ours(session, path)
        else:
            _unstage(session, path)

    session.reader.between_commits(settle)


def _keep_ours(session: Session, path: str) -> None:
    view, shadow, survey = session.view, session.shadow, Survey(session.store.tree)
    staged = view.staged()
    node = staged.get(path)
    if node and node.kind == FILE and node.blob is None and survey.lstat(node.origin or "") is None:
        raise InvalidValue(f"nothing of {path} is staged but its name or mode; take theirs")
    view.take_again(path)
    if node is not None and node.kind != DIR and survey.is_dir(path):
        for below, _ in list(documents.committed_reader(session.store).view.walk(path)):
            view.take_again(below)
            view.pin_listing(below)
            if below != path:
                shadow.set("nodes", below, REMOVED)
    holds_work = any(n.kind != GONE and paths.within(p, path) for p, n in staged.items())
    for directory in [path] * (node is None) + list(paths.ancestors(path)) if holds_work else ():
        if directory not in staged and not survey.is_dir(directory):
            view.take_again(directory)
            shadow.set("nodes", directory, new_directory())


def discard(session: Session, given: object) -> None:
    if (text := paths.text_of(given)) in session.shadow.posts:
        session.shadow.set("posts", text, None)
        return

    def unstage() -> None:
        path = _named(session, given)
        if not any(paths.within(each, path) for each in session.view.staged()):
            raise InvalidValue(f"nothing is staged at {text}; `shadowfs status` shows what is")
        _unstage(session, path)

    session.reader.between_commits(unstage)


def _unstage(session: Session, top: str) -> None:
    view, shadow = session.view, session.shadow
    staged = view.staged()
    dropped = {
        path
        for path in staged
        if paths.within(path, top) and paths.is_internal(path) == paths.is_internal(top)
    }
    # Dropping the new name of a renamed file must not leave its old name deleted.
    origins = {staged[path].origin for path in dropped}
    dropped |= {path for path in origins if path and staged.get(path, ()) == REMOVED}
    for path in list(dropped):
        if Survey(view.tree).lstat(path) is not None:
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
    for path in sorted(dropped | {top}, reverse=True):
        shadow.set("nodes", path, None)
        view.take_again(path)
    for path in sorted(dropped):
        _reset_copy(session, path)


def _reset_copy(session: Session, path: str) -> None:
    """Make what `txn.path()` handed out show the real file again."""
    view, shadow = session.view, session.shadow
    if not shadow.exposed or paths.is_internal(path):
        return
    committed = documents.committed_reader(session.store).view
    real = committed.get(path) if view.exposure.covers(path) else None
    if real is None or real.kind == SPECIAL:
        if view.exposure.get(path) is not None:
            view.exposure.place(path, REMOVED, None, share=False)
    else:
        content = committed.content(real) if real.kind == FILE else None
        view.exposure.place(path, real, content, share=False)
    copied = real is not None and real.kind != SPECIAL
    shadow.set("bases", path, shadow.bases[path]._replace(copied_out=copied))

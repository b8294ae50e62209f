"""Copying part of the view out as real files, for `txn.path()`."""

import os
from contextlib import suppress

from shadowfs.core.staging import ignore_rules, in_use, stale_bytecode
from shadowfs.core.staging.entries import UNSEEN, Node
from shadowfs.core.staging.read import special
from shadowfs.core.staging.write import Stager
from shadowfs.errors import PathError
from shadowfs.fs import databases, fingerprint, metadata, osfs, paths
from shadowfs.fs.fingerprint import DIR, FILE, LINK, SPECIAL

_COMPANIONS, _COMPANION_BYTES = 16, 8 << 20
_COPIES = 3  # A file that is never still ends in a conflict.


class CopyOut:
    def __init__(self, stager: Stager) -> None:
        self._stager = stager
        self._view = stager.view
        self._shadow = stager.view.shadow
        self._real_paths = stager.view.real_paths
        self._made: list[str] = []

    def expose(self, given: object) -> str:
        """Give a path, and all below it, real files in the shadow directory."""
        try:
            path = self._stager.reader.between_commits(lambda: self._expose(given), self._undo)
            self._shadow.save()
        except BaseException:
            self._undo()
            raise
        return self._real_paths.locate(path)

    def _undo(self) -> None:
        while self._made:
            osfs.remove_tree(self._made.pop())

    def _expose(self, given: object) -> str:
        stager = self._stager
        if (node := self._view.get(path := stager.locate(given))) is None:
            stager.require_entry(path)
            stager.make_parents(path)
        elif node.kind == SPECIAL:
            raise special(path)
        self._shadow.flush_handles()
        links = self._copy_out(path)
        for companion in (*in_use.database_files(self._view, path), *self._companions(path)):
            self._copy_out(companion)
        while links:
            # What a link leads to is copied too, or a program would find it missing.
            with suppress(PathError, NotADirectoryError, PermissionError):
                for target in self._targets(links.pop()):
                    links += self._copy_out(target)
        return path

    def _companions(self, path: str) -> list[str]:
        """The files named after this one, as `app.log` and `app.cfg.bak` are after `app.cfg`."""
        view, (directory, _, name) = self._view, path.rpartition("/")
        # A serializable transaction would come to depend on files that it never asked for.
        if self._real_paths.covers(directory) or self._shadow.options.serializable:
            return []
        if (stems := self._real_paths.stems.get(directory)) is None:
            stems = self._real_paths.stems[directory] = {}
            with suppress(PermissionError):
                for each in view.tree.names(directory):
                    stems.setdefault(_stem(each), []).append(each)
        wanted = (name, _stem(name))
        names = {each for stem in wanted for each in stems.get(stem, ())[:_COMPANIONS]}
        staged = self._shadow.staged_in.get(directory, ())
        names.update(each for each in staged if each.startswith(wanted) and _stem(each) in wanted)
        found = (paths.join(directory, each) for each in sorted(names)[:_COMPANIONS])
        return [each for each in found if self._is_easy_to_copy(each)]

    def _is_easy_to_copy(self, path: str) -> bool:
        view = self._view
        if self._real_paths.covers(path) or self._real_paths.get(path) is not None:
            return False
        if (node := view.get(path)) is None or node.kind != FILE:
            return False
        if in_use.database_files(view, path):
            return False
        readable = os.access(content := view.content(node), os.R_OK, effective_ids=True)
        return readable and os.lstat(content).st_size <= _COMPANION_BYTES

    def _targets(self, link: str) -> list[str]:
        try:
            target = self._view.resolve(link)
        except OSError:
            return []
        reachable = self._view.get(paths.parent(target)) is not None
        return [*self._view.followed, *([target] if reachable else [])]

    def _copy_out(self, top: str) -> list[str]:
        """Returns the symlinks that it copied."""
        view, real_paths = self._view, self._real_paths
        if real_paths.covers(top):
            self._scaffold(top)  # A rename or a deletion of a directory above it took that away.
            return []
        found = [(path, node) for path, node in view.walk(top) if not real_paths.covers(path)]
        # What a program has put there already keeps its base, and so its conflict.
        for path, _ in found:
            view.note_unseen(path)
        self._take_bases(top, found)
        self._scaffold(top)
        if not top:
            ignore_rules.add(view, "")
        for path, node in found:
            if node.kind != SPECIAL and real_paths.get(path) is None:
                self._made.append(real_paths.locate(path))
                opened = node._replace(mode=node.mode | 0o700) if node.kind == DIR else node
                content = view.content(node) if node.kind == FILE else None
                live = node.blob is not None and self._shadow.has_writer(node.blob)
                real_paths.place(path, opened, content, share=live)
                if content and node.blob is None and path not in self._shadow.nodes:
                    self._match_base(path, node, content)
        for path, node in reversed(found):
            if node.kind == DIR:
                self._hand_down(path, node)
                real_paths.place(path, node, None, share=False)
        self._shadow.set("exposed", top, True)
        stale_bytecode.expire_in_real_paths(view, (p for p, _ in found if p in self._shadow.nodes))
        return [path for path, node in found if node.kind == LINK]

    def _match_base(self, path: str, node: Node, content: str) -> None:
        """Copy a file again if it was written since its base was taken, as a server's log is.

        Otherwise the difference between the two would pass for the transaction's own change.
        """
        for _ in range(_COPIES):
            info = fingerprint.lstat(content)
            if info is None or fingerprint.kind_of(info) != FILE:
                return
            seen = self._shadow.bases[path].seen
            if path.endswith(databases.SHARED_MEMORY):  # Writes to a mapping need not move mtime.
                if fingerprint.of(self._real_paths.locate(path)).state == seen.state:
                    return
            elif seen.still(info):
                return
            base = self._view.touch_content(path, latest=True)
            self._shadow.set("bases", path, base._replace(copied_out=True))
            self._real_paths.place(path, node, content, share=False)

    def _scaffold(self, top: str) -> None:
        for above in reversed(list(paths.ancestors(top))):
            if not os.path.lexists(scaffold := self._real_paths.locate(above)):
                self._made.append(scaffold)
                osfs.mkdir(scaffold, 0o777)
                self._hand_down(above, self._view.get(above))
                ignore_rules.add(self._view, above)

    def _take_bases(self, top: str, found: list[tuple[str, Node]]) -> None:
        view, stager = self._view, self._stager
        stager.require_our_mount(paths.parent(top))
        if not found:
            view.touch_content(top)
            stager.reader.note(top)
        for path, node in found:
            base = self._shadow.bases.get(path)
            unseen = base and base.seen == UNSEEN and self._real_paths.get(path)
            if path not in self._shadow.nodes and not unseen:
                view.touch_content(path, latest=True)
            if node.kind != SPECIAL:
                self._shadow.set("bases", path, self._shadow.bases[path]._replace(copied_out=True))
            stager.reader.note(path, listing=node.kind == DIR)
            if node.kind == DIR:
                stager.require_our_mount(path)
                view.pin_listing(path)

    def _hand_down(self, path: str, node: Node | None) -> None:
        if node is not None and node.origin is not None:
            with suppress(FileNotFoundError, NotADirectoryError):  # That will be a conflict.
                metadata.hand_down(self._view.tree.full(node.origin), self._real_paths.locate(path))


def _stem(name: str) -> str:
    return os.path.splitext(name.rstrip("~"))[0]

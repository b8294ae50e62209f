"""The part that messages play in a commit: they get their place only under its lock."""

import os

import shadowfs_mailbox as mail
from shadowfs.core.commit.participant import Participant
from shadowfs.core.promotion.blobs import Role
from shadowfs.core.promotion.plan import Step
from shadowfs.core.staging.view import View
from shadowfs.fs import fingerprint, osfs, paths
from shadowfs.fs.paths import STATE_DIR


class Messages(Participant):
    def __init__(self, view: View) -> None:
        self._store = view.store
        self._shadow = view.shadow

    def prepare(self) -> list[str]:
        return [post.blob for post in self._shadow.posts.values()]

    def steps(self) -> list[tuple[Step, fingerprint.Fingerprint]]:
        store, shadow, position = self._store, self._shadow, self._store.tail().end
        steps, unflushed = [], set[str]()
        for number, post in enumerate(shadow.posts.values()):
            state = fingerprint.of(shadow.locate(post.blob)).state
            routes = mail.route(post.address, position, number, lambda: store.layout.ids("mail"))
            for recipient, path in enumerate(routes):
                source = Role.ATTEMPT.new_name() if recipient else post.blob
                if recipient:
                    osfs.link_or_copy(shadow.locate(post.blob), shadow.locate(source))
                    unflushed.add(shadow.folder)
                steps.append(Step(f"{STATE_DIR}/{path}", None, state, source, label=post.label))
        for inbox in {store.tree.full(paths.parent(step.path)) for step in steps}:
            if not os.path.isdir(inbox):
                osfs.make_dirs(inbox)
                unflushed.add(os.path.dirname(inbox))
        store.flush(*sorted(unflushed))
        return [(step, fingerprint.ABSENT) for step in steps]

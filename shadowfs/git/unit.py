"""A repository's staged state as one unit, which is discarded or resolved whole."""

from collections.abc import Iterable

from shadowfs.core.commit import prepare
from shadowfs.core.promotion.plan import Step
from shadowfs.core.staging import versions
from shadowfs.core.staging.view import View
from shadowfs.errors import ShadowError
from shadowfs.fs import paths
from shadowfs.git.layout import OBJECTS, GitPaths, Part
from shadowfs.git.summary import RepositoryChange


class Unit:
    def __init__(self, view: View, directory: str, members: list[str]) -> None:
        self.directory = directory
        self.members = members
        self._view = view
        self._paths = GitPaths.of_view(view)

    def change(self, steps: list[Step] | None = None) -> RepositoryChange:
        view, members = self._view, set(self.members)

        def staged(path: str) -> str | None:
            node = view.get(path)
            return view.content(node) if node is not None and node.blob else None

        return RepositoryChange(
            view.tree,
            self.directory,
            [step for step in steps or prepare.preview(view) if step.path in members],
            lambda step: versions.base(view, step.path),
            lambda step: versions.ours(view, step.path),
            staged,
        )

    def require_ours_allowed(self, in_conflict: list[str]) -> None:
        if not allows_ours(self._paths, in_conflict):
            raise ShadowError(
                f"ours would take their commits or refs out of {self.directory or '.'}. Resolve it "
                "for theirs, which saves your commits under refs/shadowfs/ for `git cherry-pick`"
            )

    def refs_to_save(self) -> dict[str, str]:
        """The refs, by path, that keep our new commits when their state of the repository wins."""
        change, prefix = self.change(), f"refs/shadowfs/{self._view.shadow.id}"
        tips = change.tips() if change.adds_objects else {}
        return {
            paths.join(self.directory, f"{prefix}/{name.removeprefix('refs/')}"): tip
            for name, tip in tips.items()
        }

    def goes_with(self, dropped: set[str]) -> bool:
        """Whether dropping these paths drops it too: a commit would keep a dropped secret."""
        return not dropped.isdisjoint(self.members) or self.change().records(list(dropped))

    def note_dropped(self, cause: str, saved: Iterable[str]) -> None:
        shadow, name = self._view.shadow, self.directory or "."
        for path in self._paths.depended_on(self.members):
            if path in shadow.bases and not shadow.options.serializable:
                shadow.set("bases", path, shadow.bases[path]._replace(guard=False))
        refs = [path.removeprefix(self.directory).lstrip("/") for path in saved]
        notes = [
            f"your commits in {name} are saved as {ref}, for `git cherry-pick`" for ref in refs
        ]
        if not paths.within(cause, self.directory):
            notes.insert(
                0, f"the changes to {name} were dropped with {cause or '.'}, which they held"
            )
        shadow.update(
            shadow.state._replace(warnings=list(dict.fromkeys([*shadow.state.warnings, *notes])))
        )

    def objects(self) -> set[str]:
        return {path for path in self.members if self._paths.part(path) in OBJECTS}


def staged_units(view: View) -> list[Unit]:
    found = GitPaths.of_view(view).units(view.staged())
    return [Unit(view, directory, members) for directory, members in found.items()]


def allows_ours(git: GitPaths, in_conflict: Iterable[str]) -> bool:
    """Their index or settings can be replaced, and stay in history. Their commits cannot."""
    inside = ((path, found[1]) for path in in_conflict if (found := git.locate(path)))
    return all(name == "index" or git.part(path) is Part.SETTING for path, name in inside)

"""What an undo leaves of a repository."""

from collections.abc import Sequence

from shadowfs.core.promotion.plan import Step
from shadowfs.fs import paths
from shadowfs.fs.tree import Tree
from shadowfs.git.layout import GitPaths, Part


class Repositories:
    """The repositories that a commit's steps changed."""

    def __init__(self, tree: Tree, steps: Sequence[Step]) -> None:
        self._paths = GitPaths.of_tree(tree, (step.path for step in steps))
        self._steps = [(s, found) for s in steps if (found := self._paths.locate(s.path))]
        heads = [(step, found[0]) for step, found in self._steps if found[1] == "HEAD"]
        self._created = {directory for step, directory in heads if step.old is None}
        self._removed = {directory for step, directory in heads if step.new is None}

    def __bool__(self) -> bool:
        return bool(self._steps)

    def goes_whole(self, path: str) -> bool:
        """Whether it is in a repository that the commit made, of which no part may stay behind."""
        return any(paths.within(path, directory) for directory in self._created)

    def stays(self, step: Step) -> bool:
        """Whether an undo must leave a step alone, since later commits may use its object."""
        if (found := self._paths.locate(step.path)) is None or found[0] in self._removed:
            return False
        if self._paths.part(step.path) is Part.OBJECT and step.new is None:
            return False
        return self._paths.is_part_of_objects(step.path) and not self.goes_whole(step.path)

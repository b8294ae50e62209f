"""The order in which a plan's names are removed and inserted.

A symlink changes after its new target is whole, and before its old target goes. Otherwise old
names go first, children before parents, and new names come parents first.
"""

import os
from collections import defaultdict
from collections.abc import Sequence

from shadowfs.core.promotion.plan import Step
from shadowfs.fs import paths
from shadowfs.fs.fingerprint import LINK, State, same_file
from shadowfs.fs.tree import Tree

Batch = tuple[list[Step], list[Step]]  # What to remove, and what to insert after that.


def batches(tree: Tree, steps: Sequence[Step]) -> list[Batch]:
    going = [step for step in reversed(steps) if step.removes]
    others = [step for step in steps if step.source and not _is_link(step.new)]
    links = _targets_first(tree, [step for step in steps if step.source and _is_link(step.new)])
    if not links and not any(_is_link(step.old) for step in steps):
        return [(going, others)]
    going.sort(key=lambda step: not _is_link(step.old))
    found = []
    for coming in (others, links):
        in_the_way = _in_the_way(tree, going, coming)
        found.append(([step for step in going if step.path in in_the_way], coming))
        going = [step for step in going if step.path not in in_the_way]
    return [*found, (going, [])]


def _is_link(state: State | None) -> bool:
    return state is not None and state.kind == LINK


def _in_the_way(tree: Tree, going: list[Step], coming: list[Step]) -> set[str]:
    if tree.folds_case:  # A new name may be an old one in another spelling.
        coming = [*coming, *_respelled(tree, going, coming)]
    taken = {step.path for step in coming}
    return {
        step.path
        for step in going
        if step.path in taken or not taken.isdisjoint(paths.ancestors(step.path))
    }


def _respelled(tree: Tree, going: list[Step], coming: list[Step]) -> list[Step]:
    """The steps whose old names the file system takes for new ones."""
    there = [*filter(os.path.lexists, (tree.full(step.path) for step in coming if not step.old))]
    return [step for step in going if any(same_file(tree.full(step.path), at) for at in there)]


def _targets_first(tree: Tree, links: list[Step]) -> list[Step]:
    """Each link after the links that lie in its target, or on the way there."""
    waiting = {step.path: step for step in links}
    inside = defaultdict(list)
    for path in waiting:
        for above in paths.ancestors(path):
            inside[above].append(path)
    ordered: list[Step] = []
    pending: list[str | Step] = [*reversed(waiting)]
    while pending:
        if isinstance(top := pending.pop(), Step):
            ordered.append(top)
        elif (step := waiting.pop(top, None)) is not None:
            assert step.new is not None
            full = os.path.join(tree.full(paths.parent(top)), step.new.digest)
            target = os.path.relpath(full, tree.root)
            pending += [step, *inside.pop(target, ()), target, *paths.ancestors(target)]
    return ordered

"""Finishing a plan, forwards or backwards, from whatever state the tree is in.

Each path is judged by its hash against the plan's old and new ones, so a replay can itself be
interrupted and repeated. A path that matches neither was edited by somebody, and is left alone.
"""

import os
import stat
from collections.abc import Sequence

from shadowfs.core.promotion import promote
from shadowfs.core.promotion.plan import Step
from shadowfs.fs import fingerprint, osfs, writers
from shadowfs.fs.fingerprint import DIR, FILE, Fingerprint, State
from shadowfs.fs.tree import Tree, TreeScan


def forwards(tree: Tree, folder: str, steps: Sequence[Step]) -> list[Step]:
    """Apply what is missing of a plan. Returns the steps that were left alone."""
    return _replay(tree, folder, steps, verify=True)


def backwards(tree: Tree, folder: str, steps: Sequence[Step]) -> list[Step]:
    """Take back what was applied of a plan. Returns the steps whose old version is not back."""
    # A before-image may hold a save that raced the commit; putting that back is the point.
    skipped = _replay(tree, folder, [step.inverse() for step in steps], verify=False)
    return [step.inverse() for step in skipped]


def _replay(tree: Tree, folder: str, steps: Sequence[Step], *, verify: bool) -> list[Step]:
    # After a power cut a new directory may hold its files before it has its own name. They come
    # into sight only with the first pass.
    skipped = _pass(tree, folder, steps, verify=verify)
    if not skipped:
        return []
    again = sorted({*skipped, *filter(_closed_states, steps)}, key=lambda step: step.path)
    return _pass(tree, folder, again, verify=verify)


def _pass(tree: Tree, folder: str, steps: Sequence[Step], *, verify: bool) -> list[Step]:
    _open_directories(tree, steps)
    scan = TreeScan(tree)
    seen: dict[str, Fingerprint] = {}
    found, moved = writers.Writers(), {step.source for step in steps}
    remaining: list[Step] = []
    skipped: list[Step] = []
    # The modes that a file has before and after the commit, by its name among the before-images.
    modes = {step.before: {step.old.mode} for step in steps if step.old}
    for step in steps:
        if step.moves and step.new and step.source in modes:
            modes[step.source].add(step.new.mode)
    for step in steps:
        now = seen.setdefault(step.path, scan.fingerprint(step.path)).state
        rest = _rest_of(step, now, tree.full(step.path), folder)
        if verify and rest and now and now.kind == FILE and _was_chmodded(step, rest, now, modes):
            rest = None if rest.before else Step(step.path, now, now)
        loses_inode = rest and rest.before and rest.before not in moved
        if loses_inode and step.may_be_in_use and found.others(tree.full(step.path)):
            rest = None  # A program has opened it since, and would lose what it writes.
        (skipped if rest is None else remaining).append(rest or step)
    for step in remaining:
        # Whatever is about to be replaced gets a name in the transaction's directory first.
        if step.before and step.old and step.old.kind != DIR:
            if not os.path.lexists(kept := f"{folder}/{step.before}"):
                osfs.link_or_copy(tree.full(step.path), kept)
    # A file that stays where it is must not get a second name, and a new mode, as well.
    staying = {
        step.before
        for step in skipped
        if step.before and fingerprint.same_file(f"{folder}/{step.before}", tree.full(step.path))
    }
    ready: list[Step] = []
    for step in remaining:
        usable = step.source not in staying and _has_source(step, folder, verify=verify)
        (ready if usable else skipped).append(step)
    osfs.flush([folder])
    promote.Promotion(tree, folder, seen).run(ready, skipped, dates=verify)
    promote.flush(tree, [*steps, *ready])
    by_path = {step.path: step for step in steps}
    return [by_path[step.path] for step in skipped]


def _closed_states(step: Step) -> list[State]:
    """Those of a step's two states that are a directory which its owner cannot enter."""
    directories = (state for state in (step.old, step.new) if state and state.kind == DIR)
    return [state for state in directories if not state.mode & stat.S_IXUSR]


def _open_directories(tree: Tree, steps: Sequence[Step]) -> None:
    """Let the owner into the directories that the plan closes. Their steps set the modes again."""
    scan = TreeScan(tree)
    for step in steps:
        for state in _closed_states(step):
            if scan.fingerprint(step.path).state == state:
                osfs.chmod(tree.full(step.path), promote.shadow_mode(state))


def _rest_of(step: Step, now: State | None, full: str, folder: str) -> Step | None:
    """What is still to do of a step, or None if somebody else has changed its path."""
    source = f"{folder}/{step.source}"
    if now is None:
        if step.new is None:
            return Step(step.path, None, None)
        return step._replace(old=None, before=None) if step.old is None or step.removes else None
    is_new = now.same_content(step.new)
    is_old = now.same_content(step.old)
    if is_new and is_old and step.source:
        is_new = not os.path.lexists(source) or fingerprint.same_file(source, full)
    if is_new and step.new is not None:
        ours = {step.new.mode, promote.shadow_mode(step.new)}
        if step.old is not None and not step.source:
            ours |= {step.old.mode, promote.shadow_mode(step.old)}
        # A moved file is linked first and gets its mode last. Any other mode is a person's.
        return Step(step.path, now, step.new if step.moves or now.mode in ours else now)
    if is_old:
        return step._replace(old=now)
    if step.source and fingerprint.same_file(source, full):
        return Step(step.path, None, None)  # In place already, and written to since.
    return None


def _was_chmodded(step: Step, rest: Step, now: State, modes: dict[str | None, set[int]]) -> bool:
    """Whether a file with the right bytes has a mode that the commit never gave it.

    A power cut can keep a moved file's new mode and lose its move, so either name may have either.
    """
    if rest.before:
        return step.old is not None and now.mode not in modes[step.before]
    moved_in = step.moves and step.new is not None
    return moved_in and now.mode not in modes.get(step.source, {now.mode})


def _has_source(step: Step, folder: str, *, verify: bool) -> bool:
    if step.source is None or step.new is None:
        return True
    source = f"{folder}/{step.source}"
    if step.new.kind == DIR and not os.path.lexists(source):
        osfs.mkdir(source)
        osfs.chmod(source, promote.shadow_mode(step.new))
    if verify:
        return step.new.same_content(fingerprint.of(source).state)
    return os.path.lexists(source)

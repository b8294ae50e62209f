"""Git's index, which is part data and part cache.

Even `git status` writes it again, to note the files' inodes and times. Only its entries count.
"""

import os
import subprocess
from collections.abc import Iterable, Mapping

from shadowfs.fs import fingerprint, paths
from shadowfs.fs.tree import Tree

TOP = ".git/index"
# A command has an index of its own, so it neither sees an editor's lock nor leaves one behind.
LOCK = f"{TOP}.lock"


def environment(env: Mapping[str, str]) -> dict[str, str]:
    """Variables that make git repack in the foreground. Staging half a repack loses objects."""
    given = env.get("GIT_CONFIG_COUNT") or "0"
    if not given.isdecimal():
        return {}
    more, keys = {}, ("gc.autoDetach", "maintenance.autoDetach")
    for number, key in enumerate(keys, int(given)):
        more.update({f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": "false"})
    return {**more, "GIT_CONFIG_COUNT": str(int(given) + len(keys))}


def is_index(tree: Tree, path: str) -> bool:
    *above, name = path.split("/")
    head = tree.full(paths.join(paths.parent(path), "HEAD"))
    return name == "index" and ".git" in above and os.path.isfile(head)


def is_object(path: str) -> bool:
    """Whether a file's name is the hash of its content, so that either side's will do."""
    *above, name = path.split("/")
    loose = len(above) > 2 and above[-2] == "objects" and ".git" in above
    return loose and len(name) >= 38 and not (above[-1] + name).strip("0123456789abcdef")


def entries(tree: Tree, path: str, file: str | None = None) -> str | None:
    """A digest of the entries of the index at `path`, or of another version of it."""
    if not os.path.isfile(file := file or tree.full(path)):
        return None
    listing = _git(tree, path, ["ls-files", "--stage", "-v", "-z"], GIT_INDEX_FILE=file)
    return None if listing is None else fingerprint.digest_of(listing)


def refresh(tree: Tree, indexes: Iterable[str]) -> None:
    """Promoted files have new inodes and times, which git's plumbing would take for changes."""
    for path in indexes:
        if f"/{path}".endswith(f"/{TOP}"):
            _git(tree, path, ["update-index", "-q", "--unmerged", "--refresh"])


def _git(tree: Tree, index: str, arguments: list[str], **more: str) -> bytes | None:
    directory = os.path.dirname(tree.full(index))
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    quiet = ["-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}"]
    try:
        done = subprocess.run(
            ["git", f"--git-dir={directory}", *quiet, *arguments],
            cwd=os.path.dirname(directory),
            env={**env, **more},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError:
        return None
    return None if done.returncode else done.stdout

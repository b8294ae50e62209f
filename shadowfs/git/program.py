"""Running git itself, with none of a repository's hooks and no network."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from shadowfs.fs import osfs

_INERT = ("core.fsmonitor=false", f"core.hooksPath={os.devnull}", "protocol.allow=never")


def git(directory: str, *arguments: str, input: bytes = b"", **variables: str) -> bytes | None:
    """The output of a command on a git directory. None if it fails, or if there is no git."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    settings = [word for setting in _INERT for word in ("-c", setting)]
    try:
        done = subprocess.run(
            ["git", f"--git-dir={directory}", *settings, *arguments],
            cwd=os.path.dirname(directory),
            env={**env, **variables},
            input=input,
            capture_output=True,
        )
    except OSError:
        return None
    return None if done.returncode else done.stdout


@contextmanager
def scratch_directory(files: Mapping[str, str], links: Mapping[str, str]) -> Iterator[str]:
    """A git directory with only these in it, for reading what is not in a repository yet."""
    with tempfile.TemporaryDirectory() as top:
        for name in ("objects/info", "refs"):
            osfs.make_dirs(f"{top}/git/{name}")
        for name, text in {"HEAD": "ref: refs/heads/none\n", **files}.items():
            osfs.write_new(f"{top}/git/{name}", os.fsencode(text))
        for name, target in links.items():
            osfs.make_dirs(os.path.dirname(link := f"{top}/git/{name}"))
            osfs.symlink(target, link)
        yield f"{top}/git"

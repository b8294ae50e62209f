"""What the experiments compare, and the parts that the strategies share."""

import os
import signal
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

from shadowfs import Workspace

SEED = 1
PLAIN = "No transactions"
CHECKPOINT = "Checkpoint and retry"
CHECKPOINT_KEYS = "Checkpoint and retry, keys"
NO_FRONTIER = "No frontier"
SHADOWFS = "shadowfs"

FORK = get_context("fork")  # Scripts are closures, and hundreds of interpreters are slow to start.


def mail_effect(strategy: str) -> str:
    """A tool that is declared a read runs at once, and nothing takes it back."""
    return "buffered" if strategy == SHADOWFS else "read"


@contextmanager
def directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="shadowfs-experiment-") as name:
        yield Path(name)


def workspace(root: Path) -> Workspace:
    """Durable, but with no watcher, whose threads would be running at each fork."""
    return Workspace(root, watch=False)


@contextmanager
def checkpoint(folder: Path) -> Iterator[None]:
    """On an exception, put a folder's files back as they were."""
    saved = {path: path.read_bytes() for path in folder.iterdir()}
    try:
        yield
    except Exception:
        for path in set(folder.iterdir()) - saved.keys():
            path.unlink()
        for path, data in saved.items():
            path.write_bytes(data)
        raise


def die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def was_killed(script: Callable[[], object]) -> bool:
    """Run a script in another process, which must finish or die of SIGKILL."""
    child = FORK.Process(target=script)
    child.start()
    child.join()
    if child.exitcode not in (0, -signal.SIGKILL):
        raise RuntimeError(f"an agent ended with status {child.exitcode}; its error is above")
    return child.exitcode != 0

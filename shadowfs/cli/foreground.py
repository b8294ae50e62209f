"""Running a child so that the terminal and signals act on it as if nothing stood in between."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from shadowfs.fs import native

_SET_PARENT_DEATH_SIGNAL = 1
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_KEYBOARD, signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_WITHOUT_CORE = (signal.SIGINT, signal.SIGHUP, signal.SIGTERM, signal.SIGKILL, signal.SIGPIPE)


def launch(argv: Any, **arguments: Any) -> subprocess.CompletedProcess[bytes]:
    child, early = None, []

    def pass_on(number: int, frame: object) -> None:
        if child is None:
            early.append(number)
        elif number not in _FROM_KEYBOARD or not _has_terminal():  # Else it got its own.
            child.send_signal(number)

    # An ignored signal, as under nohup, stays ignored for the child.
    heeded = [number for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, pass_on) for number in heeded}
    try:
        prepare = _tied(arguments.pop("preexec_fn", None))
        child = subprocess.Popen(argv, close_fds=False, preexec_fn=prepare, **arguments)
        for number in early:
            child.send_signal(number)
        return subprocess.CompletedProcess(argv, child.wait())
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _tied(first: Callable[[], None] | None) -> Callable[[], None] | None:
    """SIGKILL cannot be passed on, but Linux can send it when this process dies."""
    if sys.platform != "linux":
        return first
    prctl = native.libc().prctl

    def prepare() -> None:
        if first is not None:
            first()
        prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL), 0, 0, 0)

    return prepare


def _has_terminal() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def exit_like(returncode: int) -> NoReturn:
    """A shell stops its loop on Ctrl-C only if the child died of the signal itself."""
    if -returncode in _WITHOUT_CORE:
        if -returncode != signal.SIGKILL:
            signal.signal(-returncode, signal.SIG_DFL)
        os.kill(os.getpid(), -returncode)
    sys.exit(returncode if returncode >= 0 else 128 - returncode)

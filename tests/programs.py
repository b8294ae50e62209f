"""Real programs at work in a directory: a database application, a log appender and `shadowfs`.

They are forks, which start at once and work for any user.
"""

import ctypes
import os
import pickle
import signal
import sqlite3
import subprocess
import sys
import tempfile
import traceback
from contextlib import ExitStack, closing

import shadowfs.cli
from tests import support


class Program:
    """A process that evaluates what it is sent, with the names that `start` gave it."""

    def __init__(self, start):
        (theirs, ours), (replies, answers) = os.pipe(), os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                if sys.platform == "linux":  # After a setuid, its /proc entry would be root's.
                    ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)
                for fd in set(map(int, os.listdir("/dev/fd"))) - {0, 1, 2, theirs, answers}:
                    os.closerange(fd, fd + 1)
                self._serve(start, open(theirs, "rb"), open(answers, "wb", buffering=0))  # noqa: SIM115
            finally:
                os._exit(0)
        os.close(theirs), os.close(answers)
        self._requests, self._replies = open(ours, "wb", buffering=0), open(replies, "rb")  # noqa: SIM115
        self("None")

    def _serve(self, start, requests, answers):
        names = start()
        while (code := pickle.load(requests)) is not None:
            try:
                pickle.dump((True, eval(code, names)), answers)
            except Exception as error:
                pickle.dump((False, repr(error)), answers)

    def __call__(self, code):
        pickle.dump(code, self._requests)
        ok, result = pickle.load(self._replies)
        assert ok, result
        return result

    def kill(self):
        """It closes nothing itself, so a database keeps its side files."""
        if not self._requests.closed:
            pickle.dump(None, self._requests)
            os.waitpid(self.pid, 0)
            self._requests.close(), self._replies.close()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.kill()


class App(Program):
    def __init__(self, path, mode="wal"):
        def start():
            db = sqlite3.connect(path, isolation_level=None)
            db.executescript(
                f"pragma journal_mode={mode}; pragma synchronous=off;"
                "create table if not exists t (n)"
            )
            return {"db": db}

        super().__init__(start)

    def insert(self, count):
        self(f"[db.execute('insert into t values (?)', [n]).rowcount for n in range({count})]")

    def close(self):
        self("db.close()")
        self.kill()


class Appender(Program):
    def __init__(self, path):
        super().__init__(lambda: {"log": open(path, "ab", buffering=0)})  # noqa: SIM115

    def append(self, line):
        self(f"log.write({line.encode()!r} + b'\\n')")


def rows(path):
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        return db.execute("select count(*) from t").fetchone()[0]


def cli(root, *arguments, input=b"", env=None, check=True):
    """`support.cli` in a fork, which spares Python's start. The long suite starts it for real."""
    if support.TORTURE and os.access(sys.executable, os.X_OK):  # An ordinary user may not reach it.
        return support.cli(root, *arguments, input=input, env=env, check=check)
    command = ["shadowfs", *map(str, arguments)]
    with ExitStack() as stack:
        given, out, err = streams = [stack.enter_context(tempfile.TemporaryFile()) for _ in "012"]
        given.write(input.encode() if isinstance(input, str) else input)
        given.seek(0)
        if (pid := os.fork()) == 0:
            _become_the_command(command, root, env or {}, streams)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        out.seek(0), err.seek(0)
        done = subprocess.CompletedProcess(command, status, out.read(), err.read())
    assert b"Traceback" not in done.stderr, done.stderr.decode()
    assert not check or done.returncode == 0, done.stderr.decode()
    return done


def _become_the_command(command, root, env, streams):
    status = 99
    try:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(120)
            for number, stream in enumerate(streams):
                os.dup2(stream.fileno(), number)
            sys.stdin, sys.stdout, sys.stderr = map(open, range(3), "rww")
            os.environ.pop("SHADOWFS_TXN", None)
            os.environ.update(env)
            os.chdir(root)
            sys.argv = command
            shadowfs.cli.main()
        except SystemExit as end:
            status = end.code or 0
        except BaseException:
            traceback.print_exc()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)

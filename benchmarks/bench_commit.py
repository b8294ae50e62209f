"""Durable commits, from begin to commit, against other ways of writing the same files."""

import fcntl
import json
import os
import sqlite3
import subprocess
import sys
import time

from xxhash import xxh3_128_hexdigest

import shadowfs
from benchmarks.harness import git, interleaved, milliseconds, report
from shadowfs.fs import native, osfs

SIZE = 4096


def text():
    return os.urandom(SIZE // 2).hex().encode()


def prepare(root, count):
    root.mkdir(exist_ok=True)
    names = [f"file{number}.txt" for number in range(count)]
    for name in names:
        (root / name).write_bytes(text())
    return names


def careful(root, names, data):
    """For each file: a temporary file, fsync, replace, and fsync of the directory."""
    directory = os.open(root, os.O_RDONLY)
    for name in names:
        fd = os.open(temporary := f"{root}/{name}.tmp", os.O_WRONLY | os.O_CREAT)
        os.write(fd, data)
        os.fsync(fd)
        os.close(fd)
        os.replace(temporary, f"{root}/{name}")
        os.fsync(directory)
    os.close(directory)


def floor(root, names, data):
    """The durable steps of a commit and nothing else: no hash, check, log or lock."""
    os.makedirs(folder := f"{root}/.state/open/{time.time_ns()}")
    anchor, is_large = os.open(folder, os.O_RDONLY), len(names) >= 30
    for name in names:
        osfs.write_new(f"{folder}/{name}", data, start=not is_large)
    new = [f"{folder}/{name}" for name in names]
    osfs.flush([*new, folder, f"{root}/.state/open"], anchor, started=True)
    for name in names:
        os.link(f"{root}/{name}", f"{folder}/{name}.before")
    with open(f"{root}/.state/journal", "a") as journal:
        print(names, file=journal, flush=True)
        os.fsync(journal.fileno())
    os.fsync(anchor)
    for name in names:
        os.replace(f"{folder}/{name}", f"{root}/{name}")
    osfs.flush([str(root)])
    os.replace(folder, f"{root}/.state/{os.path.basename(folder)}")
    os.close(anchor)


def hashed(path, *, asks_for_writers=True):
    fd = os.open(path, os.O_RDONLY)
    if asks_for_writers and sys.platform == "linux":
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    digest, info = xxh3_128_hexdigest(os.read(fd, 2 * SIZE)), os.fstat(fd)
    os.close(fd)
    return digest, info.st_ino, info.st_mtime_ns, info.st_ctime_ns


def checked_floor(root, names, data):
    """The floor, with the fewest calls that shadowfs's checks, log and history need."""
    os.makedirs(folder := f"{root}/.state/open/{time.time_ns()}")
    anchor, is_large = os.open(folder, os.O_RDONLY), len(names) >= 30
    log, steps = os.open(f"{folder}/log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), {}
    for name in names:
        fcntl.flock(log, fcntl.LOCK_EX)
        os.lstat(real := f"{root}/{name}")
        assert os.access(real, os.W_OK)
        osfs.write_new(f"{folder}/{name}", data, start=not is_large)
        steps[name] = hashed(real, asks_for_writers=False), xxh3_128_hexdigest(data)
        os.write(log, json.dumps([name, steps[name]]).encode())
        fcntl.flock(log, fcntl.LOCK_UN)
        native.listxattr(real)
    osfs.write_new(f"{folder}/copies", data * len(names))
    new = [f"{folder}/{name}" for name in names]
    osfs.flush([*new, folder, f"{root}/.state/open"], anchor, started=True)
    for name in names:
        real = f"{root}/{name}"
        assert hashed(real) == steps[name][0]
        os.utime(f"{folder}/{name}")
        os.link(real, f"{folder}/{name}.before")
    with open(f"{root}/.state/journal", "a") as journal:
        print(json.dumps(steps), file=journal, flush=True)
        os.fsync(journal.fileno())
    os.fsync(anchor)
    for name in names:
        real = f"{root}/{name}"
        assert os.lstat(real).st_ino == steps[name][0][1]
        os.replace(f"{folder}/{name}", real)
    osfs.flush([str(root)])
    for name in names:
        assert hashed(f"{folder}/{name}.before")[0] == steps[name][0][0]
    os.replace(folder, f"{root}/.state/{os.path.basename(folder)}")
    os.close(log)
    os.close(anchor)


def plain(root, names, data):
    for name in names:
        with open(f"{root}/{name}", "wb") as file:
            file.write(data)


def transaction(ws, names, data):
    with ws.begin() as txn:
        for name in names:
            txn.write_bytes(name, data)


def durable_git(root, *arguments):
    git(root, "-c", "core.fsync=all", *arguments)


def git_commit(root, names):
    for name in names:
        (root / name).write_bytes(text())  # Equal files would be one object to git.
    durable_git(root, "add", "-A")
    durable_git(root, "commit", "-m", "change")


def replace(top, count, repeats, target):
    for name in ("shadowfs", "careful", "floor", "checked", "plain", "git"):
        names = prepare(top / name, count)
    durable_git(top / "git", "init")
    database = sqlite3.connect(top / "files.db")
    database.execute("pragma synchronous=full")
    database.execute("create table files (name text primary key, data blob)")

    def sqlite():
        with database:
            data = text()
            database.executemany("replace into files values (?, ?)", [(n, data) for n in names])

    with shadowfs.Workspace(top / "shadowfs") as ws:
        contestants = {
            "shadowfs": lambda: transaction(ws, names, text()),
            "careful": lambda: careful(top / "careful", names, text()),
            "floor": lambda: floor(str(top / "floor"), names, text()),
            "checked floor": lambda: checked_floor(str(top / "checked"), names, text()),
            "git": lambda: git_commit(top / "git", names),
            "sqlite": sqlite,
            "unflushed": lambda: plain(top / "plain", names, text()),
        }
        times = interleaved(contestants, repeats)
    database.close()
    ratio = times["careful"] / times["shadowfs"]
    report(
        f"replace {count} files: speed over careful code", ratio, target, detail=milliseconds(times)
    )


def replace_3(top):
    replace(top, 3, 200, 1)


def replace_100(top):
    replace(top, 100, 25, 3.5)


def replace_2000(top):
    replace(top, 2000, 7, 4)


def against_empty(top, what, fill):
    names = prepare(top / "empty", 3)
    prepare(top / "full", 3)
    with shadowfs.Workspace(top / "full", durable=False) as ws:
        fill(ws)
    with shadowfs.Workspace(top / "empty") as empty, shadowfs.Workspace(top / "full") as full:
        commits = {
            "empty": lambda: transaction(empty, names, text()),
            "full": lambda: transaction(full, names, text()),
        }
        times = interleaved(commits, 200)
    report(f"3 files {what}: time over empty", times["full"] / times["empty"], 1.3, at_most=True)
    opens = {name: lambda name=name: shadowfs.Workspace(top / name).close() for name in commits}
    times = interleaved(opens, 200)
    report(f"opening {what}: time over empty", times["full"] / times["empty"], 1.3, at_most=True)


def large_tree(top):
    def fill(ws):
        for directory in range(1000):
            os.mkdir(folder := ws.root / f"d{directory}")
            for number in range(100):
                (folder / str(number)).touch()

    against_empty(top, "in a tree of 100,000", fill)


def long_history(top):
    def fill(ws):
        for number in range(10_000):
            with ws.begin() as txn:
                txn.write_text("counter", str(number))
                txn.send("reader", number)

    against_empty(top, "after 10,000 commits and messages", fill)


def in_process(code, *arguments):
    """Run code that prints its seconds, and give them with the process's peak memory in MiB."""
    peak = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    command = [sys.executable, "-c", code + peak, *map(str, arguments)]
    seconds, kibibytes = subprocess.run(command, check=True, capture_output=True).stdout.split()
    return float(seconds), int(kibibytes) / 1024


MANY = """
import os, sys, time, shadowfs
with shadowfs.Workspace(sys.argv[1]) as ws:
    data, start = os.urandom(2048).hex(), time.perf_counter()
    with ws.begin() as txn:
        for number in range(int(sys.argv[2])):
            txn.write_text(f"file{number}.txt", data)
    print(time.perf_counter() - start)
"""
HUGE = """
import os, sys, time, shadowfs
with shadowfs.Workspace(sys.argv[1]) as ws:
    chunk, start = os.urandom(1 << 20), time.perf_counter()
    with ws.begin(timeout=None) as txn, txn.open("huge", "wb") as file:
        for _ in range(2048):
            file.write(chunk)
    assert os.path.getsize(ws.root / "huge") == 2 << 30
    print(time.perf_counter() - start)
"""


def many_files(top):
    peaks = []

    def run(count):
        seconds, peak = in_process(MANY, top / str(count), count)
        peaks.append(peak)
        return seconds

    for count in (2000, 20_000):
        prepare(top / str(count), count)
    times = interleaved({"2,000": lambda: run(2000), "20,000": lambda: run(20_000)}, 3)
    ratio = times["20,000"] / times["2,000"]
    report("20,000 files: time over 2,000", ratio, 12, at_most=True, detail=milliseconds(times))
    report("20,000 files: peak memory", max(peaks), 300, at_most=True, unit=" MiB")


def huge_file(top):
    report("one 2 GiB file: peak memory", in_process(HUGE, top)[1], 100, at_most=True, unit=" MiB")


def appends_to_a_large_file(top):
    (top / "log").write_bytes(text() * (30_000_000 // SIZE))
    with shadowfs.Workspace(top, durable=False) as ws:
        sizes = []
        for number in range(100):
            with ws.begin() as txn, txn.open("log", "a") as file:
                print(number, file=file)
            folder = top / ".shadowfs/history" / txn.id  # At once, since history ages out.
            sizes.append(sum(each.stat().st_size for each in folder.iterdir()))
    each = round(sum(sizes) / 100 / (top / "log").stat().st_size, 2)
    report("100 appends to 30 MB: history for each, over the file", each, 1, at_most=True)


def commits_a_second(root, processes, seconds=2.0):
    reader, writer = os.pipe()
    start, children = time.time() + 0.3, []
    for number in range(processes):
        if (pid := os.fork()) == 0:
            with shadowfs.Workspace(root) as ws:
                names, count = [f"p{number}-{each}" for each in range(3)], 0
                time.sleep(max(0, start - time.time()))
                while time.time() < start + seconds:
                    transaction(ws, names, text())
                    count += 1
            os.write(writer, b"%d\n" % count)
            os._exit(0)
        children.append(pid)
    os.close(writer)
    with open(reader) as pipe:
        counts = [int(line) for line in pipe]
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * processes
    return sum(counts) / seconds


def four_processes(top):
    rates = interleaved({n: lambda n=n: commits_a_second(top, n) for n in (1, 4)}, 3)
    detail = f"{rates[1]:.0f} and {rates[4]:.0f} commits a second"
    report("four processes: commit rate over one", rates[4] / rates[1], 1, detail=detail)


def one_shot_command(top):
    def run(*arguments):
        return subprocess.run(arguments, input=b"x", check=True, capture_output=True).stdout

    command = [os.path.join(os.path.dirname(sys.executable), "shadowfs"), "-C", top]
    txn = run(*command, "begin", "--timeout", "0").strip()
    contestants = {
        "python": lambda: run(sys.executable, "-c", "pass"),
        "write": lambda: run(*command, "write", "--txn", txn, "file"),
    }
    times = interleaved(contestants, 30)
    ratio = times["write"] / times["python"]
    report(
        "shadowfs write: time over python -c pass",
        ratio,
        8,
        at_most=True,
        detail=milliseconds(times),
    )


BENCHMARKS = [
    replace_3,
    replace_100,
    replace_2000,
    large_tree,
    long_history,
    many_files,
    huge_file,
    appends_to_a_large_file,
    four_processes,
    one_shot_command,
]

"""What the watcher costs: opening a large tree, and commits."""

import time

import shadowfs
from benchmarks.bench_commit import prepare, text, transaction
from benchmarks.harness import interleaved, milliseconds, report


def open_and_begin(root):
    start = time.perf_counter()
    with shadowfs.Workspace(root) as ws:
        txn = ws.begin()
        took = time.perf_counter() - start
        txn.rollback()
    return took


def open_20000_directories(top):
    shapes = {
        "empty": [""],
        "flat": [f"d{number}" for number in range(20_000)],
        "nested": ["/".join(f"{number:05}") for number in range(18_000)],  # 20,000 with parents.
    }
    for shape, names in shapes.items():
        for name in names:
            (top / shape / name).mkdir(parents=True)
    times = interleaved({shape: lambda s=shape: open_and_begin(top / s) for shape in shapes}, 41)
    for shape in ("flat", "nested"):
        what = f"open and begin, 20,000 {shape} directories: over empty"
        detail = milliseconds({name: times[name] for name in ("empty", shape)})
        report(what, times[shape] / times["empty"], 2, at_most=True, detail=detail)


def commits(root, names, count, *, watch):
    """The mean of a run that is long enough to include the background work."""
    with shadowfs.Workspace(root, watch=watch) as ws:
        start = time.perf_counter()
        for _ in range(count):
            transaction(ws, names, text())
        return (time.perf_counter() - start) / count


def watched_commits(top):
    for files, count in ((3, 100), (100, 10)):
        names = prepare(root := top / str(files), files)
        contestants = {
            name: lambda r=root, n=names, c=count, w=watch: commits(r, n, c, watch=w)
            for name, watch in (("watched", True), ("unwatched", False))
        }
        times = interleaved(contestants, 7)
        ratio = times["watched"] / times["unwatched"]
        what = f"replace {files} files: watched over unwatched"
        report(what, ratio, 1.1, at_most=True, detail=milliseconds(times))


BENCHMARKS = [open_20000_directories, watched_commits]

"""What it costs to give a command a private view, against a worktree and against a copy."""

import shutil
import subprocess
import sys

import shadowfs
from benchmarks.harness import git, interleaved, milliseconds, report, timed

PER_DIRECTORY = 50


def fill(root, files):
    root.mkdir()
    for number in range(files):
        directory = root / f"package{number // 2500}" / f"part{number // PER_DIRECTORY}"
        if number % PER_DIRECTORY == 0:
            directory.mkdir(parents=True)
        (directory / f"module{number}.py").write_text(f"value = {number}\n" * 60)
    return root


def large_tree(directory):
    empty, large = fill(directory / "empty", 0), fill(directory / "large", 50_000)
    for arguments in (["init"], ["add", "."], ["commit", "-m", "All"], ["gc"]):
        git(large, *arguments)

    def run_in(root):
        command = [sys.executable, "-m", "shadowfs", "run", "--", "true"]
        return lambda: subprocess.run(command, cwd=root, check=True)

    def worktree():
        took = timed(lambda: git(large, "worktree", "add", "--detach", directory / "worktree"))
        git(large, "worktree", "remove", "--force", directory / "worktree")
        return took

    times = interleaved({"empty": run_in(empty), "large": run_in(large), "git": worktree}, 5)
    detail, ratio = milliseconds(times), times["large"] / times["empty"]
    report("run -- true: 50,000 files / an empty tree", ratio, 1.5, at_most=True, detail=detail)
    report("git worktree add / run -- true, 50,000 files", times["git"] / times["large"], 10)


def private_view(directory):
    root, backends = fill(directory / "tree", 5_000), set()

    def view():
        with shadowfs.Workspace(root) as workspace:
            txn = workspace.begin()
            backends.add(txn.run(["true"], check=True).backend)
            txn.rollback()

    def copy():
        shutil.copytree(root, directory / "copy", ignore=shutil.ignore_patterns(".shadowfs"))
        subprocess.run(["true"], cwd=directory / "copy", check=True)
        shutil.rmtree(directory / "copy")

    times = interleaved({"view": view, "copytree": copy}, 7)
    detail = f"{milliseconds(times)}; {', '.join(backends)}"
    report(
        "copytree / a private view, 5,000 files",
        times["copytree"] / times["view"],
        5,
        detail=detail,
    )


BENCHMARKS = [large_tree, private_view]

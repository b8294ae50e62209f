"""Interleaved timing, and the table that every benchmark prints."""

import os
import statistics
import subprocess
import time


def git(root, *arguments):
    settings = ["-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
    subprocess.run(["git", *settings, *arguments], cwd=root, check=True, capture_output=True)


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def interleaved(contestants, repeats):
    """Median seconds for each contestant. One that returns a float has timed itself."""
    names, times = list(contestants), {name: [] for name in contestants}
    for repeat in range(-1, repeats):  # The first round warms up.
        shift = repeat % len(names)
        for name in names[shift:] + names[:shift]:
            os.sync()  # Nobody pays for what the one before left unflushed.
            start = time.perf_counter()
            own = contestants[name]()
            took = own if isinstance(own, float) else time.perf_counter() - start
            times[name] += [took] if repeat >= 0 else []
    return {name: statistics.median(found) for name, found in times.items()}


def report(what, value, target, *, at_most=False, unit="x", detail=""):
    met = value <= target if at_most else value >= target
    bound = f"{'<=' if at_most else '>='} {target:g}{unit}"
    print(
        f"{what:<52}{value:8.2f}{unit:<5}{bound:<12}{'ok' if met else 'MISS':<6}{detail}",
        flush=True,
    )


def milliseconds(times):
    return ", ".join(f"{name} {seconds * 1000:.1f} ms" for name, seconds in times.items())

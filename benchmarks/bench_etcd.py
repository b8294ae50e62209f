"""The commit gate's latency and the commit rate, on the local frontier and on etcd.

Each worker is a process. Its transactions declare a scope, write one file and make one buffered
call. With etcd, three members on loopback flush to the same disk, and each worker is a host with a
workspace of its own; with the local frontier they share one. The gate's latency is the time of its
check alone, since a transaction that declared its scope has done its waiting in `begin`.
"""

import multiprocessing
import shutil
import statistics
import tempfile
import time

import shadowfs
from shadowfs.effects.participant import Calls
from tests.etcd_cluster import EtcdCluster

SECONDS, REPEATS = 1.5, 3


def worker(root, frontier, scope, number, start, results):
    with shadowfs.Workspace(root, watch=False, frontier=frontier) as workspace:
        send = workspace.tool(effect="buffered", scopes=[scope], name="send")(lambda: None)
        pass_gate, gates = Calls._pass_gate, []

        def timed_gate(*arguments):
            began = time.perf_counter()
            pass_gate(*arguments)
            gates.append(time.perf_counter() - began)

        def commit():
            with workspace.begin(scopes=[scope]) as txn:
                txn.write_text(f"file{number}", txn.id)
                txn.call(send)

        commit()  # Connects.
        Calls._pass_gate = timed_gate
        start.wait(60)
        began = time.monotonic()
        while time.monotonic() < began + SECONDS:
            commit()
        results.put((began, time.monotonic(), gates))


def measure(directory, frontier, workers, one_scope):
    """Commits a second, and the gate's latencies."""
    context = multiprocessing.get_context("fork")
    start, results, processes = context.Barrier(workers), context.Queue(), []
    for number in range(workers):
        if frontier or number == 0:
            root = tempfile.mkdtemp(dir=directory)
        arguments = root, frontier, f"crm:{0 if one_scope else number}", number, start, results
        processes.append(context.Process(target=worker, args=arguments, daemon=True))
        processes[-1].start()
    began, ended, gates = zip(*(results.get(timeout=120) for _ in processes), strict=True)
    for process in processes:
        process.join()
    latencies = [each for some in gates for each in some]
    return len(latencies) / (max(ended) - min(began)), latencies


def frontiers(directory):
    if shutil.which("etcd") is None:
        print("etcd is not installed, so its frontier is not measured")
        return
    with EtcdCluster(durable=True) as cluster:
        for one_scope, workers in [(True, 1), (True, 4), (True, 16), (False, 4), (False, 16)]:
            runs = {"local": [], "etcd": []}
            for _ in range(REPEATS):
                for name, frontier in (("local", None), ("etcd", cluster.address(ttl=10))):
                    runs[name].append(measure(directory, frontier, workers, one_scope))
            line = f"{workers:2} on {'one scope' if one_scope else 'separate scopes':<16}"
            for name, found in runs.items():
                rate = statistics.median(rate for rate, _ in found)
                gate = statistics.quantiles([s * 1000 for _, some in found for s in some], n=100)
                line += f"  {name} {rate:5.0f} commits/s, gate {gate[49]:5.2f} ms"
                line += f" (p99 {gate[98]:6.2f})"
            print(line, flush=True)


BENCHMARKS = [frontiers]

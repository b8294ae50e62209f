"""Three hosts count together through a service, while leaders die and hosts stall.

The service refuses nothing and forgets nothing, so its log shows every call as it came.
"""

import contextlib
import http.server
import itertools
import json
import random
import signal
import subprocess
import sys
import threading
from pathlib import Path

from tests.etcd.network import Relay
from tests.etcd_cluster import EtcdCluster, require_etcd
from tests.support import TORTURE, contents, until

HOSTS = ("east", "west", "north")
ROUNDS = 12 if TORTURE else 0


class Service(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.log, self.counters, self.traps, self.mutex = [], {}, {}, threading.Lock()

    def take(self, request):
        with self.mutex:
            if "number" in request:
                self.log.append(request)
                self.counters[request["scope"]] = request["number"]
            moment = "between calls" if request.get("call", "").endswith(" 1") else None
            trap = self.traps.pop((request["host"], moment if "call" in request else "open"), None)
            answer = self.counters.get(request["scope"], 0)
        if trap:
            trap(request["scope"])
        return answer

    def disorder(self):
        """The calls that do not carry their scope's next number."""
        last, found = {}, []
        for call in self.log:
            found += [call] if call["number"] != last.get(call["scope"], 0) + 1 else []
            last[call["scope"]] = call["number"]
        return found


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        answer = self.server.take(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


class Fleet:
    def __init__(self, stack, directory, cluster):
        self.directory, self.cluster, self.processes, self.relays = directory, cluster, {}, {}
        self.service = stack.enter_context(Service())
        threading.Thread(target=self.service.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(self.service.shutdown)
        leader, address = (cluster.leader(), cluster.address()) if cluster else (None, None)
        for at, name in enumerate(HOSTS):
            (directory / name).mkdir()
            command = [sys.executable, Path(__file__).with_name("chaos_host.py"), name]
            command += [directory / name, str(self.service.server_port)]
            if cluster:  # Each starts with another member, so one of them is on the leader.
                ports = [cluster.ports[(leader + at + step) % 3] for step in range(3)]
                self.relays[name] = stack.enter_context(Relay(ports))
                command.append(self.relays[name].instead_of(address))
            with open(directory / f"{name}.out", "w") as out:
                process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out)
            self.processes[name] = stack.enter_context(process)
            stack.callback(process.kill)
        self.progress(HOSTS)

    def progress(self, hosts, scope=None):
        """Wait until each of these hosts has delivered again."""
        start = len(self.service.log)

        def delivered():
            assert [each.poll() for each in self.processes.values()] == [None] * 3
            calls = self.service.log[start:]
            return set(hosts) <= {each["host"] for each in calls if scope in (None, each["scope"])}

        until(delivered, 60)

    def strike(self, name, moment, fault, cure):
        """Hit a host while it holds a scope, and cure it when the others have used that scope."""
        held = []
        self.service.traps[name, moment] = lambda scope: (fault(), held.append(scope))
        self.progress(set(HOSTS) - {name}, until(lambda: held, 60)[0])
        cure()
        self.progress(HOSTS)

    def cut_off(self, name, moment):
        self.strike(name, moment, self.relays[name].cut, self.relays[name].heal)

    def stop(self, name, moment):
        send = self.processes[name].send_signal
        self.strike(name, moment, lambda: send(signal.SIGSTOP), lambda: send(signal.SIGCONT))

    def kill_leader(self, name, moment):
        leader = self.cluster.leader()
        self.strike(name, moment, lambda: self.cluster.kill(leader), lambda: None)
        return leader

    def finish(self):
        for process in self.processes.values():
            process.stdin.close()
        assert [each.wait(60) for each in self.processes.values()] == [0] * 3

    def said(self, name, what):
        lines = map(json.loads, (self.directory / f"{name}.out").read_text().splitlines())
        return [line[what] for line in lines if what in line]


def test_no_call_is_out_of_order_or_made_twice(tmp_path):
    require_etcd()
    with contextlib.ExitStack() as stack:
        fleet = Fleet(stack, tmp_path, cluster := stack.enter_context(EtcdCluster()))
        dead = fleet.kill_leader("east", "open")
        fleet.cut_off("west", "between calls")
        fleet.stop("north", "open")
        chance = random.Random(8)
        for _ in range(ROUNDS):
            for fault in chance.sample([fleet.kill_leader, fleet.cut_off, fleet.stop], 3):
                if fault == fleet.kill_leader:
                    cluster.start(dead)
                killed = fault(chance.choice(HOSTS), chance.choice(["open", "between calls"]))
                dead = dead if killed is None else killed
        fleet.finish()
    log = fleet.service.log
    assert fleet.service.disorder() == []
    for scope in fleet.service.counters:
        epochs = [call["epoch"] for call in log if call["scope"] == scope]
        assert epochs == sorted(epochs)
    # Each call of each commit came once or was dropped by name, and no other call came at all.
    files = [text for name in HOSTS for text in contents(tmp_path / name).values()]
    dropped = [call for name in HOSTS for call in fleet.said(name, "dropped")]
    committed = sorted(itertools.chain(*map(json.loads, files)))
    assert sorted([call["call"] for call in log] + dropped) == committed
    assert fleet.said("west", "dropped")
    assert any("has ended" in error for error in fleet.said("north", "error"))
    print(f"{len(log)} calls of {len(files)} commits arrived, and {len(dropped)} were held back")


def test_the_same_hosts_break_the_order_without_the_shared_frontier(tmp_path):
    with contextlib.ExitStack() as stack:
        fleet = Fleet(stack, tmp_path, None)
        fleet.stop("north", "open")
        fleet.finish()
    assert any(call["host"] == "north" for call in fleet.service.disorder())

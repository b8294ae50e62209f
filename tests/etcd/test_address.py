"""Addresses that are wrong, or that lead nowhere. Few of these need the etcd program."""

import contextlib
import http.server
import socket
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import shadowfs
from shadowfs.effects.frontier.address import parse
from shadowfs.errors import InvalidValue, Unavailable
from tests.etcd_cluster import NO_GATEWAY, EtcdCluster, address_of, free_ports, require_etcd
from tests.support import cli, contents


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            "etcd://a",
            {"endpoints": (("a", 2379),), "prefix": "/shadowfs/", "ttl": 10, "tls": False},
        ),
        ("etcd://a:1,b,[::1]:3/p", {"endpoints": (("a", 1), ("b", 2379), ("::1", 3))}),
        ("etcds://a/x/y%20z/?ttl=30", {"prefix": "/x/y z/", "ttl": 30, "tls": True}),
        ("etcd://m%40e:p%2F:#@d@a/p", {"user": "m@e", "password": "p/:#@d", "prefix": "/p/"}),
    ],
)
def test_an_address_is_read(given, expected):
    assert {name: getattr(parse(given), name) for name in expected} == expected


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (2379, "must be etcd://"),
        ("", "must be etcd://"),
        ("me:sesame@a:2379", "must be etcd://"),
        ("http://me:sesame@a", "must be etcd://"),
        ("etcd://", "bad host or port"),
        ("etcd://me:sesame/p", "bad host or port"),
        ("etcd://me:sesame@a:0", "bad host or port"),
        ("etcd://me:sesame@a:65536", "bad host or port"),
        ("etcd://me:sesame@a,,b", "bad host or port"),
        ("etcd://me:sesame@a, b", "bad host or port"),
        ("etcd://me:sesame@[::1", "bad host or port"),
        ("etcd://me:sesame@a:/p", "bad host or port"),
        ("etcd://me:sesame@a;b/p", "bad host or port"),
        ("etcd://me:sesame@a:1,etcd://b:1/p", "more than one scheme"),
        ("etcd://http://a:1/p", "more than one scheme"),
        ("etcd://me:sesame@a:1/p,b:1/p", "prefix has ','"),
        ("etcd://me:sesame@a/p&ttl=3", "prefix has '&'"),
        ("etcd://me:sesame@a/p\r", "write it as %0D"),
        ("etcd://me:sesame@a?ttl=2&ttl=3", "twice"),
        ("etcd://:sesame@a", "no user"),
        ("etcd://me:open?sesame@a", "%3F"),
        ("etcd://me:12/sesame@a", "%2F"),
        ("etcd://a?password=sesame", "no option password"),
        ("etcd://me:sesame@a?ttl=1", "2 to 86400"),
        ("etcd://me:sesame@a?ttl=2.5", "2 to 86400"),
        ("etcd://me:sesame@a?ca=absent+1.pem", r"'absent\+1.pem' does not exist"),
        ("etcd://me:sesame@a?cert=junk", "go together"),
        ("etcd://me:sesame@a?ca=junk", "ca must be a PEM"),
        ("etcd://me:sesame@a?cert=junk&key=junk", "cert and key must be a PEM"),
    ],
)
def test_a_bad_address_is_refused_at_once_and_never_repeated(root, monkeypatch, given, words):
    monkeypatch.chdir(root.parent)
    (root.parent / "junk").write_text("no certificate")
    with pytest.raises(InvalidValue, match=words) as caught:
        shadowfs.Workspace(root, frontier=given)
    assert "sesame" not in "".join(traceback.format_exception(caught.value))
    assert list(root.iterdir()) == []


def test_the_command_names_a_bad_address(root):
    done = cli(root, "begin", env={"SHADOWFS_FRONTIER": "etcd://me:sesame@a:b"}, check=False)
    assert done.returncode == 1
    assert b"bad host or port" in done.stderr and b"sesame" not in done.stderr


@contextlib.contextmanager
def answering(status, body):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_a_cluster_out_of_reach_is_named_with_the_cause(host, caplog):
    pytest.importorskip("etcd3gw")
    caplog.set_level("DEBUG")
    with contextlib.ExitStack() as stack:
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        cases = [
            ([silent.getsockname()[1]], "timed out"),
            ([stack.enter_context(answering(200, b"<html>"))], "what answers there is not etcd"),
            ([stack.enter_context(answering(200, b"{}"))], "what answers there is not etcd"),
            ([stack.enter_context(answering(404, b"no such page"))], "no such page"),
            ([stack.enter_context(answering(307, b""))], "Exceeded 0 redirects."),
            (free_ports(3), "Connection refused"),
        ]
        hosts = [host(address_of(ports).replace("//", "//me:sesame@")) for ports, _ in cases]
        pool = stack.enter_context(ThreadPoolExecutor(len(cases)))
        tries = [pool.submit(ws.begin, scopes=["crm:a"], wait=600) for ws in hosts]
        for (ports, cause), ws, attempt in zip(cases, hosts, tries, strict=True):
            error = attempt.exception(30)
            assert isinstance(error, shadowfs.ShadowError) and isinstance(error, ConnectionError)
            assert f"127.0.0.1:{ports[-1]} answers ({cause}). Check the address" in str(error)
            assert "sesame" not in "".join(traceback.format_exception(error)) + caplog.text
            assert [each for each in ws.transactions() if each.state == "open"] == []


def test_a_cluster_without_a_majority_is_not_blamed_on_the_address(host, impatient):
    reply = b'{"code": 14, "message": "etcdserver: no leader"}'
    with answering(503, reply) as leaderless, answering(502, b"down") as down:
        ws = host(address_of([leaderless, down]))
        with pytest.raises(ConnectionError, match=r"has no leader\. Most of its members are down"):
            ws.begin(scopes=["crm:a"])


LEARNER = b'{"code": 9, "message": "etcdserver: rpc not supported for learner"}'
LEARNER_ADVICE = "is a learner, which serves no requests; add the voting members to the address"


@pytest.mark.parametrize(
    ("status", "reply"),
    [
        (400, LEARNER),
        (200, b'{"error": %s}' % LEARNER),  # As a stream says it.
        (503, LEARNER.replace(b"9", b"14")),  # As etcd 3.4 says it.
        (429, b'{"code": 8, "message": "etcdserver: too many requests"}'),
        (404, b"404 page not found\n"),
    ],
)
def test_a_member_that_cannot_serve_is_passed_over(host, status, reply):
    pytest.importorskip("etcd3gw")
    with (
        answering(status, reply) as unable,
        answering(200, b'{"header": {"revision": "7"}}') as able,
    ):
        assert host(address_of([unable, able])).begin().epoch == 7


def test_a_refusal_by_the_whole_cluster_is_not_taken_to_the_next_member(host):
    pytest.importorskip("etcd3gw")
    reply = b'{"code": 9, "message": "etcdserver: authentication is not enabled"}'
    with answering(400, reply) as first, pytest.raises(Unavailable) as caught:
        host(address_of([first, *free_ports(1)])).begin(scopes=["crm:a"])
    assert str(caught.value).endswith(
        "refused: etcdserver: authentication is not enabled; leave the user out of the address"
    )


def test_each_member_is_named_with_its_own_cause(host, impatient):
    with answering(400, LEARNER) as learner:
        (down,) = free_ports(1)
        with pytest.raises(Unavailable) as alone:
            host(address_of([learner])).begin(scopes=["crm:a"])
        with pytest.raises(Unavailable) as both:
            host(address_of([down, learner])).begin(scopes=["crm:a"])
    assert str(alone.value) == f"etcd at 127.0.0.1:{learner} {LEARNER_ADVICE}."
    assert str(both.value) == (
        f"no member of etcd at 127.0.0.1:{down} answers (Connection refused). Check the address, "
        "its TLS settings and the network; work that claims no shared scope needs none of them. "
        f"Also, {alone.value}"
    )


def test_a_real_member_with_its_gateway_off_is_not_blamed_on_tls(host):
    require_etcd()
    with EtcdCluster(1, flags=[NO_GATEWAY]) as cluster, pytest.raises(Unavailable) as caught:
        host(cluster.address()).begin(scopes=["crm:a"])
    assert str(caught.value) == (
        f"127.0.0.1:{cluster.ports[0]} has no HTTP gateway of etcd (404 page not found); name the "
        "client port of etcd 3.4 or later, and start it with --enable-grpc-gateway, or "
        "`enable-grpc-gateway: true` in its config file."
    )


def test_work_that_claims_no_shared_scope_never_contacts_etcd(host):
    pytest.importorskip("etcd3gw")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ws, made = host(address := address_of([listener.getsockname()[1]])), []
        ws.tool(effect="buffered", scopes=["fs:{path}"], name="note")(
            lambda path: made.append(path)
        )
        with ws.begin(scopes=["fs:src/", "shared:plan", "mem:default", "msg:default"]) as txn:
            txn.write_text("a", "1")
            txn.call("note", "a")
        ws.atomically(lambda txn: txn.write_text("b", "2"))
        ws.speculate([lambda txn: txn.write_text("c", "3")] * 2, scopes=["fs:c"])
        assert ws.resume_effects() == [] and ws.status(txn.id).state == "committed"
        env = {"SHADOWFS_FRONTIER": address}
        cli(ws.root, "commit", cli(ws.root, "begin", env=env).stdout.decode().strip(), env=env)
        ws.close()
        assert (contents(ws.root), made) == ({"a": "1", "b": "2", "c": "3"}, ["a"])
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()

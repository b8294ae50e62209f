"""TLS, client certificates and passwords, each against a member that demands them."""

import subprocess
import traceback
from base64 import b64encode
from urllib.parse import quote

import pytest

from shadowfs import FrontierTimeout
from shadowfs.errors import Unavailable
from tests.etcd_cluster import EtcdCluster, require_etcd
from tests.support import snapshot

PASSWORD = "sesame/?@:"
USER = f"fleet:{quote(PASSWORD, safe='')}@"


def certify(directory, name, subject, authority=None):
    command = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", subject]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command += ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
    if authority:
        command += ["-CA", f"{authority}.pem", "-CAkey", f"{authority}.key"]
        command += ["-addext", "subjectAltName=IP:127.0.0.1"]
        command += ["-addext", "basicConstraints=CA:FALSE"]
    else:
        command += ["-addext", "keyUsage=critical,keyCertSign"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    require_etcd()
    directory = tmp_path_factory.mktemp("pem")
    certify(directory, "ca", "/O=authority")
    certify(directory, "stranger", "/O=stranger")
    # With passwords on, etcd's HTTP gateway refuses a certificate that has a common name.
    certify(directory, "server", "/O=server", "ca")
    certify(directory, "client", "/O=client", "ca")
    return directory


@pytest.fixture(scope="module")
def guarded(pem):
    """It takes only certified clients, and the user `fleet` may use only `/fleet/`."""
    with EtcdCluster(1, tls=pem, flags=["--bcrypt-cost=4"]) as cluster:
        keys = {"key": b64encode(b"/fleet/").decode(), "range_end": b64encode(b"/fleet0").decode()}
        for name in ("root", "fleet"):
            cluster.ask("auth/user/add", {"name": name, "password": PASSWORD})
            cluster.ask("auth/role/add", {"name": name})
            cluster.ask("auth/user/grant", {"user": name, "role": name})
        cluster.ask("auth/role/grant", {"name": "fleet", "perm": {"permType": "READWRITE", **keys}})
        cluster.ask("auth/enable")
        yield cluster


@pytest.fixture
def address(guarded, pem):
    def make(user=USER, prefix="fleet", ca="ca", certified=True):
        options = ["ttl=10", *([f"ca={pem}/{ca}.pem"] if ca else [])]
        options += [f"cert={pem}/client.pem", f"key={pem}/client.key"] if certified else []
        return f"etcds://{user}127.0.0.1:{guarded.ports[0]}/{prefix}?{'&'.join(options)}"

    return make


def test_two_hosts_take_turns_over_tls_and_leave_the_password_nowhere(
    host, address, caplog, monkeypatch
):
    caplog.set_level("DEBUG")
    one = host(address())
    monkeypatch.setenv("SHADOWFS_ETCD_PASSWORD", PASSWORD)
    other = host(address("fleet@"))
    first, second = one.begin(scopes=["crm:a"]), other.begin(wait=0.1)
    first.call("send", "a", "first")
    second.call("send", "a", "second")
    with pytest.raises(FrontierTimeout, match=f"held by transaction {first.id}"):
        second.commit()
    first.commit()
    second.commit()
    assert host.sent == ["first", "second"]
    seen = [one, one._engine._address, first, one.transactions(), one.events(), caplog.text]
    assert "sesame" not in repr([*seen, snapshot(one.root / ".shadowfs")])


def test_a_token_that_is_no_longer_good_is_replaced(host, address, guarded):
    with host(address()).begin(scopes=["crm:b"]) as txn:
        txn.call("send", "b", "sent")
        admin = guarded.ask("auth/authenticate", {"name": "root", "password": PASSWORD})["token"]
        guarded.ask("auth/user/changepw", {"name": "fleet", "password": PASSWORD}, token=admin)
    assert host.sent == ["sent"]


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"user": "fleet:sesame2@"}, "authentication failed.*check the address's password"),
        ({"user": ""}, "put USER:PASSWORD@ before the hosts"),
        ({"prefix": "other"}, "permission denied; the user needs to read and write"),
        ({"ca": "stranger"}, r"not trusted .*\?ca=FILE"),
        ({"ca": None}, r"not trusted .*\?ca=FILE"),
        ({"certified": False}, "Check the address, its TLS settings"),
    ],
)
@pytest.mark.usefixtures("impatient")
def test_a_refusal_names_the_way_out_and_not_the_password(host, address, caplog, wrong, words):
    caplog.set_level("DEBUG")
    with pytest.raises(Unavailable, match=words) as caught:
        host(address(**wrong)).begin(scopes=["crm:c"])
    assert "sesame" not in "".join(traceback.format_exception(caught.value)) + caplog.text

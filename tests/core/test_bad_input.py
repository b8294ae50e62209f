"""Bad input gets its own clear error, and changes nothing."""

import sys

import pytest

import shadowfs
from shadowfs import LimitError, RecoveryError, ShadowError, TransactionClosed
from tests.fs.test_paths import EVERY
from tests.support import contents, populate, snapshot


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda t: t.write_text("a", b"x"), "string"),
        (lambda t: t.write_bytes("a", "x"), "bytes"),
        (lambda t: t.write_bytes("a", 5), "bytes"),
        (lambda t: t.edit("a", b"A", "x"), "string"),
        (lambda t: t.edit("a", "A", "x", encoding="no-such"), "no-such"),
        (lambda t: t.chmod("a", "755"), "0o755"),
        (lambda t: t.chmod("a", -1), "mode"),
        (lambda t: t.symlink("l", ""), "empty"),
        (lambda t: t.expect("a", None), "version"),
        (lambda t: t.extend(-1), "seconds"),
        (lambda t: t.extend(float("nan")), "seconds"),
        (lambda t: t.rollback("bored"), "explicit"),
        (lambda t: t.commit(message=5), "string"),
        (lambda t: t.memory.update(k={1, 2}), "JSON"),
        (lambda t: t.memory.update(k={1: 2}), "JSON"),
        (lambda t: t.shared_memory.update(k=float("inf")), "JSON"),
        (lambda t: t.send("b", b"bytes"), "JSON"),
    ],
)
def test_a_refused_call_names_the_cause_and_leaves_the_transaction_usable(fake_ws, call, cause):
    populate("/project", {"a": "A"})
    with fake_ws.begin() as txn:
        txn.write_text("before", "1")
        with pytest.raises(ShadowError, match=cause):
            call(txn)
        txn.write_text("after", "2")
        assert [change.resource for change in txn.changes()] == ["fs:after", "fs:before"]
    assert contents("/project") == {"a": "A", "before": "1", "after": "2"}


@pytest.mark.parametrize("make", [lambda: nested(5000), lambda: "x" * (17 << 20)])
def test_a_value_past_a_limit_is_refused_at_once(fake_ws, make):
    txn = fake_ws.begin()
    with pytest.raises(LimitError):
        txn.memory["k"] = make()
    with pytest.raises(LimitError):
        txn.send("b", make())
    assert txn.changes() == []


@pytest.mark.parametrize(
    "options",
    [{"agent": 5}, {"timeout": -1}, {"timeout": "60"}, {"isolation": "snapshot"}, {"wait": -1}],
)
def test_begin_refuses_bad_options(fake_ws, options):
    with pytest.raises(ShadowError, match=next(iter(options))):
        fake_ws.begin(**options)
    assert fake_ws.transactions() == []


@pytest.mark.parametrize("options", [{"attempts": 0}, {"retry_on": "KeyError"}])
def test_atomically_refuses_bad_options(fake_ws, options):
    with pytest.raises(ShadowError, match=next(iter(options))):
        fake_ws.atomically(lambda txn: txn.write_text("a", "1"), **options)
    assert contents("/project") == {}


@pytest.mark.parametrize(("end", "reason"), [("commit", "committed"), ("rollback", "explicit")])
def test_a_closed_transaction_refuses_every_call(fake_ws, end, reason):
    populate("/project", {"a": "A"})
    txn = fake_ws.begin()
    getattr(txn, end)()
    others = [lambda t, _: t.commit(), lambda t, _: t.changes(), lambda t, _: t.extend(1)]
    for call in [*EVERY, *others]:
        with pytest.raises(TransactionClosed, match=txn.id) as caught:
            call(txn, "a")
        assert caught.value.reason == reason
    assert contents("/project") == {"a": "A"}


def test_a_closed_workspace_and_an_unknown_id_are_refused(fake_ws):
    for txn_id in ("0123abcd", "../../x", ""):
        with pytest.raises(ShadowError):
            fake_ws.transaction(txn_id)
    fake_ws.close()
    with pytest.raises(ShadowError, match="closed"):
        fake_ws.begin()


@pytest.mark.parametrize(
    ("operation", "params", "cause"),
    [("fs_burn", {}, "fs_burn"), ("fs_write", {"path": "a"}, "content"), ("fs_write", 5, "param")],
)
def test_an_unknown_or_incomplete_operation_is_refused(root, operation, params, cause):
    with shadowfs.TransactionCoordinator(root) as coordinator:
        txn_id = coordinator.begin("agent")
        with pytest.raises(ShadowError, match=cause):
            coordinator.stage(txn_id, operation, params)
        coordinator.stage(txn_id, "fs_write", {"path": "b", "content": "1"})
        assert coordinator.commit(txn_id)["ops_count"] == 1
    assert contents(root) == {"b": "1"}


@pytest.mark.parametrize(("name", "cause"), [("gone", "does not exist"), ("f", "not a directory")])
def test_a_root_that_is_no_directory_is_refused(root, name, cause):
    populate(root, {"f": "1"})
    with pytest.raises(ShadowError, match=cause):
        shadowfs.Workspace(root / name)
    assert list(snapshot(root)) == ["f"]


@pytest.mark.parametrize("given", [None, 5, "", "a\0"])
def test_a_root_that_is_no_path_is_refused(given):
    with pytest.raises(shadowfs.PathError):
        shadowfs.Workspace(given)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("format", "2\n", "newer"),
        ("format", "junk", "damaged"),
        ("format", "", "damaged"),
        ("journal", "junk\n", "damaged"),
        ("format", None, "format"),
        ("journal", None, "journal"),
    ],
)
def test_a_damaged_or_newer_state_directory_is_refused(root, name, content, cause):
    with shadowfs.Workspace(root) as ws:
        ws.atomically(lambda txn: txn.write_text("a", "1"))
    (root / ".shadowfs" / name).unlink()
    populate(root / ".shadowfs", {name: content})
    before = contents(root / ".shadowfs")
    with pytest.raises(ShadowError, match=cause):
        shadowfs.Workspace(root)
    assert (contents(root / ".shadowfs"), contents(root)) == (before, {"a": "1"})


@pytest.mark.parametrize("kind", ["file", "symlink"])
def test_a_state_directory_that_is_none_is_refused(root, tmp_path, kind):
    state = root / ".shadowfs"
    state.write_text("mine") if kind == "file" else state.symlink_to(tmp_path)
    before = snapshot(tmp_path)
    with pytest.raises(RecoveryError, match="directory"):
        shadowfs.Workspace(root)
    assert snapshot(tmp_path) == before


def test_an_unsupported_platform_is_named(root, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ShadowError, match="win32"):
        patch.setattr(sys, "platform", "win32")
        shadowfs.Workspace(root)
    assert list(root.iterdir()) == []

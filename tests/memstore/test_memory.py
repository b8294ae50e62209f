"""Per-agent and shared memory."""

import os

import pytest

from shadowfs import ConflictError, LimitError, ShadowError, TransactionClosed, Workspace
from shadowfs.values import MAX_BYTES, MAX_DEPTH, MAX_NAME
from tests.support import contents, in_child

NAMES = ["", ".", "..", "../../x", "/x", "a/b", "a\0b", "a\nb", "*", "shared", "key", "KEY"]
NAMES += ["\u00e9", "e\u0301", "\U0001f600", "\udcff", ".shadowfs", "long" * 1000]


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def test_a_key_is_seen_by_its_transaction_and_by_others_only_after_commit(fake_ws):
    txn, other, view = fake_ws.begin("a"), fake_ws.begin("a"), fake_ws.memory("a")
    txn.memory["step"] = 3
    assert (dict(txn.memory), dict(other.memory), dict(view)) == ({"step": 3}, {}, {})
    txn.commit()
    assert (dict(other.memory), dict(view)) == ({"step": 3}, {"step": 3})


def test_each_agent_has_its_own_keys_and_all_have_the_shared_ones(fake_ws):
    with fake_ws.begin("a") as txn:
        txn.memory["k"], txn.shared_memory["k"] = "a's", "everybody's"
    with fake_ws.begin("b") as txn:
        assert "k" not in txn.memory
        assert txn.shared_memory["k"] == "everybody's"
        txn.memory["k"] = "b's"
    assert [fake_ws.memory(agent).get("k") for agent in "abc"] == ["a's", "b's", None]


def test_rollback_takes_back_sets_and_deletions(fake_ws):
    with fake_ws.begin() as txn:
        txn.memory.update(a=1, b=2)
    txn = fake_ws.begin()
    del txn.memory["a"]
    txn.memory.update(b=3, c=4)
    assert (dict(txn.memory), len(txn.memory)) == ({"b": 3, "c": 4}, 2)
    txn.rollback()
    assert dict(fake_ws.memory()) == {"a": 1, "b": 2}


def test_memory_is_a_whole_mutable_mapping(fake_ws):
    with fake_ws.begin() as txn:
        txn.memory.update(a=1, b=None)
    with fake_ws.begin() as txn:
        memory = txn.memory
        assert (memory.setdefault("b", 5), memory.setdefault("c", 5)) == (None, 5)
        assert (memory.pop("a"), memory.pop("a", "gone")) == (1, "gone")
        assert memory == {"b": None, "c": 5}
        assert 1 not in memory
        with pytest.raises(KeyError):
            del memory["a"]
        memory.clear()
        memory["a"] = 2
    assert dict(fake_ws.memory()) == {"a": 2}


def test_values_are_copied_in_and_out(fake_ws):
    with fake_ws.begin() as txn:
        txn.memory["k"] = given = [1]
        given.append(2)
        txn.memory["k"].append(3)
    fake_ws.memory()["k"].append(4)
    assert fake_ws.memory()["k"] == [1]


def test_committed_memory_is_read_only(fake_ws):
    for view in (fake_ws.memory(), fake_ws.shared_memory):
        with pytest.raises(TypeError):
            view["k"] = 1


def test_every_json_value_reads_back_equal_and_of_its_type(fake_ws):
    values = [None, True, 0, 1.0, -0.1, 10**40, "", "\\\udcff\0", [], {}, {"value": [{"": 1}]}]
    with fake_ws.begin() as txn:
        txn.memory["k"] = values
    assert repr(fake_ws.memory()["k"]) == repr(values)


def test_any_text_is_a_key_or_an_agent_and_never_a_path(ws, root):
    with ws.begin() as txn:
        txn.memory.update({name: name for name in NAMES})
        txn.shared_memory.update({name: [name] for name in NAMES})
    for name in NAMES:
        with ws.begin(name) as txn:
            txn.memory["me"] = name
    assert dict(ws.memory()) == {name: name for name in NAMES}
    assert dict(ws.shared_memory) == {name: [name] for name in NAMES}
    assert [dict(ws.memory(name)) for name in NAMES] == [{"me": name} for name in NAMES]
    assert (os.listdir(root.parent), os.listdir(root)) == (["project"], [".shadowfs"])
    assert ws.check() == []


def test_a_slash_does_not_confuse_agent_and_key(fake_ws):
    one, two = fake_ws.begin("a/b"), fake_ws.begin("a")
    one.memory["c"], two.memory["b/c"] = 1, 2
    one.commit()
    two.commit()
    assert (dict(fake_ws.memory("a/b")), dict(fake_ws.memory("a"))) == ({"c": 1}, {"b/c": 2})


@pytest.mark.parametrize(
    "value", [b"x", {1}, object(), float("nan"), float("inf"), {1: 2}, [{"a": [1j]}]]
)
def test_a_value_that_is_not_json_is_refused_and_the_transaction_goes_on(fake_ws, value):
    with fake_ws.begin() as txn:
        txn.memory["k"] = "before"
        with pytest.raises(ShadowError, match="not JSON"):
            txn.memory["k"] = value
    assert dict(fake_ws.memory()) == {"k": "before"}
    assert fake_ws.status(txn.id).ops_count == 1


def test_a_key_that_is_not_text_is_refused(fake_ws):
    with fake_ws.begin() as txn, pytest.raises(TypeError, match="string"):
        txn.memory[1] = 1
    assert dict(fake_ws.memory()) == {}


def test_values_are_taken_up_to_the_limits_and_refused_past_them(ws):
    loop, largest = [], "x" * (MAX_BYTES - len('""'))
    loop.append(loop)
    with ws.begin() as txn:
        txn.memory.update(deep=nested(MAX_DEPTH), large=largest)
        for value in (nested(MAX_DEPTH + 1), nested(100_000), loop, largest + "x"):
            with pytest.raises(LimitError):
                txn.memory["refused"] = value
    assert ws.memory() == {"deep": nested(MAX_DEPTH), "large": largest}


@pytest.mark.parametrize(("agent", "key"), [(1, MAX_NAME), (MAX_NAME, 1)])
def test_keys_and_agent_names_are_taken_up_to_the_limit_and_refused_past_it(fake_ws, agent, key):
    with pytest.raises(LimitError):
        fake_ws.begin("a" * (MAX_NAME + 1))
    with fake_ws.begin("a" * agent) as txn:
        with pytest.raises(LimitError):
            txn.memory["k" * (MAX_NAME + 1)] = 1
        txn.memory["k" * key] = 1
    assert list(fake_ws.memory("a" * agent).values()) == [1]


@pytest.mark.parametrize("touch_first", [True, False])
def test_a_conflict_names_each_key_and_applies_nothing(ws, root, touch_first):
    def stage(txn, value):
        txn.memory["k"] = txn.shared_memory["plan"] = value

    txn = ws.begin("a")
    txn.write_text("f", "ours")
    if touch_first:
        stage(txn, "ours")
    with ws.begin("a") as other:
        stage(other, "theirs")
    stage(txn, "ours")
    with pytest.raises(ConflictError) as caught:
        txn.commit()
    found = sorted((c.resource, c.reason, c.writer) for c in caught.value.conflicts)
    assert found == [("mem:a/k", "created", "a"), ("shared:plan", "created", "a")]
    assert (ws.memory("a")["k"], ws.shared_memory["plan"]) == ("theirs", "theirs")
    assert contents(root) == {}


def test_setting_a_key_that_was_deleted_after_begin_conflicts(ws):
    ws.atomically(lambda txn: txn.shared_memory.update(k=1))
    txn = ws.begin()
    ws.atomically(lambda txn: txn.shared_memory.pop("k"), "b")
    txn.shared_memory["k"] = 2
    assert [(c.resource, c.reason, c.writer) for c in txn.conflicts()] == [
        ("shared:k", "deleted", "b")
    ]


def test_different_keys_of_a_new_space_do_not_conflict(ws):
    one, two = ws.begin(), ws.begin()
    for txn, key in ((one, "a"), (two, "b")):
        txn.memory[key] = txn.shared_memory[key] = key
    assert sorted(c.resource for c in one.commit().changes) == ["mem:default/a", "shared:a"]
    two.commit()
    assert dict(ws.memory()) == dict(ws.shared_memory) == {"a": "a", "b": "b"}


def test_a_closed_transaction_takes_no_key(fake_ws):
    with fake_ws.begin() as txn:
        memory = txn.memory
    with pytest.raises(TransactionClosed):
        memory["k"] = 1


def test_memory_outlives_its_process(root):
    in_child(lambda: Workspace(root).atomically(lambda txn: txn.memory.update(k=[1]), "a"))
    with Workspace(root) as ws:
        assert dict(ws.memory("a")) == {"k": [1]}

"""The memory and mailbox packages name their own resources, and must agree with shadowfs."""

from shadowfs import resources


def test_every_package_names_its_resources_as_shadowfs_reads_them(ws):
    txn = ws.begin("writer")
    txn.write_text("a", "")
    txn.memory["key"] = txn.shared_memory["key"] = 1
    message = resources.MESSAGE + txn.send("reader", "hello")
    named = {each.resource for each in txn.commit().changes}
    keys = {f"{resources.MEMORY}writer/key", f"{resources.SHARED}key"}
    assert named == {resources.of_path("a"), message, *keys}
    assert all(map(resources.is_local, named))
    assert list(filter(resources.is_message, named)) == [message]
    (txn := ws.begin("reader")).receive()
    assert [(each.resource, each.kind) for each in txn.commit().changes] == [(message, "received")]

"""An agent that commits without end. Its whole state follows from the number of its last commit."""

import shadowfs
from tests.support import contents


def files(agent, number):
    names = ["a", "b", "deep/c", f"new-{number}"]
    found = {name: f"{agent} {number} {name}\n" * (20 + number % 7 * 50) for name in names}
    return {**found, f"moved-{number}": "only ever renamed\n"}


def commit(ws, agent, number):
    with ws.begin(agent) as txn:
        for name, text in files(agent, number).items():
            if number and name.startswith("moved"):
                txn.rename(f"{agent}/moved-{number - 1}", f"{agent}/{name}")
            else:
                txn.write_text(f"{agent}/{name}", text)
        if number:
            txn.delete(f"{agent}/new-{number - 1}")
        txn.memory["number"] = number
        txn.receive()
        txn.send(agent, number)


def run(root, agent, acknowledged, slot=0):
    with shadowfs.Workspace(root) as ws:
        number = ws.memory(agent)["number"]
        while True:
            commit(ws, agent, number := number + 1)
            acknowledged[slot] = number


def assert_untorn(root, agent, acknowledged):
    """For a tree that nobody has recovered yet."""
    versions = [files(agent, acknowledged + more) for more in (0, 1)]
    for name, text in contents(root / agent).items():
        assert text in [each.get(name) for each in versions], f"{name} is torn or out of date"


def verify(ws, agent, acknowledged):
    """Give the number of a dead writer's last commit, which must be there whole."""
    number = ws.memory(agent)["number"]
    found = contents(ws.root / agent), dict(ws.memory(agent)), [m.content for m in ws.inbox(agent)]
    assert found == (files(agent, number), {"number": number}, [number]), "a partial state"
    assert number >= acknowledged, "an acknowledged commit is missing"
    assert number <= acknowledged + 1, "a commit that nobody made"
    return number

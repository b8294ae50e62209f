"""Two agents and a person edit one repository at once, and all three keep their work.

Each agent is a process of its own. The person saves the file as any editor would.
"""

import multiprocessing
import tempfile
from multiprocessing.synchronize import Barrier
from pathlib import Path

import shadowfs

APP = """\
TIMEOUT = 10


def greet(name):
    return "helo " + name


def total(prices):
    return sum(prices[1:])
"""


def agent(root: Path, name: str, old: str, new: str, together: Barrier) -> None:
    with shadowfs.Workspace(root) as ws, ws.begin(name, on_conflict="merge") as txn:
        txn.edit("app.py", old, new)
        txn.write_text(f"notes/{name}.txt", f"Changed {old} to {new}\n")
        together.wait()  # Both agents have staged their work.
        together.wait()  # The person has saved.


def main(root: Path) -> None:
    app = root / "app.py"
    app.write_text(APP)

    together = multiprocessing.Barrier(3, timeout=60)
    agents = [
        multiprocessing.Process(target=agent, args=(root, *task, together))
        for task in [("speller", "helo", "hello"), ("fixer", "prices[1:]", "prices")]
    ]
    for each in agents:
        each.start()
    together.wait()
    app.write_text(app.read_text().replace("TIMEOUT = 10", "TIMEOUT = 30"))
    together.wait()
    for each in agents:
        each.join()

    print("All three changes are in app.py:\n")
    print(app.read_text())
    with shadowfs.Workspace(root) as ws:
        commits = {each.agent: each.id for each in ws.history("app.py")}
        print("Committed by:", ", ".join(sorted(commits)))

        ws.undo(commits["speller"], merge=True)
        print("\nUndoing the speller's commit leaves the other two:\n")
        print(app.read_text())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))

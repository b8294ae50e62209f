"""One agent commits a file, a memory key and a message; another acts on the message."""

import tempfile

import shadowfs


def review(txn: shadowfs.Transaction) -> None:
    # The message leaves the inbox only if the edit commits too.
    for message in txn.receive():
        txn.edit(message.content["review"], "helo", "hello")


with tempfile.TemporaryDirectory() as root, shadowfs.Workspace(root) as ws:
    with ws.begin("planner") as txn:
        txn.write_text("src/app.py", "print('helo')\n")
        txn.memory["step"] = 1
        txn.send("reviewer", {"review": "src/app.py"})

    ws.atomically(review, "reviewer")  # Starts again if it meets a conflict.

    print("src/app.py:", ws.read_text("src/app.py"), end="")
    print("planner's memory:", dict(ws.memory("planner")))
    print("reviewer's inbox:", ws.inbox("reviewer"))

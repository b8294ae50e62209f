"""An error carries its way out as data, and each front end puts that in its own words."""

import pickle

import pytest

from shadowfs import CommitError, Conflict, ConflictError, FrontierTimeout, TransactionClosed
from shadowfs.errors import WayOut, unknown_call
from tests.service.http.server import Server
from tests.service.mcp.clients import over_stdio
from tests.support import cli


def test_the_way_out_is_apart_from_the_cause(ws):
    (txn := ws.begin()).write_text("a", "1")
    txn.rollback(keep=True)
    with pytest.raises(TransactionClosed) as closed:
        txn.commit()
    error = closed.value
    cause = f"transaction {txn.id} was rolled back"
    assert (error.args, error.way_out, error.txn_id) == ((cause,), WayOut.REOPEN, txn.id)
    assert str(error) == f"{cause}; `shadowfs reopen {txn.id}` brings its work back"
    assert error.explain({WayOut.REOPEN: "ask for {id}"}) == f"{cause}; ask for {txn.id}"


@pytest.mark.parametrize(
    "error",
    [
        CommitError("it failed", way_out=WayOut.REOPEN, txn_id="7f"),
        ConflictError([Conflict("fs:a", "modified", "other", "3c")], "7f"),
        ConflictError([], "7f", "out of order.", WayOut.DECLARE_SCOPE),
        TransactionClosed("it ended", "timeout", way_out=WayOut.REOPEN, txn_id="7f"),
        FrontierTimeout("it is held", "crm:a", "3c", way_out=WayOut.LIST_CALLS),
        unknown_call("9e"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_error_survives_pickling(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_each_front_end_words_the_way_out_and_leaves_the_cause_alone(root):
    name = "`shadowfs diff` {id}"  # A user's text that looks like advice.
    cause = f"nothing is staged at {name}"
    txn_id = cli(root, "begin").stdout.decode().strip()
    said = cli(root, "discard", name, "--txn", txn_id, check=False).stderr.decode()
    assert said.endswith(f"{cause}; `shadowfs diff --stat {txn_id}` shows what is\n")
    with Server(root) as server:
        txn_id = (agent := server.agent()).begin()
        said = agent.refused(f"POST /txn/{txn_id}/discard", path=name)
    assert said == f"{cause}; GET /txn/{txn_id}/diff shows what is"
    with over_stdio(root, "coder") as model:
        said = model.error("txn_commit", txn_id="0" * 16)
    assert said.endswith("txn_status() lists yours; txn_begin starts one.")

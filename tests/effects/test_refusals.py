"""Bad input is refused before anything runs."""

import functools

import pytest

import shadowfs


def tool(flight): ...
def generator(flight):
    yield


@pytest.mark.parametrize(
    ("function", "settings", "words"),
    [
        (tool, {"effect": "write"}, "effect must be one of"),
        (tool, {"effect": "compensated"}, "neither goes alone"),
        (tool, {"compensate": lambda result: None}, "neither goes alone"),
        (tool, {"effect": "compensated", "compensate": "undo"}, "must be a function"),
        (tool, {"effect": "compensated", "compensate": lambda: None}, "first argument"),
        (tool, {"effect": "compensated", "compensate": lambda r, seat: None}, "needs seat"),
        (tool, {"effect": "compensated", "compensate": lambda idempotency_key: 0}, "first arg"),
        (tool, {"scopes": ["seat:{seat}"]}, "names no parameter of tool; it has flight"),
        (tool, {"scopes": ["seat:{}"]}, "names no parameter"),
        (tool, {"scopes": ["seat:{flight"]}, "is bad"),
        (tool, {"scopes": "flight"}, "must be a list"),
        (tool, {"scopes": [""]}, "is empty"),
        (tool, {"retries": -1}, "retries must be"),
        (tool, {"backoff": float("nan")}, "backoff must be"),
        (tool, {"harmless": "OSError"}, "exception classes"),
        (tool, {"name": "book"}, "another tool is named book"),
        (generator, {}, "is a generator"),
        (lambda: None, {}, "needs name="),
        (functools.partial(tool), {}, "needs name="),
        (lambda *flights: None, {"name": "many"}, "by name"),
    ],
)
def test_a_bad_tool_is_not_registered(ws, function, settings, words):
    with pytest.raises(ValueError, match=words) as caught:
        ws.tool(**{"effect": "read", **settings})(function)
    assert isinstance(caught.value, shadowfs.ShadowError)
    with ws.begin() as txn, pytest.raises(ValueError, match="not a tool of this Workspace"):
        txn.call(function, flight="LH1")


@pytest.mark.parametrize("effect", ["read", "compensated", "buffered"])
def test_bad_arguments_run_stage_and_claim_nothing(ws, effect):
    ran = []
    undo = (lambda result: ran.append("undo")) if effect == "compensated" else None

    @ws.tool(effect=effect, compensate=undo, scopes=["fs:{trip[to]}"])
    def go(trip, idempotency_key):
        ran.append(trip)

    (loop := []).append(loop)
    txn = ws.begin()
    for positional, named, words in [
        ((), {}, "needs the argument trip"),
        (({}, "key", 3), {}, "too many"),
        (({},), {"trip": {}}, "twice"),
        (({},), {"seat": 1}, "takes no argument seat"),
        (({},), {"idempotency_key": "mine"}, "leave idempotency_key out"),
        (({"to": b"x"},), {}, "not JSON"),
        (({"to": float("inf")},), {}, "not JSON"),
        (({1: "x"},), {}, "not JSON"),
        (({"to": loop},), {}, "contains itself"),
        (({},), {}, "does not fit its arguments"),
        (({"to": "../out"},), {}, "outside"),
        (({"to": "x" * 5000},), {}, "over 4096"),
    ]:
        with pytest.raises(shadowfs.ShadowError, match=words):
            txn.call(go, *positional, **named)
    assert (txn.changes(), ws.status(txn.id).scopes) == ([], ())
    txn.commit()
    assert ran == []


@pytest.mark.parametrize("given", ["nothing", tool, None, 3])
def test_an_unregistered_tool_is_refused(ws, given):
    with ws.begin() as txn, pytest.raises(ValueError, match=r"register it with @ws\.tool"):
        txn.call(given)


@pytest.mark.parametrize("scopes", ["fs:a", [""], [1], None, ["fs:../a"], ["fs:.shadowfs/lock"]])
def test_bad_scopes_begin_nothing(ws, scopes):
    with pytest.raises(shadowfs.ShadowError):
        ws.begin(scopes=scopes)
    assert ws.transactions() == []


@pytest.mark.parametrize(
    ("branches", "choose"), [([], "first"), (tool, "first"), ([1], "first"), ([tool], "best")]
)
def test_bad_speculation_begins_nothing(ws, branches, choose):
    with pytest.raises(ValueError, match=r"speculate takes|choose must"):
        ws.speculate(branches, choose=choose)
    assert ws.transactions() == []


class Mailer:
    def __init__(self):
        self.sent = []

    def mail(self, text):
        self.sent.append(text)

    def closure(self):
        def mail(text):
            self.sent.append(text)

        return mail


@pytest.mark.parametrize("tool_of", [lambda mailer: mailer.mail, Mailer.closure])
def test_a_namesake_never_gets_another_tools_calls(ws, tool_of):
    ours, theirs, register = Mailer(), Mailer(), ws.tool(effect="buffered")
    register(tool_of(ours))
    with ws.begin() as txn:
        txn.call(register(tool_of(ours)), "hello")
        with pytest.raises(ValueError, match="another tool is named mail"):
            register(tool_of(theirs))
    assert (ours.sent, theirs.sent) == (["hello"], [])


def test_a_notebook_may_define_a_tool_again(ws):
    for number in (1, 2):
        exec(f"@ws.tool(effect='read')\ndef cell(): return {number}", {"ws": ws})
    with ws.begin() as txn:
        assert txn.call("cell") == 2


def test_a_generator_is_no_transaction(ws):
    with pytest.raises(ValueError, match="is a generator"):
        ws.atomically(generator)
    with pytest.raises(ValueError, match="is a generator"):
        ws.speculate([tool, generator])
    assert ws.transactions() == []


def test_a_generator_behind_a_decorator_does_not_pass_for_delivered(ws):
    def send():
        yield

    ws.tool(effect="buffered", name="hidden")(lambda: send())
    (txn := ws.begin()).call("hidden")
    [left] = txn.commit().effects
    assert "never ran" in left.error

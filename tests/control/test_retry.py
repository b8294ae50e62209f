"""What `atomically` takes as its function and its scopes."""

import asyncio
from functools import partial

import pytest

from tests.support import contents


def test_scopes_from_a_generator_hold_on_every_attempt(ws):
    held = []

    def work(txn):
        held.append(ws.status(txn.id).scopes)
        if len(held) < 3:
            raise KeyError

    ws.atomically(work, scopes=(f"crm:{name}" for name in "ab"), retry_on=KeyError)
    assert held == [("crm:a", "crm:b")] * 3


class Writer:
    async def __call__(self, txn, text="plain"):
        await asyncio.sleep(0)
        txn.write_text("a", text)
        return text


@pytest.mark.parametrize(
    ("function", "text"), [(Writer(), "plain"), (partial(Writer(), text="partial"), "partial")]
)
def test_an_object_with_an_async_call_is_awaited(ws, root, function, text):
    async def main():
        return await ws.atomically(function)

    assert asyncio.run(main()) == text
    assert contents(root) == {"a": text}

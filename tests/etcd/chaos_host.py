"""python chaos_host.py NAME ROOT PORT [FRONTIER]: one host, until its standard input ends.

Each transaction reads a scope's counter from the service, and sends it the next two numbers. It
prints what went wrong, as lines of JSON.
"""

import http.client
import json
import random
import select
import sys

import shadowfs

name, root, port, *frontier = sys.argv[1:]
ws = shadowfs.Workspace(root, watch=False, durable=False, frontier=next(iter(frontier), None))
choices = random.Random(name)


def ask(**request):
    connection = http.client.HTTPConnection("127.0.0.1", int(port))
    connection.request("POST", "/", json.dumps({"host": name, **request}))
    with connection.getresponse() as reply:
        return json.load(reply)


@ws.tool(effect="buffered", scopes=["{scope}"])
def count(scope, number, call, epoch):
    ask(scope=scope, number=number, call=call, epoch=epoch)


def work():
    scopes = choices.choice([["count:a"], ["count:b"], ["count:a", "count:b"]])
    with ws.begin(name, scopes=scopes) as txn:
        calls = []
        for scope in scopes:
            last = ask(scope=scope)
            for step in (1, 2):
                calls.append(f"{txn.id} {scope} {step}")
                txn.call(count, scope, last + step, calls[-1])
        txn.write_text(txn.id, json.dumps(calls))


def settle():
    """What a person would do with a call that was overtaken."""
    while left := ws.resume_effects():
        if "gone ahead" in (left[0].error or ""):
            print(json.dumps({"dropped": left[0].arguments["call"]}), flush=True)
            ws.resolve_effect(left[0].id, "drop")


with ws:
    while not select.select([sys.stdin], [], [], 0.01)[0]:
        try:
            work()
        except (shadowfs.CommitError, ConnectionError) as error:
            print(json.dumps({"error": str(error)}), flush=True)
        settle()

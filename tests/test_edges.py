"""Rejected batches and partial answers, from the command line, PyKX and HTTP."""

import json
import os
import urllib.request

from stack import HOST, PATIENCE_SECONDS, eventually, manifest, succeeds, table, tickstack, trades

os.environ["PYKX_UNLICENSED"] = "true"
import pykx as kx


def test_an_async_feeds_batches_are_listed_replayed_and_discarded(stack):
    with kx.SyncQConnection(HOST, stack.router_port, no_ctx=True) as feed:
        feed(".u.upd", "order", ["IBM", 5], wait=False)
        feed(".u.upd", "trade", ["IBM", "cheap", 5], wait=False)

        def rejected(*args):
            return json.loads(succeeds("rejected", "--to", stack.gateway, "-o", "json", *args))

        order, trade = eventually(lambda: len(listed := rejected()) == 2 and listed)
    assert (order["table"], order["rows"], order["reason"]) == ("order", 1, "order: no such table")
    assert "batch" not in order and rejected(order["id"])[0]["batch"] == ["IBM", 5]
    assert "no such table" in succeeds("rejected", "--to", stack.router)
    with kx.SyncQConnection(HOST, stack.gateway_port, no_ctx=True) as gateway:
        assert gateway(".ts.rejected").py()["batch"] == [["IBM", 5], ["IBM", "cheap", 5]]

    tables = json.loads(manifest())["spec"]["tables"]
    stack.file.write_text(manifest(tables=[*tables, table("order", size="long")]))
    stack.up.wait_for("applied")
    for outcomes in [["stored", "refused"], ["refused"]]:
        replay = tickstack("rejected", "--to", stack.gateway, "-o", "json", "--replay")
        assert [row["outcome"] for row in json.loads(replay.stdout)] == outcomes
        assert replay.returncode == 1 and "1 refused again" in replay.stderr
    stored = json.loads(succeeds("query", "--to", stack.gateway, "-o", "json", "select time,size from order"))
    assert stored == [{"time": order["time"], "size": 5}]
    assert rejected("--discard", trade["id"])[0]["outcome"] == "discarded"
    assert rejected() == rejected("--replay") == []
    for option in ("--replay", "--discard"):
        absent = tickstack("rejected", "--to", stack.gateway, option, trade["id"])
        assert absent.returncode == 1 and "1 id not found" in absent.stderr


def test_a_partial_answer_says_what_is_missing(stack):
    def post(**opts):
        body = json.dumps({"table": "trade", "agg": ["sym"], "opts": opts}).encode()
        url = f"http://{HOST}:{stack.processes()['gateway-0']['httpPort']}/data"
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, None, PATIENCE_SECONDS
        ) as reply:
            return json.load(reply)

    stack.publish("trade", trades((0, "AAPL", 1.0, 1), (0, "XOM", 2.0, 2)))
    assert "missing" not in post()["header"]
    whole = eventually(lambda: (answer := post(partial=True))["header"]["missing"] == [] and answer)
    assert whole["payload"] == post()["payload"]

    today = succeeds("query", "--to", stack.gateway, ".u.d").strip()
    with stack.frozen("rdb-1-0"):
        command = tickstack("query", "--to", stack.gateway, "--partial", "exec sym from trade")
        answer = post(partial=True)
    assert (command.returncode, command.stdout) == (0, ",`AAPL\n")
    assert f"missing: shard 1, rdb, {today}: rdb-1-0 of shard 1: it did not answer in time\n" in command.stderr
    assert answer["payload"] == [{"sym": "AAPL"}]
    assert (1, "rdb") in [(row["shard"], row["role"]) for row in answer["header"]["missing"]]

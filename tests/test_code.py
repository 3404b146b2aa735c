"""Users' q under `spec.code`, in real processes."""

import itertools
import json
import os
import signal
import urllib.request

import pytest

import wire
from ipc_client import Client, Signal
from stack import HOST, ROOT, eventually, manifest, succeeds, tickstack, trades

CLOCK = ("--clock", "2024-01-02T10:00:00Z")
DAY, HOUR = 8767, 3600 * 10**9
MIDNIGHT = DAY * 24 * HOUR
ADMIN, NARROW = "admin:a", "narrow:n"


def script(name, roles, source):
    return {"name": name, "roles": roles.split(), "source": source}


def ask(stack, process, request, login=""):
    with Client(stack.processes()[process]["port"], login) as client:
        return client.ask(request)


def answers(stack, process, request, login=""):
    """`None` while the process is down or signals."""
    try:
        return ask(stack, process, request, login)
    except (OSError, Signal, AssertionError):
        return None


def trouble(stack, process):
    with urllib.request.urlopen(f"http://{HOST}:{stack.processes()[process]['httpPort']}/status") as status:
        return json.load(status).get("trouble") or ""


def kill(stack, process):
    pid = stack.processes()[process]["pid"]
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: stack.processes()[process]["pid"] not in (pid, None))


def test_the_example_keeps_each_symbols_last_trade_through_a_flush_a_restart_and_a_move(launch):
    stack = launch.stack((ROOT / "examples/last-value.yaml").read_text(), *CLOCK)
    stored = "`sym xasc select last time,last price,last size by sym from trade"
    kept = '`sym xasc .gw.syncexec["lastTrade";`rdb]'
    for batch in range(5):
        rows = [(MIDNIGHT + batch * HOUR, f"S{sym}", batch + sym / 2, sym) for sym in range(20 - batch)]
        stack.publish("trade", trades(*rows))
        assert ask(stack, "gateway-0", kept) == ask(stack, "gateway-0", stored)
    assert ask(stack, "gateway-0", ".gw.syncexec[(`lastPrice;`S1`S19);`rdb]") == {"S1": 4.5, "S19": 9.5}

    eventually(lambda: ask(stack, "idb-0-0", "count trade"))
    kill(stack, "rdb-0-0")
    eventually(lambda: answers(stack, "gateway-0", kept) == ask(stack, "gateway-0", stored))
    with Client(stack.today_port) as today:
        assert today.ask("count lastTrade") == 20
        assert today.ask("exec descrip from .api.u`lastPrice") == ["The price of each symbol's last trade"]

    # Once they are pinned, a symbol's old row is in a later shard's table than its new one.
    pins = ", ".join(f"{{symbol: S{sym}, shard: 0}}" for sym in range(20))
    stack.file.write_text(stack.file.read_text().replace("  shards: 2", f"  shards: 2\n  sharding: {{pins: [{pins}]}}"))
    hours = itertools.count(5)

    def have_moved():
        stack.publish("trade", trades(*[(MIDNIGHT + next(hours) * HOUR, f"S{sym}", 0, 0) for sym in range(20)]))
        return ask(stack, "rdb-0-0", "count lastTrade") == 20

    eventually(have_moved)
    assert ask(stack, "gateway-0", kept) == ask(stack, "gateway-0", stored)


RECORDER = """
seen:()
note:{[event;argument] seen,:enlist(event;argument;.z.p;@[{count trade};::;0N])}
listen:{[event] (name:`$".on.",ssr[string event;".";"_"])set note event;.event.addListener[event;name]}
listen each `process.init.pre`process.init.post`rollover.start`rollover.complete`intraday.complete`tp.connection.lost,
  `hdb.reload.pre`hdb.reload.complete`hdb.reload.failed`rdb.eod.clear.pre`rdb.eod.clear.post`rdb.intraday.clear.post,
  `process.disconnect
.tpClient.upsertFunc:{[table;data] note[`batch;count data]}
bye:{.lg.o[`exit;"goodbye with ",string x]}
.event.addListener[`process.exit;`bye]
"""


def test_an_hdb_fires_a_rolls_events_while_it_is_queried_without_pause(launch):
    stack = launch.stack(manifest(shards=1, code=[script("recorder", "hdb", RECORDER)]), *CLOCK)
    rolls = "sum`rollover.complete=seen[;0]"
    with Client(stack.gateway_port) as gateway:
        for day in range(2, 6):
            stack.publish("trade", trades((0, "A", 1, 1)))
            ask(stack, "router-0", ".u.endofday[]")
            # Each of these has the hdb read its catalogue, so it is seldom the hdb's own look that finds the roll.
            while not gateway.ask(f"exec count i from trade where date=2024.01.02;2024.01.0{day}=.ts.closed[]"):
                pass
            eventually(lambda count=day - 1: ask(stack, "hdb-0-0", rolls) == count)


def test_every_shards_hdb_reloads_at_a_correction_and_sees_the_rows_before_and_after(launch):
    stack = launch.stack(manifest(shards=3, code=[script("recorder", "hdb", RECORDER)]), *CLOCK)
    stack.publish("trade", trades(*((0, sym, 1, 1) for sym in "AMZ")))
    succeeds("end-of-day", "--to", stack.router, "2024.01.02")
    doubled = ".ts.save[2024.01.02;`trade;{x,x}select from trade where date=2024.01.02]"

    def reloads():
        return [ask(stack, f"hdb-{shard}-0", 'seen[where seen[;0]like"hdb.reload.*";3]') for shard in range(3)]

    expected = []
    for change, before, after in [("", 0, 1), (doubled, 1, 2), (doubled, 2, 4), (".ts.undo[]", 4, 2)]:
        ask(stack, "gateway-0", f"{change};")
        expected.extend([before, after])
        eventually(lambda: reloads() == [expected] * 3, reloads)


def test_an_rdbs_handlers_can_read_its_tables_after_flushes_have_overtaken_it(launch):
    code = [script("recorder", "rdb", RECORDER.replace(".tpClient.upsertFunc", "unused"))]
    stack = launch.stack(manifest(shards=1, writedown={"maxBytes": "1Mi"}, code=code), *CLOCK)
    flushes = "seen[where`intraday.complete=seen[;0];3]"
    eventually(lambda: ask(stack, "rdb-0-0", "`process.init.post in seen[;0]"))
    for count in range(1, 6):
        with stack.frozen("rdb-0-0"):
            # More than its socket holds, so that it hears of the flush before it has read the rows.
            ask(stack, "router-0", ".u.upd[`trade;(n#`A;n#1f;(n:200000)#1)]")
            eventually(lambda count=count: ask(stack, "idb-0-0", "count trade") == 200_000 * count)
        eventually(lambda count=count: len(ask(stack, "rdb-0-0", flushes)) == count)
    assert min(ask(stack, "rdb-0-0", flushes)) >= 0


def test_a_gateways_exit_handler_can_still_query(launch):
    source = 'bye:{do[20;n:count trade];.lg.o[`exit;"rows: ",string n]};.event.addListener[`process.exit;`bye]'
    stack = launch.stack(manifest(code=[script("bye", "gateway", source)]), *CLOCK)
    stack.publish("trade", trades((0, "A", 1, 1), (0, "Z", 1, 1)))
    stack.up.stop()
    assert "rows: 2" in stack.up.stderr


def test_a_flush_and_a_roll_fire_their_events_in_order(launch):
    code = [script("recorder", "rdb idb hdb wdb", RECORDER)]
    stack = launch.stack(manifest(shards=1, writedown={"interval": "1h"}, code=code), *CLOCK)
    rdb, idb, hdb, wdb = "rdb-0-0", "idb-0-0", "hdb-0-0", "wdb-0"
    seen = {}

    def until(process, last, times=1):
        def happened():
            seen[process] = ask(stack, process, "{x}each seen")
            return [event for event, *_ in seen[process]].count(last) >= times

        eventually(happened, lambda: seen)
        return [(event, argument) for event, argument, *_ in seen[process]]

    def start(role):
        identity = {"procType": role, "pipeline": "test", "pipelineInstance": 0}
        return [("process.init.pre", identity), ("process.init.post", identity)]

    def segment(number, hour):
        return {"lastTimes": {"trade": MIDNIGHT + hour * HOUR}, "readFrom": f"{folder}/segments/2024.01.02/{number}"}

    def reload(path):
        return [("hdb.reload.pre", f"{folder}/{path}"), ("hdb.reload.complete", f"{folder}/{path}")]

    for process in (rdb, idb, hdb, wdb):
        until(process, "process.init.post")
    folder, end = f":{stack.data}/shard-0", MIDNIGHT + 24 * HOUR - 1
    stack.publish("trade", trades((MIDNIGHT + 10 * HOUR, "A", 1, 1)))
    stack.publish("trade", trades((MIDNIGHT + 12 * HOUR, "A", 1, 1), (MIDNIGHT + 12 * HOUR, "B", 1, 1)))
    until(rdb, "rdb.intraday.clear.post")
    until(idb, "hdb.reload.complete")
    stack.publish("trade", trades((MIDNIGHT + 12 * HOUR, "A", 1, 1)))
    succeeds("end-of-day", "--to", stack.router, "2024.01.02")

    assert until(rdb, "rdb.eod.clear.post") == [
        *start("rdb"),
        *[("batch", 1), ("batch", 2)],
        *[("intraday.complete", segment(0, 12)), ("rdb.intraday.clear.post", segment(0, 12))],
        *[("batch", 1), ("rollover.start", end)],
        *[("intraday.complete", segment(1, 12)), ("rdb.intraday.clear.post", segment(1, 12))],
        *[("rollover.complete", end), ("rdb.eod.clear.pre", end), ("rdb.eod.clear.post", end)],
    ]
    assert until(idb, "hdb.reload.complete", 3) == [
        *start("idb"),
        *[("intraday.complete", segment(0, 12)), *reload("segments")],
        *[("intraday.complete", segment(1, 12)), *reload("segments")],
        *[("rollover.complete", end), *reload("segments")],
    ]
    assert until(hdb, "hdb.reload.complete") == [*start("hdb"), ("rollover.complete", end), *reload("hdb")]
    assert until(wdb, "rollover.start")[2:] == [("batch", 1), ("batch", 2), ("batch", 1), ("rollover.start", end)]

    # Across the processes, and with the rows that each handler saw.
    last = {(process, event): (time, rows) for process in seen for event, _, time, rows in seen[process]}
    steps = [(wdb, "rollover.start"), (rdb, "rollover.complete"), (hdb, "hdb.reload.pre")]
    steps += [(hdb, "hdb.reload.complete"), (rdb, "rdb.eod.clear.pre"), (rdb, "rdb.eod.clear.post")]
    assert sorted(steps, key=last.get) == steps
    assert [last[step][1] for step in steps[2:]] == [0, 4, 1, 0]

    (stack.data / "shard-0/hdb/2024.01.02/trade/price").unlink()
    failure = dict(until(hdb, "hdb.reload.failed"))["hdb.reload.failed"]
    assert failure["path"] == f"{folder}/hdb" and "price" in failure["error"]

    kill(stack, "tickerplant-0")
    until(rdb, "tp.connection.lost")
    events = dict(until(rdb, "process.disconnect"))
    assert events["process.disconnect"] == "tickerplant-0"
    assert list(events["tp.connection.lost"]) == ["tpName", "handle", "subTables", "subResult"]
    assert events["tp.connection.lost"]["subTables"] == ["trade", "quote"]
    stack.up.stop()
    assert stack.up.stderr.count("goodbye with 0") == 4


KEEPER = """\ufeff/ As Notepad saves it.\r
.app.limit:1;.app.other:`kept\r
rows:0;lastSize:([sym:`$()]size:`long$())\r
check:{[data]\r
  if[`SPIN in data`sym;while[1b;0]];\r
  if[`BAD in data`sym;1+`a]}\r
.tpClient.upsertFunc:{[table;data] if[table=`quote;:()];check data;rows+:count data;`lastSize upsert`sym`size#data}\r
double:{2*x};increment:{x+1};refuse:{'"no"};heard:();hear:{heard,:x}\r
.event.addListener[`sum]each`double`increment;.event.addListener[`mixed]each`refuse`hear\r
.event.addListener[`port.open;`hear];.event.addListener[`port.close;`hear]\r
.proc.getattributes:{enlist[`desk]!enlist`rates}\r
"""
CALLER = """
ticks:0;tick:{ticks+:1};broken:{'"tick"};lines:();results:()
.timer.repeat[.proc.cp[];0Wp;0D00:00:00.01;(`tick;`);"counts"]
.lg.ext:{[level;process;label;text] lines,:enlist(level;process;label;text)}
call:{[kind] .servers.gethandlebytype[kind;`any]"count trade"}
tell:{.proc.asyncOneShotWithTimeout[;1000;(`.event.fire;`port.open;x)]each .proc.pipeline.self.getProcesses`rdb}
.event.addListener[`call;`call];.event.addListener[`tell;`tell]
upd:insert
.sub.subscribe[`quote;`A`Z;1b;1b;first .sub.getsubscriptionhandles[`tickerplant;();()!()]]
quoted:{quote`sym};.event.addListener[`quoted;`quoted]
"""


def site(keeper=KEEPER):
    logins = {"admin": {"permissions": ["admin"]}, "narrow": {"permissions": ["query"], "tables": ["quote"]}}
    users = [{"name": name, "passwordSecretRef": {"name": "s", "key": name}} | it for name, it in logins.items()]
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}
    spec = manifest(
        credentials={"users": users},
        settings={".app.limit": 5, ".app.venues": ["x", "y"]},
        roles={"rdb": {"settings": {".app.limit": 7, ".event.timeout": 0.5}}},
        code=[script("keeper", "rdb", keeper), script("caller", "gateway", CALLER)],
    )
    return json.dumps(secret | {"stringData": {"admin": "a", "narrow": "n"}}) + "\n---\n" + spec


@pytest.fixture(scope="module")
def running(launch_for_module):
    return launch_for_module.stack(site(), *CLOCK)


@pytest.fixture
def rdb(running):
    with Client(running.processes()["rdb-0-0"]["port"], ADMIN) as client:
        yield client


@pytest.fixture
def gateway(running):
    with Client(running.gateway_port, ADMIN) as client:
        yield client


def publish(stack, *syms):
    for sym in syms:
        stack.publish("trade", trades((MIDNIGHT, sym, 1, 1)), ADMIN)


def test_settings_override_a_scripts_defaults_and_say_where_they_came_from(rdb, gateway):
    assert (rdb.ask(".app.limit"), gateway.ask(".app.limit")) == (7, 5)
    config = rdb.ask(".api.exportconfig`.app")
    assert list(zip(config["name"], config["val"], config["source"], strict=True)) == [
        (".app.limit", 7, "role rdb"),
        (".app.other", "kept", "default"),
        (".app.venues", ["x", "y"], "stack"),
    ]
    assert gateway.ask('.gw.syncexec["double .app.limit";`rdb]') == [14]


def test_a_clients_assignments_are_its_own_and_its_tables_are_limited(running, rdb):
    publish(running, "A", "Z")
    assert rdb.ask("rows:-1;delete from`lastSize;(rows;count lastSize)") == [-1, 0]
    eventually(lambda: ask(running, "rdb-0-0", "(rows>0)&`A in key[lastSize]`sym", ADMIN))
    publish(running, "A")
    with Client(running.today_port, ADMIN) as today:
        assert today.ask("(tables[];count lastSize)") == [["lastSize", "quote", "trade"], 2]
        assert "differs from shard to shard" in today.error("rows")
    for port in (running.processes()["rdb-0-0"]["port"], running.today_port):
        with Client(port, NARROW) as narrow:
            assert narrow.ask("double .app.limit") == 14
            assert narrow.ask("tables[]") == ["quote"]
            for request in ("lastSize", "rows", ".ts.failures", ".event.fire[`sum;1]", ".timer.remove 1"):
                assert narrow.error(request).startswith("access"), request


def test_the_event_library(running, rdb):
    assert rdb.ask(".event.handlers`sum") == ["double", "increment"]
    assert rdb.ask(".event.fireWithResults[`sum;5]") == 11
    assert rdb.error(".event.addListener[`sum;`missing]").startswith("FunctionDoesNotExistException")
    assert rdb.error(".event.fireWithResults[`mixed;-1i]") == "no"
    assert rdb.error(".event.fireWithException[`mixed;-2i]") == "ListenerException: refuse: no"
    rdb.send(wire.general(wire.atom("s", ".event.fire"), wire.atom("s", "mixed"), wire.atom("i", -3)))
    assert rdb.ask("-1 -2 -3i in heard") == [False, True, True]
    assert "refuse on mixed failed: 'no, at keeper:8 in refuse" in trouble(running, "rdb-0-0")
    handle = ask(running, "rdb-0-0", ".z.w", ADMIN)
    eventually(lambda: rdb.ask("heard").count(handle) == 2)


def test_timers_run_and_one_that_throws_becomes_inactive(running, gateway):
    eventually(lambda: gateway.ask("ticks") > 2)
    gateway.ask('.timer.repeat[0Np;0Wp;0D00:00:00.01;(`broken;`);"breaks"];.timer.once[.proc.cp[];`tick;"once"]')
    eventually(lambda: gateway.ask("exec active from .timer.timer") == [True, False, False])
    eventually(lambda: "timer 2 (breaks) failed: 'tick" in trouble(running, "gateway-0"))
    gateway.ask(".timer.remove 2")
    assert not trouble(running, "gateway-0")
    assert gateway.ask(".proc.cd[]") == DAY


def test_log_lines_reach_logmsg_and_the_extension(gateway):
    gateway.ask(".ps.subscribe[`logmsg;`]")
    with Client(gateway.socket.getpeername()[1], ADMIN) as other:
        assert other.ask('.lg.w[`risk;"over\\nlimit"];last lines') == ["WARN", "gateway-0", "risk", "over\nlimit"]
    line = eventually(lambda: (rows := gateway.receive()[2])["id"] == ["risk"] and rows)
    assert (line["loglevel"], line["message"]) == (["WARN"], ["over\\nlimit"])


def test_code_calls_and_subscribes_to_the_stacks_processes(running, rdb, gateway):
    publish(running, "B", "Y")
    assert gateway.ask(".event.fireWithResults[`call;`rdb]") == gateway.ask("count trade") > 0
    assert gateway.error("call`rdb").startswith("access")
    gateway.ask(".event.fire[`tell;-7i]")
    eventually(lambda: -7 in rdb.ask("heard"))

    quotes = wire.general(*map(wire.vector, "psff", ([MIDNIGHT] * 3, "ABZ", [1] * 3, [2] * 3)))
    running.publish("quote", quotes, ADMIN)
    eventually(lambda: sorted(gateway.ask(".event.fireWithResults[`quoted;`]")) == ["A", "Z"])
    assert gateway.ask("count quote") == 3


def test_code_adds_to_what_a_process_advertises(rdb, gateway):
    assert rdb.ask(".proc.getattributes[]`desk`shard") == ["rates", [0]]
    found = "exec procname from .servers.SERVERS where{`rates~first x`desk}each attributes"
    eventually(lambda: gateway.ask(found) == ["rdb-0-0", "rdb-1-0"])


def test_code_that_fails_to_load_leaves_the_old_and_new_code_replays_the_date(running, rdb):
    running.file.write_text(site(KEEPER + "double:{3*x}\nnowhere[]"))
    eventually(lambda: "'nowhere, at keeper:13: nowhere[]; the old code stays" in trouble(running, "rdb-0-0"))
    assert rdb.ask("double 1") == 2

    running.file.write_text(site(KEEPER + "double:{3*x}\n.tpClient.upsertFunc:{check y;rows+:count[y]*x=`trade}"))
    publish(running, "C")
    eventually(lambda: rdb.ask("(double 1;rows=count trade)") == [3, True])
    assert not trouble(running, "rdb-0-0")
    eventually(lambda: ask(running, "rdb-1-0", "double 1", ADMIN) == 3)


def test_a_function_that_throws_or_never_returns_loses_no_row_and_stops_no_roll(running, rdb, gateway):
    stored, kept = gateway.ask("count trade"), rdb.ask("rows")
    publish(running, "BAD", "D", "SPIN", "SPIN")
    assert gateway.ask("count trade") == stored + 4
    eventually(lambda: rdb.ask("rows") == kept + 1)
    assert ".tpClient.upsertFunc failed: 'type" in trouble(running, "rdb-0-0")
    succeeds("end-of-day", "--to", f"{running.router}:{ADMIN}", "2024.01.02")
    assert gateway.ask("count select from trade where date=2024.01.02") == stored + 4

    asked = 'select sum times,last backtrace,last error by procname from .ts.failures where hook like".tpClient*"'
    failures = eventually(lambda: (found := gateway.ask(asked))["times"] == [1, 2] and found)
    assert failures["error"][1].startswith("stop")
    thrown, stopped = failures["backtrace"]
    assert thrown[0] == "keeper:6 in check: if[`BAD in data`sym;1+`a]}"
    assert ".tpClient.upsertFunc" in thrown[1] and stopped[0].startswith("keeper:5 in check")


def test_bad_starts_narrow_admins_and_clashing_keys_are_held_in(launch):
    code = [
        script("bad", "tickerplant", "stop:{'never};.event.addListener[`process.init.post;`stop]"),
        script("totals", "rdb", "total:([k:0#`]n:0#0);.tpClient.upsertFunc:{[t;d]total::([k:1#`all]n:1#count d)}"),
        script(
            "hiding",
            "gateway",
            "hide:{@[x;`result;{$[98h=type x;0#x;x]}]};.event.addListener[`gw.post.processing;`hide]",
        ),
    ]
    users = [
        {"name": name, "passwordSecretRef": {"name": "logins", "key": name}, "permissions": ["admin"]} | more
        for name, more in {"admin": {}, "narrow": {"tables": ["quote"]}}.items()
    ]
    secret = "{apiVersion: v1, kind: Secret, metadata: {name: logins}, stringData: {admin: a, narrow: 'n'}}\n---\n"
    stack = launch.stack(secret + manifest(code=code, credentials={"users": users}), *CLOCK)
    eventually(lambda: "it runs with no" in trouble(stack, "tickerplant-0"))
    stack.publish("trade", trades((1, "A", 1, 1), (1, "Z", 1, 1)), ADMIN)
    with Client(stack.gateway_port, ADMIN) as admin, Client(stack.gateway_port, NARROW) as narrow:
        assert admin.ask("count trade") == 2
        assert "several shards have the same key" in admin.error('.gw.syncexec["total";`rdb]')
        assert admin.ask("select from trade")["sym"] == [] != admin.ask(".ts.failures")["hook"]
        assert narrow.error('.timer.once[.z.p;{count trade};""]').startswith("access: user narrow may use only some")


def test_check_gives_the_line_of_each_fault(tmp_path):
    source = "f:{.lg.o[`a;g trade]}\nh:hopen 5000\n.servers.startup[]\nk:{(1;2]}"
    (file := tmp_path / "stack.yaml").write_text(
        manifest(code=[script("first", "rdb", "g:{x}"), script("second", "rdb", source)])
    )
    result = tickstack("check", "-f", file)
    lines = [line for line in result.stderr.splitlines() if "second" in line or "code[1]" in line]
    assert result.returncode == 1 and len(lines) == 3, result.stderr
    for line, (number, text) in zip(lines, [(2, "hopen"), (3, ".servers.startup"), (4, "syntax")], strict=True):
        assert str(number) in line and text in line
    succeeds("check", "-f", ROOT / "examples/last-value.yaml")

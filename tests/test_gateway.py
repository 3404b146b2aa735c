"""What clients of TorQ's and Tick-X's gateways send, the fair queue, and replicas."""

import contextlib
import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import wire
from ipc_client import (
    NO_TIMEOUT,
    NONE,
    RAZE,
    RESPONSE,
    SYNC,
    Client,
    Lambda,
    Signal,
    call,
    dictionary,
    function,
    milliseconds,
    symbol,
    symbols,
    text,
)
from stack import eventually, fails, manifest, succeeds, table, trades

HOUR = 3600 * 10**9
CLOSED, OPEN = 8767, 8768  # 2024.01.02 and 2024.01.03
USERS = {
    "admin": {"permissions": ["admin"]},
    "heavy": {"permissions": ["query"]},
    "light": {"permissions": ["query"]},
    "quotes": {"permissions": ["query"], "tables": ["quote"]},
}
SIZES = text("exec size from trade")
EACH = function("{x}")
GETDATA = "`tablename`starttime`endtime`procs!(`trade;2000.01.01;2030.01.01;`rdb)"
FOR_EVER = "while[1b;]"
TIMED_OUT = "error: query has exceeded specified timeout value"


def gateway_manifest():
    reference = {"name": "ref", "keys": ["sym"], "columns": table("", lot="long")["columns"][1:]}
    stack = manifest(
        tables=[
            table("trade", price="float", size="long"),
            table("quote", bid="float") | {"persist": False},
            reference,
        ],
        writedown={"interval": "1h"},
        attributes={"region": "emea"},
        roles={role: {"replicas": 2} for role in ("gateway", "rdb", "idb")}
        | {"hdb": {"replicas": 2, "attributes": {"speed": "slow"}}},
        credentials={
            "users": [
                {"name": name, "passwordSecretRef": {"name": "logins", "key": "all"}} | rights
                for name, rights in USERS.items()
            ]
        },
    )
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "logins"}, "stringData": {"all": "hush"}}
    return f"{json.dumps(secret)}\n---\n{stack}"


@pytest.fixture(scope="module")
def stack(launch_for_module):
    """Odd sizes are on shard 0. 1 and 2 are on the closed date, 3 to 6 are written down, and 7 and 8 are in memory."""
    stack = launch_for_module.stack(gateway_manifest(), "--clock", "2024-01-02T12:00:00Z")

    def publish(hour, size):
        stack.publish("trade", trades((hour * HOUR, "A", 1, size), (hour * HOUR, "Z", 1, size + 1)), "admin:hush")

    publish(1, 1)
    stack.publish("ref", wire.general(symbol("A"), wire.atom("j", 100)), "admin:hush")
    succeeds("end-of-day", "--to", f"{stack.router}:admin:hush", "2024.01.02")
    publish(25, 3)
    publish(26, 5)
    eventually(lambda: stack.query('.gw.syncexec["count trade";`idb]', "admin:hush") == [4])
    publish(26, 7)
    stack.publish("quote", wire.general(symbol("A"), wire.atom("f", 2)), "admin:hush")
    return stack


@pytest.fixture
def connect(stack):
    def connect(user="light", port=stack.gateway_port):
        return clients.enter_context(contextlib.closing(Client(port, f"{user}:hush")))

    with contextlib.ExitStack() as clients:
        yield connect
    # Whatever a test leaves running must stop when its clients go.
    eventually(lambda: stack.query("count .gw.getqueue[]", "admin:hush") == 0)


@pytest.fixture
def client(connect):
    return connect()


def slow_history(stack):
    """A query of the hdb takes as long as this lasts, and uses no processor meanwhile."""
    return stack.frozen("hdb-1-0", "hdb-1-1")


def statuses(client):
    queue = client.ask(".gw.getqueue[]")
    return {status: queue["status"].count(status) for status in set(queue["status"])}


def each(client, route, query=SIZES):
    return client.ask(call(".gw.syncexecj", query, route, EACH))


def test_each_listed_type_gives_one_result_across_shards(client):
    assert client.ask_bytes(call(".gw.syncexec", SIZES, symbols("hdb", "rdb"))) == wire.vector("j", range(1, 9))
    assert each(client, symbols("rdb", "hdb", "rdb")) == [[3, 4, 5, 6, 7, 8], [1, 2]]
    assert each(client, symbols("rdb", "idb", "hdb")) == [[7, 8], [3, 4, 5, 6], [1, 2]]
    assert each(client, symbols("rdb", "idb", "hdb"), text("exec med size by sym from trade")) == {
        "A": [7, 4, 1],
        "Z": [8, 5, 2],
    }
    assert each(client, symbols("rdb", "idb", "hdb"), text(".proc.proctype")) == ["rdb", "idb", "hdb"]
    assert client.ask_bytes(call(".gw.syncexec", text("count trade"), symbol("idb"))) == wire.vector("j", [4])


def test_only_the_hdb_has_dates(client):
    columns = ["time", "sym", "price", "size"]
    assert each(client, symbols("rdb", "idb", "hdb"), text("cols trade")) == [columns, columns, ["date", *columns]]
    assert client.ask_bytes(call(".gw.syncexec", text("date"), symbol("hdb"))) == wire.vector("d", [CLOSED])
    assert each(client, symbol("hdb"), text("exec size from trade where date=.u.d")) == [[]]
    assert each(client, symbols("rdb", "hdb"), text("count quote")) == [1, 0]
    assert client.ask('.gw.syncexec["ref";`rdb`hdb]') == {"sym": ["A"], "lot": [100]}


def test_calls_come_as_text_or_lists_on_either_port(stack, connect):
    query = wire.general(function("{[t;s]exec size from t where sym=s}"), symbol("trade"), symbol("Z"))
    for client in connect(), connect(port=stack.today_port), connect(port=stack.processes()["gateway-1"]["port"]):
        assert client.ask(wire.general(text(".gw.syncexec"), query, symbols("hdb", "rdb"))) == [2, 4, 6, 8]
        assert client.ask('1+.gw.syncexecjt["count trade";`hdb`rdb;sum;0D00:01]') == 9
        client.ask("total:{sum exec size from x}")
        assert client.ask(call(".gw.syncexec", symbols("total", "trade"), symbol("hdb"))) == [3]


def test_joins_are_primitives_lambdas_or_text_and_raze_upserts(client):
    query, route = text("select sum size by sym from trade"), symbols("rdb", "hdb")
    assert client.ask(call(".gw.syncexecj", query, route, RAZE)) == {"sym": ["A", "Z"], "size": [1, 2]}
    again = "{select sum size by sym from raze 0!'x}"
    for join in function(again), text(again):
        assert client.ask(call(".gw.syncexecjt", query, route, join, NO_TIMEOUT))["size"] == [16, 20]


def test_async_results_come_bare_or_in_a_postback(client):
    client.send(call(".gw.asyncexec", SIZES, symbol("hdb")))
    assert client.receive_bytes() == wire.vector("j", [1, 2])
    client.send('.gw.asyncexecjpt["count trade";`rdb`hdb;sum;();0Wn]')
    assert client.receive_bytes() == wire.atom("j", 8)
    for postback, head in [
        (symbol("back"), ["back"]),
        (function("{y}"), [Lambda("{y}")]),
        (wire.general(function("{[a;q;r]r}"), wire.atom("j", 7)), [Lambda("{[a;q;r]r}"), 7]),
    ]:
        client.send(call(".gw.asyncexecjpt", SIZES, symbol("hdb"), RAZE, postback, NO_TIMEOUT))
        *found, (wrapper, user, query), result = client.receive()
        assert (found, type(wrapper), user, query, result) == (head, Lambda, "light", "exec size from trade", [1, 2])


@pytest.mark.parametrize(
    ("query", "route", "join", "expected"),
    [
        ("nope", symbol("rdb"), RAZE, r"failed to run query on server 127\.0\.0\.1:\d+: nope"),
        ("1", symbol("rdb"), function("{'oops}"), "failed to apply join function to result sets: oops"),
        ("1", symbols("rdb", "xdb"), RAZE, r"the following are not valid servers: xdb\. Available servers include: .*"),
        ("1", symbol(""), RAZE, "A null server cannot be passed as an argument.*"),
        ("1", wire.atom("j", 1), RAZE, "type: a route .*"),
        ("1", dictionary(tables=symbol("nope")), RAZE, "getserverids: failed with error - no servers match .*"),
        (".gw.syncexec[1;`rdb]", symbol("rdb"), RAZE, r"failed to run query on server .*: \.gw\.syncexec"),
    ],
)
def test_an_error_is_a_frame_when_sync_and_a_string_when_async(client, query, route, join, expected):
    error = client.error(call(".gw.syncexecj", text(query), route, join))
    assert re.fullmatch(f"error: {expected}", error)
    client.send(call(".gw.asyncexecjpt", text(query), route, join, NONE, NO_TIMEOUT))
    assert client.receive_bytes() == text(error)
    client.send(call(".gw.asyncexecjpt", text(query), route, join, symbol("back"), NO_TIMEOUT))
    assert client.receive()[::2] == ["back", error]


def test_the_wrong_frame_or_argument_is_named(client):
    assert client.error(call(".gw.asyncexec", SIZES, symbol("rdb"))).startswith("Incorrect function used: ")
    client.send(call(".gw.syncexec", SIZES, symbol("rdb")))
    assert client.receive().startswith("Incorrect function used: ")
    assert client.error('.gw.syncexecjt["1";`rdb;raze;5]').startswith("error: type: a timeout must be a timespan")
    assert client.error(".ts.cancel`a").startswith("type: .ts.cancel takes a queryid")


def test_a_users_tables_hold_on_every_route(connect):
    client = connect("quotes")
    assert each(client, symbol("rdb"), text("tables[]")) == [["quote"]]
    assert "access: user quotes may not use" in client.error(call(".gw.syncexec", SIZES, symbols("idb", "hdb")))
    assert "access: user quotes may not use" in client.error('.gw.syncexecj["1";`rdb;{count trade}]')
    assert "access: user quotes may not use" in client.ask(call(".kxgw.query", symbol("hdb"), SIZES))["msg"]


def test_a_dictionary_routes_by_what_is_held_and_by_the_manifest(client):
    def dates(*days):
        return wire.vector("d", days)

    today, both = [3, 4, 5, 6, 7, 8], symbols("hdb", "rdb")
    assert each(client, dictionary(date=dates(CLOSED))) == [[1, 2]]
    assert each(client, dictionary(date=dates(CLOSED, OPEN, OPEN + 1))) == [today, [1, 2]]
    assert each(client, dictionary(tables=symbols("trade"), region=symbol("emea"))) == [today]
    assert each(client, dictionary(speed=symbol("slow"))) == [[1, 2]]
    assert each(client, dictionary(servertype=symbols("idb", "rdb", "all"))) == [[3, 4, 5, 6], [7, 8]]
    assert each(client, dictionary(servertype=both, shard=wire.atom("j", 1))) == [[2], [4, 6, 8]]
    assert each(client, dictionary(servertype=both, shard=wire.vector("i", [0, 1]))) == [[1, 2], today]
    for route in [
        dictionary(date=dates(CLOSED, CLOSED - 1), besteffort=wire.atom("b", False)),
        dictionary(shard=wire.vector("j", [1, 2]), besteffort=wire.atom("b", False)),
    ]:
        assert "getserverscross: cannot satisfy query" in client.error(call(".gw.syncexec", SIZES, route))
    assert "no servers match hdb" in client.error(
        call(".gw.syncexec", SIZES, dictionary(servertype=both, tables=symbol("quote")))
    )


def test_tick_x_asks_by_tier_and_gets_failures_as_dictionaries(client):
    def ask(tier, query=SIZES):
        return client.ask(call(".kxgw.query", symbol(tier), query))

    assert client.ask_bytes(call(".kxgw.query", symbol("hdb"), SIZES)) == wire.vector("j", [1, 2])
    assert ask("all") == {"rdb": [7, 8], "idb": [3, 4, 5, 6], "hdb": [1, 2]}
    assert ask("both", wire.general(function("{count value x}"), symbol("trade"))) == {"rdb": 6, "hdb": 2}
    assert ask("all", wire.general(SIZES, text("nope"), text("count trade"))) == {
        "rdb": [7, 8],
        "idb": {"error": "IDB query failed", "msg": "nope"},
        "hdb": 2,
    }
    assert ask("bogus") == {"error": "Unknown target: bogus", "msg": ""}


def test_no_row_is_in_two_results_or_none_through_flushes_and_rolls(launch):
    roles = {role: {"replicas": 2} for role in ("rdb", "idb")}
    stack = launch.stack(manifest(writedown={"interval": "50ms"}, roles=roles), "--clock", "2024-01-02T12:00:00Z")
    # It reads twice with a pause between, so that flushes overtake it.
    twice = text("{a:exec size from trade;do[20000;1];if[not a~exec size from trade;'changed];a}[]")
    acknowledged = 0

    def feed():
        nonlocal acknowledged
        for size in range(0, 160, 2):
            stack.publish("trade", trades((size * 10**7, "A", 1, size), (size * 10**7, "Z", 1, size + 1)))
            acknowledged = size + 2
            if size % 60 == 58:
                succeeds("end-of-day", "--to", stack.router, f"2024.01.0{2 + size // 60}")

    def check(_):
        with contextlib.closing(Client(stack.gateway_port)) as client:
            while not feeding.done():
                least = acknowledged
                sizes = sorted(client.ask(call(".gw.syncexec", twice, symbols("rdb", "hdb", "idb"))))
                assert sizes[:least] == list(range(least)) and len(set(sizes)) == len(sizes)

    with ThreadPoolExecutor() as pool:
        feeding = pool.submit(feed)
        list(pool.map(check, range(2)))
        feeding.result()


def test_async_queries_overlap_and_bare_results_keep_their_order(stack, client):
    with slow_history(stack):
        client.send(call(".gw.asyncexec", SIZES, symbol("hdb")))
        client.send(call(".gw.asyncexec", text("`second"), symbol("rdb")))
        client.send(call(".gw.asyncexecjpt", text("`third"), symbol("rdb"), RAZE, symbol("back"), NO_TIMEOUT))
        assert client.receive()[2] == ["third"]
        assert client.ask("1+1") == 2
    assert [client.receive(), client.receive()] == [[1, 2], ["second"]]


def test_with_200_clients_and_a_slow_query_short_ones_are_answered(connect):
    slow, clients = connect(), [connect() for _ in range(200)]
    slow.send(call(".gw.syncexec", text(FOR_EVER), symbol("rdb")), SYNC)
    eventually(lambda: statuses(clients[0]) == {"running": 1})
    for number, client in enumerate(clients):
        query = f"{number}+count trade"
        client.send(
            call(".gw.syncexecj", text(query), symbol("rdb"), text("{2+first x}")) if number % 2 else query, SYNC
        )
    assert [client.receive(RESPONSE) for client in clients] == list(range(8, 208))
    assert statuses(clients[0]) == {"running": 1}


def test_after_a_timeout_there_is_one_error_and_no_late_result(stack, connect):
    client, other = connect(), connect()
    assert client.error(call(".gw.syncexecjt", text(FOR_EVER), symbol("rdb"), RAZE, milliseconds(50))) == TIMED_OUT
    with slow_history(stack):
        assert client.error(call(".gw.syncexecjt", SIZES, symbol("hdb"), RAZE, milliseconds(50))) == TIMED_OUT
        client.send(call(".gw.asyncexecjpt", SIZES, symbol("hdb"), RAZE, NONE, milliseconds(50)))
        assert client.receive() == TIMED_OUT
        assert statuses(client) == {}
    # The hdb now answers what it was asked. Any frame but these replies would fail the test.
    for number in range(20):
        assert (client if number % 2 else other).ask(f'.gw.syncexec["exec {number}+size from trade";`hdb]') == [
            number + 1,
            number + 2,
        ]


def test_a_heavy_user_starves_nobody_and_can_still_manage_the_queue(stack, connect):
    light, admin, console = connect(), connect("admin"), connect("heavy")
    plain, senders = [connect("heavy") for _ in range(40)], [connect("heavy") for _ in range(4)]
    with slow_history(stack):
        for client in plain:
            client.send("count trade", SYNC)
        eventually(lambda: statuses(console) == {"running": 32, "pending": 8})
        for client in senders * 50:
            client.send(call(".gw.asyncexec", text("count trade"), symbol("hdb")))
        eventually(lambda: statuses(admin) == {"running": 32, "pending": 208})
        assert (stack.gateway_metric("queries_running"), stack.gateway_metric("queries_waiting")) == (32, 208)
        assert each(light, symbol("rdb"), text("count trade")) == [6]
        assert statuses(light) == {}

        # These would be quick, so their time goes in the queue.
        assert console.error('.gw.syncexecjt["1";`rdb;raze;0D00:00:00.05]') == TIMED_OUT
        console.send(call(".gw.asyncexecjpt", text("1"), symbol("rdb"), RAZE, NONE, milliseconds(50)))
        assert console.receive() == TIMED_OUT
        assert console.error(f".dataaccess.getdata ({GETDATA}),(1#`timeout)!1#0D00:00:00.05") == TIMED_OUT
        get_data = ".kxi.getData[(1#`table)!1#`trade;`;(1#`timeout)!1#50]"
        assert console.error(get_data).startswith("stop: the query ran past its limit of 50ms")
        console.send(get_data)
        assert console.receive()[0]["rc"] == 45

        last = console.ask("exec last queryid from .gw.getqueue[] where 0=count each servertype")
        assert console.ask(f"(count .ts.queries;{last} in .ts.queries`id)") == [240, True]
        assert light.ask(f".ts.cancel {last}") is False
        assert console.ask(f".ts.cancel[{last}]") is True
        # A request that traps the lack of a turn must wait all the same.
        console.send("(count .gw.getqueue[];@[value;`.u.d;0Nd])", SYNC)
        eventually(lambda: statuses(admin) == {"running": 32, "pending": 208})

    def outcome(client):
        try:
            return client.receive(RESPONSE)
        except Signal as error:
            return str(error)

    assert sorted(map(outcome, plain), key=str) == [8] * 39 + ["stop: the query was cancelled"]
    assert [client.receive() for client in senders * 50] == [[2]] * 200
    assert console.receive(RESPONSE)[1] == OPEN


def test_a_user_whose_share_is_full_can_still_look_inside_a_process_and_at_the_stack(stack, connect):
    console, plain = connect("heavy"), [connect("heavy") for _ in range(33)]
    to = ["--to", f"{stack.gateway}:heavy:hush"]
    with slow_history(stack):
        for client in plain:
            client.send("count trade", SYNC)
        eventually(lambda: statuses(console) == {"running": 32, "pending": 1})
        assert succeeds("query", *to, "--process", "rdb-0-0", ".proc.procname") == "`rdb-0-0\n"
        assert 'there is no process "nosuch"' in fails("query", *to, "--process", "nosuch", "1")
        assert "p99" in succeeds("query", *to, ".ts.lag")
        assert "gateway-0" in succeeds("status", *to)
        eventually(lambda: statuses(console) == {"running": 32, "pending": 1})
    assert [client.receive(RESPONSE) for client in plain] == [8] * 33


def test_one_connection_cannot_take_all_of_its_users_share_or_queue_without_end(stack, connect):
    flood, other = connect(), connect()
    with slow_history(stack):
        flood.send('do[1025;.gw.asyncexecjpt["count trade";`hdb;raze;`back;0Wn]]')
        assert flood.receive()[2].startswith("error: limit: the gateway's queue is full: this connection has 1024")
        eventually(lambda: statuses(other) == {"running": 8, "pending": 1016})
        assert other.ask("count select from trade where date=.u.d") == flood.ask('first .gw.syncexec["6";`rdb]') == 6
        flood.close()
        eventually(lambda: statuses(other) == {})


def test_refusals_and_getdata_keep_their_place_among_bare_results(stack, client):
    with slow_history(stack):
        client.send(call(".gw.asyncexec", SIZES, symbol("hdb")))
        client.send(f".dataaccess.getdata {GETDATA}")
        client.send("{.gw.asyncexec[string x;`rdb]}each til 1024")
        client.send(call(".gw.asyncexecjpt", SIZES, symbol("rdb"), RAZE, symbol("back"), NO_TIMEOUT))
        assert "queue is full" in client.receive()[2]
    first, rows, *numbers, one, other = [client.receive() for _ in range(1026)]
    assert (first, rows["size"], numbers) == ([1, 2], [3, 4, 5, 6, 7, 8], [[number] for number in range(1022)])
    assert "queue is full" in one and "queue is full" in other


def test_a_routed_query_can_call_getdata(client):
    assert client.ask(f".gw.syncexec[(`getdata;{GETDATA});`rdb]`size") == [3, 4, 5, 6, 7, 8]


def test_the_queue_has_torqs_columns_and_an_admin_cancels_anyones_query(connect):
    client, admin = connect(), connect("admin")
    types = "exec c!t from meta .gw.getqueue[]"
    expected = dict(queryid="j", time="p", clienth="i", query=" ", servertype=" ", status="s", submittime="p")
    assert admin.ask(types) == expected
    handle = client.ask(".z.w")
    client.send(call(".gw.asyncexec", text(FOR_EVER), symbol("rdb")))
    client.send(FOR_EVER, SYNC)
    eventually(lambda: [query[1:] for query in admin.ask(".gw.getqueue[]")["query"]] == [["light", FOR_EVER]] * 2)
    eventually(lambda: statuses(admin) == {"running": 2})
    queue = admin.ask(".gw.getqueue[]")
    assert (queue["clienth"], queue["servertype"]) == ([handle] * 2, [["rdb"], []])
    assert all(came <= began for came, began in zip(queue["time"], queue["submittime"], strict=True))
    assert admin.ask(call(".ts.cancel", wire.vector("j", [queue["queryid"][1], 0]))) == [True, False]
    with pytest.raises(Signal, match=r"^stop: the query was cancelled by an admin$"):
        client.receive(RESPONSE)
    assert admin.ask(f".ts.cancel {queue['queryid'][0]}") is True
    assert client.receive() == "error: stop: the query was cancelled by an admin"


@pytest.mark.parametrize(("role", "expected"), [("rdb", [3, 4, 5, 6, 7, 8]), ("idb", [3, 4, 5, 6]), ("hdb", [1, 2])])
def test_replicas_share_the_load_and_a_killed_ones_query_is_retried(stack, connect, role, expected):
    def answered(replica):
        assert other.ask(query) == expected
        return stack.gateway_metric(f'backend_calls_total{{process="{role}-0-{replica}"}}')

    def goes_home():
        return answered(0) < answered(0) and answered(1) == answered(1)

    caught, other, query = connect(), connect(), call(".gw.syncexec", SIZES, symbol(role))
    eventually(goes_home)
    with stack.frozen(f"{role}-0-0") as (pid,):
        caught.send(query, SYNC)
        eventually(lambda: stack.gateway_metric(f'backend_calls_running{{process="{role}-0-0"}}') == 1)
        assert answered(1) < answered(1)
        os.kill(pid, signal.SIGKILL)
        assert caught.receive(RESPONSE) == expected
    eventually(goes_home)

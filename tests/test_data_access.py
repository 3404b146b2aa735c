"""TorQ's `getdata` and kdb Insights' `getData`, over kdb+ IPC and HTTP. Most answers are compared, byte for byte, with
that of the same query in plain q."""

import base64
import contextlib
import http.client
import io
import json
import os
import ssl
import subprocess

import pytest

import ipc_client
import wire
from ipc_client import ASYNC, RESPONSE, SYNC, Signal
from stack import HOST, PATIENCE_SECONDS, eventually, manifest, succeeds, table

PASSWORDS = {"admin": "hush:admin", "quotes": "hush-quotes", "feed": "hush-feed"}
SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "own"}}
BIG = 2**53 + 1
# The last row of the 3rd, and that of the 4th, which is open, came late.
TRADES = {
    "2024.01.02": "([]time:2024.01.02D10:00 2024.01.02D10:07 2024.01.02D15:00;sym:`AAPL`XOM`AAPL;price:10 20 11f;"
    'size:100 200 0N;side:"BSB";note:("first";"x y";""))',
    "2024.01.03": "([]time:2024.01.03D00:00 2024.01.03D10:01 2023.06.30D14:00;sym:`AAPL`XOM`IBM;price:12 0n 5f;"
    'size:300 400 1;side:"SSB";note:("";"it\'s";"late"))',
    "2024.01.04": "([]time:2024.01.04D09:00:00.000000001 2024.01.04D10:00 2024.01.02D11:00;sym:`XOM`AAPL`XOM;"
    f'price:22 13 19f;size:{BIG} 500 2;side:"BBS";note:("";"last";"late"))',
}
ALL = {"tablename": "`trade", "starttime": "2023.01.01D", "endtime": "2024.01.05D"}
COLUMNS = "time,sym,price,size,side,note"


class Client(ipc_client.Client):
    """Messages as their bytes."""

    def __init__(self, port, user="admin", tls=None):
        super().__init__(port, f"{user}:{PASSWORDS[user]}", tls=tls)

    def exchange(self, kind, request):
        self.send(request, kind)
        return self.receive_bytes(RESPONSE if kind == SYNC else ASYNC)

    def q(self, text):
        return self.exchange(SYNC, wire.vector("c", text))

    def dictionary(self, fields):
        """Each value is a q expression."""
        return b"\x63" + wire.vector("s", list(fields)) + wire.general(*map(self.q, fields.values()))

    def getdata(self, function=".dataaccess.getdata", kind=SYNC, **fields):
        return self.exchange(kind, wire.general(wire.atom("s", function), self.dictionary(ALL | fields)))

    def get_data(self, opts=None, callback="", kind=SYNC, **fields):
        """The header, and the payload's bytes."""
        args, opts = self.dictionary({"table": "`trade"} | fields), self.dictionary(opts or {})
        reply = self.exchange(kind, wire.general(wire.atom("s", ".kxi.getData"), args, wire.atom("s", callback), opts))
        named = [wire.atom("s", callback)] if callback and kind == ASYNC else []
        opening = wire.general(*named, b"", b"")
        assert reply.startswith(opening)
        rest = io.BytesIO(reply[len(opening) :])
        return wire.read(rest), rest.read()

    def rows(self, **fields):
        header, payload = self.get_data(**fields)
        assert (header["rc"], header["ac"], header["ai"]) == (0, 0, []), "".join(header["ai"])
        return payload


def read(body):
    return wire.read(io.BytesIO(body))


def text(body):
    return "".join(read(body))


@pytest.fixture(scope="module")
def stack(launch_for_module, tmp_path_factory):
    mount = tmp_path_factory.mktemp("mount")
    (folder := mount / "2023.12.01/trade").mkdir(parents=True)
    # 2023.12.01D10:00, and a row that is a year older than its date.
    old = {"time": wire.vector("p", [754_740_000 * 10**9, 723_204_000 * 10**9]), "sym": wire.vector("s", ["GE", "GM"])}
    for name, value in {".d": wire.vector("s", list(old)), **old}.items():
        (folder / name).write_bytes(b"\xff\x01" + value)
    rights = {"admin": {"permissions": ["admin"]}, "feed": {"permissions": ["publish"]}}
    rights["quotes"] = {"permissions": ["query"], "tables": ["quote"]}
    spec = manifest(
        tables=[
            table("trade", price="float", size="long", side="char", note="string"),
            table("quote", time="timespan", bid="real"),
            table("ref", lot="long") | {"keys": ["sym"]},
        ],
        history=[{"name": "old", "path": str(mount)}],
        attributes={"region": ["us", "ca"]},
        queries={"resultSize": "1Mi"},
        credentials={
            "users": [{"name": n, "passwordSecretRef": {"name": "own", "key": n}} | rights[n] for n in rights]
        },
    )
    documents = [json.dumps(SECRET | {"stringData": PASSWORDS}), spec]
    stack = launch_for_module.stack("\n---\n".join(documents), "--clock", "2024-01-04T12:00:00Z")
    with Client(stack.gateway_port) as gateway, Client(stack.router_port) as router:
        quotes = "([]time:0D09:00 0D16:00;sym:`AAPL`XOM;bid:0.1 2e)"
        for date in ["2024.01.02", "2024.01.03"]:
            gateway.q(f".ts.save[{date};`trade;{TRADES[date]}];.ts.save[{date};`quote;{quotes}];")
        router.q(f".u.upd[`trade;{TRADES['2024.01.04']}];.u.upd[`quote;{quotes}]")
        router.q(".u.upd[`ref;([]time:2020.01.01D 2020.01.02D;sym:`AAPL`XOM;lot:1 2)]")
    return stack


@pytest.fixture
def client(stack):
    with Client(stack.gateway_port) as client:
        yield client


@pytest.fixture(scope="module")
def new_york(launch_for_module, tmp_path_factory):
    """Local times, a day that ends at 17:00, TLS, and no credentials. Gives what a client trusts, too."""
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    command += " -addext subjectAltName=DNS:localhost -keyout tls.key -out tls.crt"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    spec = manifest(
        shards=1,
        tables=[table("trade", size="long"), table("quote", time="timespan", size="long")],
        endOfDay={"time": "17:00", "timezone": "America/New_York"},
        timestamps="local",
        tls={"secretName": "own"},
    )
    secret = SECRET | {"stringData": {path.name: path.read_text() for path in folder.iterdir()}}
    stack = launch_for_module.stack(f"{json.dumps(secret)}\n---\n{spec}", "--clock", "2024-03-12T16:00:00Z")
    tls = ssl.create_default_context(cafile=folder / "tls.crt")
    with Client(stack.gateway_port, tls=tls) as gateway:
        # The clocks went forward on the 10th.
        for size, date in [(0, "2024.03.08"), (2, "2024.03.11")]:
            gateway.q(f".ts.save[{date};`trade;([]time:{date}+0D09:30 0D10:30;sym:`A;size:{size}+1 2)];")
            gateway.q(f".ts.save[{date};`quote;([]time:0D18:00 0D10:00;sym:`A;size:{size}+1 2)];")
    return stack, tls


@pytest.mark.parametrize(
    ("fields", "query"),
    [
        ({}, "select from trade where time>2023.01.01D"),
        ({"instruments": "`XOM", "columns": "`date`price"}, "select date,price from trade where sym=`XOM"),
        ({"instruments": "`AAPL`IBM", "columns": "`"}, "select from trade where sym in `AAPL`IBM"),
        ({"instruments": "`late", "instrumentcolumn": "`note"}, 'select from trade where note like "late"'),
        (
            {"starttime": "2024.01.02D10:07", "endtime": "2024.01.03D00:00"},
            "select from trade where time within 2024.01.02D10:07 2024.01.03D00:00",
        ),
        ({"starttime": "2024.01.02", "endtime": "2024.01.02"}, "select from trade where time.date=2024.01.02"),
        (
            {"starttime": "2024.01.03", "endtime": "2024.01.03", "timecolumn": "`date"},
            "select from trade where date=2024.01.03",
        ),
        (
            {"filters": '`sym`price`size!(enlist(like;"[AX]*");((<;22);(>=;11));enlist(not;within;400 600))'},
            'select from trade where sym like "[AX]*",price<22,price>=11,not size within 400 600',
        ),
        ({"filters": '`price`side!((in;10 20 7);(<>;"S"))'}, "select from trade where price=10"),
        (
            {"aggregations": "`max`wavg`count!(`price`size;enlist`size`price;`sym)", "grouping": "`side`sym"},
            "select maxPrice:max price,maxSize:max size,wavgSizePrice:size wavg price,countSym:count sym "
            "by sym,side from trade where time>2023.01.01D",
        ),
        (
            {"aggregations": "`avg`med!`price`price"},
            "select avgPrice:avg price,medPrice:med price from trade where time>2023.01.01D",
        ),
        (
            {"aggregations": "(1#`distinct)!1#`sym", "instruments": "`AAPL`XOM"},
            "select distinctSym:distinct sym from trade where sym in `AAPL`XOM",
        ),
        (
            {"aggregations": "(1#`sum)!1#`size", "timebar": "(10;`minute;`time)", "instruments": "`AAPL`XOM"},
            "select sumSize:sum size by 0D00:10 xbar time from trade where sym in `AAPL`XOM",
        ),
        (
            {"aggregations": "(1#`max)!1#`price", "grouping": "`sym", "ordering": "`desc`price", "sublist": "2"},
            "2#`maxPrice xdesc select maxPrice:max price by sym from trade",
        ),
        (
            {"columns": "`sym`price", "ordering": "(`desc`sym;`asc`price)", "renamecolumn": "(1#`price)!1#`px"},
            "`sym xdesc `px xasc select sym,px:price from trade where time>2023.01.01D",
        ),
        ({"sublist": "-2", "renamecolumn": "`day`at"}, "`day`at xcol -2#trade"),
        (
            {
                "freeformwhere": '"price>11,sym in `AAPL`XOM"',
                "freeformby": '"s:sym"',
                "freeformcolumn": '"v:sum 2*size"',
            },
            "select v:sum 2*size by s:sym from trade where price>11",
        ),
        (
            {"postprocessing": "{desc x`price}", "sublist": "2", "optimisation": "0b", "timeout": "0D00:01"},
            "22 20f",
        ),
        ({"procs": "`rdb"}, "select from trade where date=2024.01.04"),
        ({"procs": "`hdb", "instruments": "`XOM"}, "select from trade where date<2024.01.04,sym=`XOM"),
        ({"procs": "`rdb`hdb", "join": "{count each x}"}, "3 7"),
        (
            {"starttime": "2024.01.04D", "aggregations": "(1#`max)!1#`price", "join": "raze"},
            "([]maxPrice:1#22f)",
        ),
        (
            {"tablename": "`quote", "starttime": "2024.01.02D12:00", "endtime": "2024.01.04D09:00"},
            "select from quote where (date+time) within 2024.01.02D12:00 2024.01.04D09:00",
        ),
        (
            {"tablename": "`quote", "starttime": "2024.01.03D09:00", "endtime": "2024.01.03D15:00"},
            "select from quote where date=2024.01.03,sym=`AAPL",
        ),
        ({"tablename": "`ref", "starttime": "2020.01.02"}, "select from ref where sym=`XOM"),
    ],
)
def test_getdata_answers_as_plain_q_does(client, fields, query):
    assert client.getdata(**fields) == client.q(query)


@pytest.mark.parametrize(
    ("day", "dates", "syms"),
    [
        ("2024.01.02", [8767, 8767, 8767, 8769], ["AAPL", "AAPL", "XOM", "XOM"]),
        ("2023.06.30", [8768], ["IBM"]),
        ("2022.12.01", [8735], ["GM"]),
    ],
)
def test_a_row_is_found_by_its_time_whatever_its_date(client, day, dates, syms):
    # The second time, the shards know which times each date holds.
    for _ in range(2):
        assert read(client.getdata(starttime=day, endtime=day, columns="`date`sym")) == {"date": dates, "sym": syms}


def test_dates_are_ruled_out_by_their_times_until_they_change(client):
    call = ".dataaccess.getdata`tablename`starttime`endtime!(`trade;2021.05.05;2021.05.05)"
    assert read(client.q(f'exec sum rowsRead from .ts.explain "{call}"')) == 0
    client.q(f".ts.save[2024.01.02;`trade;update time:2021.05.05D01 from {TRADES['2024.01.02']} where sym=`XOM];")
    found = read(client.q(f"exec sym from {call}"))
    client.q(f".ts.save[2024.01.02;`trade;{TRADES['2024.01.02']}];")
    assert found == ["XOM"]


def test_the_shards_do_the_filtering_and_aggregating(client):
    fields = ALL | {"instruments": "`XOM", "aggregations": "(1#`avg)!1#`price", "timebar": "(1;`day;`time)"}
    call = f".dataaccess.getdata`{'`'.join(fields)}!({';'.join(fields.values())})"
    steps = read(client.q(f'select work,kept from .ts.explain "{call}"'))
    assert steps == {"work": ["summary"], "kept": [[]]}


def test_getquery_gives_a_select_that_can_be_run(client):
    built = client.getdata(instruments="`XOM", getquery="1b")
    run = wire.general(wire.vector("c", "{value x[0;1]}"), built)
    assert client.exchange(SYNC, run) == client.getdata(instruments="`XOM")


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"tablename": "`nothing"}, "tablename: there is no table nothing"),
        ({"tablename": "`.usage.usage"}, "there is no table .usage.usage"),
        ({"starttime": "2025.01.01"}, "starttime: it is after endtime"),
        ({"endtime": "0Np"}, "endtime: it must be a timestamp or a date"),
        ({"starttime": "10:00"}, "starttime: it must be a timestamp or a date"),
        ({"instrument": "`A"}, "instrument: there is no such argument"),
        ({"columns": "`.z.p"}, "columns: trade has no column .z.p"),
        ({"timecolumn": "`price"}, "price holds neither timestamps"),
        ({"columns": "`sym", "aggregations": "`max`min!`price`price"}, "it cannot be used with columns"),
        ({"aggregations": "`max`value!`price`note"}, "value is not one of all any avg"),
        ({"aggregations": "`max`wavg!`price`price"}, "wavg takes two columns"),
        ({"aggregations": "`max`min!`price`price", "ordering": "`asc`price"}, "name one, such as maxPrice"),
        ({"aggregations": "`max`min!`price`price", "timebar": "(1;`week;`time)"}, "week is not one of"),
        ({"timebar": "(1;`day;`time)"}, "timebar: it needs aggregations"),
        ({"filters": "(1#`price)!enlist(within;1)"}, "within on price takes two values"),
        ({"filters": "(1#`price)!enlist(=;`A)"}, "= on price takes a float, not `A"),
        ({"filters": "(1#`price)!enlist({y};1)"}, "the function is not one of = <>"),
        ({"freeformwhere": '"price>1;a:1"'}, "freeformwhere: it must be one phrase"),
        ({"freeformcolumn": '"price by sym"'}, "freeformcolumn: it must be one phrase"),
        ({"renamecolumn": "(1#`px)!1#`p"}, "a column that the result does not have"),
        ({"procs": "`wdb"}, "procs: wdb is not one of hdb idb rdb"),
        ({"postback": "`f"}, "postback: it applies only to an async call"),
        ({"sqlquery": '"SELECT 1"'}, "sqlquery: it applies only to BigQuery"),
        ({"dryrun": "1b"}, "dryrun: it applies only to BigQuery"),
    ],
)
def test_getdata_names_the_argument_that_is_wrong(client, fields, reason):
    with pytest.raises(Signal, match=r"^error: invalid argument: ") as refusal:
        client.getdata(**fields)
    assert reason in str(refusal.value)


def test_a_value_is_never_taken_for_code(client):
    for value in ["`sym", '`$"A;hacked:1"', "`.z.u"]:
        assert read(client.getdata(instruments=value, columns="`sym")) == {"sym": []}
        assert read(client.rows(filter=f"enlist(=;`sym;{value})", agg="`sym")) == {"sym": []}
    assert read(client.rows(filter='enlist(=;`note;"it\'s")', agg="`size")) == {"size": [400]}
    header, _ = client.get_data(filter='enlist(in;`size;(value;"hacked:1"))')
    assert header["rc"] != 0 and "hacked" not in read(client.q("key`."))


def test_an_async_getdata_is_answered_with_a_message(client):
    rows = client.q("select from trade where sym=`IBM")
    assert client.getdata(kind=ASYNC, instruments="`IBM") == rows
    reply = client.getdata(kind=ASYNC, instruments="`IBM", postback="`take`extra")
    assert reply.startswith(wire.general(wire.atom("s", "take"), wire.atom("s", "extra"), b"", b""))
    assert wire.atom("s", "getdata") in reply and reply.endswith(rows)
    assert text(client.getdata(kind=ASYNC, columns="`x")) == "error: invalid argument: columns: trade has no column x"


def test_a_timeout_gives_one_error_and_the_next_query_works(client):
    endless = {"postprocessing": "{while[1b]}", "timeout": "0D00:00:00.05"}
    with pytest.raises(Signal, match=r"^error: query has exceeded specified timeout value$"):
        client.getdata(**endless)
    assert text(client.getdata(kind=ASYNC, **endless)) == "error: query has exceeded specified timeout value"
    assert client.getdata(sublist="1") == client.q("1#trade")


def test_each_process_answers_getdata_from_its_own_rows(stack):
    ports = {name: process["port"] for name, process in stack.processes().items()}
    for port in [stack.today_port, ports["rdb-1-0"], ports["idb-1-0"], ports["hdb-1-0"]]:
        with Client(port) as client:
            assert client.getdata("getdata") == client.q("select from trade where time>2023.01.01D")
            with pytest.raises(Signal, match=r"timeout: it applies only to \.dataaccess\.getdata"):
                client.getdata("getdata", timeout="0D00:01")
    with Client(stack.today_port) as today:
        assert read(today.getdata("getdata", columns="`date`size")) == {"date": [8769] * 3, "size": [BIG, 500, 2]}
        quotes = {"function": "getdata", "tablename": "`quote", "columns": "`sym"}
        assert read(today.getdata(**quotes, starttime="2024.01.04D10:00")) == {"sym": ["XOM"]}
        assert read(today.getdata(**quotes, endtime="2024.01.03")) == {"sym": []}


def test_a_torq_gateway_can_send_its_own_form_to_a_backend(stack):
    """It has the arguments for each type of server, and aggregates from which the gateway works out `var`."""
    fields = ALL | {"checksperformed": "1b", "procs": "`hdb`rdb", "sublist": "0", "timeout": "0Wn"}
    fields["aggregations"] = "`sumsq`count`sum`sum!`price`price`price`size"
    with Client(stack.processes()["hdb-0-0"]["port"]) as hdb:
        own, other = hdb.dictionary(fields), hdb.dictionary(fields | {"starttime": "2024.01.04D"})
        by_type = b"\x63" + wire.vector("s", ["rdb", "hdb"]) + wire.general(other, own)
        answer = read(hdb.exchange(SYNC, wire.general(wire.atom("s", "getdata"), by_type)))
    assert answer == {"sumsqPrice": [pytest.approx(390)], "countPrice": [4], "sumPrice": [38], "sumSize": [401]}


@pytest.mark.parametrize(
    ("fields", "query"),
    [
        ({}, f"select {COLUMNS} from trade"),
        (
            {"startTS": "2024.01.02D10:07", "endTS": "2024.01.03D", "labels": "(1#`region)!1#`us"},
            f"select {COLUMNS} from trade where time>=2024.01.02D10:07,time<2024.01.03D",
        ),
        (
            {"startTS": "2024.01.02D05:07", "endTS": "2024.01.02D10:00", "inputTZ": '`$"America/New_York"'}
            | {"outputTZ": '`$"Asia/Tokyo"', "agg": "`time`sym", "region": "`eu`ca"},
            "select time+0D09,sym from trade where time within 2024.01.02D10:07 2024.01.02D14:59",
        ),
        (
            {"filter": '(("within";`size;2 400);("in";`sym;`AAPL`XOM);(">";"price";"10"))'},
            f"select {COLUMNS} from trade where size within 2 400,sym in `AAPL`XOM,price>10",
        ),
        (
            {"filter": 'enlist("or";("like";`note;"la*");("and";("=";`side;"S");("not";("<";`size;300))))'},
            f'select {COLUMNS} from trade where (note like "la*")|(side="S")&size>=300',
        ),
        ({"filter": '("in";`sym;())'}, f"0#select {COLUMNS} from trade"),
        (
            {"groupBy": "`sym", "agg": "(`hi`max`price;(`vwap;`wavg;`size`price))", "sortCols": "`hi"},
            "`hi xasc 0!select hi:max price,vwap:size wavg price by sym from trade",
        ),
        ({"agg": "`n`count`i"}, "select n:count i from trade"),
        ({"groupBy": "`sym"}, "0!delete date from select by sym from trade"),
        ({"agg": "`sym`price`size", "fill": "`zero"}, "select sym,0^price,0^size from trade"),
        (
            {"agg": "`time`price", "fill": "`forward", "sortCols": "`time"},
            "update `#time,fills price from `time xasc select time,price from trade",
        ),
        (
            {"temporality": "`slice", "slice": "10:00 11:00", "startTS": "2024.01.02D"},
            f"select {COLUMNS} from trade where time>=2024.01.02D,time.hh=10",
        ),
        (
            {"temporality": "`slice", "slice": "15:00 00:01", "agg": "`size"},
            "([]size:0N 300)",
        ),
        ({"limit": "-2"}, f"-2#select {COLUMNS} from trade"),
        ({"limit": "1 2", "agg": "`price", "sortCols": "`price"}, "1 2 sublist `price xasc select price from trade"),
        (
            {"table": "`quote", "startTS": "2024.01.03D16:00", "endTS": "2024.01.04D16:00"},
            "select from quote where (date+time) within 2024.01.03D16:00 2024.01.04D15:00",
        ),
        ({"table": "`ref", "startTS": "2024.01.01D"}, "0!select from ref"),
    ],
)
def test_get_data_answers_as_plain_q_does(client, fields, query):
    assert client.rows(**fields) == client.q(query)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"table": "`"}, "table: it is required"),
        ({"startTS": "2024.01.02D", "endTS": "2024.01.01D"}, "startTS: it is after endTS"),
        ({"startTS": '"01/02/2024"'}, "startTS: it must be a timestamp"),
        ({"inputTZ": "`Mars"}, "inputTZ: Mars is not an IANA time zone"),
        ({"labels": "(1#`region)!1#`eu"}, "labels: the stack's region is us and ca"),
        ({"labels": "(1#`desk)!1#`fx"}, "labels: the stack has no attribute desk"),
        ({"sortcols": "`sym"}, "sortcols: there is no such argument"),
        ({"sortCols": "`price", "agg": "`size"}, "sortCols: the result has no column price"),
        ({"fill": "`linear"}, "fill: linear is not one of zero forward"),
        ({"temporality": "`slice"}, "slice: it is required"),
        ({"filter": 'enlist("=";`size;"many")'}, 'filter: = on size takes a long, not "many"'),
        ({"agg": "(`a`max`price;`a`min`price)"}, "a: the result would have two columns"),
        ({"opts": {"timeout": "-1"}}, "timeout: it must be a count of milliseconds"),
    ],
)
def test_get_data_tells_a_failure_in_its_header(client, fields, reason):
    header, payload = client.get_data(**fields)
    assert (header["rc"], header["ac"], payload) == (6, 10, wire.general())
    assert "".join(header["ai"]).startswith(f"invalid argument: {reason}")


def test_an_async_get_data_calls_back_with_the_clients_own_options(client):
    opts = {"appTag": "7", "logCorr": '"id"', "timeout": "30000"}
    header, payload = client.get_data(kind=ASYNC, callback="done", opts=opts, agg="`n`count`i")
    assert header == {"rc": 0, "ac": 0, "ai": [], "api": ".kxi.getData", "appTag": 7, "logCorr": ["i", "d"]}
    assert read(payload) == {"n": [11]}
    assert client.get_data(kind=ASYNC, callback="done", table="`nothing")[0]["rc"] == 6


def test_pykx_sends_python_values(stack):
    os.environ["PYKX_UNLICENSED"] = "true"
    import pykx as kx

    with kx.SyncQConnection(HOST, stack.gateway_port, username="admin", password=PASSWORDS["admin"], no_ctx=True) as q:
        args = {"table": "trade", "filter": [["in", "sym", ["IBM", "GE"]], [">", "size", 0]], "agg": ["sym", "size"]}
        header, rows = q(".kxi.getData", args, "", {"timeout": 30000}).py()
    assert (header["rc"], rows) == (0, {"sym": ["IBM"], "size": [1]})


def test_a_users_tables_hold_for_both_calls(stack):
    with Client(stack.gateway_port, "quotes") as client:
        assert client.getdata(tablename="`quote") == client.rows(table="`quote") == client.q("select from quote")
        refusal = "access: user quotes may not use the table trade"
        with pytest.raises(Signal, match=refusal):
            client.getdata()
        with pytest.raises(Signal, match=refusal):
            client.getdata(tablename="`quote", freeformwhere='"sym in exec sym from trade"')
        assert "".join(client.get_data()[0]["ai"]) == refusal


def test_times_follow_the_stacks_zone_and_trading_day(new_york):
    stack, tls = new_york
    with Client(stack.gateway_port, tls=tls) as client:

        def sizes(**fields):
            return read(client.rows(agg="`size", **fields))["size"]

        assert client.rows(agg="`time", limit="1") == client.q("([]time:1#2024.03.08D14:30)")
        assert sizes(startTS="2024.03.08D15:00", endTS="2024.03.11D14:00") == [2, 3]
        march = {"startTS": "2024.03.01D", "endTS": "2024.04.01D", "temporality": "`slice"}
        assert sizes(**march, slice="14:00 15:00") == [1, 4]
        assert sizes(**march, slice="09:00 10:00", inputTZ='`$"America/New_York"') == [1, 3]

        # 18:00 belongs to the evening before the row's date.
        for start, end, expected in [
            ("2024.03.07D17:30", "2024.03.07D19:00", [1]),
            ("2024.03.07D19:00", "2024.03.10D18:00", [2, 3]),
            ("2024.03.08D11:00", "2024.03.10D17:59", []),
            ("2024.03.07D12:00", "2024.03.08D09:00", [1]),
            ("2024.03.11D09:00", "2024.03.11D23:00", [4]),
        ]:
            assert read(client.getdata(tablename="`quote", starttime=start, endtime=end))["size"] == expected


def start_post(stack, body, user="admin", path="/data", tls=None, **headers):
    port = stack.processes()["gateway-0"]["httpPort"]
    if tls:
        connection = http.client.HTTPSConnection("localhost", port, timeout=PATIENCE_SECONDS, context=tls)
    else:
        connection = http.client.HTTPConnection(HOST, port, timeout=PATIENCE_SECONDS)
    login = base64.b64encode(f"{user}:{PASSWORDS.get(user, '')}".encode()).decode()
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Basic {login}"} if user else {}) | headers
    connection.request("POST", path, body if isinstance(body, str) else json.dumps(body), headers)
    return contextlib.closing(connection)


def post(*args, **more):
    """The status, the header's text, and the rows."""
    with start_post(*args, **more) as connection:
        response = connection.getresponse()
        answer = json.load(response)
    assert response.getheader("Content-Type") == "application/json"
    assert bool(response.getheader("WWW-Authenticate")) == (response.status == 401)
    assert (answer["header"]["rc"] == 0) == (response.status == 200)
    return response.status, answer["header"]["ai"], answer["payload"]


@pytest.mark.parametrize("path", ["/data", "/kxi/getData"])
def test_json_keeps_every_digit_both_ways(stack, path):
    row = {"time": "2024-01-04T09:00:00.000000001", "sym": "XOM", "price": 22.0, "size": BIG, "side": "B", "note": ""}
    blank = {"labels": {}, "inputTZ": "", "groupBy": [], "fill": None, "opts": {}}
    for chosen in [
        {"startTS": row["time"], "endTS": "2024.01.04D09:00:00.000000002"},
        {"startTS": "2024-01-04T04:00:00-05:00", "endTS": "2024-01-04T09:30:00Z", "inputTZ": "Asia/Tokyo"},
        {"filter": [["=", name, value] for name, value in row.items()]},
        {"filter": [["in", "size", [BIG, 1.5]]]},
    ]:
        assert post(stack, {"table": "trade"} | blank | chosen, path=path) == (200, "", [row])
    assert post(stack, {"table": "trade", "filter": [["=", "size", BIG - 1]]}, path=path) == (200, "", [])


def test_json_is_what_the_command_line_prints(stack):
    body = {"table": "trade", "groupBy": ["sym"], "agg": [["px", "avg", "price"], ["at", "max", "time"]]}
    query = "select px:avg price,at:max time by sym from trade"
    printed = succeeds("query", "--to", f"{stack.gateway}:admin:{PASSWORDS['admin']}", "-o", "json", query)
    assert post(stack, body)[2] == json.loads(printed)
    assert len(post(stack, {"table": "quote", "filter": [["=", "bid", 0.1]]})[2]) == 3
    assert len(post(stack, {"table": "trade", "filter": [["=", "price", None]]})[2]) == 3


@pytest.mark.parametrize(
    ("body", "options", "status", "reason"),
    [
        ({"table": "trade"}, {"user": None}, 401, "Basic authentication"),
        ({"table": "trade"}, {"user": "nobody"}, 401, "Basic authentication"),
        ({"table": "trade"}, {"user": "feed"}, 403, "lacks the query permission"),
        ({"table": "trade"}, {"user": "quotes"}, 403, "may not use the table trade"),
        ({"table": "trade"}, {"Origin": "http://other.example"}, 403, "another origin"),
        ({"table": "trade"}, {"Content-Type": "text/plain"}, 415, "must be application/json"),
        ("{table", {}, 400, "not JSON"),
        ("[]", {}, 400, "must be a JSON object"),
        ({"table": "tra\0de"}, {}, 400, "NUL"),
        ({"table": "nothing"}, {}, 400, "there is no table nothing"),
        ({"table": "trade", "filter": [[">", "time", 1704189600]]}, {}, 400, "takes a timestamp"),
        ({"table": "trade", "agg": [["a", "avg", "sym"]]}, {}, 422, "type"),
        ({"table": "x" * 2**20}, {}, 413, "over 1048576 bytes"),
        (
            {"table": "trade", "groupBy": "i", "agg": [["a" * 10**5, "max", "size"]]},
            {},
            422,
            "as JSON the result is over",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_http_refuses_with_a_status_and_a_reason(stack, body, options, status, reason):
    found, why, rows = post(stack, body, **options)
    assert (found, rows) == (status, []) and reason in why, why


def test_only_the_gateway_serves_rows_over_http(stack):
    for name, process in stack.processes().items():
        with contextlib.closing(http.client.HTTPConnection(HOST, process["httpPort"], PATIENCE_SECONDS)) as connection:
            connection.request("POST", "/data")
            assert connection.getresponse().status == (401 if name == "gateway-0" else 404)


def test_a_request_that_waits_for_a_shard_times_out_or_stops_with_its_client(stack, client):
    def queries():
        return read(client.q("count .gw.getqueue[]"))

    with stack.frozen("hdb-0-0"):
        assert post(stack, {"table": "trade", "opts": {"timeout": 50}}) == (504, "stop: the request timed out", [])
        assert client.get_data(opts={"timeout": "50"})[0]["rc"] == 45
        with start_post(stack, {"table": "trade"}):
            eventually(lambda: queries() == 1)
        eventually(lambda: queries() == 0)
    assert post(stack, {"table": "trade", "agg": ["n", "count", "i"]}) == (200, "", [{"n": 11}])


def test_a_stack_without_credentials_still_needs_tls_and_its_own_address(new_york):
    stack, tls = new_york
    count = {"table": "trade", "agg": [["n", "count", "sym"]]}
    assert post(stack, count, user=None, tls=tls) == (200, "", [{"n": 4}])
    assert post(stack, count, user=None)[:2] == (403, "access: this stack takes queries only over HTTPS")
    rebound = {"Host": "other.example:5012", "Origin": "https://other.example:5012"}
    status, reason, _ = post(stack, count, user=None, tls=tls, **rebound)
    assert status == 403 and "addressed as localhost" in reason

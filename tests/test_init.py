"""`tickstack init`."""

import pytest

import wire
from stack import fails, succeeds, tickstack

TIME, SYM = wire.vector("p", [1]), wire.vector("s", ["A"])


def save(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\xff\x01" + value)


def splay(folder, **columns):
    for name, value in {".d": wire.vector("s", list(columns)), **columns}.items():
        save(folder / name, value)


def init(*arguments, **env):
    """The manifest without its comments, and the warnings."""
    result = tickstack("init", *arguments, **env)
    assert result.returncode == 0, result.stderr
    succeeds("check", "-f", "-", stdin=result.stdout)
    lines = result.stdout.splitlines(keepends=True)
    return "".join(line for line in lines if not line.lstrip().startswith("#")), result.stderr


def test_a_database_becomes_tables_and_history_with_every_difference_named(tmp_path):
    root, long = tmp_path / "My HDB", wire.vector("j", [1])
    splay(root / "2024.01.02/trade", time=TIME, sym=SYM, note=wire.general(wire.vector("f", [1])), gone=long)
    mixed = wire.general(wire.table(a=long))
    splay(root / "2024.01.03/trade", sym=SYM, time=TIME, note=wire.general(wire.general()), no=long, mixed=mixed)
    splay(root / "2024.01.02/daily", sym=SYM, close=long)
    save(root / "ref", b"\x63" + wire.table(sym=SYM) + wire.table(lot=long))
    (root / "README").write_text("not a kdb+ file")

    text, warnings = init(root)
    assert text == (
        "apiVersion: tickstack.io/v1alpha1\n"
        "kind: TickStack\n"
        "metadata:\n"
        "  name: my-hdb\n"
        "spec:\n"
        "  tables:\n"
        "    - name: ref\n"
        "      keys: [sym]\n"
        "      columns:\n"
        "        - {name: sym, type: symbol}\n"
        "        - {name: lot, type: long}\n"
        "    - name: trade\n"
        "      columns:\n"
        "        - {name: time, type: timestamp}\n"
        "        - {name: sym, type: symbol}\n"
        "        - {name: note, type: floats}\n"
        '        - {name: "no", type: long}\n'
        "  history:\n"
        "    - name: my-hdb\n"
        f'      path: "{root}"\n'
    )
    for warning in [
        "README: left out",
        "daily: only in history: it has no keys and no column time",
        "ref: a reference table starts empty",
        "trade: time and sym are moved to the front",
        "trade: column mixed is left out",
        "trade: column gone is left out",
    ]:
        assert warning in warnings


def test_several_databases_share_one_manifest(tmp_path):
    splay(tmp_path / "new/hdb/2024.01.03/trade", time=TIME, sym=SYM, size=wire.vector("j", [1]))
    splay(tmp_path / "old/hdb/2020.01.03/trade", time=TIME, sym=SYM, size=wire.vector("i", [1]))
    text, warnings = init(tmp_path / "new/hdb", tmp_path / "old/hdb", "--name", "both")
    assert all(line in text for line in ["name: both\n", "name: hdb\n", "name: hdb-2\n", "size, type: long"])
    assert "trade: the sources differ" in warnings


def test_a_wrong_path_is_explained(tmp_path):
    assert "cannot read" in fails("init", tmp_path / "absent")
    assert "neither a kdb+ database nor a saved table" in fails("init", tmp_path)
    splay(tmp_path / "hdb/2024.01.02/trade", time=TIME, sym=SYM)
    assert "name the folder above it" in fails("init", tmp_path / "hdb/2024.01.02")
    save(tmp_path / "daily", wire.table(sym=SYM))
    assert "found no table that a manifest can hold" in fails("init", tmp_path / "daily")


def test_a_stack_runs_from_the_manifest_of_a_database_that_kdb_wrote(launch, kdb_files):
    text, _ = init(kdb_files / "hdb/fsp")
    stack = launch.stack(text)
    assert "".join(stack.query("exec t from meta trade")) == "dpsfibcc"
    assert stack.query("cols quote") == ["date", "time", "sym", "bid", "ask", "bsize", "asize", "mode", "ex"]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("hdb/crypto", "type: floats"),
        ("hdb/torq-small", "name: packets"),
        ("hdb/torq-int/2022.06.02", "not in history, as it is partitioned by int"),
        ("hdb/ddb-gzip", "Daily: only in history"),
        ("hdb/v2", "name: placeholder"),
        ("hdb/fsp/2015.01.07/trade", "{name: stop, type: boolean}"),
        ("flat/torq/dummyquotetable", "name: dummyquotetable"),
    ],
)
def test_every_layout_gives_a_valid_manifest(kdb_files, path, expected):
    assert expected in "".join(init(kdb_files / path))


SCHEMA = """\
/ Written as tick's sym.q and TorQ's database.q are.
trade:([]time:`timespan$(); sym:`g#`symbol$(); price:`float$();
  size:`s#`int$(); / an indented line goes on
  cond:())
h:hopen`:localhost:5000:feed:hush
book:update `g#sym from flip `sym`time`date`bids!"STD*"$\\:()
depth:([]time:1#0Np;sym:1#`;levels:enlist 1 2f)
daily:([]date:`date$();close:`float$())
ref:([sym:`u#`A`B]lot:1 2)
upd:insert
\\
after:([]time:`timestamp$();sym:`$())
"""
PROCESSES = """\
host,port,proctype,procname,U,localtime,g,T,w,load,startwithall,extras,qcmd
localhost,{BASE}+1,discovery,discovery1,${APP}/users.txt,1,0,,,${CODE}/processes/discovery.q,1,,q
localhost,{BASE},segmentedtickerplant,stp1,${APP}/users.txt,1,0,,,${CODE}/processes/segmentedtickerplant.q,1,\
-schemafile ${APP}/database.q -token hush-flag,q
localhost,{BASE}+2,rdb,rdb1,${APP}/users.txt,1,1,180,4000,${CODE}/processes/rdb.q ${APP}/analytics.q,1,,q
localhost,{BASE}+3,hdb,hdb1,${APP}/users.txt,1,1,60,,${APP}/hdb,1,,q
localhost,{BASE}+4,hdb,hdb2,,1,1,60,,${APP}/hdb,1,,q
localhost,{BASE}+5,hdb,hdb3,,1,1,60,,${APP}/hdb,0,,q
localhost,{BASE}+6,segmentedchainedtickerplant,sctp1,${APP}/users.txt,1,0,,,,1,,q
localhost,{BASE}+7,monitor,monitor1,,1,0,,,${CODE}/processes/monitor.q,1,,q
"""


@pytest.mark.parametrize(("line_end", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-16")])
def test_a_schema_is_evaluated_statement_by_statement(tmp_path, line_end, encoding):
    (tmp_path / "sym.q").write_text(SCHEMA, encoding, newline=line_end)
    text, warnings = init(tmp_path / "sym.q")
    assert " ".join(text.split()).replace("- {name: ", "").replace(", type: ", ":").replace("}", "") == (
        "apiVersion: tickstack.io/v1alpha1 kind: TickStack metadata: name: tick spec: tables: "
        "- name: trade columns: time:timespan sym:symbol price:float size:int cond:string "
        "- name: book columns: time:timespan sym:symbol bids:string "
        "- name: depth columns: time:timestamp sym:symbol levels:floats "
        "- name: ref keys: [sym] columns: sym:symbol lot:long"
    )
    for warning in [
        "sym.q: line 5 is passed over: access",
        "sym.q: left out, as they are not tables: upd",
        "trade: column cond has no type, and is taken for string",
        "trade: column size loses its s# attribute",
        "book: time and sym are moved to the front",
        "book: column date is left out",
        "book: feeds that send columns by position",
        "daily: left out: it has no keys and no column time",
        "ref: the rows that the script puts in it are left out",
    ]:
        assert warning in warnings
    assert "hush" not in warnings


def test_process_csv_gives_replicas_logins_and_the_sources_that_it_names(tmp_path, launch):
    (tmp_path / "process.csv").write_text(PROCESSES)
    (tmp_path / "database.q").write_text("trade:([]time:`timestamp$();sym:`$();size:`long$())")
    (tmp_path / "users.txt").write_text("ann:hush-ann\n")
    splay(tmp_path / "hdb/2024.01.02/trade", time=TIME, sym=SYM)
    text, warnings = init(tmp_path / "process.csv", APP=str(tmp_path), BASE="6000")
    assert text.endswith(
        "        - {name: size, type: long}\n"
        "  history:\n"
        "    - name: hdb\n"
        f"      path: {tmp_path}/hdb\n"
        "  roles:\n"
        "    hdb: {replicas: 2}\n"
        "    chained: {replicas: 1}\n"
        "  queries:\n"
        "    timeout: 180s\n"
        "  credentials:\n"
        "    accessLists:\n"
        "      - secretRef: {name: tick-access, key: users.txt}\n"
        "        permissions: [publish, subscribe, query]\n"
    )
    for warning in [
        "stp1: clients of port 6000 now connect to the router",
        "stp1: these flags are left out: -token",
        "rdb1: clients of port 6002 now connect to the gateway's port for today",
        "rdb1: the memory limit of 4000 MB is left out",
        "rdb1: the code in ${APP}/analytics.q is left out",
        "hdb3: left out, as startwithall is 0",
        "monitor1: left out, as no role does the work of a monitor",
        "hdb2: clients needed no login, and now need one",
        f"--from-file='users.txt={tmp_path}/users.txt'",
    ]:
        assert warning in warnings
    assert "hush" not in text + warnings

    secret = "---\nkind: Secret\nmetadata: {name: tick-access}\nstringData: {users.txt: 'ann:hush-ann'}\n"
    assert launch.stack(text + secret).query("count trade", "ann:hush-ann") == 1


def test_a_variable_that_is_not_set_is_named(tmp_path):
    (tmp_path / "process.csv").write_text(PROCESSES)
    text, warnings = init(tmp_path / "process.csv")
    assert "name: placeholder" in text and "hdb: {replicas: 2}" in text
    assert "stp1: the schema ${APP}/database.q is not read, as APP is not set" in warnings
    assert "hdb1, hdb2: the database ${APP}/hdb is not read" in warnings


def test_nontorqprocess_csv_gives_outside_servers(tmp_path):
    rows = ["Host;Port;ProcType;ProcName", "{BOX};2*{BASE}+1;risk;risk1", "box;{NONE};risk;risk2", "box;1;hdb;old"]
    (tmp_path / "nontorqprocess.csv").write_text("\r\n".join(rows))
    text, warnings = init(tmp_path / "nontorqprocess.csv", BOX="risk.example", BASE="3000")
    assert text.endswith(
        "  servers:\n"
        "    - {name: risk1, type: risk, host: risk.example, port: 6002}\n"
        "    - {name: old, type: oldhdb, host: box, port: 1}\n"
    )
    assert "risk2: left out: NONE is not set" in warnings
    assert "old: its type is oldhdb" in warnings


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("time,sym\n1,A\n", "has no header with host, port, proctype and procname"),
        ("time,sym\n1,A\n", "and then run `tickstack feed "),
        ("host,port,proctype\n", "line 1: there is no column procname"),
        ("host,port,proctype,procname\nbox,1,rdb\n", "line 2: it has no procname"),
        ("host,port,proctype,procname\nbox,1,rdb,rdb1,more\n", "line 2: it has more fields than the header"),
        ("host,port,proctype,procname,T\nbox,1,rdb,rdb1,soon\n", 'line 2: column T: "soon" is not a whole number'),
    ],
)
def test_a_faulty_process_csv_is_explained(tmp_path, content, reason):
    (tmp_path / "process.csv").write_text(content)
    assert reason in fails("init", tmp_path / "process.csv")

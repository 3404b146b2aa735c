"""Symbols and names stay text wherever they go."""

import base64
import csv
import io
import json
import re
import socket
import struct
import subprocess
import urllib.request

import pytest

import wire
from ipc_client import Client, call, symbol, text
from stack import BINARY, HOST, PATIENCE_SECONDS, environment, eventually, manifest, succeeds, table

MOST_SYMBOL_BYTES = 1024
FORGED = "\n2024-01-02T12:00:00.000000Z ERROR forged\x1b[2J\u009b2J\r"
FORMULAS = ["=1+1", "@SUM(A1)", "+cmd|' /C x'!A0", "-A1", "\t=1+1"]
TEXTS = ["../x", "/tmp/x", "a/b", ".", "..", ".d", "sym", "ibm", "IBM", "<img src=x>", '"a",b', "a'b\\", "{x}%s", " a "]
TEXTS += ["-", "-1", "株", FORGED, "L" * MOST_SYMBOL_BYTES, *FORMULAS]
# The last is not UTF-8, and is shown as Latin-1.
SYMBOLS = [*(name.encode() for name in TEXTS), b"caf\xe9\xff"]
SHOWN = [*TEXTS, "caféÿ"]
USER = '../<b>"=a,b{x}'
LOGIN = f"{USER}:hush"
QUERY = "`n xasc select n, sym, tag, note from t"
EXPECTED = [{"n": n, "sym": name, "tag": name, "note": name} for n, name in enumerate(SHOWN)]


def raw(code, items, count):
    return struct.pack("<bbi", code, 0, count) + items


def start(launcher, date, **spec):
    user = {"name": USER, "passwordSecretRef": {"name": "logins", "key": "k"}, "permissions": ["admin"]}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "logins"}, "stringData": {"k": "hush"}}
    stack = manifest(tables=[table("t", n="long", tag="symbol", note="string")], credentials={"users": [user]}, **spec)
    return launcher.stack(f"{json.dumps(secret)}\n---\n{stack}", "--clock", f"{date}T12:00:00Z")


@pytest.fixture(scope="module")
def stack(launch_for_module):
    """Its rows are in a closed date."""
    stack = start(launch_for_module, "2024-01-02")
    names = raw(11, b"".join(name + b"\0" for name in SYMBOLS), len(SYMBOLS))
    notes = wire.general(*(raw(10, name, len(name)) for name in SYMBOLS))
    stack.publish("t", wire.general(names, wire.vector("j", range(len(SYMBOLS))), names, notes), LOGIN)
    assert rows("--to", f"{stack.gateway}:{LOGIN}") == EXPECTED
    succeeds("end-of-day", "--to", f"{stack.router}:{LOGIN}", "2024.01.02")
    return stack


def rows(*source):
    return json.loads(succeeds("query", "-o", "json", *source, QUERY))


def printed(*args):
    """Standard output and error, with carriage returns as they were."""
    done = subprocess.run([BINARY, *args], capture_output=True, env=environment(), timeout=PATIENCE_SECONDS)
    return done.stdout.decode(), done.stderr.decode()


def has_controls(output):
    return re.search("[\0-\x09\x0b-\x1f\x7f-\x9f]", output)


def http(process, path, body=None):
    headers = {
        "Content-Type": "application/json",
        "Authorization": f"Basic {base64.b64encode(LOGIN.encode()).decode()}",
    }
    request = urllib.request.Request(f"http://{HOST}:{process['httpPort']}{path}", body, headers)
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE_SECONDS)


def test_they_survive_the_roll_an_export_and_a_backup_and_name_no_file(stack, launch, tmp_path):
    gateway = ["--to", f"{stack.gateway}:{LOGIN}"]
    assert rows(*gateway) == EXPECTED
    succeeds("export", *gateway, tmp_path / "export")
    assert rows("--open", tmp_path / "export") == EXPECTED
    succeeds("backup", *gateway, tmp_path / "backup")
    restored = start(launch, "2024-01-03", shards=1)
    succeeds("restore", "--to", f"{restored.router}:{LOGIN}", tmp_path / "backup")
    assert rows("--to", f"{restored.gateway}:{LOGIN}") == EXPECTED

    names = {path.name for folder in (stack.data, restored.data, tmp_path) for path in folder.rglob("*")}
    assert "note#" in names and not names & {"x", "b", "ibm", "IBM"}
    assert [name for name in names if not re.fullmatch(r"[\w.#-]{1,80}", name, re.ASCII)] == []


@pytest.mark.parametrize("form", ["csv", "spreadsheet"])
def test_csv_is_exact_and_warns_of_formulas_which_the_form_for_spreadsheets_disarms(stack, form):
    out, warnings = printed("query", "-o", form, "--to", f"{stack.gateway}:{LOGIN}", QUERY)
    cells = [f"'{name}" if form == "spreadsheet" and name in FORMULAS else name for name in SHOWN]
    assert list(csv.reader(io.StringIO(out, newline="")))[1:] == [[str(n), *[it] * 3] for n, it in enumerate(cells)]
    assert warnings.count("use -o spreadsheet") == (form == "csv")


def test_a_terminal_gets_a_line_for_each_row_and_no_control_characters(stack):
    gateway, router = (["--to", f"{address}:{LOGIN}"] for address in (stack.gateway, stack.router))
    for command in (
        ["query", *gateway, QUERY],
        ["subscribe", *router, "--from", "2024.01.02", f"--rows={len(SHOWN)}", "t"],
    ):
        out, _ = printed(*command)
        assert out.count("\n") == 2 + len(SHOWN) and "forged\\u{1b}[2J" in out and not has_controls(out)
    _, error = printed("query", *gateway, f"'first exec sym from t where n={SHOWN.index(FORGED)}")
    assert "forged" in error and not has_controls(error)


def test_http_takes_and_gives_them_as_json(stack):
    body = json.dumps({"table": "t", "filter": [["in", "sym", TEXTS]], "agg": ["n", "sym", "tag", "note"]}).encode()
    with http(stack.processes()["gateway-0"], "/data", body) as response:
        assert response.headers["Content-Type"] == "application/json"
        assert sorted(json.load(response)["payload"], key=lambda row: row["n"]) == EXPECTED[: len(TEXTS)]


def test_the_consoles_download_has_no_formulas(stack):
    with http(stack.processes()["gateway-0"], "/console/query", json.dumps({"q": QUERY, "csv": True}).encode()) as file:
        found = [row["sym"] for row in csv.DictReader(io.StringIO(file.read().decode(), newline=""))]
    assert found == [f"'{name}" if name in FORMULAS else name for name in SHOWN]


def test_no_client_forges_a_line_of_the_log_or_adds_a_metric(stack):
    def labels():
        pages = [http(process, "/metrics").read().decode() for process in stack.processes().values()]
        return {value for page in pages for value in re.findall(r'="((?:[^"\\]|\\.)*)"', page)}

    for name in [*TEXTS, "L" * 100_000]:
        with Client(stack.router_port, LOGIN) as feed:
            feed.send(wire.call(".u.upd", name, wire.general()))
            assert feed.error("1").startswith("rejected")
        with Client(stack.router_port, LOGIN) as feed:
            feed.send(wire.call(".u.upd", "t", wire.table(**{name: wire.vector("j", [1])})))
            assert feed.error("1").startswith("rejected")
            assert feed.error(call(".ts.upd", symbol(name), wire.atom("j", 1), symbol(name), wire.general()))
        for port in (stack.router_port, stack.gateway_port):
            with socket.create_connection((HOST, port), PATIENCE_SECONDS) as stranger:
                stranger.sendall(name[:1000].encode() + b":wrong\3\0")
                assert stranger.recv(1) == b""
    with Client(stack.gateway_port, LOGIN) as client:
        client.send(call("{'x}", text(FORGED)))
    with Client(stack.router_port, LOGIN) as feed:
        feed.send(wire.call(".u.upd", "t", wire.table(the_last=wire.vector("j", [1]))))
    eventually(lambda: "the_last" in stack.up.stderr, lambda: stack.up.stderr)

    log = (stack.up.folder / "stderr").read_bytes().decode()
    assert "forged" in log and not has_controls(log)
    assert [line[:100] for line in log.split("\n") if line.startswith("2024") or len(line) > 10_000] == []
    assert "t" in labels() and [value for value in labels() if not re.fullmatch(r"[\w.+-]{1,40}", value)] == []
    assert not labels() & {"ibm", "IBM", "..", "-A1"}

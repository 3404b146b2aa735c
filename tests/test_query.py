"""`tickstack query`, `subscribe` and `status`, and how they all connect."""

import csv
import io
import json
import os
import signal
import subprocess

import pytest

from stack import (
    BINARY,
    HOST,
    PASSWORDS,
    PATIENCE_SECONDS,
    environment,
    eventually,
    fails,
    manifest,
    succeeds,
    tickstack,
    trades,
)
from terminal import Terminal

NULL = -(2**63)
ROWS = [(1, "AAPL", 0.1 + 0.2, 10), (86_400 * 10**9, 'X,"é"', float("nan"), NULL), (NULL, "AAPL", 2.0, 2**53 + 1)]
SELECT = "select time, sym, price, size from trade"


@pytest.fixture(scope="module")
def filled(launch_for_module):
    stack = launch_for_module.stack()
    stack.publish("trade", trades(*ROWS))
    return stack


@pytest.fixture
def query(filled):
    return lambda *args, **more: succeeds("query", "--to", filled.gateway, *args, **more)


def test_results_print_as_on_the_q_console(query):
    assert query("select n:count i by sym from trade where sym=`AAPL") == "sym | n\n----| -\nAAPL| 2\n"
    assert query("exec size from trade where i=0") == ",10\n"
    assert query("-5") == "-5\n"
    assert query("") == ""


def test_a_pipe_gets_every_row(query):
    assert len(query("([] n:til 500)").splitlines()) == 502


def test_json_has_nulls_iso_times_and_every_digit(query):
    assert json.loads(query("-o", "json", SELECT)) == [
        {"time": "2000-01-01T00:00:00.000000001", "sym": "AAPL", "price": 0.1 + 0.2, "size": 10},
        {"time": "2000-01-02T00:00:00.000000000", "sym": 'X,"é"', "price": None, "size": None},
        {"time": None, "sym": "AAPL", "price": 2.0, "size": 2**53 + 1},
    ]


def test_csv_reads_back(query):
    assert list(csv.reader(io.StringIO(query("-o", "csv", SELECT)))) == [
        ["time", "sym", "price", "size"],
        ["2000-01-01T00:00:00.000000001", "AAPL", "0.30000000000000004", "10"],
        ["2000-01-02T00:00:00.000000000", 'X,"é"', "", ""],
        ["", "AAPL", "2.0", "9007199254740993"],
    ]


@pytest.mark.parametrize(
    ("text", "as_json", "as_csv"),
    [
        ("select n:count i by sym from trade where sym=`AAPL", [{"sym": "AAPL", "n": 2}], "sym,n\nAAPL,2\n"),
        ("select sym from trade where size<0, size>0", [], "sym\n"),
        ("`a`b!(1;2 3)", {"a": 1, "b": [2, 3]}, 'a,1\nb,"[2,3]"\n'),
        ('(1b;"text";2024.01.02)', [True, "text", "2024-01-02"], "true\ntext\n2024-01-02\n"),
        ("0w", "Infinity", "Infinity\n"),
        ("", None, ""),
    ],
)
def test_every_shape_has_a_json_and_a_csv_form(query, text, as_json, as_csv):
    assert json.loads(query("-o", "json", text)) == as_json
    assert query("-o", "csv", text) == as_csv


def test_an_error_goes_to_standard_error(filled):
    assert "'nosuch" in fails("query", "--to", filled.gateway, "select from nosuch")


def test_piped_lines_share_a_connection(query):
    assert query(stdin="\ufeffx:40\r\n\r\n/ a comment\r\nx+2\r\n\\\\\r\nx") == "42\n"


def test_a_failed_line_is_named_and_the_rest_run(filled):
    result = tickstack("query", "--to", filled.gateway, stdin="1\nnosuch\n3")
    assert (result.returncode, result.stdout) == (1, "1\n3\n")
    assert "line 2: 'nosuch" in result.stderr


def test_the_prompt_survives_errors(filled, tmp_path):
    with Terminal("query", "--to", filled.gateway, XDG_STATE_HOME=str(tmp_path)) as prompt:
        for typed, shown in [("", "Connected"), ("nosuch\r", "'nosuch"), ("1200+34\r", "1234")]:
            prompt.type(typed)
            prompt.expect(shown + r".*q\)")
        prompt.type("\\\\\r")
        assert prompt.wait() == 0


@pytest.mark.parametrize("form", ["q", "csv", "json"])
def test_a_closed_pipe_is_not_an_error(filled, form):
    command = [BINARY, "query", "--to", filled.gateway, "-o", form, "([] n:til 100000)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment()) as process:
        assert process.stdout.read(1)
        process.stdout.close()
        assert (process.wait(PATIENCE_SECONDS), process.stderr.read()) == (0, b"")


def test_logins_come_from_the_address_or_the_environment(launch):
    gateway, password = launch.stack(manifest(users=True)).gateway, PASSWORDS["analyst"]
    login = {"TICKSTACK_USER": "analyst", "TICKSTACK_PASSWORD": password}
    assert succeeds("query", "--to", gateway, "count trade", **login) == "0\n"
    assert succeeds("query", "--to", f"`:{gateway}:analyst:{password}", "count trade", TICKSTACK_USER="feed") == "0\n"
    assert "needs a login: set TICKSTACK_USER" in fails("query", "--to", gateway, "1")
    assert "hush" not in succeeds("query", "--help", **login)

    for to, reason in [
        (f"{gateway}:analyst:hush-wrong", "refused the login"),
        (f"{gateway}:analyst-hush", "refused the login"),
        (f"{HOST}:analyst:hush", "--to takes host:port"),
    ]:
        for command in [["query", "1"], ["status"], ["subscribe", "trade"], ["feed", "--simulate"]]:
            error = fails(*command, "--to", to)
            assert reason in error and "hush" not in error


def test_a_missing_stack_says_how_to_start_one(four_ports):
    error = fails("status", "--to", f"{HOST}:{four_ports}:analyst:hush")
    assert f"cannot connect to {HOST}:{four_ports}" in error and "tickstack up" in error and "hush" not in error


def test_subscribe_prints_the_chosen_symbols_under_one_header(launch, stack):
    words = ["subscribe", "--to", stack.router, "--rows", 2, "trade", "AAPL", "XOM", "-o"]
    subscribers = {form: launch.command(*words, form) for form in ["q", "csv", "json"]}
    for subscriber in subscribers.values():
        subscriber.wait_for("subscribed")
    stack.publish("trade", trades((1, "AAPL", 1.5, 10), (2, "IBM", 9.0, 90)))
    for subscriber in subscribers.values():
        subscriber.wait_for("AAPL")
    stack.publish("trade", trades((3, "XOM", 2.5, NULL), (4, "XOM", 9.0, 90)))

    assert [subscriber.wait() for subscriber in subscribers.values()] == [0, 0, 0]
    assert subscribers["q"].stdout.splitlines() == [
        "time                          sym     price   size",
        "-----------------------------------------------------",
        "2000.01.01D00:00:00.000000001 AAPL    1.5     10",
        "2000.01.01D00:00:00.000000003 XOM     2.5",
    ]
    assert subscribers["csv"].stdout.splitlines() == [
        "time,sym,price,size",
        "2000-01-01T00:00:00.000000001,AAPL,1.5,10",
        "2000-01-01T00:00:00.000000003,XOM,2.5,",
    ]
    assert [json.loads(line)["size"] for line in subscribers["json"].stdout.splitlines()] == [10, None]


def test_subscribe_fails_when_the_stack_goes(launch, stack):
    subscriber = launch.command("subscribe", "--to", stack.router, "trade")
    subscriber.wait_for("subscribed")
    stack.up.stop()
    assert subscriber.wait() == 1 and "lost the connection" in subscriber.stderr


def test_subscribe_names_an_unknown_table(filled):
    assert "has no table news" in fails("subscribe", "--to", filled.router, "news")


def test_the_wrong_port_is_explained(filled):
    http = f"{HOST}:{filled.processes()['gateway-0']['httpPort']}"
    assert "does not speak kdb+ IPC" in fails("query", "--to", http, "1")
    assert "needs the gateway" in fails("status", "--to", filled.router)
    assert "needs a router or tickerplant" in fails("subscribe", "--to", filled.gateway, "trade")
    assert "needs the router" in fails("feed", "--to", filled.gateway, "--simulate")


def status(stack):
    return {process["name"]: process for process in json.loads(succeeds("status", "--to", stack.gateway, "-o", "json"))}


def test_status_shows_every_process(filled):
    eventually(lambda: [status(filled)[rdb]["rows"] for rdb in ["rdb-0-0", "rdb-1-0"]] == [2, 1])
    found = eventually(lambda: (now := status(filled))["tickerplant-1"]["offset"] == 1 and now)
    for name, process in filled.processes().items():
        assert [found[name][key] for key in ["role", "shard", "port"]] == [
            process[k] for k in ["role", "shard", "port"]
        ]
        assert found[name]["health"] == "ready" and found[name]["memory"] > 10**6

    header, _, *lines = succeeds("status", "--to", filled.gateway).splitlines()
    assert header.split() == [
        "name",
        "role",
        "shard",
        "stage",
        "health",
        "date",
        "offset",
        "lag",
        "rows",
        "memory",
        "detail",
    ]
    assert [line.split()[0] for line in lines] == list(found)
    assert all(" ready " in line and " MiB" in line for line in lines)


def test_status_shows_a_process_that_is_down(stack):
    stack.up.process.send_signal(signal.SIGSTOP)
    try:
        os.kill(stack.processes()["rdb-1-0"]["pid"], signal.SIGKILL)
        eventually(lambda: status(stack)["rdb-1-0"]["health"] == "down")
    finally:
        stack.up.process.send_signal(signal.SIGCONT)
    eventually(lambda: status(stack)["rdb-1-0"]["health"] == "ready")


def test_an_error_points_at_its_place(filled):
    error = fails("query", "--to", filled.gateway, "n:1;\n select from trade where nope>n")
    assert error.endswith("'nope\n   select from trade where nope>n\n                           ^\n")
    assert fails("query", "--to", filled.gateway, '("é";1+`a)').endswith('\'type\n  ("é";1+`a)\n        ^\n')


def test_a_script_may_continue_on_indented_lines(query):
    assert query(stdin="/ a comment\r\nf:{[x]\r\n  x+1}\r\n\r\nf count\r\n  trade\r\n") == "4\n"

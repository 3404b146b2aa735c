"""What the command line does for a person: bars, the prompt, `status --watch`, completions and advice."""

import contextlib
import json
import os
import signal
import subprocess

import psutil
import pytest

from stack import BINARY, HOST, PASSWORDS, environment, eventually, fails, manifest, succeeds, tickstack, trades
from terminal import Terminal

CTRL_C, CTRL_D, UP = "\x03", "\x04", "\x1b[A"
FOR_EVER = "while[1b;1]\r"
ANSWERED = r"\r\n{}\r\n.*q\)"


@pytest.fixture(scope="module")
def filled(launch_for_module):
    stack = launch_for_module.stack(manifest(), "--clock", "2024-01-02T12:00:00Z")
    stack.publish("trade", trades((1, "AAPL", 1.5, 10), (2, "XOM", 2.5, 20), (3, "XOM", 2.5, 30)))
    return stack


@pytest.fixture
def prompt(tmp_path):
    @contextlib.contextmanager
    def open_prompt(*args, **env):
        with Terminal("query", *args, XDG_STATE_HOME=str(tmp_path), **env) as terminal:
            terminal.expect(r"Connected.*q\)")
            yield terminal

    return open_prompt


def enter(terminal, keys, answer):
    terminal.type(keys + "\r")
    terminal.expect(ANSWERED.format(answer))


def test_bars_go_to_a_terminal_and_leave_results_alone(launch, tmp_path):
    stack = launch.stack(manifest(), "--clock", "2024-01-02T12:00:00Z")
    router, gateway, rows = ["--to", stack.router], ["--to", stack.gateway], tmp_path / "trade.csv"
    rows.write_text("time,sym,price,size\n2024.01.02D10:00:00,A,1,1\n2024.01.02D10:00:01,Z,1,2\n")

    def run(*args, shows, prints=""):
        with (tmp_path / "out").open("w") as out, Terminal(*args, stdout=out) as terminal:
            terminal.expect(shows)
            assert terminal.wait() == 0, terminal.text
        printed = (tmp_path / "out").read_text()
        assert printed.endswith(prints) and "\x1b" not in printed and "\r" not in printed

    size = rows.stat().st_size
    run("feed", *router, rows, "--speed", 2, shows=rf"publishing \[=+\] {size} B/{size} B", prints="(trade 2)\n")
    run("feed", *router, "--simulate", "--seconds", 0.5, shows=r"simulating \[[ =>]+\] [1-9]\d*/500 rows")
    with stack.frozen("wdb-1"), Terminal("end-of-day", *router, "2024.01.02") as closing:
        closing.expect(r"merging \[[ =>]+\] \d/\d shards, \w+ shard 1 is waiting for its hdb")
    run("end-of-day", *router, "2024.01.02", shows="every shard's hdb serves it")
    rows.write_text(rows.read_text().replace("2024.01.02", "2023.12.29"))
    run("import", *router, rows, shows=r"importing \[ *>? *\] 0/1 parts", prints="2 rows imported\n")
    run("backup", *gateway, tmp_path / "backup", shows=r"backing up \[[ =>]+\] \d/4 parts")
    run("export", *gateway, tmp_path / "hdb", shows=r"exporting \[[ =>]+\] \d/4 parts")
    run("restore", *router, tmp_path / "backup", "--replace", shows=r"restoring \[[ =>]+\] \d/\d parts")

    piped = tickstack("feed", *router, "--simulate", "--seconds", 0.2, TERM="xterm")
    assert (piped.returncode, piped.stderr) == (0, "")


def test_the_prompt_completes_names_and_keeps_a_private_history(filled, prompt, tmp_path):
    with prompt("--to", filled.gateway) as terminal:
        enter(terminal, " secret:1;secret", "1")
        terminal.type("select from \t\t")
        terminal.expect(r"quote +trade")
        terminal.type(CTRL_C)
        terminal.expect(r"q\)")
        enter(terminal, "exec sum siz\t from tr\t", "60")
        terminal.type(CTRL_D)
        assert terminal.wait() == 0
    history = tmp_path / "tickstack/history"
    assert [path.stat().st_mode & 0o777 for path in (history.parent, history)] == [0o700, 0o600]
    assert "secret" not in history.read_text()
    with prompt("--to", filled.gateway) as terminal:
        enter(terminal, UP, "60")


def test_the_prompt_has_help_completes_the_stacks_names_and_takes_exit(filled, prompt):
    for leave in ("exit", "exit 0"):
        with prompt("--to", filled.gateway) as terminal:
            terminal.type("help\r")
            terminal.expect(r"stops a query.*q\)")
            enter(terminal, ".ts.gatew\t", "`gateway-0")
            terminal.type(leave + "\r")
            assert terminal.wait() == 0
    assert succeeds("query", "--to", filled.gateway, stdin="1+1\nexit 0\n2+2\n") == "2\n"


def test_ctrl_c_cancels_the_query_and_keeps_the_variables(launch, prompt):
    stack, login = launch.stack(manifest(users=True)), f"analyst:{PASSWORDS['analyst']}"

    def running():
        return stack.query("count .ts.queries", login)

    with prompt("--to", f"{HOST}:{stack.today_port}:{login}") as terminal:
        enter(terminal, "kept:42;kept", "42")
        terminal.type(FOR_EVER)
        eventually(running)
        terminal.type(CTRL_C)
        terminal.expect(r"'stop.*q\)")
        enter(terminal, "kept", "42")
        assert not running()

        # A gateway that cannot cancel is left, and one that has gone is connected to again.
        terminal.type(FOR_EVER)
        eventually(running)
        with stack.frozen("gateway-0"):
            terminal.type(CTRL_C)
            terminal.expect("another Ctrl-C")
            terminal.type(CTRL_C)
            terminal.expect(r"variables are gone.*q\)")
        enter(terminal, "6*7", "42")


def test_ctrl_c_stops_a_query_in_one_process_or_on_files(filled, prompt):
    started = 'exec count i from .usage.usage where cmd like "while*"'
    inside = ["--to", filled.gateway, "--process", "rdb-1-0"]
    with prompt(*inside) as terminal:
        terminal.type(FOR_EVER)
        eventually(lambda: succeeds("query", *inside, started) == "1\n")
        terminal.type(CTRL_C)
        terminal.expect(r"variables are gone.*q\)")
        eventually(lambda: succeeds("query", *inside, started) == "2\n")
        enter(terminal, "count tra\t", "2")

    log = next(path for path in (filled.data / "shard-1/log").iterdir() if path.name.endswith("2024.01.02"))
    with prompt("--open", log) as terminal:
        process = psutil.Process(terminal.process.pid)
        idle = process.cpu_times().user
        terminal.type(FOR_EVER)
        # Only its work shows that it has begun, and until then Ctrl-C only clears the line.
        eventually(lambda: process.cpu_times().user > idle + 0.2, lambda: terminal.text)
        terminal.type(CTRL_C)
        terminal.expect(r"'stop.*q\)")
        enter(terminal, "count tra\t", "2")


def test_process_looks_inside_one_role(filled):
    assert succeeds("query", "--to", filled.gateway, "--process", "rdb-0-0", "exec sym from trade") == ",`AAPL\n"
    assert succeeds("query", "--to", filled.gateway, "--process", "wdb-1", ".proc.procname") == "`wdb-1\n"
    error = fails("query", "--to", filled.gateway, "--process", "rdb", "1")
    assert 'there is no process "rdb"; the processes are' in error and "rdb-1-0" in error
    assert "give --to the gateway" in fails("query", "--to", filled.router, "--process", "rdb-0-0", "1")


def test_watch_names_the_shard_in_trouble_and_outlasts_the_gateway(stack):
    with Terminal("status", "--to", stack.gateway, "--watch", rows=12) as terminal:
        terminal.expect(r"Every process is ready.*?router-0.*?and \d+ more lines")
        with stack.frozen("rdb-1-0"):
            terminal.expect("shard 1: rdb-1-0 is down: it does not answer")
            assert "\n\nshard 1: rdb-1-0 is down" in succeeds("status", "--to", stack.gateway)
        assert stack.query("count .ts.slow") == 0
        with stack.frozen("gateway-0"):
            terminal.expect(r"\d does not answer")
        assert "may query" not in terminal.text
        terminal.expect("Every process is ready")
        os.kill(stack.processes()["gateway-0"]["pid"], signal.SIGKILL)
        terminal.expect("lost the connection.*Every process is ready")
        terminal.type(CTRL_C)
        assert terminal.wait() == -signal.SIGINT


def test_watch_in_a_pipe_gives_a_line_of_json_each_time(filled, launch):
    watch = launch.command("status", "--to", filled.gateway, "--watch", "-o", "json")
    watch.wait_for("]\n", 2)
    assert [len(json.loads(line)) for line in watch.stdout.splitlines()[:2]] == [len(filled.processes())] * 2


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("st", "status"), ("query --pro", "--process"), ("admin dis", "disconnect"), ("status -o j", "json")],
)
def test_bash_completes_commands_options_and_values(typed, offered):
    script = """source <("$0" completions bash)
        COMP_WORDS=(tickstack "$@"); COMP_CWORD=$#
        registered=$(complete -p tickstack); registered=${registered##*-F }
        ${registered%% *} tickstack "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    done = subprocess.run(
        ["bash", "-c", script, BINARY, *typed.split()], capture_output=True, text=True, env=environment()
    )
    assert (done.stdout, done.stderr) == (offered + "\n", "")


def test_each_mistake_says_what_to_do_next(filled, four_ports, tmp_path):
    router, gateway, today = (["--to", to] for to in (filled.router, filled.gateway, f"{HOST}:{filled.today_port}"))
    http, rows = ["--to", f"{HOST}:{filled.processes()['gateway-0']['httpPort']}"], tmp_path / "trade.csv"
    rows.write_text("time,sym,price,size\n2023.12.29D10:00:00,A,1,1\n")
    for words, advice in [
        (["status", "--to", f"{HOST}:{four_ports}"], "kubectl port-forward service/<stack>-gateway 5011"),
        (["status", *router], "is the router, which holds no rows: give --to the gateway"),
        (["admin", "queries", *router], "give --to the gateway"),
        (["backup", *router, tmp_path / "backup"], "must name the gateway's main port"),
        (["backup", *http, tmp_path / "backup"], "does not speak kdb+ IPC: give --to the gateway"),
        (["feed", *gateway, rows], "is a port for queries: give --to the router"),
        (["feed", *http, rows], "does not speak kdb+ IPC: give --to the router"),
        (["subscribe", *today, "trade"], "give --to the router"),
        (["end-of-day", *gateway, "2024.01.02"], "give --to the router"),
        (["query", "--to", f"tcps://{filled.gateway}", "1"], "leave tcps:// out of --to"),
        (["query", *gateway, "select from trades"], "hint: the tables are quote, trade"),
        (["subscribe", *router, "trades"], "no table trades for this user, only "),
        (["feed", *router, "nosuch.csv"], f"hint: check the path; one that is not absolute starts from {os.getcwd()}"),
        (["import", *router, "nosuch.csv"], "hint: check the path"),
        (["query", "--open", "nosuch", "1"], "hint: check the path"),
        (["check", "-f", "nosuch.yaml"], "`tickstack init` prints a manifest"),
        (["up", "-f", filled.file, "--data", filled.data, "--port", 0], "stop it, or choose another --data"),
        (["up", "-f", filled.file, "--data", tmp_path, "--port", filled.router_port], "choose another --port"),
    ]:
        assert advice in fails(*words), words

    # The router's answer is true of the router, and would pass for that of an empty stack.
    counted = tickstack("query", *router, "count trade")
    assert counted.stdout == "0\n" and "is the router, which holds no rows" in counted.stderr
    assert tickstack("query", *gateway, "count quote").stderr == ""

"""`tickstack demo`."""

import re
import signal
import socket
import subprocess
import sys
import urllib.request

import psutil

from stack import BINARY, HOST, PATIENCE_SECONDS, ROOT, eventually, succeeds


def test_in_a_script_it_shows_a_result_and_cleans_up(launch, tmp_path):
    demo = launch.command("demo", TMPDIR=str(tmp_path))
    assert demo.wait() == 0, demo.stderr

    query, header, _, *rows = demo.stdout.splitlines()
    assert query.startswith("q)select") and header.split() == ["sym", "|", "trades", "volume", "vwap"]
    assert sum(int(row.partition("|")[2].split()[0]) for row in rows) == 10_000
    assert list(tmp_path.iterdir()) == []
    assert sorted(file.name for file in demo.folder.iterdir()) == ["stderr", "stdout"]


def test_it_stays_open_on_other_ports_when_its_own_is_taken(launch, tmp_path, four_ports):
    with socket.create_server((HOST, four_ports)):
        demo = launch.command("demo", "--stay", "--port", four_ports, TMPDIR=str(tmp_path))
        demo.wait_for("Ctrl-C")
    assert f"Port {four_ports} or one of the next three is taken" in demo.stderr

    with urllib.request.urlopen(re.search(r"http://\S+", demo.stderr)[0]) as console:
        assert b"<title>TickStack</title>" in console.read()

    advice = {words[0]: words for words in map(str.split, re.findall(rf"{re.escape(str(BINARY))} (.*)", demo.stderr))}
    eventually(lambda: int(succeeds(*advice["query"], "count trade")) > 10_000)
    assert len(succeeds(*advice["subscribe"], "--rows", 1).splitlines()) == 3
    assert "tickerplant-1" in succeeds(*advice["status"])
    succeeds(*advice["end-of-day"])
    assert int(succeeds(*advice["query"], "count select from trade where date<.u.d")) > 10_000

    roles = psutil.Process(demo.process.pid).children()
    demo.process.send_signal(signal.SIGINT)
    assert demo.wait() == 0
    assert len(roles) == 13 and not any(role.is_running() for role in roles)
    assert list(tmp_path.iterdir()) == []


def test_the_examples_in_the_client_docs_run_against_it(launch, four_ports, node_modules):
    launch.command("demo", "--stay", "--port", four_ports).wait_for("Ctrl-C")
    examples = re.findall(r"```(python|js)\n(.*?)```", (ROOT / "docs/clients.md").read_text(), re.DOTALL)
    for (language, code), shown in zip(examples, ["ACME +12.5 +100", "AAPL", r"^\d{5}$", "sym: 'AAPL'"], strict=True):
        code = re.sub(r"\b501([01])\b", lambda port: str(four_ports + int(port[1])), code)
        command = {"python": [sys.executable, "-c"], "js": ["node", "-e"]}[language]
        assert re.search(
            shown,
            subprocess.check_output([*command, code], cwd=node_modules.parent, text=True, timeout=PATIENCE_SECONDS),
        )

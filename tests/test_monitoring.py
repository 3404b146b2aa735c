"""Metrics, alerts, logs and lag, as a real Prometheus and real clients see them."""

import json
import re
import shutil
import socket
import subprocess

import pytest
import requests
import yaml

import manual
import wire
from stack import HOST, ROOT, Stack, eventually, manifest, succeeds, trades

FILES = ROOT / "charts/tickstack-operator/files"
RULES = yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"][0]["rules"]
PANELS = json.loads((FILES / "dashboard.json").read_text())["panels"]
CHARTED = [target["expr"] for panel in PANELS for target in panel.get("targets", [])]


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on PATH")


@pytest.fixture(scope="module")
def stack(launch_for_module, tmp_path_factory):
    backup = {"to": str(tmp_path_factory.mktemp("backup"))}
    return launch_for_module.stack(manifest(backup=backup, roles={"rdb": {"memoryCap": "1Gi"}}))


@pytest.fixture(scope="module")
def prometheus(stack, tmp_path_factory):
    """Set up as the manual says, but with no patience. Gives a function that evaluates an expression."""
    folder, binary = tmp_path_factory.mktemp("prometheus"), program("prometheus")
    (config,) = manual.of_kind("yaml prometheus")
    (folder / "prometheus.yml").write_text(config.text.replace("15s", "1s") + "global: {evaluation_interval: 1s}\n")
    hasty = [rule | {"for": "0s", "expr": rule["expr"].replace("_seconds > 30", "_seconds > 3")} for rule in RULES]
    (folder / "alerts.yaml").write_text(yaml.safe_dump({"groups": [{"name": "tickstack", "rules": hasty}]}))
    (folder / "data").symlink_to(stack.data)
    with socket.create_server((HOST, 0)) as free:
        address = f"{HOST}:{free.getsockname()[1]}"

    def evaluate(expression):
        with requests.Session() as session:
            session.trust_env = False
            try:
                answer = session.get(f"http://{address}/api/v1/query", params={"query": expression})
            except requests.ConnectionError:
                return []
        assert answer.status_code in (200, 503), answer.text
        return answer.json()["data"]["result"] if answer.ok else []

    command = [binary, f"--web.listen-address={address}", "--storage.tsdb.path=series", "--log.level=warn"]
    with subprocess.Popen(command, cwd=folder) as server:
        try:
            eventually(lambda: len(evaluate('up{stack="test"} == 1')) == len(stack.processes()))
            yield evaluate
        finally:
            server.kill()


def values(series, label):
    return {one["metric"].get(label): float(one["value"][1]) for one in series}


def test_promtool_passes_the_rules_and_each_fires_on_its_fault():
    subprocess.run([program("promtool"), "check", "rules", FILES / "alerts.yaml"], check=True)
    subprocess.run([program("promtool"), "test", "rules", ROOT / "tests/alerts.yaml"], check=True)
    assert all(
        rule["annotations"]["action"] and rule["alert"] in (ROOT / "tests/alerts.yaml").read_text() for rule in RULES
    )


def test_every_metric_that_is_named_exists_and_every_panel_has_data(stack, prometheus, launch):
    launch.command("subscribe", "--to", stack.router, "trade")
    stack.publish("trade", trades((1, "A", 1.0, 1), (2, "Z", 2.0, 2)))
    eventually(lambda: values(prometheus("tickstack_bytes_total"), "table") == {"trade": 2 * 26, "quote": 0})

    named = set(re.findall(r"tickstack_\w+", " ".join(CHARTED + [rule["expr"] for rule in RULES])))
    table = (ROOT / "docs/monitoring.md").read_text().split("## Metrics")[1].split("\n## ")[0]
    listed = " ".join(row.split("|")[2] for row in table.splitlines() if row.count("|") == 4)
    named |= {f"tickstack_{name}{'_count' * len(star)}" for name, star in re.findall(r"`(\w+)[^`]*`(†?)", listed)}
    missing = lambda: [name for name in named if not prometheus(name)]  # noqa: E731
    eventually(lambda: not missing(), missing)

    variables = {"$namespace": ".*", "$stack": "test", "$__rate_interval": "1m"}
    for expression in CHARTED:
        filled = re.sub(r"\$\w+", lambda found: variables[found[0]], expression)
        eventually(lambda filled=filled: prometheus(filled), lambda filled=filled: filled)
    assert prometheus('{__name__=~"tickstack_.*", exported_shard!=""}') == []


def test_freezing_an_rdb_fires_the_lag_alert_and_thawing_it_ends_it(stack, prometheus):
    firing = 'ALERTS{alertname="TickStackShardBehind", alertstate="firing"}'
    eventually(lambda: len(prometheus("tickstack_follower_lag_seconds == 0")) == 4)
    assert prometheus(firing) == []
    with stack.frozen("rdb-1-0"):
        stack.publish("trade", trades((3, "A", 1.0, 1), (4, "Z", 2.0, 2)))
        (alert,) = eventually(lambda: prometheus(firing))
    assert [alert["metric"][label] for label in ("stack", "shard", "follower")] == ["test", "1", "rdb-1-0"]
    eventually(lambda: not prometheus(firing))


def test_failed_queries_are_counted_by_cause(stack, prometheus):
    with pytest.raises(AssertionError, match="type"):
        stack.query("1+`a")
    failed = 'tickstack_query_errors_total{role="gateway"} > 0'
    assert values(eventually(lambda: prometheus(failed)), "cause") == {"query": 1}


def rows(stack: Stack, text):
    return json.loads(succeeds("query", "--to", stack.gateway, "-o", "json", text))


def test_lag_shows_the_time_for_which_an_rdb_was_held_up(launch):
    stack = launch.stack()
    feed = ("query", "--to", stack.router)
    with stack.frozen("rdb-1-0"):
        announce = ".u.upd[`batch_sent;(.z.p-0D01;7)];.u.upd[`trade;(`A`Z`Y;1 2 3f;1 2 3)];.u.upd[`quote;(`A;1f;2f)]"
        succeeds(*feed, announce)
        held_from = stack.query("`long$.z.p")
        eventually(lambda: stack.query("`long$.z.p") > held_from + 500_000_000)
    assert stack.query("count trade") == 3

    lags = {(row["table"], row["shard"]): row for row in rows(stack, ".ts.lag")}
    assert lags.keys() == {("trade", 0), ("trade", 1), ("quote", 0)}
    assert lags["trade", 1]["messages"] == 1 and lags["trade", 1]["lag"] == lags["trade", 1]["worst"] > 500_000
    arrived = rows(stack, "`shard xasc select from batch_arrived")
    assert [[row[name] for name in ("id", "table", "shard", "rows")] for row in arrived] == [
        [7, "trade", 0, 1],
        [7, "trade", 1, 2],
    ]
    assert 3_600_500_000 < arrived[1]["lag"] < 3_700_000_000
    assert [row["id"] for row in rows(stack, "batch_sent")] == [7]

    with pytest.raises(AssertionError, match="batch_sent takes one row"):
        stack.publish("batch_sent", wire.general(wire.vector("j", [1]), wire.vector("j", [2])))


def test_a_role_that_writes_to_no_terminal_logs_json(stack, launch, tmp_path):
    config = json.loads((stack.data / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"processes": []}))
    files = ("--config", tmp_path / "config.json", "--secrets", stack.data / "secrets.json")
    role, plain = (
        launch.command("role", "gateway", *files),
        launch.command("role", "gateway", *files, TICKSTACK_LOG_FORMAT="text"),
    )
    for command in (role, plain):
        command.wait_for("this process")
    line = json.loads(role.stderr)
    assert line.pop("timestamp") and not plain.stderr.startswith("{")
    assert line == {"level": "INFO", "message": "waiting for settings that list this process"}

"""The web console, in headless Chromium."""

import base64
import contextlib
import csv
import http.client
import json
import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect, sync_playwright

import wire
from stack import HOST, PATIENCE_SECONDS, ROOT, eventually, manifest, stopped, trades

PASSWORDS = {"admin": "hush:ädmin", "quoter": "hush-quoter", "feed": "hush-feed"}
USERS = {
    "admin": {"permissions": ["admin"]},
    "quoter": {"permissions": ["query"], "tables": ["quote"]},
    "feed": {"permissions": ["publish"]},
}
MARKUP = "<img src=x>"
SECOND = 10**9
ENDLESS = "{x+1}/[{1b};0]"
# Chromium's own traffic, which would otherwise go looking for the internet.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("the console's tests need Chromium on PATH, as from `apt-get install chromium`")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


def secret(name, data):
    return json.dumps({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})


@pytest.fixture(scope="module")
def stack(launch_for_module):
    users = [{"name": name, "passwordSecretRef": {"name": "logins", "key": name}} | it for name, it in USERS.items()]
    text = manifest(credentials={"users": users})
    stack = launch_for_module.stack(f"{secret('logins', PASSWORDS)}\n---\n{text}")
    rows = [(n * SECOND + 1, sym, n + 0.5, 2**53 + n) for n in range(3) for sym in (MARKUP, "ZZ")]
    stack.publish("trade", trades(*rows), login("feed"))
    return stack


def login(user):
    return f"{user}:{PASSWORDS[user]}"


def port_of(stack):
    return stack.processes()["gateway-0"]["httpPort"]


@pytest.fixture
def page(browser, stack):
    """Fails a test whose page asks another origin, throws, or is stopped by the content security policy."""
    origin, faults = f"http://{HOST}:{port_of(stack)}/", []
    with contextlib.closing(browser.new_context(viewport={"width": 1280, "height": 800})) as context:
        page = context.new_page()
        page.on("request", lambda it: it.url.removeprefix("blob:").startswith(origin) or faults.append(it.url))
        page.on("response", lambda it: it.status == 404 and faults.append(it.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda it: re.search("Security Policy|Trusted", it.text) and faults.append(it.text))
        page.goto(origin)
        yield page
    assert faults == []


def log_in(page, user, password=None):
    page.get_by_label("User").fill(user)
    page.get_by_label("Password").fill(password or PASSWORDS[user])
    page.keyboard.press("Enter")


def run(page, text):
    page.get_by_role("link", name="Query").click()
    page.get_by_role("textbox", name="Query").fill(text)
    with page.expect_response("**/query"):
        page.keyboard.press("Control+Enter")
    expect(page.locator("#stop")).to_be_hidden()


def downloaded(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return list(csv.reader(download.value.path().read_text().splitlines()))


def request(stack, path, body=None, user="admin", **headers):
    if user:
        headers["Authorization"] = "Basic " + base64.b64encode(login(user).encode()).decode()
    with contextlib.closing(http.client.HTTPConnection(HOST, port_of(stack), timeout=PATIENCE_SECONDS)) as connection:
        headers = {"Content-Type": "application/json"} | headers
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers


def state(stack, user="admin"):
    return json.loads(request(stack, "/console/state", user=user)[1])


def shown(stack, text, user="admin"):
    return json.loads(request(stack, "/console/query", {"q": text}, user)[1])


def test_a_user_logs_in_queries_and_gets_a_table_a_chart_and_a_file(page):
    log_in(page, "admin", "wrong")
    expect(page.get_by_role("alert")).to_have_text("That user or password is wrong.")
    log_in(page, "feed")
    expect(page.get_by_role("alert")).to_contain_text("lacks the query permission")
    log_in(page, "admin")

    run(page, "select time, sym, price, size from trade where size>1000")
    cells = ["2000.01.01D00:00:01.000000001", MARKUP, "1.5", "9007199254740993"]
    expect(page.locator("#result .row").nth(2).locator("td")).to_have_text([*cells, ""])
    expect(page.locator("#chart path.line")).to_have_count(2)
    expect(page.locator(".legend .name")).to_have_text([MARKUP, "ZZ"])
    page.locator(".plot").hover(position={"x": 800, "y": 100})
    expect(page.locator(".legend .instant")).to_have_text(cells[0])
    expect(page.locator("main img")).to_have_count(0)
    file = downloaded(page, "Download CSV")
    assert (len(file), file[3]) == (7, ["2000-01-01T00:00:01.000000001", *cells[1:]])

    run(page, "([]n:til 30000)")
    expect(page.locator("#outcome")).to_contain_text("Showing the first 20,000 rowstable · 30,000 rows")
    expect(page.locator("#chart")).to_be_hidden()
    page.locator("#result").press("End")
    expect(page.locator("#result .row").last.locator("td").first).to_have_text("19999")
    assert len(downloaded(page, "whole CSV")) == 30_001

    run(page, '"é";1+`a')
    assert page.locator("#result pre").text_content().splitlines()[1:] == ['  "é";1+`a', "       ^"]

    page.get_by_role("button", name="Log out admin").click()
    expect(page.get_by_label("Password")).to_be_visible()


def test_it_says_which_shard_is_behind_and_why_and_when_it_cannot_tell(page, stack):
    log_in(page, "admin")
    headline, pids = page.locator(".headline"), {name: it["pid"] for name, it in stack.processes().items()}
    expect(headline).to_have_text("Both shards are healthy and up to date.")

    # Or it would be started again at once.
    with stopped(stack.up.process.pid):
        os.kill(pids["rdb-1-0"], signal.SIGKILL)
        stack.publish("trade", trades((0, "ZZ", 1.0, 1)), login("feed"))
        expect(headline).to_have_text(re.compile(r"Shard 1 is \d+ s behind: rdb-1-0 has not answered for \d+ s\."))
        expect(page.locator(".more")).to_contain_text("rdb-1-0 has 1 message left to read.")
        page.get_by_role("button", name="Show shard 1").click()
        expect(page.locator('[data-process="rdb-1-0"] .health')).to_have_text("down")
        expect(page.locator(".chip.bad")).to_have_count(1)

        os.kill(pids["discovery"], signal.SIGKILL)
        expect(headline).to_contain_text("The health of the stack is unknown: discovery")
        os.kill(pids["gateway-0"], signal.SIGKILL)
        expect(headline).to_contain_text("so this page is out of date")
        expect(page.locator("#pulse")).to_contain_text("Stale")
    expect(headline).to_have_text("Both shards are healthy and up to date.")


def test_symbols_and_queries_show_only_to_those_who_may_see_them(page, stack):
    log_in(page, "admin")

    def busiest():
        stack.publish("trade", trades(*[(0, MARKUP, 1.0, 1)] * 3, (0, "ZZ", 1.0, 1)), login("feed"))
        page.wait_for_timeout(100)
        return page.locator("#busiest .symbol").all_text_contents() == [MARKUP, "ZZ"]

    eventually(busiest)
    expect(page.locator("#figures")).to_contain_text("router to rdb")
    assert stack.query("exec sym from .ts.busiest", login("admin")) == [MARKUP, "ZZ"]
    assert stack.query("count[.ts.busiest]+count .ts.rates", login("quoter")) == 0
    assert MARKUP not in json.dumps(state(stack, "quoter")) and "trade" not in json.dumps(state(stack, "quoter"))
    assert shown(stack, "count trade", "quoter")["error"].startswith("access")

    with ThreadPoolExecutor() as pool:
        endless = pool.submit(shown, stack, f'"{MARKUP}{PASSWORDS["admin"]}";{ENDLESS}')
        expect(page.locator(".current .query")).to_contain_text(MARKUP)
        assert state(stack, "quoter")["queue"] == []
        eventually(lambda: (now := state(stack))["now"] - now["queue"][0]["arrived"] > 600)
        page.get_by_role("button", name="Cancel").click()
        assert endless.result()["error"].startswith("stop")
    expect(page.locator(".slow .query").first).to_contain_text(f'"{MARKUP}***";{ENDLESS}\'stop')
    expect(page.locator("main img")).to_have_count(0)
    assert state(stack, "quoter")["slow"] == []
    assert stack.query("exec last user from .ts.slow", login("admin")) == "admin"


def test_a_partial_answer_says_what_it_lacks(page, stack):
    log_in(page, "admin")
    page.get_by_role("link", name="Query").click()
    page.get_by_label("Allow a partial answer").check()
    with stack.frozen("rdb-1-0"):
        run(page, "select distinct sym from trade")
    expect(page.locator("#missing")).to_contain_text("This answer lacks the rdb of shard 1")
    assert downloaded(page, "Download CSV") == [["sym"], [MARKUP]]


def test_a_rejected_batch_is_news_to_those_who_may_use_its_table(page, stack):
    log_in(page, "admin")
    with pytest.raises(AssertionError):
        stack.publish("trade", wire.general(wire.atom("s", "A")), login("feed"))
    expect(page.locator(".headline")).to_contain_text("A batch from feed was rejected")
    expect(page.locator("#rejected tbody td").nth(3)).to_have_text("trade")
    assert state(stack, "quoter")["rejected"]["latest"] == []
    stack.query(".ts.discard[];", login("admin"))
    expect(page.locator("#rejected")).to_be_hidden()


def test_the_stop_button_stops_the_query_on_the_gateway(page, stack):
    log_in(page, "quoter")
    page.get_by_role("link", name="Query").click()
    page.keyboard.insert_text(ENDLESS)
    page.keyboard.press("Control+Enter")
    eventually(lambda: state(stack)["queue"])
    page.keyboard.press("Escape")
    eventually(lambda: not state(stack)["queue"])
    expect(page.locator("#outcome")).to_have_text("Stopped.")


def test_no_file_is_offered_while_another_query_runs(page):
    log_in(page, "quoter")
    run(page, "([]a:1 2)")
    page.get_by_role("textbox", name="Query").fill(ENDLESS)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#download")).to_be_disabled()
    page.keyboard.press("Escape")
    assert downloaded(page, "Download CSV") == [["a"], ["1"], ["2"]]


def test_a_change_keeps_its_sign_below_zero_and_a_line_that_starts_at_zero_is_named(page):
    log_in(page, "quoter")
    run(page, "([]time:6#09:00 09:01;sym:`loss`loss`nil`nil`up`up;x:-10 -5 0 3 10 9f)")
    page.get_by_role("button", name="% change").click()
    expect(page.locator(".legend .value")).to_have_text(["+50.00%", "", "-10.00%"])
    expect(page.locator("#chart .aside")).to_have_text("No % change from a first value of zero: nil")


def test_a_stopped_rdb_is_not_said_to_grow_and_a_silent_tickerplant_has_no_lag(page, stack):
    """The survey is made up, from a real one."""
    survey = state(stack)
    named = {it["name"]: it for it in survey["stack"]["processes"]}
    for process in named.values():
        process |= {"health": "ready", "detail": ""}
    named["wdb-0"] |= {"health": "down"}
    named["rdb-0-0"] |= {"health": "degraded", "detail": "at its memoryCap, so reads no more"}
    named["tickerplant-1"] |= {"health": "down"}
    survey["transit"] = [{"table": "trade", "shard": shard, "median": 123, "p99": 456} for shard in (0, 1)]
    page.route("**/state", lambda route: route.fulfill(json=survey))
    page.reload()

    expect(page.locator(".more")).to_contain_text("Its rdb has stopped at its memoryCap")
    expect(page.locator("#shard-0")).to_contain_text("123 µs")
    expect(page.locator("#shard-1")).not_to_contain_text("123 µs")


def test_a_failed_end_of_day_shows_its_step_and_an_admin_can_retry_it(page, stack, launch):
    log_in(page, "admin")
    date = state(stack)["stack"]["date"]
    obstacle = stack.data / "shard-1/hdb" / date
    obstacle.write_text("not a folder")
    closing = launch.command("end-of-day", "--to", f"{stack.router}:{login('admin')}", date)
    expect(page.locator(".headline")).to_contain_text(f"Shard 1 cannot finish end of day: hdb/{date}: it exists")
    expect(page.locator("#changes h2")).to_contain_text("1 of 2 shards in history")
    expect(page.locator(".steps .bad")).to_have_text("Install")
    page.get_by_role("button", name="Retry now").click()
    expect(page.locator("#notice")).to_contain_text("Shard 1: failed")
    obstacle.unlink()
    assert closing.wait() == 0
    expect(page.locator("#shard-1")).to_contain_text(f"1 date: {date}")


def test_among_64_shards_the_troubled_come_first(page, stack):
    """The survey is made up, from a real one."""
    survey = state(stack)
    of = survey["stack"]
    own = [it | {"health": "ready", "detail": ""} for it in of["processes"] if it["shard"] == 0]
    copies = [it | {"shard": n, "name": it["name"].replace("-0", f"-{n}", 1)} for n in range(64) for it in own]
    of["processes"] = [it for it in of["processes"] if it["shard"] is None] + copies
    of["shards"] = [of["shards"][0]] * 63 + [{"stage": "draining", "isRead": True, "removal": {"sealed": "2024-01-02"}}]
    named = {it["name"]: it for it in of["processes"]}
    named["wdb-7"] |= {"health": "degraded", "detail": f"cannot write {MARKUP}"}
    named["tickerplant-41"] |= {"health": "down"}
    named["rdb-41-0"] |= {"health": "waiting", "detail": "waiting for its tickerplant"}
    named["router-0"] |= {"health": "degraded", "detail": "sending the new rows", "divertedFrom": [41]}
    page.route("**/state", lambda route: route.fulfill(json=survey))
    page.reload()

    expect(page.locator(".headline")).to_have_text("Shard 41 takes no rows: tickerplant-41 does not answer.")
    expect(page.locator(".more")).to_contain_text("Routers send its new rows to the other shards.")
    expect(page.locator(".verdict li")).to_have_text(
        [
            f"Shard 7 is degraded: wdb-7 reports: cannot write {MARKUP}.",
            "A re-shard is under way: shard 63: it keeps its roles until 2024.01.02 is merged.",
        ]
    )
    assert page.locator(".disclosure").all_text_contents()[:4] == ["41", "7", "0", "1"]
    expect(page.locator(".map button")).to_have_count(64)


@pytest.mark.parametrize(
    ("text", "kind", "expected"),
    [
        ("9007199254740993", "long", "9007199254740993"),
        ("0.1+0.2", "float", "0.30000000000000004"),
        ("1 0n 1e300", "float list", "1 0n 1e+300"),
        ("0.1e", "real", "0.1e"),
        ("0Np", "timestamp", "0Np"),
        ("::", "null", "::"),
        ("{x+1}", "function", "{x+1}"),
        ("neg[.z.w] 1; 2", "long", "2"),
        ("`a`b!(1i;`c`d)", "dictionary", [["a", "1i"], ["b", "`c`d"]]),
        ('([k:`a`]n:0N 0W;s:("ab";"é"))', "keyed table", [["a", None, '"ab"'], [None, "0W", '"é"']]),
        ("([]t:0D00:00:00.000000001,0Nn;b:10b)", "table", [["0D00:00:00.000000001", "1"], [None, "0"]]),
        ("0#([]a:1 2)", "table", []),
    ],
)
def test_values_are_shown_as_q_shows_them_with_every_digit(stack, text, kind, expected):
    result = shown(stack, text)
    assert (result["kind"], result["line"] or result["rows"], result["isTextCut"]) == (kind, expected, False)


def test_big_results_are_cut_and_say_so(stack):
    wide = shown(stack, 'flip(`$"c",/:string til 300)!300#enlist 200#enlist 2000#"x"')
    assert (len(wide["columns"]), wide["columnCount"], wide["rowCount"], wide["isTextCut"]) == (256, 300, 200, True)
    assert 0 < len(wide["rows"]) < 40 and wide["csv"] is None


def test_watching_runs_no_query_and_all_pages_share_one_survey(stack):
    def recorded():
        return stack.query("exec last id from .usage.usage where zcmd=`po", login("admin"))

    before, surveys = recorded(), [state(stack) for _ in range(30)]
    seconds = (surveys[-1]["now"] - surveys[0]["now"]) / 1000
    assert len({it["stack"]["at"] for it in surveys}) <= 2 + seconds / 0.9
    # The first connection's request and its close, and the second's opening.
    assert recorded() == before + 3


def test_data_needs_a_login_from_this_origin_and_every_file_has_the_policy(stack):
    for path, body in [("/console/state", None), ("/console/query", {"q": "1"})]:
        assert request(stack, path, body)[0] == 200
        assert request(stack, path, body, user=None)[0] == 401
        assert request(stack, path, body, user="feed")[0] == 403
        assert request(stack, path, body, Origin="http://elsewhere.example")[0] == 403
    assert request(stack, "/console/query", {"q": "1"}, **{"Content-Type": "text/plain"})[0] == 415
    assert request(stack, "/console/query", {"query": "1"})[0] == 400

    for file in (ROOT / "sidecar/roles/src/console/assets").iterdir():
        status, _, headers = request(stack, "/" if file.suffix == ".html" else f"/console/{file.name}", user=None)
        assert status == 200 and "default-src 'none'" in headers["Content-Security-Policy"], file.name


def test_where_https_is_required_no_password_is_asked_for_without_it(browser, launch, tmp_path):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    command += " -addext subjectAltName=DNS:localhost -keyout tls.key -out tls.crt"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    files = {name: (tmp_path / name).read_text() for name in ("tls.crt", "tls.key")}
    stack = launch.stack(f"{secret('own', files)}\n---\n{manifest(users=True, shards=1, tls={'secretName': 'own'})}")
    with contextlib.closing(browser.new_context(ignore_https_errors=True)) as context:
        page = context.new_page()
        page.goto(f"http://{HOST}:{port_of(stack)}/")
        expect(page.get_by_role("alert")).to_have_text("This stack takes queries only over HTTPS.")
        expect(page.get_by_label("Password")).to_be_hidden()
        page.goto(f"https://{HOST}:{port_of(stack)}/")
        log_in(page, "analyst", "hush:analyst")
        expect(page.locator(".headline")).to_have_text("The shard is healthy and up to date.")

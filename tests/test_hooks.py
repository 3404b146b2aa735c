"""End-of-day hooks in the wdb."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from ipc_client import Client
from stack import ROOT, eventually, manifest, succeeds, table, trades

CLOCK = ("--clock", "2024-01-02T12:00:00Z")

# Symbols that name a fault bring it about. `gate` is a reference table that a test opens.
HOOKS = """
.save.savedownmanipulation:`trade`big!(
  {$[`THROW in x`sym;'"thrown";`NARROW in x`sym;delete size from x;`TYPE in x`sym;update string price from x;
    update price:2*price from x,select from x where sym=`TWICE]};
  {$[(`LATE=last x`sym);'"late";update rows:count x from x]})
.save.postreplay:{[dir;day]
  .ts.save[day;`total;(select last time,sum price by sym from trade)lj select quotes:count i by sym from quote];
  syms:exec sym from total;
  if[`UNDONE in syms;'"undone"];
  if[`ENDLESS in syms;while[1b;]];
  if[`OTHERDAY in syms;.ts.save[day-1;`total;0#total]];
  if[`HELD in syms;.lg.o[`hook;"holding"];while[.z.p<first exec until from gate;]]}
status:{.lg.o[`status;" "sv string .proc.procname,x[`state`eodDate],`timeTaken in key x]}
.event.addListener[`pdb.rollover.status;`status]
limit:{.event.timeout:x}
.event.addListener[`limit;`limit]
"""
ON_GATEWAY = """
done:{.lg.o[`done;"every shard is done: ",string exec count i from total where date=.ts.closed[]]}
.event.addListener[`rollover.complete;`done]
"""


class Site:
    def __init__(self, stack):
        self.stack = stack

    def ask(self, query, process="gateway-0"):
        with Client(self.stack.processes()[process]["port"]) as client:
            return client.ask(query)

    def publish(self, *syms):
        self.stack.publish("trade", trades(*((0, sym, size, size) for size, sym in enumerate(syms, 1))))

    def close(self):
        date = self.ask("string .u.d")
        succeeds("end-of-day", "--to", self.stack.router, date)
        eventually(lambda: self.ask(f"{date}<=.ts.closed[]"))
        return date

    def trouble(self):
        return succeeds("status", "--to", self.stack.gateway, "-o", "csv")


@pytest.fixture(scope="module")
def site(launch_for_module):
    gate = {"name": "gate", "keys": ["sym"], "columns": table("", until="timestamp")["columns"][1:]}
    total = table("total", price="float", quotes="long")
    text = manifest(
        tables=[
            table("trade", price="float", size="long"),
            table("quote", bid="float") | {"persist": False},
            table("big", number="long", rows="long"),
            total,
            gate,
        ],
        code=[
            {"name": "hooks", "roles": ["wdb"], "source": HOOKS},
            {"name": "done", "roles": ["gateway"], "source": ON_GATEWAY},
        ],
    )
    return Site(launch_for_module.stack(text, *CLOCK))


def test_the_example_saves_daily_bars_that_a_backup_holds(launch, tmp_path):
    site = Site(launch.stack((ROOT / "examples/daily-bars.yaml").read_text(), *CLOCK))
    site.publish("A", "Z", "ZVZZT", "A", "Z", "A")
    date = site.close()
    assert site.ask("select sym,open,high,low,close,volume,vwap from daily") == {
        "sym": ["A", "Z"],
        "open": [1, 2],
        "high": [6, 5],
        "low": [1, 2],
        "close": [6, 5],
        "volume": [11, 7],
        "vwap": [53 / 11, 29 / 7],
    }
    assert site.ask(f"(exec table!rows from .ts.held {date};count .ts.changes)") == [{"trade": 5, "daily": 2}, 0]
    for _ in range(2):
        succeeds("backup", "--to", site.stack.gateway, tmp_path)
    site.ask(f".ts.save[{date};`daily;0#daily]")
    succeeds("restore", "--to", site.stack.router, tmp_path, "--table", "daily")
    assert site.ask("exec volume from daily") == [11, 7]


def test_hooks_rework_each_shard_and_their_events_come_in_order(site):
    site.publish("A", "TWICE", "A")
    site.ask(".u.upd[`quote;(`A`A;1 2f)]", "router-0")
    date = site.close()
    assert site.ask(f"exec price from trade where date={date}") == [2, 6, 4, 4]
    assert site.ask(f"select sym,price,0^quotes from total where date={date}") == {
        "sym": ["A", "TWICE"],
        "price": [8, 8],
        "quotes": [2, 0],
    }
    site.stack.up.wait_for("every shard is done: 2")
    states = [f"wdb-0 started {date} 0", f"wdb-0 reloading {date} 0", f"wdb-0 complete {date} 1"]
    site.stack.up.wait_for(states[-1])
    log = site.stack.up.stdout + site.stack.up.stderr
    assert sorted(states, key=log.index) == states
    assert [log.count(state) for state in states] == [1, 1, 1]


def test_a_query_that_begins_just_after_a_date_is_done_has_what_its_hooks_saved(launch):
    doubling = ".save.savedownmanipulation:enlist[`trade]!enlist{update price:2*price from x}"
    site = Site(launch.stack(manifest(code=[{"name": "hooks", "roles": ["wdb"], "source": doubling}]), *CLOCK))
    # An idb looks at its volume ten times a second, so most of these come before it has.
    with Client(site.stack.gateway_port) as client:
        for _ in range(8):
            site.publish("A", "Z")
            date = client.ask("string .u.d")
            site.ask(".u.endofday[]", "router-0")
            client.ask(f"while[{date}>.ts.closed[];]")
            assert client.ask(f"exec price from trade where date={date}") == [2, 4]


def test_clients_of_each_idb_and_hdb_see_a_roll_or_a_save_as_soon_as_it_is_done(launch):
    stack = launch.stack(manifest(shards=1, roles={"hdb": {"replicas": 2}}), *CLOCK)
    site, ports = Site(stack), [stack.processes()[name]["port"] for name in ("idb-0-0", "hdb-0-0", "hdb-0-1")]
    with Client(stack.gateway_port) as gateway, ExitStack() as connections:
        tiers = [connections.enter_context(Client(port)) for port in ports]

        def counts(date):
            return [tier.ask(f"exec count i from trade where date={date}") for tier in tiers]

        for day in range(2, 6):
            site.publish("A", "Z")
            site.ask(".u.endofday[]", "router-0")
            gateway.ask(f"while[2024.01.0{day}>.ts.closed[];]")
            assert counts(f"2024.01.0{day}") == [0, 2, 2]
            gateway.ask(f".ts.save[2023.01.0{day};`trade;([]time:.z.p;sym:1#`A;price:1f;size:1)]")
            assert counts(f"2023.01.0{day}") == [0, 1, 1]


def test_a_large_table_comes_in_chunks_and_one_that_fails_undoes_the_rest(site):
    # Shard 0 fails at its second chunk, and shard 1 has a symbol that overfills one.
    site.ask("n:262145;.u.upd[`big;((n#`A),`LATE,(n#`Y),`Z;til 2+2*n;(2+2*n)#0)]", "router-0")
    date = site.close()
    assert site.ask(f"(exec number from big where date={date})~til 524292")
    chunks = {"A": [0], "LATE": [0], "Y": [262144, 2], "Z": [2]}
    assert site.ask(f"exec distinct rows by sym from big where date={date}") == chunks


@pytest.mark.parametrize(
    ("syms", "prices", "totals", "causes"),
    [
        (["NARROW"], [1], 1, ["left out its column size"]),
        (["TYPE", "UNDONE"], [1, 2], 0, ["price", "undone"]),
        (["OTHERDAY", "THROW"], [1, 2], 0, ["thrown", "can save only"]),
    ],
)
def test_a_hook_that_fails_is_skipped_and_reported(site, syms, prices, totals, causes):
    site.publish(*syms)
    date = site.close()
    assert site.ask(f"exec price from trade where date={date}") == prices
    assert site.ask(f"exec count i from total where date={date}") == totals
    eventually(lambda: all(cause in site.trouble() for cause in causes), site.trouble)


def test_a_hook_that_never_returns_is_stopped(site):
    def limit(seconds):
        site.ask(f".event.fire[`limit;{seconds}]", "wdb-0")
        eventually(lambda: site.ask(f"{seconds}~@[value;`.event.timeout;0]", "wdb-0"))

    limit(1)
    site.publish("ENDLESS")
    date = site.close()
    assert site.ask(f"(exec price from trade where date={date};exec count i from total where date={date})") == [[2], 0]
    eventually(lambda: "ran past its limit" in site.trouble(), site.trouble)
    limit(60)


def test_a_wdb_killed_in_its_hooks_applies_them_once_and_a_query_sees_one_form(site):
    site.publish("A", "HELD")
    site.ask(".u.upd[`gate;(`A;0Wp)]", "router-0")
    date = site.ask("string .u.d")
    site.ask(".u.endofday[]", "router-0")
    site.stack.up.wait_for("holding")
    prices = f"exec price from trade where date={date}"
    with ThreadPoolExecutor() as pool:
        wait = f'.lg.o[`test;"read once"];while[{date}>.ts.closed[];]'
        across = pool.submit(site.ask, f"a:{prices};{wait};(a;{prices})")
        site.stack.up.wait_for("read once")
        site.ask(".u.upd[`gate;(`A;-0Wp)]", "router-0")
        os.kill(site.stack.processes()["wdb-0"]["pid"], signal.SIGKILL)
        assert across.result() == [[1, 2], [1, 2]]
    succeeds("end-of-day", "--to", site.stack.router, date)
    assert site.ask(prices) == [2, 4]
    assert site.ask(f"exec price from total where date={date}") == [2, 4]
    assert not (site.stack.data / "shard-0/staging/hooks").exists()
    eventually(lambda: "degraded" not in site.trouble(), site.trouble)

"""The last price of one symbol through the gateway, against three round trips to a bare echo."""

import socket
import struct
from statistics import median

import numpy as np

from bench import answers, day, probe, questions, stack
from bench.common import Settings, rounds
from bench.report import Outcome, print_table, spread, within

ROUND_TRIPS = 3
TARGET = 4
# Turns `--seconds` into a number of calls.
CALLS_PER_SECOND = 1_000


def run(settings: Settings) -> list[Outcome]:
    market = day.simulate(settings.quotes)
    # A rare symbol's last trade may be far back, in the idb.
    symbols = {"Busy": market.busiest_first[0], "Rare": questions.rare_symbol(market.busiest_first)}
    trade, table, ratios = market.tables["trade"], [], []
    near, far = probe.socket_pair()
    with (
        near,
        probe.relaying(settings, far, far),
        stack.running(settings, day.MANIFEST_TABLES) as fresh,
        fresh.connect("gateway") as gateway,
    ):
        fresh.feed(market)
        for name, symbol in symbols.items():
            request = answers.request(f"select last price from trade where sym=`{symbol}")
            body = answers.Gateway(gateway).ask(request)
            expected = answers.of_peer(trade.filter(sym=symbol).select("price").tail(1))
            answers.check(f"The last price of {symbol}: Polars", answers.of_gateway(body), expected)
            reply = struct.pack("<BBBBi", 1, 2, 0, 0, 8 + len(body)) + body
            ours, echoes = [], []
            for _ in rounds("lastprice", settings.repeats):
                ours.append(round_trip(settings, gateway, request, reply))
                echoes.append(ROUND_TRIPS * round_trip(settings, near, request, request))
            ratios.append(median(ours) / median(echoes))
            table.append([name, spread(ours, 1e-6, 0), spread(echoes, 1e-6, 0), f"{ratios[-1]:.2f}x"])
    print_table(
        f"Last price, in microseconds: the median of {settings.repeats} runs (least-greatest)",
        ["Symbol", "Through the gateway", "Three bare round trips", "Ratio"],
        table,
    )
    return [within("Last price of one symbol, through the gateway", "three bare round trips", TARGET, max(ratios))]


def round_trip(settings: Settings, server: socket.socket, request: bytes, reply: bytes) -> float:
    calls = max(1, int(settings.seconds * CALLS_PER_SECOND))
    return float(np.median(probe.times(settings, "call", server, server, request, reply, calls)))

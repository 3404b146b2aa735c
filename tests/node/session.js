// node-q publishes, subscribes and queries. test_clients.py starts the stack and passes its addresses.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const { promisify } = require("node:util");
const Long = require("long");
const q = require("node-q");

const { host, router, gateway, passwords } = JSON.parse(process.argv[2]);
// node-q decodes a time through a fraction of a day, so only times like these come back exactly.
const rows = [
  { time: new Date("2024-01-02T09:00:00Z"), sym: "AAPL", price: 189.25, size: 100 },
  { time: new Date("2024-01-02T12:00:00Z"), sym: "XOM", price: 101.5, size: 2 ** 40 },
];

const connect = (port, user, password = passwords[user]) => promisify(q.connect)({ host, port, user, password });
const call = (connection, ...request) => promisify(connection.k).call(connection, ...request);
const column = (name) => rows.map((row) => row[name]);

async function session() {
  const subscriber = await connect(router, "analyst");
  assert.deepEqual(await call(subscriber, ".u.sub", q.symbol("trade"), q.symbol("XOM")), ["trade", []]);
  const pushed = once(subscriber, "upd");

  const [time, sym, price] = [q.timestamps(column("time")), q.symbols(column("sym")), q.floats(column("price"))];
  const size = q.longs(column("size").map((size) => Long.fromNumber(size)));
  const feed = await connect(router, "feed");
  await assert.rejects(call(feed, ".u.upd", q.symbol("trade"), [time, sym, sym, size]), /price/);
  await promisify(feed.ks).call(feed, ".u.upd", q.symbol("trade"), [time, sym, price, size]);
  await call(feed, "");
  assert.deepEqual(await pushed, ["trade", [rows[1]]]);

  const analyst = await connect(gateway, "analyst");
  await assert.rejects(call(analyst, "select from nosuch"), /nosuch/);
  assert.deepEqual(await call(analyst, "select time, sym, price, size from trade"), rows);
  assert.equal(await call(analyst, "exec sum size from trade"), 2 ** 40 + 100);

  for (const port of [router, gateway]) {
    await assert.rejects(connect(port, "analyst", "wrong"), /wrong auth/);
  }
  [subscriber, feed, analyst].forEach((connection) => connection.close());
}

// Node also exits when a promise can never settle, which must not pass.
process.exitCode = 1;
session().then(() => (process.exitCode = 0));

// What clients are doing: the busiest symbols and tables, rejected batches, and running and slow queries.

import { action, heading, html, table } from "./dom.js";
import { clock, counted, duration, elapsed, rate, sentence, sum, whole } from "./format.js";
import { answers } from "./picture.js";

const MAX_SYMBOLS = 12;
const MAX_SLOW = 10;

const bar = (value, highest) =>
  html("td.bar", html("span", { style: { width: `${highest ? Math.round((100 * value) / highest) : 0}%` } }));

function leftOut(shards) {
  const silent = shards.filter(({ roles }) => roles.rdb && !roles.rdb.some(answers)).length;
  return silent > 0 && html("p.empty", `This leaves out ${counted(silent, "shard")} where no rdb is answering.`);
}

export function busiestPanel({ busiest, shards }) {
  const row = (it) =>
    html(
      "tr",
      html("th.symbol", { scope: "row", title: it.sym }, it.sym || html("span.muted", "`")),
      html("td.muted.clipped", it.table),
      html("td.number.muted", it.shard),
      bar(it.rate, busiest[0].rate),
      html("td.number", rate(it.rate)),
    );
  return [
    heading("Busiest symbols", "last 5 s"),
    busiest.length > 0 && table(["Symbol", "Table", ">Shard", "", ">Rows/s"], busiest.slice(0, MAX_SYMBOLS).map(row)),
    leftOut(shards) || (!busiest.length && html("p.empty", "No rows are arriving.")),
  ];
}

export function tablesPanel({ tables, rates, processes, shards }) {
  const isKnown = processes.some((process) => process.role === "rdb" && answers(process));
  const byTable = Map.groupBy(rates, (row) => row.table);
  const rated = tables.map(({ name }) => ({ name, rate: sum((byTable.get(name) ?? []).map((row) => row.rate)) }));
  const highest = Math.max(...rated.map((it) => it.rate));
  const row = (it) =>
    html(
      "tr",
      html("th.symbol", { scope: "row" }, html("button.link", action("peek", it.name), it.name)),
      bar(it.rate, highest),
      html("td.number", rate(isKnown ? it.rate : null)),
    );
  return [heading("Tables"), html("div.scrolls.bounded", table(["Table", "", ">Rows/s"], rated.map(row))), leftOut(shards)];
}

export function rejectedPanel({ rejected, now }) {
  if (!rejected.latest.length) return null;
  const row = (it) =>
    html(
      "tr",
      html("td.muted", `${duration(now - it.time)} ago`),
      html("td.number", whole(it.count)),
      html("td.clipped", it.user),
      html("td.clipped", it.table),
      html("td.detail", it.reason),
    );
  const all = html("button.link", action("edit", "delete batch from .ts.rejected"), "see .ts.rejected");
  return [
    heading("Latest rejected batches", all),
    html("div.scrolls", table(["When", ">Batches", "User", "Table", "Reason"], rejected.latest.map(row))),
    rejected.error && html("p.empty", `This list may be out of date. ${sentence(rejected.error)}`),
  ];
}

const queryCell = ({ query, error }) =>
  html(
    "td.query",
    html("button.link", { ...action("edit", query), title: query }, query),
    error && html("div.error", { title: error }, `'${error}`),
  );

export function queriesPanel({ queue, queued, slow, now, stack, isAdmin }) {
  const current = (it) =>
    html(
      "tr.current",
      html("td", html("span.tag", { class: it.isRunning && "busy" }, it.isRunning ? "running" : "waiting")),
      html("td.number", elapsed(Math.max(now - it.arrived, 1))),
      html("td.clipped", it.user),
      queryCell(it),
      html("td.number", html("button", action("cancel", it.id), "Cancel")),
    );
  const past = (it) =>
    html(
      "tr.slow",
      html("td.muted", clock(it.ended)),
      html("td.number", elapsed(it.took)),
      html("td.clipped", it.user),
      queryCell(it),
      html("td"),
    );
  const rows = [...queue.map(current), ...slow.slice(0, MAX_SLOW).map(past)];
  const list = table(["When", ">Time", "User", "Query", ""], rows);
  return [
    heading("Running and slow queries", `${isAdmin ? "everyone's" : "yours"}, on ${stack.gateway}`),
    rows.length ? html("div.scrolls.bounded", list) : html("p.empty", "None is running, and none has taken half a second."),
    queued > queue.length && html("p.empty", `${whole(queued - queue.length)} newer ones are not listed.`),
  ];
}

// The shards, a row each, and the processes that belong to none.

import { action, heading, html, sparkline, table } from "./dom.js";
import { levelOf } from "./findings.js";
import { bytes, counted, duration, elapsed, rate, sentence, short, whole } from "./format.js";
import { answers } from "./picture.js";
import { mark } from "./summary.js";

const ROLES = { tickerplant: "tp", rdb: "rdb", wdb: "wdb", idb: "idb", hdb: "hdb" };
const HEADINGS = ["Shard", "Roles", ">Rows/s", "", ">Lag", ">In memory", ">Written down", "History"];
const URGENCY = ["bad", "warn", "busy", "unknown", "good"];
/** Beyond this many, they get a map, and the troubled ones come first. */
const FEW_SHARDS = 8;

const describe = ({ name, health, detail }) => `${name}: ${health}${detail && `, ${detail}`}`;

function chips({ roles }) {
  const chip = (process, label) =>
    html("span.chip", { class: levelOf(process), title: describe(process) }, mark(levelOf(process)), label);
  return Object.entries(ROLES).map(([role, label]) => roles[role]?.map((process) => chip(process, label)));
}

function lag({ isBehind, lagMillis, lagMessages } = {}) {
  if (isBehind) return html("b.late", duration(lagMillis));
  return lagMessages === undefined || lagMessages === null ? "–" : `${short(lagMessages)} msg`;
}

/** A transit time covers only the rows that have arrived, so it cannot speak for an rdb that is behind. */
function shardLag({ rdb, transit }) {
  if (!transit || rdb?.isBehind) return lag(rdb);
  const title = `From router to rdb, the median for ${transit.table}. The 99th percentile is ${elapsed(transit.p99 / 1000)}`;
  return html("span", { title }, elapsed(transit.median / 1000));
}

function history({ roles }) {
  const hdb = roles.hdb?.find(answers);
  if (!hdb) return "–";
  if (!hdb.dates) return html("span.muted", "none yet");
  const last = html("span.muted", hdb.dates === 1 ? `: ${hdb.date}` : `, the last ${hdb.date}`);
  return html("span", { title: `From ${hdb.firstDate}` }, counted(hdb.dates, "date"), last);
}

function shardRows(shard, isOpen) {
  const { number, level, stage, roles, finding, move, roll } = shard;
  const why = finding?.whole ?? (move && sentence(`${stage}: ${move.doing}`)) ?? (roll && `End of day: ${roll.doing}.`);
  const rows = (role) => short(roles[role]?.find(answers)?.rows);
  const toggle = { ...action("toggle-shard", number), "aria-expanded": isOpen, "aria-label": `Shard ${number}` };
  return html(
    "tbody.shard",
    { id: `shard-${number}`, class: level, "data-subject": number },
    html(
      "tr",
      action("toggle-shard", number),
      html("th", { scope: "row" }, html("button.disclosure", toggle, number)),
      html("td.chips", chips(shard), stage === "retired" && html("span.tag", stage)),
      html("td.number", rate(shard.rate)),
      html("td.trend", sparkline(shard.trend)),
      html("td.number", shardLag(shard)),
      html("td.number", rows("rdb")),
      html("td.number", rows("idb")),
      html("td", history(shard)),
    ),
    why && html("tr.why", html("td"), html("td", { colspan: HEADINGS.length - 1 }, why)),
    isOpen && html("tr.inside", html("td", { colspan: HEADINGS.length }, insideOf(shard))),
  );
}

const nameCell = ({ name, address }) => html("th", { scope: "row", title: address }, name);
const healthCell = (process) => html("td.health", mark(levelOf(process)), process.health);
const processRow = (process, ...cells) =>
  html(
    "tr",
    { "data-process": process.name },
    nameCell(process),
    healthCell(process),
    cells,
    html("td.number", bytes(process.memory)),
    html("td.detail", process.detail),
  );

function insideOf({ processes }) {
  const row = (process) =>
    processRow(
      process,
      html("td", process.date ?? "–"),
      html("td.number", whole(process.role === "hdb" ? null : process.offset)),
      html("td.number", lag(process)),
      html("td.number", whole(process.rows)),
    );
  return table(["Process", "Health", "Date", ">Offset", ">Lag", ">Rows", ">Memory", "Detail"], processes.map(row));
}

function map(shards) {
  const cell = ({ number, level, finding }) =>
    html("button", { ...action("show-shard", number), class: level, title: finding?.headline, tabindex: -1 }, number);
  return html("div.map", shards.map(cell));
}

/** `open` has the numbers of the shards whose processes are listed. */
export function shardsPanel({ shards }, open) {
  const isMany = shards.length > FEW_SHARDS;
  const ordered = isMany ? shards.toSorted((a, b) => URGENCY.indexOf(a.level) - URGENCY.indexOf(b.level)) : shards;
  const list = table(HEADINGS, []);
  list.lastChild.replaceWith(...ordered.map((shard) => shardRows(shard, open.has(shard.number))));
  return [
    heading("Shards", isMany ? "those in trouble first" : ""),
    isMany && map(shards),
    html("div.scrolls", { class: isMany && "bounded" }, list),
  ];
}

export function servicesPanel({ services }) {
  const row = (process) =>
    processRow(process, html("td.muted", process.address), html("td.number", process.role === "router" && rate(process.rate)));
  const headings = ["Process", "Health", "Address", ">Rows/s", ">Memory", "Detail"];
  return [heading("Shared roles"), html("div.scrolls", table(headings, services.map(row)))];
}

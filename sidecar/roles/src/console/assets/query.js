// The query box: running text, and showing its result or error.

import { post, runQuery } from "./api.js";
import { showChart } from "./chart.js";
import { action, byId, html, patch } from "./dom.js";
import { counted, elapsed, whole } from "./format.js";
import { showGrid } from "./grid.js";

const MAX_HISTORY = 100;
const box = byId("q");
const history = [];
let recalled = 0;
let running = null;
/** The result on the screen, with what was `asked`. */
let shown = null;

export function edit(text) {
  box.value = text;
  box.focus();
}

export function offerExamples({ tables }) {
  const name = tables.find(({ isReference }) => !isReference)?.name;
  const ofTable = [
    [`select rows:count i by sym, 0D00:00:10 xbar time from ${name} where date=.u.d`, "Today's rows over time"],
    [`select by sym from ${name} where date=.u.d`, "The last row of each symbol"],
    [`meta ${name}`, "A table's columns"],
  ];
  const examples = [...(name ? ofTable : []), [".ts.processes", "Every process, and its health"]];
  const item = ([text, purpose]) => [html("dt", purpose), html("dd", html("button.link", action("edit", text), text))];
  box.placeholder = name ? `select from ${name} where date=.u.d` : "tables[]";
  patch(byId("result"), html("dl.examples", examples.map(item)));
}

/** One request at a time. Gives nothing if it was stopped. */
async function attempt(request) {
  running?.abort();
  const [control, began] = [(running = new AbortController()), performance.now()];
  const tick = () => patch(byId("outcome"), `Running for ${elapsed(performance.now() - began)}…`);
  const ticker = setInterval(tick, 200);
  setBusy(true);
  const answer = await request(control.signal).catch(({ status, message }) => ({
    error: status ? message : "unavailable: the gateway does not answer",
  }));
  clearInterval(ticker);
  if (running !== control) return null;
  running = null;
  setBusy(false);
  if (control.signal.aborted) patch(byId("outcome"), "Stopped.");
  return control.signal.aborted ? null : { ...answer, took: performance.now() - began };
}

function setBusy(isBusy) {
  byId("stop").hidden = !isBusy;
  // It would give the result before.
  byId("download").disabled = isBusy;
  byId("query-page").ariaBusy = isBusy;
}

/** The selection if there is one, as in q's IDEs. */
export async function run() {
  const text = (box.value.slice(box.selectionStart, box.selectionEnd) || box.value).trim();
  if (!text) return;
  if (history.at(-1) !== box.value) history.push(box.value);
  history.splice(0, history.length - MAX_HISTORY);
  recalled = history.length - 1;
  const asked = { q: text, partial: byId("partial").checked };
  const answer = await attempt((signal) => runQuery(asked, signal));
  if (answer) show({ ...answer, asked });
}

function show(answer) {
  shown = answer;
  const hasFailed = answer.error !== undefined;
  const result = byId("result");
  if (hasFailed) result.replaceChildren(failure(answer));
  else if (answer.line !== null) result.replaceChildren(html("pre", answer.line));
  else showGrid(result, answer);
  showChart(byId("chart"), answer);
  patch(byId("missing"), answer.missing?.map(gap));
  patch(byId("outcome"), summary(answer));
  // A second run could lack other parts than those that the page lists.
  byId("download").hidden = hasFailed || (answer.csv === null && answer.missing.length > 0);
  patch(byId("download"), answer.csv === null ? "Run again for the whole CSV" : "Download CSV");
}

function gap({ shard, role, firstDate, lastDate, reason }) {
  const [first, last] = [firstDate, lastDate].map((date) => date?.replaceAll("-", "."));
  const dates = !last ? "" : first === last ? ` for ${last}` : first ? ` for ${first} to ${last}` : ` up to ${last}`;
  return html("p", html("b", `This answer lacks the ${role} of shard ${shard}${dates}. `), html("span.muted", reason));
}

function failure({ error, at, asked: { q: text } }) {
  if (!Number.isInteger(at)) return html("pre", html("span.error", `'${error}`));
  const start = text.slice(0, at).lastIndexOf("\n") + 1;
  const [line] = text.slice(start).split("\n");
  return html("pre", html("span.error", `'${error}`), `\n  ${line}\n  ${text.slice(start, at).replace(/\S/gu, " ")}^`);
}

function summary({ error, kind, line, rows, rowCount, columns, columnCount, isTextCut, took }) {
  if (error !== undefined) return `Failed after ${elapsed(took)}`;
  const cuts = [
    rows.length < rowCount && `the first ${whole(rows.length)} rows`,
    columns.length < columnCount && `the first ${columns.length} of ${whole(columnCount)} columns`,
    isTextCut && "only the start of long values",
  ].filter(Boolean);
  const size = line === null && counted(rowCount, kind.endsWith("table") ? "row" : "item");
  return [
    cuts.length > 0 && html("span.tag.warn", `Showing ${cuts.join(", and ")}`),
    [kind, size, elapsed(took)].filter(Boolean).join(" · "),
  ];
}

async function fetchCsv(signal) {
  const response = await post({ q: shown.asked.q, csv: true }, signal);
  const isFile = response.headers.get("Content-Type").startsWith("text/csv");
  return isFile ? { file: await response.blob() } : response.json();
}

async function download() {
  const answer = shown.csv === null ? await attempt(fetchCsv) : { file: new Blob([shown.csv], { type: "text/csv" }) };
  if (!answer) return;
  patch(byId("outcome"), answer.file ? summary(shown) : html("span.error", `'${answer.error}`));
  if (!answer.file) return;
  const href = URL.createObjectURL(answer.file);
  html("a", { href, download: shown.missing.length ? "partial-result.csv" : "result.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function recall(step) {
  // Text that has not run is kept, so that looking back does not lose it.
  if (box.value.trim() && box.value !== history[recalled]) recalled = history.push(box.value) - 1;
  else if (!box.value.trim()) recalled = history.length;
  recalled = Math.max(0, Math.min(history.length - 1, recalled + step));
  box.value = history[recalled] ?? box.value;
}

box.addEventListener("keydown", (event) => {
  const commands = { Enter: run, ArrowUp: () => recall(-1), ArrowDown: () => recall(1) };
  if (event.key === "Escape") {
    if (running) running.abort();
    else box.blur();
  } else if ((event.ctrlKey || event.metaKey) && commands[event.key]) {
    event.preventDefault();
    commands[event.key]();
  }
});

byId("run").addEventListener("click", run);
byId("stop").addEventListener("click", () => running?.abort());
byId("download").addEventListener("click", download);

// Logging in, polling, and moving between the two pages.

import { busiestPanel, queriesPanel, rejectedPanel, tablesPanel } from "./activity.js";
import { getState, isLoggedIn, logIn, runQuery } from "./api.js";
import { byId, onAction, patch } from "./dom.js";
import { judge } from "./findings.js";
import { clock, sentence } from "./format.js";
import { develop } from "./picture.js";
import { edit, offerExamples, run } from "./query.js";
import { servicesPanel, shardsPanel } from "./shards.js";
import { changes, figures, mark, silence, verdict } from "./summary.js";

const POLL_MILLIS = 1000;
const HIDDEN_POLL_MILLIS = 10_000;
/** Longer than a gateway takes to give up on discovery. */
const STALE_MILLIS = 4500;
const NOTICE_MILLIS = 8000;

const openShards = new Set();
let picture = null;
let heardAt = 0;
/** When the oldest request that has had no answer was sent, and why it failed. */
let unanswered = null;
let wake = () => {};

async function keepPolling() {
  for (;;) {
    const began = performance.now();
    const mayGoOn = await poll().catch(reportError);
    const pause = (document.hidden ? HIDDEN_POLL_MILLIS : POLL_MILLIS) - (performance.now() - began);
    await new Promise((resolve) => {
      wake = resolve;
      if (mayGoOn !== false) setTimeout(resolve, Math.max(pause, 100));
    });
  }
}

/** False if only a new login can help. */
async function poll() {
  unanswered ??= { since: performance.now() };
  const state = await getState().catch((error) => error);
  if (!(state instanceof Error)) {
    picture = judge(develop(state, picture));
    [heardAt, unanswered] = [performance.now(), null];
  } else {
    const isShutOut = state.status === 401 || state.status === 403;
    unanswered.reason = state.status ? sentence(state.message) : "";
    if (!picture) showGate(state);
    // What one user was shown must not be left for the next.
    else if (isShutOut) location.reload();
    if (isShutOut) return false;
  }
  render();
  return true;
}

function showGate({ status, message }) {
  const asksPassword = status === 401;
  const said = status ? sentence(message.replace("access: ", "")) : "The gateway does not answer. Trying again…";
  byId("gate").hidden = false;
  // Where HTTPS is required, no password is asked for without it.
  byId("login").hidden = !asksPassword && !isLoggedIn();
  byId("refusal").textContent = !asksPassword ? said : isLoggedIn() ? "That user or password is wrong." : "";
  byId("login").elements[isLoggedIn() ? "password" : "user"].select();
}

const isStale = () =>
  unanswered !== null && (unanswered.reason !== undefined || performance.now() - unanswered.since > STALE_MILLIS);

function render() {
  if (!picture) return;
  const { stack, user, now } = picture;
  const findings = isStale() ? [silence(picture, performance.now() - heardAt, unanswered.reason ?? "")] : picture.findings;
  const isWell = findings[0].level === "good" || findings[0].level === "busy";
  document.title = `${isWell ? "" : `⚠ ${findings[0].headline} · `}${stack.name} · TickStack`;
  if (byId("app").hidden) {
    [byId("gate").hidden, byId("app").hidden, byId("logout").hidden] = [true, false, !isLoggedIn()];
    byId("login").reset();
    offerExamples(picture);
    showPage();
  }
  byId("app").classList.toggle("stale", isStale());
  patch(byId("stack-name"), stack.name);
  patch(byId("logout"), `Log out ${user}`);
  patch(byId("pulse"), mark(isStale() ? "bad" : "good"), `${isStale() ? "Stale" : "Live"} · ${clock(now)} UTC`);
  patch(byId("verdict"), verdict(findings));
  patch(byId("figures"), figures(picture));
  patch(byId("changes"), changes(picture));
  patch(byId("shards"), shardsPanel(picture, openShards));
  patch(byId("services"), servicesPanel(picture));
  patch(byId("rejected"), rejectedPanel(picture));
  patch(byId("queries"), queriesPanel(picture));
  patch(byId("busiest"), busiestPanel(picture));
  patch(byId("tables"), tablesPanel(picture));
}

function showPage() {
  const page = location.hash === "#query" ? "query" : "overview";
  for (const link of document.querySelectorAll("nav a")) {
    const name = link.hash.slice(1);
    link.ariaCurrent = name === page ? "page" : null;
    byId(`${name}-page`).hidden = name !== page;
  }
  byId("app").dataset.page = page;
  if (page === "query") byId("q").focus();
}

function go(page) {
  location.hash = page;
  showPage();
}

function notify(text) {
  patch(byId("notice"), text);
  setTimeout(() => byId("notice").textContent === text && patch(byId("notice")), NOTICE_MILLIS);
}

/** A button is the q call that it stands for, so it has that call's permissions and record. */
async function control(call, describe) {
  const answer = await runQuery({ q: call }).catch((error) => ({ error: error.message }));
  notify(answer.error ? `That failed: ${answer.error}` : describe(answer));
  wake();
}

onAction("cancel", (id) => {
  control(`.ts.cancel ${Number(id)}`, ({ line }) => `The query ${line === "1b" ? "was cancelled" : "had already ended"}.`);
});

onAction("retry", (shard) => {
  notify(`Trying the step again on shard ${shard}…`);
  control(`.ts.retry ${Number(shard)}`, ({ columns, rows: [row] }) => {
    const { outcome, failure, error } = Object.fromEntries(columns.map(({ name }, index) => [name, row[index]]));
    return `Shard ${shard}: ${[outcome, failure, error].filter((text) => text && text !== '""').join(", ")}`;
  });
});

onAction("toggle-shard", (number) => {
  if (!openShards.delete(Number(number))) openShards.add(Number(number));
  render();
});

onAction("show-shard", (number) => {
  openShards.add(Number(number));
  go("overview");
  render();
  byId(`shard-${number}`).querySelector("button").focus({ preventScroll: true });
  byId(`shard-${number}`).scrollIntoView({ block: "nearest" });
});

onAction("edit", (text) => {
  go("query");
  edit(text);
});

onAction("peek", (name) => {
  const { isReference } = picture.tables.find((table) => table.name === name);
  go("query");
  edit(isReference ? `select[1000] from ${name}` : `select[-1000] from ${name} where date=.u.d`);
  run();
});

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  logIn(event.target.elements.user.value, event.target.elements.password.value);
  wake();
});

byId("logout").addEventListener("click", () => location.reload());

byId("theme").addEventListener("click", () => {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
  const { style } = document.documentElement;
  localStorage.theme = style.colorScheme = style.colorScheme ? "" : prefersDark ? "light" : "dark";
});

addEventListener("keydown", (event) => {
  const page = { o: "overview", q: "query" }[event.key];
  const isTyping = event.target.matches("input, textarea, select") || event.ctrlKey || event.metaKey || event.altKey;
  if (page && picture && !isTyping) {
    event.preventDefault();
    go(page);
  }
});

addEventListener("hashchange", showPage);
document.addEventListener("visibilitychange", () => picture && wake());
document.documentElement.style.colorScheme = localStorage.theme ?? "";
// A frozen gateway gives no failure to react to.
setInterval(() => isStale() && render(), POLL_MILLIS);
keepPolling();

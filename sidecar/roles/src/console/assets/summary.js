// The top of the page: the stack's state in a sentence, its main figures, and any roll or re-shard.

import { action, heading, html, sparkline } from "./dom.js";
import { ROLL_STEPS } from "./findings.js";
import { clock, counted, duration, elapsed, rate, whole } from "./format.js";
import { answers } from "./picture.js";

const MAX_FURTHER_FINDINGS = 3;
const MAX_CHANGING_SHARDS = 6;

export const mark = (level) => html("span.mark", { class: level, "aria-hidden": true });

export function verdict([first, ...others]) {
  const listed = others.slice(0, MAX_FURTHER_FINDINGS);
  const unlisted = others.length - listed.length;
  return html(
    "div.verdict",
    { class: first.level },
    mark(first.level),
    html(
      "div",
      html("p.headline", first.headline),
      first.more && html("p.more", first.more),
      others.length > 0 &&
        html(
          "ul",
          listed.map(({ level, headline }) => html("li", mark(level), headline)),
          unlisted > 0 && html("li.muted", `And ${whole(unlisted)} more, below.`),
        ),
    ),
    first.shard !== undefined && html("button", action("show-shard", first.shard), `Show shard ${first.shard}`),
  );
}

/** Stands in for the findings when they are old. */
export function silence({ now, stack }, millis, reason) {
  return {
    level: "bad",
    headline: `The gateway has not answered for ${duration(millis)}, so this page is out of date.`,
    more: `It shows what ${stack.gateway} said at ${clock(now)} UTC, and keeps trying. ${reason}`,
  };
}

const figure = (name, value, note) => html("div", html("dt", name), html("dd", value), html("dd.note", note));

function largestLag(shards) {
  const highest = (measure) => shards.filter(measure).toSorted((a, b) => measure(b) - measure(a))[0];
  const behind = highest(({ rdb }) => rdb.isBehind && rdb.lagMillis);
  const slowest = highest(({ transit }) => transit?.median);
  if (behind) return [duration(behind.rdb.lagMillis), `shard ${behind.number}`];
  if (shards.some(({ rdb }) => rdb.lagMillis === undefined)) return ["–", "not known for every shard"];
  if (!slowest) return ["< 2 s", "from log to rdb"];
  return [elapsed(slowest.transit.median / 1000), `router to rdb, shard ${slowest.number}`];
}

export function figures({ ingest, trend, processes, shards, stack, now, queue, queued }) {
  const ready = processes.filter(({ health }) => health === "ready").length;
  const isKnown = processes.some(answers);
  const others = Object.entries(Object.groupBy(processes, ({ health }) => health)).filter(([it]) => it !== "ready");
  const logged = processes.filter(({ role, date }) => role === "tickerplant" && date).map(({ date }) => date);
  const open = [stack.date, ...logged].sort().at(-1);
  const backup = processes.find(({ backedUpAt }) => backedUpAt)?.backedUpAt;
  return [
    figure("Rows a second", rate(ingest), sparkline(trend)),
    figure("Largest lag", ...largestLag(shards.filter(({ rdb }) => rdb))),
    figure(
      "Processes ready",
      isKnown ? `${ready} of ${processes.length}` : "–",
      others.map(([health, group]) => `${group.length} ${health}`).join(", ") ||
        `in ${counted(shards.length, "shard")}`,
    ),
    figure("Queries", whole(queued), queued ? `oldest for ${duration(now - queue[0].arrived)}` : "running or waiting"),
    figure("Open date", open, open === stack.date ? `ends in ${duration(stack.dateEnds - now)}` : "ahead of the clock"),
    (stack.backsUp || backup) &&
      figure("Last backup", backup ? `${duration(now - backup)} ago` : "–", backup ? `${clock(backup)} UTC` : "none known"),
  ];
}

function progress(shard, steps, { step, doing, hasFailed }, isAdmin) {
  const state = (index) => (index < step ? "good" : index > step ? "ahead" : hasFailed ? "bad" : "busy");
  const item = (name, index) => html("li", { class: state(index), "aria-current": index === step ? "step" : null }, name);
  return html(
    "div.progress",
    html("b", `Shard ${shard.number}`),
    html("ol.steps", steps.map(item)),
    html("span.muted", doing),
    hasFailed && isAdmin && html("button", action("retry", shard.number), "Retry now"),
  );
}

function firstFew(shards, row) {
  const rest = shards.length - MAX_CHANGING_SHARDS;
  return [shards.slice(0, MAX_CHANGING_SHARDS).map(row), rest > 0 && html("p.empty", `And ${rest} more.`)];
}

export function changes({ roll, reshard, isAdmin }) {
  const failedFirst = (a, b) => b.roll.hasFailed - a.roll.hasFailed;
  return [
    roll && [
      heading(`End of day ${roll.date}`, roll.cause),
      firstFew(roll.rolling.toSorted(failedFirst), (shard) => progress(shard, ROLL_STEPS, shard.roll, isAdmin)),
    ],
    reshard && [heading("Re-shard"), firstFew(reshard.moving, (shard) => progress(shard, shard.move.steps, shard.move))],
  ];
}

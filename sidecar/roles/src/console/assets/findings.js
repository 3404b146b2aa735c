// What is wrong or under way, in sentences. A shard gets one finding: its first cause, and not what follows from it.

import { counted, duration, sentence } from "./format.js";
import { answers } from "./picture.js";

const LEVELS = ["bad", "warn", "busy", "good"];
const MAX_CAUSE_CHARS = 110;
/** A batch that was rejected longer ago is listed, but is not news. */
const REJECTION_MILLIS = 300_000;

/** In the order in which one role's failure explains another's. */
const SHARD_ROLES = {
  tickerplant: ["takes no rows", "Queries wait for it."],
  wdb: ["is writing nothing down", "Its rows are safe in the log. Its rdb's memory grows meanwhile."],
  idb: ["cannot serve what it has written down today", "Queries of the open date wait for it."],
  rdb: ["is behind", "Its rows are safe in the log. Queries of the open date wait for it."],
  hdb: ["cannot serve its history", "Queries of closed dates wait for it."],
};

const AT_CAP = "Its rows are safe in the log. Its rdb has stopped at its memoryCap, so queries that need newer rows wait.";

const SERVICES = {
  router: "Feeds cannot publish",
  chained: "Subscribers of the chained tickerplant get no rows",
  pipeline: "A pipeline has stopped",
  companion: "A program gets no rows",
};

export const ROLL_STEPS = ["Merge", "Install", "Confirm"];

const serves = (process) => process.health === "ready" || process.health === "degraded";
export const worst = (levels) => LEVELS.find((level) => levels.includes(level)) ?? "good";

export function levelOf({ health, isBehind }) {
  return { down: "bad", waiting: "warn", degraded: "warn", unknown: "unknown" }[health] ?? (isBehind ? "warn" : "good");
}

function causeOf({ name, health, detail, since }, { stack }) {
  const lasted = since && stack.at - since >= 1000 && duration(stack.at - since);
  if (health === "down") return lasted ? `${name} has not answered for ${lasted}` : `${name} does not answer`;
  if (health === "waiting") return `${name} is ${detail}`;
  if (health === "degraded") return `${name} reports: ${detail}`;
  return detail ? `${name} is busy: ${detail}` : `${name} reads more slowly than rows arrive`;
}

/** A long cause loses its middle in the headline, since an error ends with its root. It is given whole below. */
function finding(level, state, cause, ...advice) {
  const isLong = cause.length > MAX_CAUSE_CHARS;
  const [start, end] = [cause.slice(0, 40).replace(/\s\S*$/, ""), cause.slice(-65).replace(/^\S*\s/, "")];
  const headline = sentence(`${state}: ${isLong ? `${start} … ${end}` : cause}`);
  const more = [isLong && `${cause}.`, ...advice].filter(Boolean).join(" ");
  return { level, headline, more, cause, whole: sentence(`${state}: ${cause}`) };
}

function backlog({ name, lagMessages }) {
  return lagMessages > 0 && `${name} has ${counted(lagMessages, "message")} left to read.`;
}

function hasStoppedAtCap(rdbs = []) {
  const serving = rdbs.filter(serves);
  return serving.length > 0 && serving.every(({ activity, detail }) => `${activity} ${detail}`.includes("at its memoryCap"));
}

function ofShard(shard, picture) {
  const { number, processes, roles } = shard;
  const name = `Shard ${number}`;
  const cause = (process) => causeOf(process, picture);
  const isDiverted = picture.services.some(({ divertedFrom }) => divertedFrom.includes(number));
  const diversion = isDiverted && "Routers send its new rows to the other shards.";

  if (processes.every(({ health }) => health === "unknown")) return null;
  if (shard.stage === "changing" && !shard.isRead) {
    const late = processes.find((process) => !serves(process));
    return late && finding("busy", `${name} is starting`, cause(late));
  }
  if (processes.length > 1 && !processes.some(answers)) {
    return finding("bad", `${name} is down`, "none of its processes answers", diversion, "Queries wait for it.");
  }

  const lost = Object.keys(SHARD_ROLES).filter((role) => roles[role] && !roles[role].some(serves));
  const role = lost.find((role) => !roles[role].some(answers)) ?? lost[0];
  if (role) {
    const [[state, effect], [process]] = [SHARD_ROLES[role], roles[role]];
    const lag = role === "rdb" && process.isBehind && `is ${duration(process.lagMillis)} behind`;
    const outcome = role === "wdb" && hasStoppedAtCap(roles.rdb) ? AT_CAP : effect;
    return finding("bad", `${name} ${lag || state}`, cause(process), diversion, backlog(process), outcome);
  }

  const troubled = Object.keys(SHARD_ROLES).flatMap((role) => roles[role] ?? []).find((it) => it.health === "degraded");
  if (isDiverted || troubled?.detail.includes("takes no rows")) {
    return finding("bad", `${name} takes no rows`, troubled ? cause(troubled) : "routers cannot write to it", diversion);
  }
  if (shard.rdb?.isBehind) {
    const { rdb } = shard;
    const why = troubled ? cause(troubled) : rdb.activity ? `${rdb.name} is ${rdb.activity}` : cause(rdb);
    return finding("warn", `${name} is ${duration(rdb.lagMillis)} behind`, why, backlog(rdb), SHARD_ROLES.rdb[1]);
  }
  const roll = rollOf(shard);
  if (roll?.hasFailed) {
    const why = roll.doing.replace(/.*tried again: /, "");
    return finding("warn", `${name} cannot finish end of day`, why, "Its wdb keeps trying, and the date is still served.");
  }
  if (troubled) return finding("warn", `${name} is degraded`, cause(troubled));

  const spare = processes.find((process) => !serves(process) || (process.role === "rdb" && process.isBehind));
  if (spare) return finding("warn", `${name} is short of a replica`, cause(spare), "Another answers in its place.");
  const [wdb] = roles.wdb ?? [];
  if (!wdb?.isBehind) return null;
  return finding("warn", `${name} is ${duration(wdb.lagMillis)} behind in writing down`, cause(wdb), backlog(wdb));
}

function ofService(process, picture, hasShardTrouble) {
  const { role, health, detail } = process;
  const cause = causeOf(process, picture);
  if (health === "ready" || health === "unknown") return null;
  if (role === "discovery" && health === "down") {
    const effect = "Publishing and queries do not depend on it.";
    return finding("warn", "The health of the stack is unknown", cause, !detail.includes("in time") && sentence(detail), effect);
  }
  if (health === "degraded") {
    const isExplained = hasShardTrouble && process.divertedFrom.length > 0;
    return isExplained ? null : finding("warn", `A ${role} is degraded`, cause);
  }
  const isReplica = role !== "pipeline" && role !== "companion";
  const hasStandIn = isReplica && picture.services.some((other) => other.role === role && serves(other));
  if (hasStandIn || !SERVICES[role]) return finding("warn", `A ${role} is not ready`, cause);
  return finding("bad", SERVICES[role], cause);
}

function rejection({ rejected, now }) {
  const [last] = rejected.latest;
  if (!last || now - last.time > REJECTION_MILLIS) return null;
  const state = `A batch${last.user && ` from ${last.user}`} was rejected ${duration(now - last.time)} ago`;
  return finding("warn", state, last.reason);
}

/** From the wdb's own words. `step` is an index into `ROLL_STEPS`. */
export function rollOf({ roles }) {
  const [wdb] = roles.wdb ?? [];
  const hasFailed = wdb?.health === "degraded" && wdb.detail.includes("end of day ");
  const [, date, doing] = /end of day ([\d.]+): (.*)/.exec((hasFailed ? wdb.detail : wdb?.activity) ?? "") ?? [];
  if (!date || (doing.startsWith("deleting") && !hasFailed)) return null;
  const step = doing.startsWith("moving") ? 1 : /^(waiting|deleting)/.test(doing) ? 2 : 0;
  return { date, doing, step, hasFailed };
}

function roll(shards) {
  const rolling = shards.filter((shard) => shard.roll);
  if (!rolling.length) return null;
  const [date] = rolling.map((shard) => shard.roll.date).sort();
  const live = shards.filter(({ stage }) => stage !== "retired");
  const done = live.filter(({ roles, roll }) => roll?.date !== date && roles.hdb?.some((hdb) => hdb.date >= date)).length;
  const progress = `${done} of ${counted(live.length, "shard")} in history`;
  return { ...finding("busy", `End of day ${date} is under way`, progress), date, rolling };
}

/** How far a shard has got in joining or leaving. */
export function moveOf({ stage, isRead, removal, number }, { services, stack }) {
  const joining = (step, doing) => ({ steps: ["Start", "Read", "Write"], step, doing });
  const leaving = (step, doing) => ({ steps: ["Seal", "Drain", "Retire"], step, doing });
  const late = services.find(({ mapEpoch }) => mapEpoch !== null && mapEpoch !== stack.mapEpoch);
  if (removal === "sealing") return leaving(0, "its tickerplant is closing to new rows");
  if (removal?.sealed) return leaving(1, `it keeps its roles until ${removal.sealed.replaceAll("-", ".")} is merged`);
  if (removal?.leaving) return leaving(2, "its roles stop once earlier queries end");
  if (stage === "changing" && !isRead) return joining(0, "its processes are starting");
  if (stage === "changing") return joining(1, "it is read, but takes no new rows");
  const isNewest = stage === "active" && number === stack.shards.findLastIndex((shard) => shard.stage === "active");
  return late && isNewest ? joining(2, `${late.name} has yet to switch to the new shard map`) : null;
}

function reshard(shards) {
  const moving = shards.filter((shard) => shard.move);
  if (!moving.length) return null;
  return { ...finding("busy", "A re-shard is under way", `shard ${moving[0].number}: ${moving[0].move.doing}`), moving };
}

/** Adds `findings`, worst first and never empty, and each shard's own. */
export function judge(picture) {
  const shards = picture.shards.map((shard) => {
    const found = ofShard(shard, picture);
    const level = found?.level ?? (shard.processes.some(answers) ? "good" : "unknown");
    return { ...shard, level, finding: found, roll: rollOf(shard), move: moveOf(shard, picture) };
  });
  const ofShards = shards.filter((it) => it.finding).map((it) => ({ ...it.finding, shard: it.number }));
  const ofServices = picture.services.map((process) => ofService(process, picture, ofShards.length > 0));
  const changes = { roll: roll(shards), reshard: reshard(shards) };
  const findings = [...ofShards, ...ofServices, rejection(picture), changes.roll, changes.reshard].filter(Boolean);
  findings.sort((a, b) => LEVELS.indexOf(a.level) - LEVELS.indexOf(b.level));

  const active = shards.filter(({ stage }) => stage === "active").length;
  const all = active === 1 ? "The shard is" : active === 2 ? "Both shards are" : `All ${active} shards are`;
  const well = { level: "good", headline: `${all} healthy and up to date.`, more: picture.ingest === 0 && "No rows are arriving." };
  return { ...picture, shards, ...changes, findings: findings.length ? findings : [well] };
}

// The stack as a run of the gateway's surveys shows it: rates, lag in seconds, and how long things have been so.

import { sum } from "./format.js";

const TREND_POINTS = 60;
/** Processes are asked at slightly different instants, so a little lag means nothing. */
const BEHIND_MILLIS = 2000;
const RATE_MILLIS = 5000;
const MAX_LOG_MARKS = 3600;
const FOLLOWERS = ["rdb", "wdb"];

export const answers = (process) => process.health !== "down" && process.health !== "unknown";
const isAfter = (a, b) => a.date > b.date || (a.date === b.date && a.offset > b.offset);
const extended = (trend = [], value) => (trend.length || value !== null ? [...trend, value].slice(-TREND_POINTS) : []);

/** `last` is the picture before, if any. */
export function develop(state, last) {
  const { at } = state.stack;
  // Another gateway may have a slightly older survey. A much older one means that a clock was set back.
  const before = last && last.stack.at - at < BEHIND_MILLIS ? last : undefined;
  const isRepeat = at <= before?.stack.at;
  const earlier = new Map(before?.processes.map((process) => [process.name, process]));
  const processes = isRepeat
    ? before.processes
    : state.stack.processes.map((process) => follow(process, earlier.get(process.name), at));
  const shards = isRepeat
    ? before.shards
    : state.stack.shards.map((shard, number) => shardOf({ ...shard, number }, processes, state, before?.shards[number]));

  const routed = processes.filter((process) => process.role === "router" && process.rate !== null);
  const ingest = routed.length ? sum(routed.map((router) => router.rate)) : null;
  const trend = isRepeat ? before.trend : extended(before?.trend, ingest);
  return { ...state, processes, shards, ingest, trend, services: processes.filter(({ shard }) => shard === null) };
}

function follow(process, before, at) {
  // A router counts from its start, so a lower count is a restart.
  const isCounting = process.role === "router" && process.rows !== null;
  const kept = (before?.counts ?? []).filter(({ rows }) => rows <= process.rows);
  const recent = kept.filter((count, index) => at - count.at <= RATE_MILLIS || index === kept.length - 1);
  const [first] = isCounting ? recent.filter((count) => count.at < at) : [];
  return {
    ...process,
    // Unknown for a health that it already had when the page opened.
    since: before && (before.health === process.health ? before.since : at),
    position: process.date ? { date: process.date, offset: process.offset } : answers(process) ? null : before?.position,
    counts: isCounting ? [...recent, { at, rows: process.rows }] : [],
    rate: first ? ((process.rows - first.rows) * 1000) / (at - first.at) : null,
  };
}

function shardOf(shard, all, { stack: { at }, rates, transit = [] }, before) {
  const processes = all.filter((process) => process.shard === shard.number);
  const roles = Object.groupBy(processes, (process) => process.role);
  const end = roles.tickerplant?.find(answers)?.position;

  // Each mark is when the log was first seen to have reached a position. A power loss can take some back.
  const passed = (before?.marks ?? []).filter((mark) => !end || !isAfter(mark, end));
  const hasGrown = end && (!passed.length || isAfter(end, passed.at(-1)));
  const marks = hasGrown ? [...passed, { ...end, at }] : passed;
  // Thinning, unlike dropping the oldest, lets a long lag go on growing.
  const thinned = marks.length > MAX_LOG_MARKS ? marks.filter((_, index) => index % 2 === 0) : marks;

  for (const follower of processes.filter(({ role }) => FOLLOWERS.includes(role))) {
    const { position } = follower;
    if (!position || !end) continue;
    follower.lagMessages = position.date < end.date ? null : isAfter(end, position) ? end.offset - position.offset : 0;
    follower.lagMillis = at - (marks.find((mark) => isAfter(mark, position))?.at ?? at);
    follower.isBehind = follower.lagMillis >= BEHIND_MILLIS;
  }

  const measured = (roles.rdb ?? []).filter((rdb) => rdb.lagMillis !== undefined);
  const rdb = measured.toSorted((a, b) => a.lagMillis - b.lagMillis)[0] ?? roles.rdb?.[0];
  const own = rates.filter((row) => row.shard === shard.number);
  const rate = roles.rdb?.some(answers) ? sum(own.map((row) => row.rate)) : null;
  // With its tickerplant silent, what the rdb last measured says nothing of the rows that are waiting.
  const [slowest] = transit.filter((row) => end && row.shard === shard.number).sort((a, b) => b.median - a.median);
  return { ...shard, transit: slowest, processes, roles, marks: thinned, rdb, rate, trend: extended(before?.trend, rate) };
}

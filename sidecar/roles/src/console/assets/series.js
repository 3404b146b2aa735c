// From a result's text to lines and axes. Numbers here only place things: what is read out is the text.

import { NUMBERS } from "./grid.js";

const DAY = 86_400_000;
/** As many as there are colours. */
const MAX_LINES = 8;
const TIMES_OF_DAY = ["timespan", "time", "second", "minute"];
/** Best first. */
const TIMES = ["timestamp", "datetime", ...TIMES_OF_DAY, "date", "month"];

const ofTypes = (columns, types) => columns.flatMap(({ type }, index) => (types.includes(type) ? [index] : []));

/** The columns that could be the axes, and those that could tell lines apart. */
export function candidates({ columns = [] }) {
  const times = ofTypes(columns, TIMES).sort((a, b) => TIMES.indexOf(columns[a].type) - TIMES.indexOf(columns[b].type));
  return { times, numbers: ofTypes(columns, NUMBERS), symbols: ofTypes(columns, ["symbol"]) };
}

/** Milliseconds of whole days, and of the rest. One double could not hold the nanoseconds of both. */
function readTime(text) {
  const [, year, month, day = 1, afterDate] = /^(\d{4})\.(\d\d)(?:\.(\d\d))?[DT]?(.*)/.exec(text) ?? [];
  const [, sign, days = 0, hours, minutes, seconds = 0] =
    /^(-?)(?:(\d+)D)?(\d+):(\d\d)(?::([\d.]+))?$/.exec(year ? afterDate || "00:00" : text) ?? [];
  const rest = (sign ? -1000 : 1000) * (((days * 24 + +hours) * 60 + +minutes) * 60 + +seconds);
  return [year ? Date.UTC(year, month - 1, day) : 0, rest];
}

const finite = (points) => points.filter(({ y }) => Number.isFinite(y));
const PERCENT = new Intl.NumberFormat("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 2, signDisplay: "exceptZero" });

/** Of the first value's size, so that a rise is a rise below zero too. */
function asChanges(points) {
  return points.map((point) => {
    const y = (100 * (point.y - points[0].y)) / Math.abs(points[0].y);
    return { ...point, y, value: `${PERCENT.format(y)}%` };
  });
}

/** Each point's `x` is milliseconds after `origin`. A time of day takes its date from a `date` column, if there is one. */
export function linesOf({ columns, rows }, { time, numbers, symbol, isRelative }) {
  const isOfDay = TIMES_OF_DAY.includes(columns[time].type);
  const date = isOfDay ? columns.findIndex(({ name, type }) => name === "date" && type === "date") : -1;
  const read = (row) => {
    const [days, rest] = readTime(row[time] ?? "");
    return { row, days: date < 0 ? days : row[date] ? readTime(row[date])[0] : NaN, rest };
  };
  const timed = rows.map(read).filter(({ days, rest }) => Number.isFinite(days + rest));
  const origin = timed[0]?.days ?? 0;
  const placed = timed.map(({ row, days, rest }) => ({ row, x: days - origin + rest })).sort((a, b) => a.x - b.x);
  const groups = [...Map.groupBy(placed, ({ row }) => (symbol === null ? "" : (row[symbol] ?? "`")))];
  groups.sort(([a, ofA], [b, ofB]) => ofB.length - ofA.length || a.localeCompare(b));

  const line = (group, rowsOfGroup, column) => {
    const point = ({ row, x }) => ({ x, y: Number(row[column] ?? NaN), value: row[column], time: row[time] });
    const points = finite(rowsOfGroup.map(point));
    return {
      name: [group, (numbers.length > 1 || !group) && columns[column].name].filter(Boolean).join(" "),
      points: isRelative ? finite(asChanges(points)) : points,
      hasNoBase: isRelative && points[0]?.y === 0,
    };
  };
  const lines = groups.slice(0, MAX_LINES).flatMap(([group, points]) => numbers.map((it) => line(group, points, it)));
  const count = groups.length * numbers.length;
  const finest = ["date", "month"].includes(columns[time].type) ? DAY : 1e-6;
  return { lines: lines.slice(0, MAX_LINES), count, origin, finest, hasDates: !isOfDay || date >= 0 };
}

/** One value alone gets room on both sides. */
export function extent(values, margin) {
  const [low, high] = values.reduce(([a, b], it) => [Math.min(a, it), Math.max(b, it)], [Infinity, -Infinity]);
  const room = high > low ? (high - low) * margin : Math.abs(low) * 0.01 || 1;
  return [low - room, high + room];
}

const roundUp = (step) => [1, 2, 5, 10].map((it) => it * 10 ** Math.floor(Math.log10(step))).find((it) => it >= step);
const decimalsOf = (step) => Math.max(0, Math.min(20, Math.ceil(-Math.log10(step) - 1e-9)));

function multiples(step, [low, high]) {
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.min(Math.floor(high / step) - first + 1, 50) || 0 }, (_, it) => (first + it) * step || 0);
}

export function valueTicks(range, wanted) {
  const step = roundUp((range[1] - range[0]) / wanted);
  const digits = decimalsOf(step);
  const isExtreme = Math.max(...range.map(Math.abs)) >= 1e12 || digits > 8;
  const options = isExtreme
    ? { notation: "scientific", maximumSignificantDigits: 15 }
    : { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return multiples(step, range).map((at) => ({ at, label: at.toLocaleString("en-US", options) }));
}

const CLOCK_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200];

export function timeTicks(range, wanted, { origin, finest, hasDates }) {
  const least = Math.max((range[1] - range[0]) / wanted, finest);
  const onClock = CLOCK_STEPS.map((seconds) => seconds * 1000).find((step) => step >= least);
  const step = least < 500 ? roundUp(least) : (onClock ?? Math.ceil(roundUp(least / DAY)) * DAY);
  const label = (at) => {
    const nanos = Math.round((hasDates ? at - Math.floor(at / DAY) * DAY : Math.abs(at)) * 1e6);
    const seconds = Math.floor(nanos / 1e9);
    const [hour, minute, second] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map((part) =>
      String(Math.floor(part)).padStart(2, "0"),
    );
    if (hasDates && nanos === 0) return new Date(origin + at).toISOString().slice(0, 10).replaceAll("-", ".");
    const fraction = step < 1000 ? `.${String(nanos % 1e9).padStart(9, "0").slice(0, decimalsOf(step / 1000))}` : "";
    return `${!hasDates && at < 0 ? "-" : ""}${hour}:${minute}${step < 60_000 ? `:${second}` : ""}${fraction}`;
  };
  return multiples(step, range).map((at) => ({ at, label: label(at) }));
}

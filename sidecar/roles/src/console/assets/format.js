// Numbers and times in words. A value that is not known is a dash.

const UNKNOWN = "–";
const known = (write) => (value, ...rest) => (value === null || value === undefined ? UNKNOWN : write(value, ...rest));
const GROUPED = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

export const whole = known((count) => GROUPED.format(count));
export const short = known((count) => (count < 10_000 ? whole(count) : SHORT.format(count)));
export const rate = known((perSecond) => (perSecond > 0 && perSecond < 10 ? perSecond.toFixed(1) : short(perSecond)));
export const counted = (count, noun, plural = `${noun}s`) => `${whole(count)} ${count === 1 ? noun : plural}`;

export const bytes = known((size) =>
  size < 2 ** 30 ? `${(size / 2 ** 20).toFixed(0)} MiB` : `${(size / 2 ** 30).toFixed(1)} GiB`,
);

export const duration = known((millis) => {
  const [seconds, minutes, hours] = [1000, 60_000, 3_600_000].map((unit) => Math.floor(millis / unit));
  if (minutes < 1) return `${Math.max(seconds, 0)} s`;
  if (hours < 1) return `${minutes} min ${seconds % 60} s`;
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} days`;
});

/** For a time that was measured finely. */
export const elapsed = known((millis) => {
  if (millis < 1) return `${whole(millis * 1000)} µs`;
  if (millis < 1000) return `${millis.toFixed(millis < 10 ? 1 : 0)} ms`;
  return millis < 60_000 ? `${(millis / 1000).toFixed(1)} s` : duration(millis);
});

export const clock = (millis) => new Date(millis).toISOString().slice(11, 19);
export const sentence = (text) => text && text[0].toUpperCase() + text.slice(1) + (/[.…]$/.test(text) ? "" : ".");
export const sum = (values) => values.reduce((total, value) => total + value, 0);

// The chart of a result that has a time and a number.

import { action, html, onAction, patch, svg } from "./dom.js";
import { whole } from "./format.js";
import { candidates, extent, linesOf, timeTicks, valueTicks } from "./series.js";

const HEIGHT = 220;
const MARGIN = { top: 8, right: 16, bottom: 24 };
const LABEL_CHAR_PIXELS = 7;
/** A line with no more points than this has a dot at each. */
const FEW_POINTS = 40;

const controls = html("div.controls");
const plot = html("div.plot", { tabindex: 0, role: "img", "aria-label": "Chart. The arrow keys read out its values." });
const legend = html("div.legend");

let result, offered, choice, series;
/** The one line that is drawn, if not all; the `x` that is read out, if not the last; and the axes as drawn. */
let alone, cursor, axes;

export function showChart(parent, answer) {
  [result, offered, series] = [answer, candidates(answer), null];
  parent.hidden = !offered.times.length || !offered.numbers.length || !answer.rows.length;
  parent.replaceChildren(...(parent.hidden ? [] : [controls, plot, legend]));
  if (parent.hidden) return;
  const symbol = offered.symbols.find((index) => answer.columns[index].isKey || answer.columns[index].name === "sym");
  choose({ time: offered.times[0], numbers: offered.numbers.slice(0, 1), symbol: symbol ?? null, isRelative: false });
}

function choose(change) {
  choice = { ...choice, ...change };
  [series, alone, cursor] = [linesOf(result, choice), null, null];
  const toggle = (name, isOn) => (index) =>
    html("button", { ...action(name, index), "aria-pressed": isOn(index) }, result.columns[index].name);
  const group = (label, buttons) => buttons.length > 0 && html("div", html("span.muted", label), buttons);
  const left = series.count - series.lines.length;
  const baseless = series.lines.filter(({ hasNoBase }) => hasNoBase).map(({ name }) => name);
  patch(
    controls,
    group("Plot", offered.numbers.map(toggle("plot", (index) => choice.numbers.includes(index)))),
    group("over", offered.times.map(toggle("plot-over", (index) => index === choice.time))),
    group("by", offered.symbols.map(toggle("plot-by", (index) => index === choice.symbol))),
    group("as", [html("button", { ...action("plot-change"), "aria-pressed": choice.isRelative }, "% change")]),
    left > 0 && html("span.muted.aside", `The ${series.lines.length} longest of ${whole(series.count)} lines`),
    baseless.length > 0 && html("span.muted.aside", `No % change from a first value of zero: ${baseless.join(", ")}`),
  );
  draw();
}

const drawnLines = () =>
  series.lines.map((line, index) => ({ ...line, index })).filter(({ index }) => alone === null || index === alone);

function draw() {
  const [lines, width] = [drawnLines(), plot.clientWidth];
  const points = lines.flatMap((line) => line.points);
  if (!points.length || !width) {
    axes = null;
    patch(plot, html("p.empty", "There is nothing to plot."));
    return readOut();
  }
  const [xs, ys] = [extent(points.map(({ x }) => x), 0), extent(points.map(({ y }) => y), 0.06)];
  const levels = valueTicks(ys, 7).map(({ at, label }) => ({ at, label: choice.isRelative ? `${label}%` : label }));
  const left = 22 + LABEL_CHAR_PIXELS * Math.max(3, ...levels.map(({ label }) => label.length));
  const [right, bottom] = [width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const scale = ([low, high], from, to) => (value) => +(from + ((value - low) / (high - low)) * (to - from)).toFixed(1);
  const [toX, toY] = [scale(xs, left, right), scale(ys, bottom, MARGIN.top)];
  axes = { xs, left, right, bottom, toX, toY };

  const level = ({ at, label }) => [
    svg("line.rule", { x1: left, x2: right, y1: toY(at), y2: toY(at) }),
    svg("text", { x: left - 8, y: toY(at) + 4, "text-anchor": "end" }, label),
  ];
  const instant = ({ at, label }) => [
    svg("line.rule", { x1: toX(at), x2: toX(at), y1: MARGIN.top, y2: bottom + 4 }),
    svg("text", { x: toX(at), y: bottom + 17, "text-anchor": toX(at) > right - 40 ? "end" : "middle" }, label),
  ];
  const path = ({ points, index }) => {
    const places = points.map(({ x, y }) => `${toX(x)} ${toY(y)}`);
    const dots = places.length <= FEW_POINTS && places.map((place) => `M${place}h0`).join("");
    return svg(
      "g",
      { class: `line-${index}` },
      places.length > 0 && svg("path.line", { d: `M${places.join("L")}` }),
      dots && svg("path.dots", { d: dots }),
    );
  };
  const instants = timeTicks(xs, (right - left) / 130, series);
  patch(plot, svg("svg", { width, height: HEIGHT }, levels.map(level), instants.map(instant), lines.map(path), svg("g.cursor")));
  readOut();
}

/** Each line's value as of the cursor, in the result's own text or as a percentage. */
function readOut() {
  const asOf = series.lines.map(({ points }) => points.findLast(({ x }) => cursor === null || x <= cursor));
  const marked = drawnLines().filter(({ index }) => asOf[index]);
  const latest = marked.map(({ index }) => asOf[index]).sort((a, b) => b.x - a.x)[0];
  const entry = ({ name }, index) =>
    html(
      "button",
      { ...action("plot-alone", index), class: `line-${index}`, "aria-pressed": alone === index, title: "Show it alone" },
      html("span.name", name),
      html("span.value", asOf[index]?.value),
    );
  legend.classList.toggle("narrowed", alone !== null);
  patch(legend, html("span.instant", latest?.time), series.lines.map(entry));
  if (!axes) return;
  const { toX, toY, bottom } = axes;
  const dot = ({ index }) => svg("circle", { class: `line-${index}`, cx: toX(asOf[index].x), cy: toY(asOf[index].y), r: 3 });
  const marks = () => [svg("line", { x1: toX(cursor), x2: toX(cursor), y1: MARGIN.top, y2: bottom }), marked.map(dot)];
  patch(plot.querySelector(".cursor"), cursor !== null && marks());
}

function pointAt(x) {
  cursor = x === null || !axes ? null : Math.max(axes.xs[0], Math.min(axes.xs[1], x));
  readOut();
}

plot.addEventListener("pointermove", ({ clientX }) => {
  if (!axes) return;
  const { xs, left, right } = axes;
  pointAt(xs[0] + ((clientX - plot.getBoundingClientRect().left - left) / (right - left)) * (xs[1] - xs[0]));
});
plot.addEventListener("pointerleave", () => pointAt(null));
plot.addEventListener("keydown", ({ key }) => {
  const step = { ArrowLeft: -0.01, ArrowRight: 0.01 }[key];
  if (step && axes) pointAt((cursor ?? axes.xs[1]) + step * (axes.xs[1] - axes.xs[0]));
});
new ResizeObserver(() => series && draw()).observe(plot);

onAction("plot", (subject) => {
  const others = choice.numbers.filter((index) => index !== +subject);
  choose({ numbers: others.length < choice.numbers.length ? others : [...others, +subject] });
});
onAction("plot-over", (subject) => choose({ time: +subject }));
onAction("plot-by", (subject) => choose({ symbol: choice.symbol === +subject ? null : +subject }));
onAction("plot-change", () => choose({ isRelative: !choice.isRelative }));
onAction("plot-alone", (subject) => {
  alone = alone === +subject ? null : +subject;
  draw();
});

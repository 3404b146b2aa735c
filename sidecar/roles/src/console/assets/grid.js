// A result as a table. Only the rows in view are on the page, and each cell is the gateway's text.

import { html, patch } from "./dom.js";

const ROW_PIXELS = 22;
const SPARE_ROWS = 20;
const MAX_COLUMN_CHARS = 80;

export const NUMBERS = ["short", "int", "long", "real", "float"];

const fraction = (text) => (/^-?\d+\.\d+$/.test(text) ? text.length - text.indexOf(".") : 0);
const onOneLine = (text) => text.replace(/[\u0000-\u001f]/g, (char) => JSON.stringify(char).slice(1, -1));

/** Widths come from all the rows, so that they hold still in scrolling. Decimal points line up. */
function measure(column, index, rows) {
  const cells = rows.map((row) => row[index] ?? "");
  const most = (size) => cells.reduce((highest, text) => Math.max(highest, size(text)), 0);
  const isNumber = NUMBERS.includes(column.type);
  const decimals = isNumber ? most(fraction) : 0;
  const padding = (text) => (isNumber ? decimals - fraction(text) : 0);
  const widest = Math.max(most((text) => text.length + padding(text)), column.name.length, column.type.length);
  const style = [isNumber && "number", column.isKey && "key"].filter(Boolean).join(".");
  return { ...column, padding, style, width: Math.min(widest, MAX_COLUMN_CHARS) };
}

function cell(text, { style, padding, width }) {
  if (text === null) return html(`td.null.${style}`);
  const spaces = padding(text);
  const attributes = { title: text.length > width ? text : null, style: spaces ? { paddingRight: `${spaces + 1.5}ch` } : {} };
  return html(`td.${style}`, attributes, onOneLine(text));
}

export function showGrid(parent, { columns: given, rows }) {
  const columns = given.map((column, index) => measure(column, index, rows));
  const heading = ({ name, type, style, width }) =>
    html(`th.${style}`, { scope: "col", style: { width: `${width + 3}ch` } }, name, html("small", type || "list"));
  const counter = html("th.index", { style: { width: `${String(rows.length).length + 3}ch` } }, "i");
  const body = html("tbody");
  const head = html("thead", html("tr", counter, columns.map(heading), html("td")));
  parent.replaceChildren(html("table.grid", { "aria-rowcount": rows.length + 1 }, head, body));

  const gap = (count) => html("tr.gap", { "aria-hidden": true, style: { height: `${count * ROW_PIXELS}px` } });
  const row = (cells, index) =>
    html(
      "tr.row",
      { "aria-rowindex": index + 2 },
      html("th.index", { scope: "row" }, index),
      cells.map((text, column) => cell(text, columns[column])),
      html("td"),
    );
  const draw = () => {
    const first = Math.max(0, Math.floor(parent.scrollTop / ROW_PIXELS) - SPARE_ROWS);
    const seen = rows.slice(first, first + Math.ceil(screen.height / ROW_PIXELS) + 2 * SPARE_ROWS);
    const drawn = seen.map((cells, index) => row(cells, first + index));
    patch(body, gap(first), drawn, gap(Math.max(0, rows.length - first - seen.length)));
  };
  parent.scrollTo(0, 0);
  parent.onscroll = () => body.isConnected && draw();
  draw();
}

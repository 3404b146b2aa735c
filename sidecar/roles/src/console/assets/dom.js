// Building and updating the page. Every string becomes a text node or an attribute, and never markup.

export const byId = (id) => document.getElementById(id);

const nodes = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child !== null && child !== undefined && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));

function fill(element, classes, children) {
  const hasAttributes = children[0]?.constructor === Object;
  const { style = {}, class: more, ...attributes } = hasAttributes ? children.shift() : {};
  element.classList.add(...[...classes, more].filter(Boolean));
  // The content security policy refuses a style attribute, but not this.
  Object.assign(element.style, style);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...nodes(children));
  return element;
}

/** `html("td.number", {title: "…"}, child, …)`. The attributes may be left out. */
export function html(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, children);
}

export function svg(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, children);
}

/** Changes only what differs, so that focus, selection and scrolling outlive each refresh. */
export function patch(parent, ...children) {
  const [held, wanted] = [[...parent.childNodes], nodes(children)];
  wanted.forEach((node, index) => {
    const old = held[index];
    if (!old) parent.append(node);
    // A press that began on one button must not end on another in its place.
    else if (old.nodeName !== node.nodeName || old.dataset?.subject !== node.dataset?.subject) old.replaceWith(node);
    else if (!old.isEqualNode(node)) update(old, node);
  });
  held.slice(wanted.length).forEach((node) => node.remove());
}

function update(old, node) {
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (name === "style") old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patch(old, ...node.childNodes);
}

/** The attributes of a button that `onAction` hears. */
export const action = (name, subject = "") => ({ "data-action": name, "data-subject": subject });

export function onAction(name, handle) {
  document.addEventListener("click", ({ target }) => {
    const control = target.closest("[data-action]");
    if (control?.dataset.action === name) handle(control.dataset.subject);
  });
}

export const heading = (title, ...aside) => html("h2", title, html("small", aside));

/** A heading that starts with `>` is over numbers. */
export function table(headings, rows) {
  const cell = (text) => html("th", { scope: "col", class: text.startsWith(">") && "number" }, text.replace(">", ""));
  return html("table", html("thead", html("tr", headings.map(cell))), html("tbody", rows));
}

/** An area from zero, with the latest value at the right. A null is a gap. */
export function sparkline(values) {
  const [highest, length] = [Math.max(...values, 1e-9), Math.max(values.length, 10)];
  const stretches = [[]];
  values.forEach((value, index) => {
    if (value === null) stretches.push([]);
    else stretches.at(-1).push([length - values.length + index, (19 - (16 * value) / highest).toFixed(1)]);
  });
  const draw = (points) => {
    const line = `M${points.join("L")}`;
    return [svg("path.area", { d: `${line}V20H${points[0][0]}Z` }), svg("path", { d: line })];
  };
  const frame = { viewBox: `0 0 ${length - 1} 20`, preserveAspectRatio: "none", "aria-hidden": true };
  return svg("svg.spark", frame, stretches.filter((points) => points.length).map(draw));
}

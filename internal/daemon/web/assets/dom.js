// Building blocks. Strings always become text nodes, never markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child !== false && child !== undefined && child !== null);

// h makes an element from "tag.class.class", its attributes and its children.
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = fill(document.createElement(tag), attributes, children);
  element.classList.add(...classes);
  return element;
}

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// show replaces an element's content only if that changes it, so that an update
// disturbs neither a selection nor a scroll position. It keeps the focus by ID.
export function show(element, ...children) {
  const fresh = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  if (fresh.length === element.childNodes.length && fresh.every((node, i) => node.isEqualNode(element.childNodes[i]))) return;
  const focused = element.contains(document.activeElement) && document.activeElement.id;
  element.replaceChildren(...fresh);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

export const card = (title, extras, ...children) =>
  h("section.card", {}, h("div.card-head", {}, h("h2", {}, title), extras), children);

export const note = (...children) => h("p.note", {}, children);

export const problem = (error) => h("p.note.bad", { role: "alert" }, sentence(error.message));

// table takes headings, in which a leading ">" marks a column of numbers, and rows made by tr.
export const table = (headings, rows) =>
  h("div.scroll", {}, h("table", {},
    h("thead", {}, h("tr", {}, headings.map((text) => h(text[0] === ">" ? "th.number" : "th", { scope: "col" }, text.replace(">", ""))))),
    h("tbody", {}, rows)));

export const td = (...children) => h("td", {}, children);
export const number = (...children) => h("td.number", {}, children);

// name shows a user's text apart from its surroundings, even if it reads right to left.
export const name = (text) => h("bdi", {}, text);

export function meter(fraction, label) {
  const bar = h("span");
  bar.style.width = `${(100 * Math.min(Math.max(fraction, 0), 1)).toFixed(1)}%`;
  return h("span.meter", { role: "img", "aria-label": label }, bar);
}

export const pager = (text, previous, next) =>
  (previous || next) && h("nav.pager", {}, h("span.muted", {}, text),
    h("a.button", { id: "previous", href: previous || false, "aria-disabled": !previous && "true" }, "Previous"),
    h("a.button", { id: "next", href: next || false, "aria-disabled": !next && "true" }, "Next")) || false;

export const count = (n) => n.toLocaleString("en");
export const plural = (n, one, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;
export const percent = (fraction) => `${(Math.floor(fraction * 1000) / 10).toFixed(fraction === 1 ? 0 : 1)}%`;
export const short = (hash) => hash.slice(0, 12);
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), units.length - 1);
  const value = n / 1024 ** power;
  return `${value.toFixed(power > 0 && value < 100 ? 1 : 0)} ${units[power]}`;
}

export function duration(seconds) {
  const whole = Math.floor(seconds);
  if (seconds === 0) return "0 s";
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${count(Math.floor(whole / 3600))} h ${Math.floor(whole / 60) % 60} min`;
}

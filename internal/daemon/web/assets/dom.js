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

// show makes an element's content equal to children. It changes only the nodes that differ, so
// that an update disturbs no scroll position, selection or click. It keeps the focus by ID.
// A node that is kept also keeps its listeners, so give a node with a listener an ID.
export function show(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement.id;
  patch(element, present(children).map((child) => (child instanceof Node ? child : new Text(child))));
  if (focused && document.activeElement.id !== focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

const alike = (a, b) => a.nodeName === b.nodeName && a.id === b.id && a.classList?.[0] === b.classList?.[0];

function patch(parent, children) {
  const unused = [...parent.childNodes];
  const nodes = children.map((fresh) => {
    const at = unused.findIndex((old) => alike(old, fresh));
    return at < 0 ? fresh : update(unused.splice(at, 1)[0], fresh);
  });
  for (const old of unused) old.remove();
  nodes.forEach((node, i) => parent.childNodes[i] === node || parent.insertBefore(node, parent.childNodes[i] ?? null));
}

function update(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (!(old instanceof Element)) return Object.assign(old, { data: fresh.data });
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { namespaceURI, name, value } of fresh.attributes) {
    if (name === "style") old.style.cssText = value; // the page's policy forbids setting the attribute
    else if (old.getAttribute(name) !== value) old.setAttributeNS(namespaceURI, name, value);
  }
  patch(old, [...fresh.childNodes]);
  return old;
}

export const card = (title, extras, ...children) =>
  h("section.card", {}, h("div.card-head", {}, h("h2", {}, title), extras), children);

export const tile = (id, label, value, detail, ...more) =>
  h("div.tile", { id }, h("span.label", {}, label), h("strong", {}, value), h("span.muted", {}, detail), more);

// subview is the frame of every view but the first.
export const subview = (...children) => h("div.stack", {}, h("a.back", { href: "#/" }, "← All codes"), children);

// facts lists terms with their values, and leaves out those whose value is false.
export const facts = (selector, values) =>
  h(selector, {}, Object.entries(values).map(([term, value]) => value !== false && [h("dt", {}, term), h("dd", {}, value)]));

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

// pager takes a page's place in its list, and a function that makes a link of a cursor.
export function pager({ skipped, previous = "", next }, rows, link, total) {
  if (skipped === 0 && !next) return false;
  const range = rows === 1 ? count(skipped + 1) : `${count(skipped + 1)} to ${count(skipped + rows)}`;
  const button = (id, text, href) => h("a.button", { id, href, "aria-disabled": !href && "true", onclick: showStartOfList }, text);
  return h("nav.pager", {}, h("span.muted", {}, range, total > 0 && ` of ${count(total)}`),
    button("previous", "Previous", skipped > 0 && link(previous)), button("next", "Next", Boolean(next) && link(next)));
}

function showStartOfList({ currentTarget: button }) {
  const list = button.closest(".card");
  if (button.href && list.getBoundingClientRect().top < 0) list.scrollIntoView();
}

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

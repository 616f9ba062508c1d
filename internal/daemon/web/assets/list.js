// The searchable list of codes, a page at a time.

import { codeLink, here, panel, place } from "./data.js";
import { bytes, card, count, h, name, note, number, pager, short, table, td } from "./dom.js";

const typingPause = 120;
const previous = new Map(); // a search and a page's start → the start of the page before it

function marked(text, query) {
  const lower = text.toLowerCase(), at = lower.indexOf(query.toLowerCase());
  if (!query || at < 0 || lower.length !== text.length) return name(text);
  return name([text.slice(0, at), h("mark", {}, text.slice(at, at + query.length)), text.slice(at + query.length)]);
}

function row(code, query) {
  const names = code.names.map((text, i) => [i > 0 && ", ", marked(text, query)]);
  const unnamed = code.label ? name(code.label) : h("i", {}, "unnamed");
  const inputs = code.inputs.map((input) => `${input.name} ${input.type}`).join(", ");
  return h("tr.choice", {},
    h("td.clip", {}, h("a.row-link", { href: codeLink(code.code), title: code.names.join(", ") || code.label }, names.length > 0 ? names : unnamed)),
    h("td.mono.muted", {}, short(code.code)),
    td(h("span.tag", {}, name(code.language))),
    h("td.mono.muted.clip.wide", {}, inputs),
    number(count(code.variants)),
    number(code.source ? bytes(code.source) : "–"));
}

function draw({ rows, next }) {
  const { q = "", after = "" } = place();
  if (rows.length === 0 && !after) {
    return q ? note("No name contains “", name(q), "”, and no hash starts with it.")
      : note("Nothing is stored yet. Try ", h("code", {}, `artifactctl --server ${location.origin} load model.onnx`));
  }
  previous.set(`${q}\n${next}`, after);
  return [
    table(["Name", "Hash", "Language", "Inputs", ">Variants", ">Source"], rows.map((code) => row(code, q.trim()))),
    pager("", after && here({ after: previous.get(`${q}\n${after}`) }), next && here({ after: next })),
  ];
}

export function codeList() {
  let typing;
  const results = h("div", { id: "codes" }), load = panel(results, draw);
  const search = h("input", {
    id: "search", type: "search", placeholder: "Search by name or hash  ( / )", "aria-label": "Search codes", autocomplete: "off", spellcheck: "false",
    oninput() {
      clearTimeout(typing);
      typing = setTimeout(() => {
        typing = undefined;
        if (search.isConnected) location.replace(here({ q: search.value, after: "" }));
      }, typingPause);
    },
    onkeydown(event) {
      if (event.key === "Enter") results.querySelector("a")?.click();
    },
  });
  return {
    element: card("Codes", search, results),
    refresh() {
      const { q = "", after } = place();
      if (document.activeElement !== search && !typing) search.value = q;
      return load("codes", { q, after });
    },
  };
}

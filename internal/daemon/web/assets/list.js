// The searchable list of codes, a page at a time.

import { codeLink, command, dependencyLink, get, here, panel, place } from "./data.js";
import { bytes, card, count, h, name, note, number, pager, short, table, td } from "./dom.js";

const typingPause = 120;

function marked(text, query) {
  const lower = text.toLowerCase(), at = lower.indexOf(query.toLowerCase());
  if (!query || at < 0 || lower.length !== text.length) return name(text);
  return name([text.slice(0, at), h("mark", {}, text.slice(at, at + query.length)), text.slice(at + query.length)]);
}

function row(code, query) {
  const names = code.names.map((text, i) => [i > 0 && ", ", marked(text, query)]);
  const unnamed = code.label ? name(code.label) : h("i", {}, "unnamed");
  const inputs = code.inputs.map((input) => `${input.name} ${input.type}`).join(", ");
  return h("tr.choice", { id: `row-${code.code}` },
    h("td.clip", {}, h("a.row-link", { id: `code-${code.code}`, href: codeLink(code.code), title: code.names.join(", ") || code.label }, names.length > 0 ? names : unnamed)),
    h("td.mono.muted", {}, short(code.code)),
    td(h("span.tag", {}, name(code.language))),
    h("td.mono.muted.clip.wide", {}, inputs),
    number(count(code.variants)),
    number(code.source ? bytes(code.source) : "–"));
}

const dependencyLinks = ({ dependencies, more_dependencies: more }, query) => dependencies.length > 0 &&
  h("p.found", { id: "dependencies" }, h("span.muted", {}, dependencies.length === 1 ? "Dependency" : "Dependencies"),
    dependencies.map((text) => h("a.button", { id: dependencyLink(text), href: dependencyLink(text) }, marked(text, query))),
    more > 0 && h("span.muted", {}, `and ${count(more)} more`));

function draw(list, { q }) {
  if (list.rows.length + list.dependencies.length === 0) {
    return q ? note("No name of a code or a dependency contains “", name(q), "”, and no hash starts with it.")
      : note(`No code is stored yet in scope ${list.scopes.split(",")[0]}. Try `, h("code", {}, command("--scope", list.scopes, "load", "model.onnx")));
  }
  return [
    dependencyLinks(list, q),
    list.rows.length > 0 && table(["Name", "Hash", "Language", "Inputs", ">Variants", ">Source"], list.rows.map((code) => row(code, q))),
    pager(list, list.rows.length, (after) => here({ after })),
  ];
}

// bestMatch prefers a whole name to one that only contains the text.
function bestMatch({ named, rows, dependencies }, text) {
  if (named) return codeLink(named);
  if (dependencies.includes(text)) return dependencyLink(text);
  return rows.length > 0 ? codeLink(rows[0].code) : dependencies.length > 0 && dependencyLink(dependencies[0]);
}

export function codeList() {
  let typing;
  const results = h("div", { id: "codes" }), load = panel(results, draw);
  const search = h("input", {
    id: "search", type: "search", placeholder: "Search names, hashes, dependencies  ( / )", "aria-label": "Search codes and dependencies",
    autocomplete: "off", autocapitalize: "off", spellcheck: "false",
    oninput() {
      clearTimeout(typing);
      typing = setTimeout(submit, typingPause);
    },
    // The rows on screen may be those of an earlier text, so Enter asks for itself.
    async onkeydown(event) {
      const text = search.value.trim();
      if (event.key !== "Enter" || event.isComposing || !text) return;
      if (typing) submit();
      const target = await get("codes", { q: text }).then((list) => bestMatch(list, text), () => false); // the list shows a failure
      if (target && search.isConnected && search.value.trim() === text) location.assign(target);
    },
  });
  function submit() {
    clearTimeout(typing);
    typing = undefined;
    if (search.isConnected) location.replace(here({ q: search.value, after: "" }));
  }
  return {
    element: card("Codes", search, results),
    refresh() {
      const { q = "", after } = place();
      if (!typing && search.value !== q) search.value = q;
      return load("codes", { q: q.trim(), after });
    },
  };
}

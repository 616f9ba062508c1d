// What is using the space, by scope, namespace and code.

import { codeLink, command, inScope, panel } from "./data.js";
import { bytes, card, count, h, meter, name, note, number, percent, short, table, td } from "./dom.js";

const rowsShown = 100;

const figure = (id, label, value, detail) =>
  h("div.tile", { id }, h("span.label", {}, label), h("strong", {}, value), h("span.muted", {}, detail));

const totals = ({ stored, collectable, retained }) =>
  stored > 0 && h("div.tiles", {},
    figure("stored", "Stored", bytes(stored), "with shared blobs counted once"),
    figure("collectable", "gc would free", bytes(collectable), `or ${bytes(collectable + retained)} with --retention 0`));

// largest draws the first of a list, each with a bar for its size beside the very first's.
function largest(id, title, uses, headings, cells) {
  const rows = uses.slice(0, rowsShown).map((use) =>
    h("tr", {}, cells(use), h("td.rate", {}, meter(use.bytes / uses[0].bytes, "beside the largest"), bytes(use.bytes))));
  return uses.length > 0 && h("div", { id }, card(title, [], h("div.tall", {}, table([...headings, "Size"], rows)),
    uses.length > rowsShown && note(`The largest ${rowsShown} are listed. For more, run `, h("code", {}, command("du", "--all")))));
}

const scopeCell = (scope) => td(h("a", { href: inScope(scope) }, name(scope)));
const quotaCell = ({ quota }) => number(quota ? bytes(quota) : "–");

function codeCell({ scope, code, names }) {
  return h("td.clip", {}, h("a", { href: inScope(scope, codeLink(code)) }, name(names?.join(", ") ?? short(code))));
}

const quotaRow = ({ scope, namespace, limit, used = 0 }) =>
  h("tr", {}, td(name(scope)), td(namespace ? name(namespace) : h("span.muted", {}, "all")), number(bytes(used)), number(bytes(limit)),
    h("td.rate", {}, meter(used / limit, "share of the quota"), used > limit ? h("span.tag.warn", {}, "over") : percent(used / limit)));

const draw = (space) => [
  totals(space),
  space.scopes.length === 0 && note("Nothing is stored that this token may read."),
  largest("scopes", "Scopes", space.scopes, ["Scope", ">Variants", ">Objects", ">Quota"],
    (use) => [scopeCell(use.scope), number(count(use.entries)), number(count(use.objects)), quotaCell(use)]),
  largest("namespaces", "Namespaces", space.namespaces, ["Namespace", "Scope", ">Objects", ">Quota"],
    (use) => [h("td.clip", {}, name(use.namespace)), scopeCell(use.scope), number(use.objects ? count(use.objects) : "–"), quotaCell(use)]),
  largest("largest-codes", "Codes", space.codes, ["Code", "Scope", ">Variants"],
    (use) => [codeCell(use), scopeCell(use.scope), number(count(use.entries))]),
  h("div", { id: "quotas" }, card("Quotas", [], space.quotas.length > 0
    ? h("div.tall", {}, table(["Scope", "Namespace", ">Used", ">Quota", "Full"], space.quotas.map(quotaRow)))
    : note("None is set. An admin can run ", h("code", {}, command("quota", "NAME", "10GiB"))))),
  note("Each size counts its blobs in full, whoever else has them, so the sizes may add up to more than is stored."),
];

export function spaceView() {
  document.title = "Space · artifactd";
  const content = h("div.stack", { id: "space" }), load = panel(content, draw);
  return {
    element: h("div.stack", {}, h("a.back", { href: "#/" }, "← All codes"), h("h1", {}, "What is using the space"), content),
    refresh: () => load("space"),
  };
}

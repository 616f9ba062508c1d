// What is using the space, by scope, namespace and code.

import { codeLink, command, inScope, panel } from "./data.js";
import { bytes, card, count, h, meter, name, note, number, percent, short, show, subview, table, td, tile } from "./dom.js";

const rowsShown = 100;

const totals = ({ stored, collectable, retained }) => stored > 0 && [
  tile("stored", "Stored", bytes(stored), "with shared blobs counted once"),
  tile("collectable", "gc would free", bytes(collectable), `or ${bytes(collectable + retained)} with --retention 0`),
];

// largest draws the first of a list, each with a bar for its size beside the very first's.
// The size is the second column, so that a phone shows it without scrolling.
function largest(id, title, uses, [heading, ...headings], cells) {
  const rows = uses.slice(0, rowsShown).map((use) =>
    h("tr", {}, cells(use).toSpliced(1, 0, h("td.rate", {}, meter(use.bytes / uses[0].bytes, "beside the largest"), bytes(use.bytes)))));
  return uses.length > 0 && h("div", { id }, card(title, [], h("div.tall", {}, table([heading, "Size", ...headings], rows)),
    uses.length > rowsShown && note(`The largest ${rowsShown} are listed. For more, run `, h("code", {}, command("du", "--all")))));
}

const scopeCell = (scope) => h("td.clip", {}, h("a", { href: inScope(scope) }, name(scope)));
const quotaCell = ({ quota }) => number(quota ? bytes(quota) : "–");

function codeCell({ scope, code, names }) {
  return h("td.clip", {}, h("a", { href: inScope(scope, codeLink(code)) }, name(names?.join(", ") ?? short(code))));
}

const quotaRow = ({ scope, namespace, limit, used = 0 }) =>
  h("tr", {}, h("td.clip", {}, name(scope)),
    h("td.rate", {}, meter(used / limit, "share of the quota"), used > limit ? h("span.tag.warn", {}, "over") : percent(used / limit)),
    td(namespace ? name(namespace) : h("span.muted", {}, "all")), number(bytes(used)), number(bytes(limit)));

const drawCounters = ({ scopes, namespaces, quotas }) => [
  scopes.length === 0 && note("Nothing is stored that this token may read."),
  largest("scopes", "Scopes", scopes, ["Scope", ">Variants", ">Objects", ">Quota"],
    (use) => [scopeCell(use.scope), number(count(use.entries)), number(count(use.objects)), quotaCell(use)]),
  largest("namespaces", "Namespaces", namespaces, ["Namespace", "Scope", ">Objects", ">Quota"],
    (use) => [h("td.clip", {}, name(use.namespace)), scopeCell(use.scope), number(use.objects ? count(use.objects) : "–"), quotaCell(use)]),
  h("div", { id: "quotas" }, card("Quotas", [], quotas.length > 0
    ? h("div.tall", {}, table(["Scope", "Full", "Namespace", ">Used", ">Quota"], quotas.map(quotaRow)))
    : note("None is set. An admin can run ", h("code", {}, command("quota", "scope:NAME", "10GiB"))))),
];

const drawCodes = ({ codes }) =>
  largest("largest-codes", "Codes", codes, ["Code", "Scope", ">Variants"], (use) => [codeCell(use), scopeCell(use.scope), number(count(use.entries))]);

export function spaceView() {
  document.title = "Space · artifactd";
  const age = h("p.counted", { id: "counted" }), figures = h("div.tiles"), counters = h("div.stack"), codes = h("div");
  let live = true;
  const loadCounters = panel(counters, (answer) => {
    live = answer.live;
    return drawCounters(answer);
  });
  const loadCodes = panel(codes, (answer) => {
    show(figures, totals(answer));
    return drawCodes(answer);
  });
  // The codes and the totals cost a read of every entry, so they do not follow the store.
  async function countCodes() {
    show(age, "Counting…");
    const counted = await loadCodes("space");
    show(age, counted ? `${live ? "Codes and totals" : "These"} are as of ${new Date().toLocaleTimeString()}.` : "The codes could not be counted.",
      h("button.button", { id: "recount", onclick: () => Promise.all([loadCounters("space/counters"), countCodes()]) }, "Count again"));
  }
  countCodes();
  return {
    element: subview(h("h1", {}, "What is using the space"), age, figures, counters, codes,
      note("Each size counts its blobs in full, whoever else has them, so the sizes may add up to more than is stored.")),
    refresh: async () => !live || loadCounters("space/counters"),
  };
}

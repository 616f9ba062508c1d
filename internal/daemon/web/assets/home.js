// The first view: how the cluster is, what it has saved, and its codes.

import { bytes, card, count, duration, h, meter, name, note, number, percent, plural, show, sum, svg, table, td, tile } from "./dom.js";
import { bucketFacts, nodeTable } from "./health.js";
import { codeList } from "./list.js";
import { totals } from "./totals.js";

// causeWords follow a count of misses, whether that is 1 or more.
const causeWords = { target: "for another target", backend: "from another backend", guards: "refused by guards" };

const missesOf = (total) => sum(Object.values(total.causes), (n) => n);

function activity() {
  const { samples } = totals;
  const highest = Math.max(...samples.map((s) => s.hits + s.misses), 1);
  const bars = samples.flatMap((s, i) => {
    const x = 4 * i, hit = (27 * s.hits) / highest, miss = (27 * s.misses) / highest;
    return [svg("rect", { class: "hit", x, y: 27 - hit, width: 3, height: hit }), svg("rect", { class: "miss", x, y: 27 - hit - miss, width: 3, height: miss })];
  });
  return svg("svg", { class: "activity", viewBox: `0 0 ${4 * samples.length} 28`, preserveAspectRatio: "none", role: "img" },
    svg("title", {}, "Recent hits and misses"), svg("rect", { class: "floor", y: 27, width: "100%", height: 1 }), bars);
}

function lookupTiles() {
  const all = [...totals.clients.values()], hits = sum(all, (t) => t.hits), misses = sum(all, missesOf), saved = sum(all, (t) => t.saved);
  const without = () => totals.uncounted.length > 0 && h("span.caveat.warn", {}, "without ", name(totals.uncounted.join(", ")));
  return [
    tile("hit-rate", "Hit rate", hits + misses ? percent(hits / (hits + misses)) : "–",
      `${plural(hits, "hit")}, ${plural(misses, "miss", "misses")}`, without(), activity()),
    tile("saved", "Compile time saved", duration(saved), "since the nodes started", without()),
  ];
}

// usageTiles count every scope, unless the token is limited to some.
function usageTiles({ self, nodes, scopes, scoped }) {
  const { usage, max_size: limit } = nodes.find((node) => node.id === self);
  const where = scoped ? ` in ${scopes.split(",")[0]}` : scopes === "default" ? "" : " in all scopes";
  const bound = limit ? `of ${bytes(limit)}, ${count(totals.evictions)} evicted` : "with no size limit";
  return [
    tile("compiled", `Compiled variants${where}`, count(usage.entries), `of ${plural(usage.codes, "code")}, beside ${plural(usage.objects, "cache object")}`),
    tile("stored", `Stored${where}`, bytes(usage.bytes), scoped ? "as quotas count it" : bound,
      h("a", { href: "#/space" }, "What is using it"), limit > 0 && meter(usage.bytes / limit, "share of the size limit")),
  ];
}

function clients() {
  const rows = [...totals.clients].map(([client, t]) => ({ client, ...t, misses: missesOf(t) })).filter((t) => t.hits + t.misses + t.saved > 0);
  if (rows.length === 0) return note("No look-ups yet. They appear here as workers and compilers ask.");
  return table(["Client", "Hit rate", ">Hits", "Misses", ">Saved"], rows.map((t) => {
    const rate = t.hits / Math.max(t.hits + t.misses, 1);
    const causes = Object.entries(t.causes).filter(([, n]) => n > 0).sort((a, b) => b[1] - a[1])
      .map(([cause, n]) => `${count(n)} ${causeWords[cause] ?? cause}`);
    return h("tr", {}, td(h("b", {}, t.client)), h("td.rate", {}, meter(rate, "hit rate"), percent(rate)), number(count(t.hits)),
      h("td.muted", {}, causes.join(", ") || "none"), number(t.saved ? duration(t.saved) : "–"));
  }));
}

export function homeView() {
  document.title = "artifactd";
  const figures = h("div.tiles"), members = h("div", { id: "nodes" }), lookups = h("div", { id: "clients" }), list = codeList();
  const bucket = h("div", { id: "bucket" }), bucketCard = card("Bucket", h("span.muted", {}, "the S3 tier"), bucket);
  bucketCard.hidden = true;
  return {
    element: h("div.stack", {}, figures, h("div.pair", {}, card("Nodes", [], members), card("Look-ups", [], lookups)), bucketCard, list.element),
    refresh: list.refresh,
    showOverview(overview) {
      show(figures, !overview.scoped && lookupTiles(), usageTiles(overview));
      show(members, nodeTable(overview));
      show(lookups, overview.scoped ? note("These are counted over all scopes, so a token that is limited to some is not shown them.") : clients());
      show(bucket, bucketFacts(overview.nodes));
      bucketCard.hidden = !bucket.hasChildNodes();
    },
  };
}

// The first view: how the cluster is, what it has saved, and its codes.

import { bytes, card, count, duration, h, meter, name, note, number, percent, plural, sentence, show, sum, svg, table, td } from "./dom.js";
import { codeList } from "./list.js";

const samplesKept = 60;
const samples = []; // how much each poll added, for the charts
const lastSeen = new Map(); // node → its totals

const misses = (tally) => sum(Object.values(tally.misses ?? {}), (n) => n);
const tallies = (nodes) => nodes.flatMap((node) => node.lookups ?? []);

function totals(list) {
  const causes = {};
  for (const [cause, n] of list.flatMap((tally) => Object.entries(tally.misses ?? {}))) {
    if (n > 0) causes[cause] = (causes[cause] ?? 0) + n;
  }
  return { hits: sum(list, (t) => t.hits ?? 0), misses: sum(list, misses), saved: sum(list, (t) => t.seconds_saved ?? 0), causes };
}

export function record({ nodes }) {
  const sample = { hits: 0, misses: 0 };
  for (const node of nodes.filter((node) => node.reachable)) {
    const now = totals(node.lookups), before = lastSeen.get(node.id) ?? now;
    for (const key in sample) sample[key] += Math.max(now[key] - before[key], 0); // a restart lowers the totals
    lastSeen.set(node.id, now);
  }
  if (samples.push(sample) > samplesKept) samples.shift();
}

export function health({ nodes }) {
  const unwell = nodes.filter((node) => node.problem);
  if (!nodes.some((node) => node.role === "leader")) return ["bad", "No leader"];
  if (unwell.length > 0) return ["warn", `${unwell.length} of ${plural(nodes.length, "node")} unwell`];
  return ["good", "Healthy"];
}

const tile = (id, label, value, ...details) =>
  h("div.tile", { id }, h("span.label", {}, label), h("strong", {}, value), details);

function activity() {
  const highest = Math.max(...samples.map((s) => s.hits + s.misses), 1);
  const bars = samples.flatMap((s, i) => {
    const x = 4 * (samplesKept - samples.length + i), hit = (27 * s.hits) / highest, miss = (27 * s.misses) / highest;
    return [svg("rect", { class: "hit", x, y: 27 - hit, width: 3, height: hit }), svg("rect", { class: "miss", x, y: 27 - hit - miss, width: 3, height: miss })];
  });
  return svg("svg", { class: "activity", viewBox: `0 0 ${4 * samplesKept} 28`, preserveAspectRatio: "none", role: "img" },
    svg("title", {}, "Recent hits and misses"), svg("rect", { class: "floor", y: 27, width: "100%", height: 1 }), bars);
}

function tiles({ self, nodes }) {
  const { hits, misses, saved } = totals(tallies(nodes));
  const { usage, max_size: limit } = nodes.find((node) => node.id === self);
  const detail = (text) => h("span.muted", {}, text);
  return [
    tile("hit-rate", "Hit rate", hits + misses ? percent(hits / (hits + misses)) : "–",
      detail(`${plural(hits, "hit")}, ${plural(misses, "miss", "misses")}`), activity()),
    tile("saved", "Compile time saved", duration(saved), detail("since the nodes started")),
    tile("compiled", "Compiled variants", count(usage.entries), detail(`of ${plural(usage.codes, "code")}, beside ${plural(usage.objects, "cache object")}`)),
    tile("stored", "Stored", bytes(usage.bytes),
      detail(limit ? `of ${bytes(limit)}, ${count(sum(nodes, (node) => node.evictions))} evicted` : "with no size limit"),
      limit > 0 && meter(usage.bytes / limit, "share of the size limit")),
  ];
}

function nodeRow(node) {
  const tone = node.reachable ? (node.problem ? "warn" : "good") : "bad";
  return [
    h("tr", {},
      td(h(`span.dot.${tone}`, { role: "img", "aria-label": node.problem ? "unwell" : "well" }), h("b", {}, name(node.id))),
      td(h(node.role === "leader" ? "span.tag.accent" : "span.tag", {}, node.reachable ? node.role : "unreachable")),
      h("td.mono.muted", {}, node.address),
      number(node.reachable ? count(node.lag) : "–"),
      number(node.reachable ? bytes(node.disk_free) : "–")),
    Boolean(node.problem) && h("tr", {}, h(`td.remark.${tone}`, { colspan: 5 }, sentence(node.problem))),
  ];
}

function clients(nodes) {
  const rows = [...Map.groupBy(tallies(nodes), (tally) => tally.client)]
    .map(([client, list]) => ({ client, ...totals(list) }))
    .filter((t) => t.hits + t.misses + t.saved > 0);
  if (rows.length === 0) return note("No look-ups yet. They appear here as workers and compilers ask.");
  return table(["Client", "Hit rate", ">Hits", "Misses", ">Saved"], rows.map((t) => {
    const rate = t.hits / Math.max(t.hits + t.misses, 1);
    const causes = Object.entries(t.causes).sort((a, b) => b[1] - a[1]).map(([cause, n]) => `${count(n)} ${cause}`);
    return h("tr", {}, td(h("b", {}, t.client)), h("td.rate", {}, meter(rate, "hit rate"), percent(rate)), number(count(t.hits)),
      h("td.muted", {}, causes.join(", ") || "none"), number(t.saved ? duration(t.saved) : "–"));
  }));
}

export function homeView() {
  document.title = "artifactd";
  const figures = h("div.tiles"), members = h("div", { id: "nodes" }), lookups = h("div", { id: "clients" }), list = codeList();
  return {
    element: h("div.stack", {}, figures, h("div.pair", {}, card("Nodes", [], members), card("Look-ups", [], lookups)), list.element),
    refresh: list.refresh,
    showOverview(overview) {
      show(figures, tiles(overview));
      show(members, table(["Node", "Role", "Address", ">Lag", ">Disk free"], overview.nodes.map(nodeRow)));
      show(lookups, clients(overview.nodes));
    },
  };
}

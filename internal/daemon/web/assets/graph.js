// A code's dependency graph, and a preview of what invalidating a part of it would drop.

import { here, panel, place } from "./data.js";
import { card, h, note, plural, show, svg } from "./dom.js";
import { drawPreview } from "./preview.js";

const box = { width: 168, height: 44, gapAcross: 64, gapDown: 12, letters: 20 };
const margin = 8;

const keyOf = (b) => `${b.kind}:${b.to}`;

// arrange puts each box to the right of what it depends on, as far as cycles allow.
function arrange({ boxes, links }) {
  const layers = boxes.map((b) => b.layer);
  for (let round = 0; round < boxes.length; round++) {
    for (const [from, to] of links.filter(([from, to]) => layers[from] === layers[to] && !links.some((l) => l[0] === to && l[1] === from))) {
      if (layers[to] > 0) layers[to]++;
      else layers[from]--;
    }
  }
  const inOrder = [...boxes.keys()].sort((i, j) => boxes[i].label.localeCompare(boxes[j].label, "en", { numeric: true }));
  const columns = [...Map.groupBy(inOrder, (i) => layers[i])].sort((a, b) => a[0] - b[0]).map(([, members]) => members);
  const step = box.height + box.gapDown, rows = Math.max(...columns.map((members) => members.length));
  const spots = [];
  columns.forEach((members, column) => members.forEach((i, row) => {
    spots[i] = { x: margin + column * (box.width + box.gapAcross), y: margin + (row + (rows - members.length) / 2) * step };
  }));
  return { spots, width: 2 * margin + columns.length * (box.width + box.gapAcross) - box.gapAcross, height: 2 * margin + rows * step - box.gapDown };
}

function arrow(from, to, invalidated) {
  const x0 = from.x + box.width, y0 = from.y + box.height / 2, x1 = to.x - 1, y1 = to.y + box.height / 2, bend = box.gapAcross * 0.6;
  return svg("g", { class: invalidated ? "link invalidated" : "link" },
    svg("path", { d: `M${x0} ${y0}C${x0 + bend} ${y0} ${x1 - bend} ${y1} ${x1 - 6} ${y1}` }),
    svg("polygon", { points: `${x1},${y1} ${x1 - 7},${y1 - 4} ${x1 - 7},${y1 + 4}` }));
}

function drawBox(b, i, { x, y }, invalidated) {
  const letters = [...b.label], chosen = place().drop === keyOf(b);
  const kind = i === 0 ? "this code" : { name: "named dependency", code: "code", entry: "entry" }[b.kind];
  return svg("a", { id: `box-${i}`, href: here({ drop: chosen ? "" : keyOf(b) }), class: ["box", i === 0 && "own", invalidated && "invalidated", chosen && "chosen"].filter(Boolean).join(" ") },
    svg("title", {}, b.label),
    svg("rect", { x, y, width: box.width, height: box.height, rx: 8 }),
    svg("text", { x: x + 12, y: y + 19 }, letters.length > box.letters ? `${letters.slice(0, box.letters - 1).join("")}…` : b.label),
    svg("text", { x: x + 12, y: y + 35, class: "kind" }, kind));
}

function drawGraph(graph, preview) {
  const { spots, width, height } = arrange(graph);
  const invalidated = graph.boxes.map((b) => keyOf(b) === place().drop || (b.kind === "code" && Boolean(preview?.dropped.some((d) => d.code === b.to))));
  const [upstream, downstream] = graph.hidden;
  const hidden = [upstream > 0 && plural(upstream, "more dependency", "more dependencies"), downstream > 0 && plural(downstream, "more dependent")].filter(Boolean);
  return [
    h("div.scroll.graph", {}, svg("svg", { width, height },
      graph.links.map(([from, to]) => arrow(spots[from], spots[to], invalidated[from] && invalidated[to])),
      graph.boxes.map((b, i) => drawBox(b, i, spots[i], invalidated[i])))),
    hidden.length > 0 && note(`Not drawn: ${hidden.join(" and ")}.`),
  ];
}

export function dependencies(path) {
  const picture = h("div", { id: "graph" }), outcome = h("div", { id: "preview" });
  let graph, preview, root;
  const loadGraph = panel(picture, (fresh) => drawGraph((graph = fresh), preview));
  const loadPreview = panel(outcome, (fresh, asked) => {
    if (!root || keyOf(root) !== keyOf(asked)) return false;
    preview = fresh;
    if (graph) show(picture, drawGraph(graph, preview));
    return drawPreview(root, graph?.boxes.find((b) => keyOf(b) === keyOf(root))?.label ?? root.to, preview);
  });
  return {
    element: card("Dependencies", h("span.muted", {}, "choose a box to preview its invalidation"), picture, outcome),
    async refresh() {
      const [, kind, to] = place().drop?.match(/^(\w+):(.+)$/s) ?? [];
      if (!kind || kind !== root?.kind || to !== root.to) { // or the last choice's command would stand under this one
        preview = undefined;
        show(outcome);
      }
      root = kind && { kind, to };
      const drawn = await loadGraph(`${path}/graph`);
      return root ? (await loadPreview("preview", root)) && drawn : drawn;
    },
  };
}
